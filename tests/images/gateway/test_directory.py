import itertools
import random
import threading

import pytest

from gpufleet.images.gateway.directory import Directory
from gpufleet.images.gateway.hosts import HostsFile
from gpufleet.images.kubernetes import ApiError
from gpufleet.spec import names, podstate

ANN, BOB = "ssh-ed25519 QU5O", "ssh-ed25519 Qk9C"

LOGINS = itertools.count()


def key_query(key, login=None):
    return f"key {key} {login or next(LOGINS)}\n"


def pod(name, address, *keys, label="", phase="Running", **metadata):
    desired = podstate.DesiredState("id", "user", "login", keys, "2030-01-01T00:00:00+00:00", host_label=label)
    annotations = {podstate.DESIRED_ANNOTATION: desired.to_json()}
    return {
        "metadata": {"name": name, "annotations": annotations, **metadata},
        "status": {"phase": phase, **({"podIP": address} if address else {})},
    }


@pytest.fixture
def hosts(tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n")
    return tmp_path / "hosts"


def resolved(hosts):
    lines = (line.split() for line in hosts.read_text().splitlines())
    return {words[1]: words[0] for words in lines if words and words[0] != "#"}


def directory_of(pods, hosts):
    return Directory(lambda _: {"items": pods}, HostsFile(hosts))


def test_a_key_opens_its_own_pods_from_their_claim_until_their_deletion(hosts):
    pods = [pod("pod-b", "10.0.0.2", BOB)]
    directory = directory_of(pods, hosts)
    assert directory.respond(key_query(ANN)) == ""
    pods.append(pod("pod-a", "10.0.0.1", ANN, label="my-run"))
    opens = 'permitopen="my-run:2222",permitopen="pod-a:2222"'
    assert directory.respond(key_query(ANN)) == f"restrict,port-forwarding,{opens} {ANN}"
    assert resolved(hosts) == {"localhost": "127.0.0.1", "my-run": "10.0.0.1", "pod-a": "10.0.0.1", "pod-b": "10.0.0.2"}
    pods[1]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert directory.respond(key_query(ANN)) == directory.respond("address my-run") == ""
    assert resolved(hosts).keys() == {"localhost", "pod-b"}


@pytest.mark.parametrize(
    "broken",
    [
        pod("pod-x", None, ANN),
        pod("pod-x", "10.0.0.9 other", ANN),
        pod("pod-x", "10.0.0.9", ANN, phase="Failed"),
        pod("pod-x", "10.0.0.9", ANN, annotations={}),
        *(pod("pod-x", "10.0.0.9", annotations={podstate.DESIRED_ANNOTATION: text}) for text in ("", "{", "[]", "{}")),
    ],
)
def test_an_unreachable_pod_does_not_affect_the_others(hosts, broken):
    directory = directory_of([broken, pod("pod-b", "10.0.0.2", BOB)], hosts)
    assert (directory.respond(key_query(ANN)), directory.respond("address pod-b")) == ("", "10.0.0.2")


@pytest.mark.parametrize(
    "label", ["localhost", "2130706433", "*", 'a-b:22",permitopen="*', "a-b\n", "pod-b", "shared-1"]
)
def test_a_label_never_leads_anywhere_but_to_its_pod(hosts, label):
    pods = [pod("pod-a", "10.0.0.1", ANN, label=label), pod("pod-b", "10.0.0.2", BOB, label="shared-1")]
    assert (
        directory_of(pods, hosts).respond(key_query(ANN)) == f'restrict,port-forwarding,permitopen="pod-a:2222" {ANN}'
    )
    assert (resolved(hosts)["localhost"], resolved(hosts)["pod-b"]) == ("127.0.0.1", "10.0.0.2")


def test_the_clients_alias_leads_to_a_pod_unless_two_ids_begin_alike(hosts):
    def with_id(name, address, reservation):
        return pod(name, address, ANN, labels={names.RESERVATION_LABEL: reservation})

    pods = [with_id("pod-a", "10.0.0.1", "1a2b3c4d-1")]
    directory = directory_of(pods, hosts)
    assert directory.respond("address gpu-dev-1a2b3c4d") == "10.0.0.1"
    pods.append(with_id("pod-b", "10.0.0.2", "1a2b3c4d-2"))
    assert directory.respond("address gpu-dev-1a2b3c4d") == ""


def test_users_still_get_in_while_kubernetes_is_down(hosts):
    replies = [{"items": [pod("pod-a", "10.0.0.1", ANN)]}]

    def call(_):
        if replies:
            return replies.pop()
        raise ApiError(0, "timed out")

    assert "pod-a:2222" in Directory(call, HostsFile(hosts)).respond(key_query(ANN))


def test_a_login_takes_one_list_however_many_keys_it_offers(hosts):
    lists = []
    directory = Directory(lambda _: lists.append(1) or {"items": [pod("pod-a", "10.0.0.1", ANN)]}, HostsFile(hosts))
    lists.clear()
    assert [bool(directory.respond(key_query(key, "first"))) for key in (BOB, ANN, ANN)] == [False, True, True]
    assert len(lists) == 1
    directory.respond(key_query(ANN, "second"))
    assert len(lists) == 2


def test_concurrent_logins_share_list_calls(hosts, monkeypatch):
    lists, received_at = [], threading.Semaphore(0)
    clock = iter(range(1000))

    def now():
        moment = next(clock)
        received_at.release()
        return moment

    def call(_):
        lists.append(1)
        if len(lists) == 2:
            for _ in range(2 + 20):  # Both list calls read the clock, as does each query.
                assert received_at.acquire(timeout=60)
        return {"items": []}

    monkeypatch.setattr("gpufleet.images.gateway.directory.time", type("Clock", (), {"monotonic": now}))
    directory = Directory(call, HostsFile(hosts))
    crowd = [threading.Thread(target=directory.respond, args=[key_query(ANN)]) for _ in range(20)]
    for each in crowd:
        each.start()
    for each in crowd:
        each.join()
    assert len(lists) <= 3


def test_a_name_that_stays_keeps_its_place_in_the_hosts_file(hosts):
    chance, file, before = random.Random(0), HostsFile(hosts), {}
    for _ in range(100):
        wanted = {f"pod-{n}": f"10.0.0.{n}" for n in chance.sample(range(10, 40), chance.randint(0, 20))}
        file.update(wanted)
        assert resolved(hosts) == {"localhost": "127.0.0.1", **wanted}
        places = {name: hosts.read_text().index(name) for name in wanted}
        assert all(places[name] == before[name] for name in places.keys() & before.keys())
        before = places
    assert len(hosts.read_text().splitlines()) <= 3 + 20
    HostsFile(hosts)
    assert resolved(hosts) == {"localhost": "127.0.0.1"}, "a restarted container finds its earlier lines"
