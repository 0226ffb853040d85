"""Connection details, network isolation, and the identity of the client in a pod."""

import re
import shlex
from dataclasses import replace

import pytest

from gpufleet.lambdas.reservations.record import Reservation, Status
from gpufleet.lambdas.reservations.routes import host_label
from gpufleet.spec.isolation import POD_UID_VARIABLE

from .harness.machines import PODS, POLICIES
from .harness.world import ACCOUNT, key_of, pool
from .test_reports import says

GATEWAY = {"gateway_host": "nlb.invalid", "gateway_port": 22}
POD_ROLE = {"pod_client_role": f"arn:aws:iam::{ACCOUNT}:role/pod-client", "pod_client_role_id": "AROAPOD"}


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("My Run_2.0", "my-run-2-0-1a2b3c4d"),
        ("16x B200 - Node 1/2", "16x-b200-node-1-2-1a2b3c4d"),
        ("x.devservers.io\nProxyCommand $(id)", "x-devservers-io-proxycommand-id-1a2b3c4d"),
        ("ssh", "ssh-1a2b3c4d"),
        ("a" * 53 + " b", "a" * 53 + "-1a2b3c4d"),
        ("a" * 300, "a" * 54 + "-1a2b3c4d"),
        *((nothing, "[a-z]+-[a-z]+-1a2b3c4d") for nothing in (None, "", "--", "実験")),
    ],
)
def test_any_name_gives_a_host_label(name, label):
    assert re.fullmatch(label, host_label(Reservation("1a2b3c4d-0000", "ann", Status.ACTIVE, 0, name=name)))


def test_only_submit_is_given_a_name_that_needs_the_proxy(region):
    world = region(pool("h100", 1), warm={"h100": 1}, **GATEWAY)
    claimed = world.post(world.request(name="$(reboot)"))["reservation"]
    *_, jump, destination = shlex.split(claimed["ssh_command"])
    assert jump.endswith(f"-W {claimed['pod_name']}:2222 -p 22 -l jump nlb.invalid")
    assert destination == f"dev@{claimed['pod_name']}.p22.nlb.invalid"
    assert "reboot" not in claimed["ssh_command"]
    assert "fqdn" not in claimed | world.row(world.reserve(source_command="reserve"))
    job = world.reserve(name="job", source_command="submit")
    assert world.row(job)["fqdn"] == f"{world.desired(job).host_label}.p22.nlb.invalid"


def test_under_the_clients_own_domain_every_reservation_is_named(region):
    world = region(pool("h100", 1), warm={"h100": 1}, tunnel_domain="devservers.io", **GATEWAY)
    claimed, queued = world.post(world.request(name="run"))["reservation"], world.reserve(name="run")
    assert claimed["fqdn"] == f"run-{claimed['reservation_id'][:8]}.devservers.io"
    assert world.row(queued)["fqdn"] == f"run-{queued[:8]}.devservers.io"


def test_a_reservation_from_before_the_gateway_gets_a_command_that_uses_it(region):
    world = region(pool("h100", 1))
    key = world.reserve()
    pod = world.owned()[world.row(key)["pod_name"]]["metadata"]
    world.settings = replace(world.settings, **GATEWAY)
    world.wait(minutes=1)
    assert world.row(key)["ssh_command"].endswith(f"dev@{pod['name']}.p22.nlb.invalid")
    assert world.owned()[pod["name"]]["metadata"]["uid"] == pod["uid"]


def test_every_pod_is_under_the_policy_and_has_no_token(region):
    world = region(pool("h100", 1), warm={"h100": 1}, dev_namespace_uid="namespace-uid")
    world.reserve(gpu_count=2)
    pods = [*world.warm().values(), *world.owned().values()]
    assert len(pods) == 2
    for pod in pods:
        assert pod["metadata"]["labels"]["gpufleet/isolated"] == "true"
        assert [(each["kind"], each["uid"]) for each in pod["metadata"]["ownerReferences"]] == [
            ("Namespace", "namespace-uid")
        ]
        assert (pod["spec"]["automountServiceAccountToken"], pod["spec"].get("hostNetwork")) == (False, None)
        # If all containers named one user, the kubelet would give it alone the token of the pod's AWS role.
        parts = [pod["spec"], *pod["spec"]["initContainers"]]
        assert all("runAsUser" not in part.get("securityContext", {}) for part in parts)


def test_a_groups_policy_admits_its_members_and_no_other_pod(any_region):
    world = any_region(pool("h100", 3))
    world.reserve()
    members = world.group(2)
    for message in members:
        assert world.send(message)
    world.settle()
    names = {world.row(message["reservation_id"])["pod_name"] for message in members}

    def selected(selector):
        return {
            name
            for name, pod in world.owned().items()
            if selector.get("matchLabels", {}).items() <= (labels := pod["metadata"]["labels"]).items()
            and all(labels[each["key"]] in each["values"] for each in selector["matchExpressions"])
        }

    policies = world.kubernetes("GET", POLICIES, {})["items"]
    (policy,) = (each for each in policies if selected(each["spec"]["podSelector"]) & world.owned().keys())
    ((peer,),) = (rule["from"] for rule in policy["spec"]["ingress"] if "ports" not in rule)
    assert selected(policy["spec"]["podSelector"]) == selected(peer["podSelector"]) == names
    assert {owner["name"] for owner in policy["metadata"]["ownerReferences"]} == names


@pytest.fixture
def pod_of_ann(region):
    world = region(pool("h100", 1), warm={"h100": 2}, **POD_ROLE)
    key = world.reserve()
    return world, key, session_of(world, key)


def session_of(world, key):
    """The session name that the pod's agent is given for the client."""
    pod = world.owned()[world.row(key)["pod_name"]]
    fields = {each["name"]: each.get("valueFrom") for each in pod["spec"]["containers"][0]["env"]}
    return pod["metadata"][fields[POD_UID_VARIABLE]["fieldRef"]["fieldPath"].removeprefix("metadata.")]


@pytest.mark.parametrize("as_itself", [True, False])
def test_the_client_in_a_pod_acts_as_the_pods_owner(pod_of_ann, as_itself):
    world, key, pod = pod_of_ann
    named = pod if as_itself else "ann"
    claimed = world.post(world.request(named, github_user="ann"), user=pod, role="pod-client")["reservation"]
    assert world.row(claimed["reservation_id"])["user_id"] == "ann"
    world.send({"type": "cancellation", "reservation_id": key, "user_id": named}, sender=f"AROAPOD:{pod}")
    assert world.row(key)["failure_reason"] == "Cancelled by its owner."


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("forged", [False, True])
def test_a_reservation_made_in_a_pod_accepts_that_pods_key(pod_of_ann, direct, forged):
    world, parent, pod = pod_of_ann
    says(world, client_key={"ok": True, "message": 'command="id" ' * forged + key_of("pod")})
    world.log_of = {world.row(parent)["pod_name"]: world.log_of(None)}.get
    message = world.request("ann")
    if direct:
        assert world.post(message, user=pod, role="pod-client")["claimed"]
    else:
        world.send(message, sender=f"AROAPOD:{pod}")
    other = world.reserve()
    assert world.desired(message["reservation_id"]).keys == (key_of("ann"), key_of("pod"))[: 1 if forged else 2]
    assert world.desired(other).keys == world.desired(parent).keys == (key_of("ann"),)


def test_a_pods_session_cannot_act_as_anyone_else(pod_of_ann):
    world, hers, pod = pod_of_ann
    his, other = world.reserve("bob"), world.reserve()

    def cancel(key, named, **sender):
        world.send({"type": "cancellation", "reservation_id": key, "user_id": named}, **sender)
        return world.status(key)

    assert cancel(his, "bob", sender=f"AROAPOD:{pod}") == cancel(his, pod, sender=f"AROAPOD:{pod}") == "active"
    assert cancel(hers, "ann", user=pod) == cancel(hers, pod, user=pod) == "active", "same name, other role"
    assert cancel(hers, "ann", sender="AROAPOD:ann") == "active"
    world.cancel(hers)
    assert cancel(other, "ann", sender=f"AROAPOD:{pod}") == "active", "credentials that outlive their pod"


def cancels(world, key, named, session):
    world.send({"type": "cancellation", "reservation_id": key, "user_id": named}, sender=f"AROAPOD:{session}")
    return world.status(key) == "cancelled"


def test_an_id_that_recurs_gives_neither_an_ended_pods_name_nor_its_credentials_to_a_new_owner(region):
    world = region(pool("h100", 1), **POD_ROLE)
    hers = world.reserve(reservation_id="1a2b3c4d-0000-4000-8000-000000000001")
    ended = world.owned()[world.row(hers)["pod_name"]]["metadata"]
    world.cancel(hers)
    world.settle()
    his = world.reserve("bob", reservation_id="1a2b3c4d-0000-4000-8000-000000000002")

    assert world.row(his)["pod_name"] != ended["name"]
    for session in (ended["name"], ended["uid"], world.row(his)["pod_name"]):
        assert not cancels(world, his, "bob", session)
    assert cancels(world, his, "bob", session_of(world, his))


def test_pods_names_differ_before_their_last_hyphen(region):
    """EKS applies one set of network rules to all of a node's pods whose names do not."""
    world = region(pool("h100", 1))
    world.reserve(gpu_count=2)
    world.reserve("bob", gpu_count=2)

    assert len({name.rpartition("-")[0] for name in world.owned()}) == len(world.owned()) == 2


def test_a_pod_from_before_an_upgrade_still_signs_in_by_its_name(region):
    world = region(pool("h100", 1), warm={"h100": 1}, **POD_ROLE)
    world.settle()
    (pod,) = world.warm().values()
    name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
    container["env"] = [each for each in container["env"] if each["name"] != POD_UID_VARIABLE]
    world.machines.remove(name)
    metadata = {key: pod["metadata"][key] for key in ("name", "labels", "annotations")}
    world.kubernetes("POST", PODS, {}, {"metadata": metadata, "spec": pod["spec"]})
    world.machines.run_pods()

    key = world.post(world.request())["reservation"]["reservation_id"]
    assert world.row(key)["pod_name"] == name
    assert cancels(world, key, "ann", name)
