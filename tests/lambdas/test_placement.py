"""Which node gets the work, and what that costs. The simulator runs admission, and stands in for the rest."""

from dataclasses import replace

import pytest

from gpufleet.lambdas.times import HOUR
from gpufleet.ops.simulate.engine import replay
from gpufleet.ops.simulate.inputs import Options, Request
from gpufleet.spec import catalogue
from gpufleet.spec.settings import Choice, Market

from .harness.machines import REGION, target_of
from .harness.world import pool, settings_for

BURST = pool("burst", (0, 2), "h100")
RESERVED = pool("paid", 1, "h100", Market.RESERVATION, reservation_id="cr-1")


def run(pools, *jobs, warm=None):
    """Each job is its hour of arrival, its GPUs and its hours."""
    name = pools[0].machine_type
    requests = [Request(at * HOUR, "ann", REGION, name, gpus, hours, hours) for at, gpus, hours in jobs]
    return replay([settings_for(*pools, warm=warm)], requests, Options(1_800_000_000))


def nodes(result):
    return [each.nodes[0] for each in result.outcomes]


@pytest.mark.parametrize(
    ("paid", "warm"),
    [
        (RESERVED, None),
        (RESERVED, {"h100": 2}),
        (replace(RESERVED, min_size=0, market=Market.CAPACITY_BLOCK), None),
        (pool("paid", 1, "h100"), None),
        (pool("paid", (1, 2), "h100", zones=("use2-az2",)), None),
    ],
    ids=["reservation", "warm pods", "block", "fixed", "min"],
)
def test_a_trickle_of_jobs_goes_to_paid_for_nodes_and_lets_the_elastic_one_go(paid, warm):
    result = run([BURST, paid], (0, 8, 1), (0, 1, 4), *((hour, 1, 4) for hour in range(3, 24, 3)), warm=warm)

    assert {node.partition("-")[0] for node in nodes(result)[2:]} == {"paid"}
    assert result.elastic_node_hours == pytest.approx(4.5)


def test_a_pools_min_is_the_node_that_is_busy_longest():
    result = run([pool("h100", (1, 2))], (0, 8, 1), (0, 1, 8), (1.2, 1, 4))

    assert nodes(result)[2] == nodes(result)[1]
    assert result.elastic_node_hours == pytest.approx(1 + 25 / 60)


def test_work_goes_to_the_elastic_node_that_it_prolongs_least_though_another_is_fuller():
    result = run([BURST], (0, 4, 1), (0, 2, 1), (0, 4, 8), (0.5, 1, 6))

    assert nodes(result)[0] == nodes(result)[1] != nodes(result)[2] == nodes(result)[3]


@pytest.mark.parametrize("small_usd", [0.75, None])
def test_a_cheap_empty_node_beats_prolonging_a_dear_one(small_usd):
    def priced(name, instance_type, usd):
        listed = (Choice(catalogue.INSTANCES[instance_type], ("use2-az1",), usd),)
        return replace(pool(name, (0, 1), "t4"), instance_type=instance_type, listed=listed)

    pools = [priced("large", "g4dn.12xlarge", 4), priced("small", "g4dn.2xlarge", small_usd)]
    result = run(pools, (0, 2, 2), (0, 2, 0.5), (0, 1, 0.5), (0.75, 1, 3))

    assert [node.partition("-")[0] for node in nodes(result)] == ["large", "large", "small", "small"]


def test_only_the_last_paid_for_gpu_is_left_for_a_job_that_would_prolong_an_elastic_node():
    start = [(0, 4, 24), (0, 2, 24), (0, 4, 3)]
    result = run([BURST, RESERVED], *start, (1, 1, 1), (1.1, 1, 1), (1.2, 1, 20))

    assert [node.partition("-")[0] for node in nodes(result)[3:]] == ["paid", "burst", "paid"]
    assert result.elastic_node_hours == pytest.approx(3.5)


def test_jobs_that_spare_the_last_paid_for_gpu_do_not_keep_the_elastic_node_in_turn():
    start = [(0, 4, 24), (0, 2, 24), (0, 1, 24), (0, 2, 3)]
    result = run([BURST, RESERVED], *start, *((hour + 0.5, 1, 0.9) for hour in range(6)))

    assert [node.partition("-")[0] for node in nodes(result)[4:]] == ["burst"] * 2 + ["paid"] * 4
    assert result.elastic_node_hours == pytest.approx(3.5)


def test_a_long_job_takes_the_last_paid_for_gpu_since_the_elastic_nodes_work_may_end_early():
    jobs = [(4, 24, 24), (2, 24, 24), (1, 24, 24), (2, 24, 2)]
    requests = [Request(0, "ann", REGION, "h100", *job) for job in jobs] + [Request(HOUR, "bob", REGION, "h100", 1, 20)]
    result = replay([settings_for(BURST, RESERVED)], requests, Options(1_800_000_000))

    assert result.elastic_node_hours == pytest.approx(2.5)


def test_warm_pods_leave_an_elastic_node_as_soon_as_a_paid_for_one_has_room(region):
    world = region(BURST, RESERVED, warm={"h100": 2})
    holder = world.reserve(gpu_count=8)
    world.reserve("bob", gpu_count=2)
    world.boot()
    assert [target_of(pod) for pod in world.warm().values()] == ["burst-002"] * 2

    world.cancel(holder)
    world.settle()

    claimed = world.post(world.request("cy"))["reservation"]["reservation_id"]
    assert world.row(claimed)["node_name"] == "paid-001"
