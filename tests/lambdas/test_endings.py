"""What an ended reservation's pod is told, how long it gets, who waits for it, and what follows a reboot."""

import json

import pytest

from gpufleet.lambdas.times import HOUR, MINUTE, epoch, iso
from gpufleet.spec import podstate
from gpufleet.spec.settings import Limits, Market

from .harness import homes, invariants
from .harness.clock import about
from .harness.machines import NODES, PODS, SERVICES, desired_of
from .harness.world import pool

REJECTED = "Pod was rejected: Allocate failed due to no healthy devices present; cannot allocate unhealthy devices"
SHUT_DOWN = "Pod was terminated in response to imminent node shutdown."


def pod_of(world, key):
    return next((pod for pod in world.machines.pods() if pod["metadata"]["name"] == world.row(key)["pod_name"]), None)


def busy(world, **more):
    """Starts a reservation whose jobs will use all the time that they get."""
    key = world.reserve(**more)
    world.machines.saving.add(world.row(key)["pod_name"])
    return key


def told(world, key):
    """Returns the reason that the kubelet has delivered, and the seconds that are left."""
    ending = podstate.DesiredState.from_json(world.machines.delivered[world.row(key)["pod_name"]]).ending
    return ending and (ending.reason, ending.deadline - int(world.time))


def killed_in(world, key):
    """Returns the seconds until the kubelet kills the pod, or None if it has not been deleted."""
    deadline = pod_of(world, key)["metadata"].get("deletionTimestamp")
    return deadline and round(epoch(deadline) - world.time)


def from_the_last_release(world, key):
    spec = pod_of(world, key)["spec"]
    spec["containers"][0]["env"] = [e for e in spec["containers"][0]["env"] if e["name"] != podstate.GRACE_VARIABLE]
    spec["terminationGracePeriodSeconds"] = 30
    world.kubernetes("PATCH", f"{PODS}/{world.row(key)['pod_name']}", {}, {"spec": spec})
    world.machines.confirmation = lambda _pod: ""


def set_ready(world, node, status):
    condition = {"type": "Ready", "status": status, "lastTransitionTime": iso(world.time)}
    world.kubernetes("PATCH", f"{NODES}/{node}/status", {}, {"status": {"conditions": [condition]}})


def spot_notice(world, node, age=0):
    world.tick({"time": iso(world.time - age), "detail": {"instance-id": world.machines.instance_of(node)}})
    world.settle()


def test_a_pod_is_deleted_only_once_it_has_the_notice_and_the_grace_starts_however_late_the_pass_is(region):
    world = region(pool("h100", 1), limits=Limits(grace_seconds=200))
    key = busy(world)
    world.cancel(key)
    world.time += 10 * MINUTE
    for _ in range(2):
        world.machines.losing.add(world.row(key)["pod_name"])
        homes.step(world)
        assert (told(world, key), killed_in(world, key)) == (None, None)

    world.settle()

    assert (told(world, key), killed_in(world, key)) == (("cancelled", about(200)), about(230))
    desired = desired_of(pod_of(world, key))
    assert (desired.keys, desired.ending.message) == ((), "Cancelled by its owner.")


def test_a_pod_that_never_confirms_the_notice_is_deleted_with_its_whole_grace(region):
    world = region(pool("h100", 1))
    key = busy(world)
    world.machines.confirmation = lambda _pod: ""
    world.cancel(key)
    world.settle()
    world.wait(seconds=21)

    assert killed_in(world, key) == about(150)


def test_the_grace_ends_before_aws_takes_a_spot_machine_and_the_group_is_told_why(region):
    world = region(pool("h100", 2, market=Market.SPOT))
    ids = [message["reservation_id"] for message in world.group(2, spot=True) if world.send(message)]
    world.settle()
    world.machines.saving.update(world.owned())

    spot_notice(world, world.row(ids[1])["node_name"], age=15)

    assert [told(world, key) for key in ids] == [("spot", about(120)), ("spot", about(75))]
    assert [desired_of(pod_of(world, key)).ending.keep_sessions for key in ids] == [False, True]


@pytest.mark.parametrize(("grace", "given"), [(120, 120), (1800, 9 * MINUTE + 30)])
def test_the_grace_ends_before_aws_takes_a_capacity_block_whose_node_stays_meanwhile(region, grace, given):
    block = pool("h100", (0, 1), market=Market.CAPACITY_BLOCK, reservation_id="cr-1")
    world = region(block, limits=Limits(grace_seconds=grace))
    world.machines.blocks["cr-1"] = ("active", world.time + 5 * HOUR)
    key = world.reserve()
    world.boot()
    world.machines.saving.update(world.owned())

    world.machines.blocks["cr-1"] = ("active", world.time + 40 * MINUTE)
    world.settle()
    world.boot()

    assert (told(world, key), len(world.machines.instances)) == (("capacity-block", about(given)), 1)


def test_a_pod_from_the_last_release_keeps_a_spot_notices_two_minutes_and_is_not_waited_for(region):
    world = region(pool("h100", 1, market=Market.SPOT))
    key = busy(world, spot=True)
    from_the_last_release(world, key)

    spot_notice(world, "h100-001")
    assert (world.status(key), "Save your work now" in world.desired(key).warning) == ("active", True)

    world.cancel(key)
    world.run_wakes()
    assert killed_in(world, key) == about(30)


def test_a_pod_from_the_last_release_still_lists_its_disk(region):
    world = homes.with_agents(region(pool("h100", 1)))
    key = homes.reserve(world)
    homes.write(world, key, "thesis")
    from_the_last_release(world, key)
    world.cancel(key)
    homes.rest(world)

    assert list(world.storage.objects.values()) == [b"thesis"]
    invariants.everything_owned_or_removed(world)


def test_a_disk_is_listed_after_the_save_and_its_next_user_outwaits_the_locks_timeout(region):
    world = homes.with_agents(region(pool("h100", 1), limits=Limits(grace_seconds=600)))
    first = homes.reserve(world)
    volume, has_saved = homes.volume(world, first), world.log_of
    world.log_of = lambda _pod: json.dumps({"event": "stopping"})
    world.cancel(first)
    second = homes.reserve(world)
    world.time += 9 * MINUTE
    homes.rest(world, passes=2)
    assert (world.status(second), killed_in(world, first)) == ("queued", None)

    volume["data"] += ("checkpoint",)
    world.log_of = has_saved
    homes.rest(world)

    assert homes.volume(world, second)["data"] == ("checkpoint",)
    assert list(world.storage.objects.values()) == [b"checkpoint"]


def test_the_next_user_waits_for_a_save_with_no_failed_start_and_no_new_node(region):
    world = region(pool("h100", (1, 2)), limits=Limits(grace_seconds=240))
    first = busy(world, gpu_count=8)
    world.cancel(first)
    second = world.reserve("bob", gpu_count=8)
    world.wait(seconds=230)
    assert "Waiting for the previous reservation to save" in world.row(second)["current_detailed_status"]

    world.machines.saving.clear()
    world.settle()

    assert (world.status(second), world.row(second)["failed_starts"], world.machines.desired) == (
        "active",
        0,
        {"h100": 1},
    )


def test_new_work_and_warm_pods_go_where_nobody_is_saving(region):
    world = region(pool("h100", 2), warm={"h100": 1})
    saving = busy(world, gpu_count=8)
    world.cancel(saving)
    world.settle()

    key = world.reserve("bob", gpu_count=8)

    assert (world.status(key), world.warm()) == ("active", {})
    assert world.row(key)["node_name"] != world.row(saving)["node_name"]


def test_a_long_save_is_not_counted_as_free_and_gives_the_wait_estimate(region):
    world = region(pool("h100", 1), limits=Limits(grace_seconds=20 * MINUTE))
    world.cancel(busy(world, gpu_count=8))
    key = world.reserve("bob", gpu_count=8)

    assert (world.status(key), world.row(key)["estimated_wait_minutes"]) == ("queued", 21)
    assert world.availability()["available_gpus"] == 0


def test_a_drain_is_named_to_the_owner_and_to_the_rest_of_the_group(region):
    world = region(pool("h100", 2))
    ids = [message["reservation_id"] for message in world.group(2) if world.send(message)]
    world.settle()
    world.machines.saving.update(world.owned())
    evicted = world.row(ids[0])["pod_name"]
    world.machines.set_status(evicted, conditions=[{"type": "DisruptionTarget", "message": "Eviction API: evicting"}])
    world.kubernetes("DELETE", f"{PODS}/{evicted}", {}, {})
    world.settle()

    assert world.row(ids[0])["failure_reason"] == "An admin drained its machine, or evicted the pod."
    assert (killed_in(world, ids[0]), told(world, ids[1])) == (about(150), ("stopped", about(120)))


def test_users_on_a_node_that_is_not_ready_are_told_until_it_is_back_or_given_up(region):
    world = region(pool("h100", 1))
    key = world.reserve()
    set_ready(world, "h100-001", "Unknown")
    world.wait(minutes=1)
    assert world.row(key)["warning"].startswith("Its machine has been out of service since 2027-01-15 08:00 UTC")

    set_ready(world, "h100-001", "True")
    world.wait(minutes=1)
    assert "warning" not in world.row(key)

    set_ready(world, "h100-001", "Unknown")
    world.kubernetes("DELETE", f"{PODS}/{world.row(key)['pod_name']}", {}, {})
    world.wait(minutes=30)
    assert world.row(key)["failure_reason"].endswith("h100-001, has been out of service since 2027-01-15 08:02 UTC.")


def test_a_node_that_is_not_ready_is_asked_for_no_log_since_each_call_would_time_out(region):
    world, asked = region(pool("h100", 1)), []
    key = world.reserve()
    world.time += MINUTE
    set_ready(world, "h100-001", "Unknown")
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": iso(world.time)}
    world.machines.set_status(world.row(key)["pod_name"], conditions=[unready])
    world.log_of = asked.append
    world.settle()

    assert (world.status(key), asked) == ("active", [])


def reboot(world, node, message=REJECTED):
    """The node is left not ready."""
    set_ready(world, node, "False")
    for pod in world.machines.pods():
        if pod["spec"].get("nodeName") == node:
            world.machines.set_status(pod["metadata"]["name"], phase="Failed", message=message)


@pytest.mark.parametrize("message", [REJECTED, SHUT_DOWN])
def test_after_a_reboot_a_reservation_with_a_disk_starts_again_and_one_without_is_told_why(region, message):
    world = homes.with_agents(region(pool("h100", 1)))
    kept, scratch = homes.reserve(world, gpu_count=4, recreate_env=True), world.reserve("bob", gpu_count=4)
    waiting = world.reserve("cy", gpu_count=8)
    homes.write(world, kept, "thesis")
    before = world.row(kept)

    reboot(world, "h100-001", message)
    world.wait(minutes=5)
    assert "It is starting again" in world.row(kept)["warning"]
    assert world.row(scratch)["failure_reason"].startswith("Its machine restarted or shut down")
    set_ready(world, "h100-001", "True")
    world.wait(minutes=1)

    after = world.row(kept)
    assert (world.status(kept, waiting), homes.volume(world, kept)["data"]) == ("active queued", ("thesis",))
    assert (after["expires_at"], after["pod_name"]) == (before["expires_at"], before["pod_name"])
    assert after["pod_uid"] == pod_of(world, kept)["metadata"]["uid"] != before["pod_uid"]
    assert after["ssh_command"].endswith(f"@{pod_of(world, kept)['status']['podIP']}")
    assert (world.desired(kept).recreate_env, "restarted" in world.desired(kept).warning) == (False, True)
    invariants.everything_owned_or_removed(world)


@pytest.mark.parametrize("fate", ["gone", "never ready"])
def test_if_the_machine_does_not_come_back_the_disk_is_saved(region, fate):
    world = homes.with_agents(region(pool("h100", 2)))
    key = homes.reserve(world)
    homes.write(world, key, "thesis")
    reboot(world, "h100-001", SHUT_DOWN)
    world.settle()

    if fate == "gone":
        world.machines.terminate(world.machines.instance_of("h100-001"))
    else:
        world.time += 31 * MINUTE
    homes.rest(world)

    assert (world.status(key), homes.opened(world)) == ("failed", ("thesis",))


def test_a_groups_member_starts_again_so_that_the_others_lose_nothing(region):
    world = region(pool("h100", 2))
    ids = [message["reservation_id"] for message in world.group(2) if world.send(message)]
    world.settle()
    node, other = world.row(ids[1])["node_name"], pod_of(world, ids[0])["metadata"]["uid"]
    reboot(world, node)
    world.settle()
    assert len(world.desired(ids[0]).peer_addresses) == 1

    set_ready(world, node, "True")
    world.settle()

    assert (world.status(*ids), pod_of(world, ids[0])["metadata"]["uid"]) == ("active active", other)
    assert world.desired(ids[0]).peer_addresses == tuple(pod_of(world, key)["status"]["podIP"] for key in ids)
    assert len(world.kubernetes("GET", SERVICES, {})["items"]) == 2


def test_a_start_that_a_reboot_interrupts_is_tried_again(region):
    world = region(pool("h100", 2))
    key = homes.ask(world)
    homes.step(world)
    reboot(world, "h100-001")
    world.settle()

    assert (world.status(key), world.row(key)["node_name"]) == ("active", "h100-002")
