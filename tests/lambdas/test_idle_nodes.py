"""How long an elastic node stays empty, and the alarm for one that stays longer."""

import pytest

from gpufleet.lambdas.handlers import reconciler
from gpufleet.lambdas.scheduling import scaling
from gpufleet.spec import names
from gpufleet.spec.monitoring import Metric

from .harness.machines import NODES
from .harness.world import RECONCILER, pool

TERMINATE = "autoscaling TerminateInstanceInAutoScalingGroup"


def used_once(world):
    """Leaves a new node empty."""
    key = world.reserve("cy", gpu_count=8)
    world.boot()
    world.cancel(key, "cy")
    world.settle()


def ask_for_group(world, nodes):
    messages = world.group(nodes)
    for message in messages:
        world.send(message)
    world.settle()
    return [message["reservation_id"] for message in messages]


def running(world):
    return sorted(each["node"]["metadata"]["name"] for each in world.machines.instances.values())


def empty_nodes_after(world, minutes):
    world.time += 60 * minutes
    return world.invoke(RECONCILER, reconciler.measure, {}, 50)[Metric.EMPTY_NODES]


def test_a_node_is_not_kept_for_a_group_that_waits_in_another_zone(region):
    world = region(pool("fixed", 2, "h100"), pool("burst", (0, 1), "h100", zones=("use2-az2",)))
    for user in ("ann", "bob"):
        world.reserve(user, gpu_count=8, duration_hours=0.5)
    used_once(world)
    ids = ask_for_group(world, 2)
    world.wait(minutes=26)

    assert (world.status(*ids), running(world)) == ("queued queued", ["fixed-001", "fixed-002"])


@pytest.mark.parametrize(("hours", "kept"), [(0.5, True), (1, False)])
def test_a_node_is_kept_for_a_group_only_if_its_other_node_is_about_to_be_free(region, hours, kept):
    world = region(pool("fixed", 1, "h100"), pool("burst", (0, 1), "h100"))
    world.reserve("bob", gpu_count=8, duration_hours=hours)
    used_once(world)
    ids = ask_for_group(world, 2)
    world.wait(minutes=26)
    assert ("burst-002" in running(world)) is kept

    world.wait(hours=hours, minutes=-23)
    world.wait(minutes=3)
    world.boot()
    assert world.status(*ids) == "active active"


def test_no_plan_keeps_a_node_for_over_an_hour(region, monkeypatch):
    world = region(pool("h100", (0, 1)))
    used_once(world)
    growth = scaling.grow

    def keep_everything(*args):
        planned = growth(*args)
        planned.kept.update(world.machines.instances)
        return planned

    monkeypatch.setattr(scaling, "grow", keep_everything)
    world.wait(minutes=59)
    assert running(world) == ["h100-001"]
    world.wait(minutes=2)
    assert running(world) == []


def test_a_long_idle_node_of_the_minimum_waits_for_the_rest_of_its_group(region):
    world = region(pool("h100", (1, 2)))
    world.settle()
    world.wait(hours=5)
    ids = ask_for_group(world, 2)
    world.machines.launch()
    assert empty_nodes_after(world, 3) == 0
    world.boot()

    assert (world.status(*ids), running(world)) == ("active active", ["h100-001", "h100-002"])


def test_the_minimum_keeps_a_working_node_rather_than_a_cordoned_one(region):
    world = region(pool("h100", (1, 2)))
    first = world.reserve(gpu_count=8)
    used_once(world)
    world.wait(minutes=1)
    world.cancel(first)
    world.settle()
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"spec": {"unschedulable": True}})
    world.wait(minutes=26)

    assert running(world) == ["h100-002"]


@pytest.mark.parametrize("silent", [TERMINATE, "autoscaling"])
def test_a_node_that_cannot_be_terminated_is_reported_until_it_is(region, caplog, silent):
    world = region(pool("h100", (0, 1)))
    used_once(world)
    world.silent.add(silent)
    assert [empty_nodes_after(world, minutes) for minutes in (30, 28, 3, 60)] == [0, 0, 1, 1]
    assert "i-00000000000000001 (h100) is empty since 2027-01-15 08:00 UTC" in caplog.text

    world.silent.clear()
    assert ([empty_nodes_after(world, 5) for _ in range(2)][-1], running(world)) == (0, [])


def test_a_node_that_empties_while_the_groups_cannot_be_read_is_reported(region):
    world = region(pool("h100", (0, 2)))
    key = world.reserve(gpu_count=8)
    world.boot()
    world.reserve(gpu_count=8, duration_hours=8)
    world.machines.launch()  # This one never joins.
    world.settle()
    world.down.add("autoscaling")
    world.cancel(key)
    world.machines.sold_out.add("h100")
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"spec": {"unschedulable": True}})
    for _ in range(3):
        world.tick()
        world.machines.run_pods()

    assert [empty_nodes_after(world, minutes) for minutes in (55, 10)] == [0, 2]


def test_a_node_that_was_detached_from_its_group_is_reported(region):
    world = region(pool("h100", (0, 1)))
    used_once(world)
    world.machines.instances.clear()
    world.machines.desired["h100"] = 0

    assert [empty_nodes_after(world, minutes) for minutes in (59, 2)] == [0, 1]


def test_an_instance_that_is_kept_only_because_a_pods_node_is_unknown_is_reported(region):
    world = region(pool("h100", (0, 1)))
    world.reserve()
    world.boot()
    assert empty_nodes_after(world, 1) == 0
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"metadata": {"labels": {names.NODE_TYPE_LABEL: None}}})

    assert empty_nodes_after(world, 1) == 1


def test_a_region_with_no_elastic_pool_pays_for_none_of_their_metrics(region):
    metrics = region(pool("h100", 1)).invoke(RECONCILER, reconciler.measure, {}, 50)

    assert Metric.SHORT_POOLS in metrics
    assert metrics.keys().isdisjoint((Metric.EMPTY_NODES, Metric.FAILING_LAUNCHES, Metric.FAILING_STARTS))
