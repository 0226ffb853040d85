"""The verdicts on a fleet that is starting, changing or briefly out of reach. AWS and Kubernetes are stubs."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import boto3
import pytest

from gpufleet.awsclient import cluster
from gpufleet.lambdas.clients.kubernetes import KubernetesError
from gpufleet.lambdas.times import iso
from gpufleet.ops.verify import client, cluster_checks, node_checks, reserving, run, targets
from gpufleet.ops.verify.options import Options
from gpufleet.ops.verify.region import Region
from gpufleet.ops.verify.results import Clock, Failure, Skip
from gpufleet.ops.verify.ssh import Output
from gpufleet.spec import names
from gpufleet.spec.config.parse import parse
from gpufleet.spec.prices import Prices, shipped

H100 = {"type": "h100", "size": 1}
SPLIT = H100 | {"mig": {"gpus": 2}}
BLOCK = {"type": "h100", "size": 2, "zone": "use2-az1", "capacityBlock": {"id": "cr-0123456789abcdef0"}}
QUIET = SimpleNamespace(note=lambda *_: None, result=lambda _: None)
LONG_AGO = "2020-01-01T00:00:00Z"
PROXY = "http://127.0.0.1:9"


def fleet(pools=None, groups=None, settings=None, **options):
    """`groups` has each pool's desired size, and its instances' launch template versions. The newest is 2."""
    pools = {name: pool | {"assumeOffered": True} for name, pool in (pools or {"a": H100}).items()}
    config = parse({"regions": {"us-east-2": {"pools": pools}}, **(settings or {})})
    session = boto3.Session("fake", "fake", region_name="us-east-2")
    session.client = lambda *_, **__: region.aws
    deployment = SimpleNamespace(config=config, connect=lambda _: session)
    region = Region(deployment, "us-east-2", "us-east-2", Options(**{"wait_seconds": 0.3} | options), Clock())

    def template(version):
        return {"LaunchTemplate": {"LaunchTemplateId": "lt-1", "Version": str(version)}} if version else {}

    described = [
        {
            "AutoScalingGroupName": region.names.group(name),
            "DesiredCapacity": desired,
            "Instances": [
                {"InstanceId": f"i-{name}{i}", "LifecycleState": "InService", **template(version)}
                for i, version in enumerate(versions)
            ],
            **template(2),
        }
        for name, (desired, versions) in (groups or {}).items()
    ]
    eks = {"status": "ACTIVE", "version": region.layout.kubernetes_version, "endpoint": "https://127.0.0.2:9"}
    region.aws = SimpleNamespace(
        describe_auto_scaling_groups=lambda **_: {"AutoScalingGroups": described},
        describe_scaling_activities=lambda **_: {"Activities": []},
        describe_cluster=lambda **_: {"cluster": eks | {"certificateAuthority": {"data": ""}}},
        get_item=lambda **_: {},
    )
    return region


def serve(region, **lists):
    """Each list is a function, named after the last part of its path."""

    def send(_method, path, _query):
        return {"items": lists.get(path.rpartition("/")[2], list)(), "metadata": {}}

    region.kubernetes = send
    return region


def in_turn(*answers):
    """Gives each answer once, and then the last for ever."""
    left = list(answers)

    def answer(*_, **__):
        if isinstance(found := left.pop(0) if len(left) > 1 else left[0], Exception):
            raise found
        return found

    return answer


def node(instance, gpus=8):
    labels = {names.POOL_LABEL: "a", names.GPU_TYPE_LABEL: "h100", "node.kubernetes.io/instance-type": "p5.48xlarge"}
    return {
        "metadata": {"name": instance, "labels": labels, "creationTimestamp": LONG_AGO},
        "spec": {"providerID": f"aws:///us-east-2a/{instance}"},
        "status": {
            "allocatable": {names.GPU_RESOURCE: str(gpus)},
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.99.0"},
        },
    }


def reserver(region, kind="h100", **availability):
    (target,) = (each for each in targets.targets_of(region) if each.name == kind)
    published = SimpleNamespace(availability=lambda _: {"maintenance": False, "total_gpus": 0} | availability)
    return reserving.Reserver(region, target, published, SimpleNamespace(command=lambda _: []))


def test_an_active_capacity_block_must_have_its_nodes():
    def block(desired, state, minutes_left=600):
        region = serve(fleet({"a": BLOCK}, {"a": (desired, [])}))
        found = {"State": state, "EndDate": datetime.now(UTC) + timedelta(minutes=minutes_left)}
        region.aws.describe_capacity_reservations = lambda **_: {"CapacityReservations": [found]}
        return region

    active, stuck = block(2, "active"), block(0, "active")
    with pytest.raises(Failure, match="has 0 of 2 instances"):
        node_checks.nodes(active, active.layout.pools)
    with pytest.raises(Failure, match="has not started, though its Capacity Block is active"):
        node_checks.nodes(stuck, stuck.layout.pools)
    assert reserver(active).largest_count() == reserver(stuck).largest_count() == 8
    for idle in (block(0, "scheduled"), block(0, "active", minutes_left=35)):
        with pytest.raises(Skip, match="No pool has a node"):
            node_checks.nodes(idle, idle.layout.pools)
        with pytest.raises(Skip, match="Capacity Block is not active"):
            reserver(idle).require_capacity()


@pytest.mark.parametrize(
    ("small", "desired", "availability", "count"),
    [
        (SPLIT, (1, 0), {}, 4),
        (SPLIT, (1, 1), {}, 8),
        (H100 | {"mig": {"gpus": 7}}, (1, 0), {"total_gpus": 1, "max_reservable": 0}, 1),
    ],
)
def test_it_asks_for_no_more_than_a_pool_that_will_have_a_node_offers(small, desired, availability, count):
    groups = {name: (size, []) for name, size in zip("ab", desired, strict=True)}
    region = fleet({"a": small, "b": H100 | {"size": {"max": 2}}}, groups)
    assert reserver(region, **availability).largest_count() == count


@pytest.mark.parametrize(
    ("pool", "nodes", "ending", "text"),
    [
        (SPLIT, [(1, 8)], Skip, "i-a0 of a predates.*`gpufleet roll`"),
        (SPLIT, [(2, 8)], Failure, "offers 8 h100, not"),
        (H100, [(1, 7)], Failure, "offers 7 h100, not"),
        (SPLIT, [(1, 8), (2, 8)], Failure, "i-a1 of a offers 8 h100, not"),
    ],
)
def test_only_a_node_that_awaits_a_roll_may_have_another_mig_layout(pool, nodes, ending, text):
    region = fleet({"a": pool}, {"a": (len(nodes), [version for version, _ in nodes])})
    serve(region, nodes=lambda: [node(f"i-a{i}", gpus) for i, (_, gpus) in enumerate(nodes)])
    with pytest.raises(ending, match=text):
        node_checks.nodes(region, region.layout.pools)


def test_it_does_not_wait_for_slices_that_only_a_roll_brings():
    region = serve(fleet({"a": SPLIT}, {"a": (1, [1])}), nodes=lambda: [node("i-a0")])
    with pytest.raises(Skip, match="`gpufleet roll`"):
        reserver(region, "h100-mig-1g")._fail_if_hopeless()


@pytest.mark.parametrize(("version", "outdated"), [(1, True), (2, False), (None, False)])
def test_a_pod_knows_whether_its_node_awaits_a_roll(monkeypatch, version, outdated):
    monkeypatch.setattr(reserving.Shell, "script", lambda *_: Output(0, "reservation=r\n", ""))
    region = fleet(groups={"a": (2, [version, 1])})
    region.kubernetes = lambda *_: node("i-a0")
    pod = reserver(region).log_in({"reservation_id": "r", "ssh_command": "", "node_name": "i-a0"})
    assert pod.outdated is outdated


def pod(state, restarts=40, ready_since=None):
    ready = [{"type": "Ready", "status": "True", "lastTransitionTime": ready_since}] if ready_since else []
    containers = [{"restartCount": restarts, "state": state}]
    return {
        "metadata": {"name": "p", "namespace": "n", "uid": "u", "resourceVersion": "1", "creationTimestamp": LONG_AGO},
        "spec": {"containers": [{"name": "c"}]},
        "status": {"podIP": "127.0.0.1", "conditions": ready, "containerStatuses": containers},
    }


@pytest.mark.parametrize("state", ["terminated", "running", "ready"])
def test_a_crash_loop_fails_at_every_point_of_its_cycle(state):
    def crashing():
        return [pod({"running": {}}, ready_since=iso(time.time() + 1)) if state == "ready" else pod({state: {}})]

    with pytest.raises(Failure, match="n/p has restarted 40 times"):
        cluster_checks.workloads(serve(fleet(), pods=crashing))


def test_a_pod_that_is_new_or_has_recovered_is_not_stuck():
    pods = [pod({"waiting": {"reason": "ContainerCreating"}}, 0), pod({"running": {}}, ready_since=LONG_AGO)]
    assert "is stuck" in cluster_checks.workloads(serve(fleet(), pods=lambda: pods))


def test_what_runs_on_the_nodes_is_checked_once_they_have_joined(monkeypatch):
    order = []
    monkeypatch.setattr(node_checks, "nodes", lambda *_: time.sleep(0.2) or order.append("nodes") or "")
    for name in ("cluster", "workloads"):
        monkeypatch.setattr(cluster_checks, name, lambda _, name=name: order.append(name) or "")
    region = serve(fleet(only=("cluster", "nodes", "workloads")))
    run._RegionRun(region, "run", SimpleNamespace(public=""), QUIET).run()
    assert order == ["nodes", "cluster", "workloads"]


def test_an_add_on_gets_time_to_recover(monkeypatch):
    monkeypatch.setattr(cluster_checks, "paged", lambda *_, **__: ["vpc-cni"])
    region = serve(fleet(), nodes=lambda: [node("i-a0")])
    degraded, active = ({"addon": {"addonName": "vpc-cni", "status": each}} for each in ("DEGRADED", "ACTIVE"))
    region.aws.describe_addon = in_turn(degraded, active)
    assert "1 add-ons are active" in cluster_checks.cluster(region)
    region.aws.describe_addon = in_turn(degraded)
    with pytest.raises(Failure, match="vpc-cni is DEGRADED"):
        cluster_checks.cluster(region)


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        ("[INFO]\t2026-01-01\tr is pending: RUN grep ERROR log", False),
        ("[WARNING]\t2026-01-01\tTask timed out, says Runtime.Exec", False),
        (json.dumps({"level": "INFO", "message": "r is pending: [ERROR] status: timeout"}), False),
        ("[ERROR]\t2026-01-01\tINFO is missing", True),
        (json.dumps({"level": "ERROR", "message": "A pass failed"}), True),
        (json.dumps({"log_level": "ERROR", "errorMessage": "oops"}), True),
        (json.dumps({"type": "platform.report", "record": {"status": "timeout"}}), True),
        ("REPORT RequestId: 1 Status: error Error Type: Runtime.OutOfMemory", True),
    ],
)
def test_a_log_record_counts_by_its_level_and_not_by_what_it_quotes(monkeypatch, line, fails):
    monkeypatch.setattr(cluster_checks.evidence, "paged", lambda *_, **__: [{"timestamp": 0, "message": line}])
    if fails:
        with pytest.raises(Failure, match="logged an error"):
            cluster_checks.function_logs(fleet())
    else:
        assert cluster_checks.function_logs(fleet()).startswith("No function")


@pytest.fixture
def proxied(monkeypatch):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", "example.invalid")


@pytest.mark.usefixtures("proxied")
def test_the_cluster_is_reached_through_the_proxy(monkeypatch):
    monkeypatch.setattr(cluster, "Https", lambda _endpoint, _authority, _token, manager: lambda *_: manager().proxy.url)
    assert fleet().kubernetes("GET", "/version", {}) == PROXY


@pytest.mark.usefixtures("proxied")
def test_the_function_url_is_reached_through_the_proxy(monkeypatch):
    def session(timeout, proxies):
        return SimpleNamespace(send=lambda _: SimpleNamespace(status_code=200, text=proxies["https"]))

    monkeypatch.setattr(client, "URLLib3Session", session)
    region = fleet()
    region.aws.get_function_url_config = lambda **_: {"FunctionUrl": "https://127.0.0.2:9/"}
    assert client.Client(region, "run").claim({}) == (200, PROXY)


@pytest.mark.parametrize("status", [0, 429, 500, 503])
def test_a_brief_outage_of_kubernetes_is_outlasted_even_after_ctrl_c(monkeypatch, status):
    monkeypatch.setattr(cluster, "Https", lambda *_: in_turn(KubernetesError(status, "busy"), "fine"))
    region = fleet()
    region.clock.stop.set()
    assert region.kubernetes("GET", "/api/v1/nodes", {}) == "fine"


@pytest.mark.parametrize(
    ("path", "statuses"),
    [("/api/v1/nodes", [403]), ("/pods/p/log", [500]), ("/services/s/proxy/query", [503]), ("/api/v1/nodes", [0] * 9)],
)
def test_a_refusal_a_pods_error_or_a_long_outage_is_reported(monkeypatch, path, statuses):
    monkeypatch.setattr(cluster, "Https", lambda *_: in_turn(*(KubernetesError(each, "") for each in statuses), "fine"))
    with pytest.raises(KubernetesError):
        fleet().kubernetes("GET", path, {})


def test_a_grant_alone_is_cleaned_up():
    assert Options(only=("grant",)).plans("clean-up")


@pytest.mark.parametrize(("idle", "warned"), [(0, True), (30, False)])
def test_the_estimate_says_if_each_reservation_may_start_a_node(idle, warned):
    region = fleet({"a": H100 | {"size": {"max": 2}}}, settings={"limits": {"idleNodeMinutes": idle}}, scale_up=True)
    assert any("each reservation may start another" in line for line in targets.cost([region], shipped())) is warned


def test_the_estimate_takes_the_dearest_of_a_list_from_the_given_prices():
    pool = {"type": "l4", "size": {"max": 2}, "instanceType": ["g6.4xlarge", "g6.8xlarge"]}
    region = fleet({"a": pool}, scale_up=True)
    assert targets.cost([region], shipped())[0].endswith("run gpufleet prices refresh.")
    refreshed = Prices(shipped().date, {"us-east-2": {"g6.4xlarge": 1, "g6.8xlarge": 2}})
    assert "may start 1 g6.8xlarge at $2.00 an hour" in targets.cost([region], refreshed)[0]
