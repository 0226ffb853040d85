"""Spare nodes, through the reconciler. The harness's clock starts at 08:00 UTC."""

from dataclasses import replace

from gpufleet.spec.settings import Maintenance
from gpufleet.spec.spare import Window

from .harness.machines import NODES
from .harness.world import pool

ALWAYS = (Window(1),)


def nodes(world):
    """Lets the launches finish, and returns the numbers of the nodes that run."""
    world.settle()
    world.boot()
    return [int(key[2:], 16) for key in world.machines.instances]


def test_a_spare_node_is_replaced_when_used_up_to_the_maximum_and_the_extra_one_goes_when_idle(region):
    world = region(pool("h100", (0, 2), spare=ALWAYS))
    assert nodes(world) == [1]
    world.wait(hours=3)
    first = world.reserve()
    assert (world.status(first), nodes(world)) == ("active", [1, 2])
    second = world.reserve(gpu_count=8)
    assert (world.status(second), nodes(world)) == ("active", [1, 2])

    for key in (first, second):
        world.cancel(key)
        world.wait(minutes=1)
    world.wait(minutes=20)
    assert nodes(world) == [1, 2]
    world.wait(minutes=6)
    assert nodes(world) == [1]


def test_an_empty_node_of_the_minimum_is_the_spare_one(region):
    world = region(pool("h100", (1, 3), spare=ALWAYS))
    assert nodes(world) == [1]
    world.machines.terminate(world.machines.instance_of("h100-001"))
    assert nodes(world) == [2]
    world.reserve()
    assert nodes(world) == [2, 3]


def test_spare_nodes_are_launched_before_their_window_and_go_when_it_closes(region):
    world = region(pool("h100", (0, 4), spare=(Window(2, start=10 * 60, end=12 * 60, time_zone="Europe/Berlin"),)))
    running = []
    for minutes in (49, 2, 128, 2):
        world.time += 60 * minutes
        running.append(len(nodes(world)))
    assert running == [0, 2, 2, 0]


def test_a_cordoned_node_is_not_a_spare_one(region):
    world = region(pool("h100", (0, 2), spare=ALWAYS))
    nodes(world)
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"spec": {"unschedulable": True}})
    assert nodes(world) == [1, 2]
    world.wait(minutes=26)
    assert nodes(world) == [2]


def test_a_type_under_maintenance_keeps_no_spare_node(region):
    world = region(pool("h100", (0, 2), spare=ALWAYS))
    nodes(world)
    world.settings = replace(world.settings, maintenance={"h100": Maintenance("New drivers")})
    world.wait(minutes=26)
    assert nodes(world) == []
