"""Kills each operation after each of its remote calls in turn, fails the call, or loses its response."""

import itertools
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from gpufleet.lambdas.clients.kubernetes import KubernetesError
from gpufleet.spec.disks import DiskSettings

from .harness import homes, invariants
from .harness.world import RECONCILER, REQUESTS, URL, pool


def sent(world, *messages):
    for message in messages:
        world.send(message)
    world.wakes.clear()
    return world


def claim(region):
    world = region(pool("h100", 1), warm={"h100": 1})
    return world, URL, lambda: world.post(world.request()), [[], ["active"], ["failed"]]


def request(region):
    world = region(pool("h100", 1))
    record = world.record(world.request())
    return world, REQUESTS, lambda: world.deliver(record) or world.deliver(record), [["active"]]


def extension(region):
    world = region(pool("h100", 1))
    record = world.record({"type": "extend", "extend_hours": 30, "reservation_id": world.reserve(), "user_id": "ann"})
    world.time += 3 * 3600
    return world, REQUESTS, lambda: world.deliver(record) or world.deliver(record), [["active"]]


def warm_start(region):
    world = region(pool("h100", 1), warm={"h100": 1})
    return sent(world, world.request()), RECONCILER, world.tick, [["active"]]


def group_start(region):
    world = region(pool("h100", 2), warm={"h100": 9})

    def start():
        world.tick()
        world.machines.run_pods()
        world.tick()

    return sent(world, *world.group(2)), RECONCILER, start, [["active", "active"]]


def group_expiry(region):
    world = region(pool("h100", 2))
    sent(world, *world.group(2)).settle()
    world.time += 3 * 3600
    return world, RECONCILER, world.tick, [["expired", "expired"]]


READS = ("list", "Query", "Scan", "Get", "BatchGet", "Describe", "/")
# For a pass, a lost response is like a kill whose error is logged. The state machine test covers those.
CASES = [
    *itertools.product([claim, request, extension], ["die", "fail", "lose"]),
    *itertools.product([warm_start, group_start, group_expiry], ["die"]),
    (warm_start, "fail"),
]


@pytest.mark.tools
@pytest.mark.parametrize(("work", "failure"), CASES)
def test_a_later_pass_finishes_or_undoes_interrupted_work(region, work, failure):
    world, function, act, _ = work(region)
    world.calls.clear()
    act()
    # A kill after a read is equivalent to a kill after the preceding write.
    calls = [(n, call) for n, call in enumerate(world.calls, 1) if failure != "die" or not call.name.startswith(READS)]
    assert calls
    for number, broken in calls:
        world, function, act, allowed = work(region)
        world.inject(function, number, failure)
        reply = None
        with suppress(ClientError, KubernetesError):
            reply = act()
        assert world.clear_injection(function)
        invariants.no_two_owners(world)

        world.wait(minutes=1)

        statuses = [row["status"] for row in world.rows().values()]
        assert statuses in allowed, broken
        if work is claim and reply:
            assert (statuses == ["active"]) == reply["claimed"], broken
        invariants.everything_owned_or_removed(world)


@pytest.mark.tools
def test_no_failure_at_any_change_to_ebs_loses_a_disks_data_or_leaves_a_volume(region):
    """Repeats a disk's cycle (restore, write, list, save, prune), breaking one call in each cycle."""
    world = homes.with_agents(region(pool("h100", 1), disks=DiskSettings(kept_snapshots=1)))
    written, writes = {}, itertools.count()

    def run_until(done):
        for count in range(20):
            world.time += 61 * (count > 4)
            with suppress(ClientError, KubernetesError):
                world.tick()
            homes.write_everywhere(world, written, next(writes))
            invariants.the_newest_copy_is_kept(world, written)
            world.storage.advance()
            world.machines.run_pods()
            if done():
                return
        raise AssertionError("It never gets there")

    def life():
        world.calls.clear()
        key = homes.ask(world, disk_name="work")
        run_until(lambda: world.status(key) == "active")
        world.cancel(key)
        run_until(lambda: "due" not in homes.disks(world)["work"])
        invariants.everything_owned_or_removed(world)
        assert len(world.storage.snapshots) == 1
        return [call for call in world.calls if call.function == RECONCILER]

    life()
    for number, call in enumerate(life(), 1):
        if call.service in ("ec2", "s3") and not call.name.startswith(READS):
            # A kill after the call leaves the same state as a lost response.
            for at, failure in ((number, "lose"), (number, "fail"), (number - 1, "die")):
                world.inject(RECONCILER, at, failure)
                life()
                assert world.clear_injection(RECONCILER)
