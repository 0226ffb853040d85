"""What users and operators are told about a pool that has to grow."""

from gpufleet.lambdas.handlers import reconciler
from gpufleet.spec.monitoring import Metric
from gpufleet.spec.settings import Market

from .harness.world import RECONCILER, pool


def offered(world):
    """By number of GPUs: the minutes that the client's menu shows, for the sizes that do not fit now."""
    etas = world.availability()["size_etas"]
    return {int(size): int(eta - world.time) // 60 for size, eta in etas.items() if eta > world.time}


def alarms(world):
    found = world.invoke(RECONCILER, reconciler.measure, {}, 50)
    return {metric for metric in (Metric.FAILING_LAUNCHES, Metric.FAILING_STARTS) if found[metric]}


def estimate(world, key):
    return world.row(key).get("estimated_wait_minutes")


def test_a_pool_at_zero_offers_what_it_could_launch_after_serving_its_queue(region):
    world = region(pool("h100", (0, 2)), pool("cheap", (0, 4), "h100", Market.SPOT))
    world.settle()
    assert offered(world) == dict.fromkeys((1, 2, 4, 8, 16), 5)

    world.reserve(gpu_count=8)
    world.reserve(gpu_count=4)
    world.machines.launch()
    world.settle()
    world.wait(minutes=2)
    assert offered(world) == dict.fromkeys((1, 2, 4), 2)


def test_a_waiting_request_is_told_the_time_until_its_node_is_due_and_nothing_once_it_is_late(region):
    world = region(pool("h100", (0, 1)))
    key = world.reserve()
    world.machines.launch()
    world.settle()
    told = [estimate(world, key)]
    for minutes in (3, 4, 4):
        world.wait(minutes=minutes)
        told.append(estimate(world, key))
    assert (told, offered(world)) == ([5, 2, 1, None], {})


def test_a_sold_out_pool_with_no_minimum_alarms_and_promises_nothing(region, caplog):
    world = region(pool("h100", (0, 2)))
    world.machines.sold_out.add("h100")
    key = world.reserve()
    for _ in range(5):
        world.time += 5 * 60
        world.machines.launch()
        assert (alarms(world), offered(world), estimate(world, key)) == ({Metric.FAILING_LAUNCHES}, {}, None)
    assert "FailingLaunches: h100: AWS says: We currently do not have sufficient p5.48xlarge" in caplog.text

    world.machines.sold_out.clear()
    world.boot()
    world.wait(minutes=11)
    assert (alarms(world), offered(world)[8]) == (set(), 5)


def test_instances_that_never_join_alarm_through_the_pause_until_one_does(region):
    world = region(pool("h100", (0, 2)))
    key = world.reserve()
    seen = []
    for _ in range(8):
        world.machines.launch()
        seen.append((alarms(world), bool(offered(world))))
        world.time += 13 * 60
    assert seen == [(set(), True)] * 2 + [({Metric.FAILING_STARTS}, False)] * 6

    world.boot()
    assert (world.status(key), alarms(world)) == ("active", set())
