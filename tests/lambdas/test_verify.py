"""The grant with which `gpufleet verify` gets in, its place in the queue, and the clean-up after it."""

import pytest

from gpufleet.spec import tables, verify
from gpufleet.spec.settings import Members

from .harness import homes
from .harness.world import VERIFY_RUN, key_of, pool

ADMIN = {"user": "root", "role": "infra-admin"}


def ask(world, **more):
    message = world.verify_request(**more)
    world.time += 0.001
    assert world.send(message, **ADMIN)
    world.settle()
    return message["reservation_id"]


def wait_with_grant(world, minutes):
    world.time += 60 * minutes
    world.grant()
    world.settle()


def test_a_grant_opens_a_pod_to_its_key_alone_with_no_admins_and_no_github(region):
    world = region(pool("h100", 1), warm={"h100": 1}, admins=(), members=Members("acme"))
    world.grant()
    claimed = world.post(world.verify_request(), **ADMIN)["reservation"]["reservation_id"]
    queued = ask(world, gpu_count=8, github_user="ann")
    wait_with_grant(world, minutes=10)  # Long enough for a user's keys to be fetched again.
    assert world.desired(claimed).keys == (key_of(VERIFY_RUN),)
    world.send({**world.verify_request(), "type": "cancellation", "reservation_id": claimed}, **ADMIN)
    world.settle()
    world.settle()

    assert world.status(claimed, queued) == "cancelled active"
    assert (world.desired(queued).keys, world.desired(queued).user_id) == ((key_of(VERIFY_RUN),), verify.USER)
    assert [call for call in world.calls if call.service == "github"] == []


@pytest.mark.parametrize(
    "sender",
    [{"user": "ann"}, {"user": "root"}, {"user": "other", "role": "infra-admin"}],
    ids=["a user", "a user with the holder's session name", "another session of the holder's role"],
)
def test_nobody_else_can_use_a_grant_or_take_over_its_reservation(region, sender):
    world = region(pool("h100", 1), warm={"h100": 2})
    world.grant()
    held = ask(world)
    for run in (VERIFY_RUN, "f" * 16, "../reconciler", None, ["x"]):
        assert "no current grant" in world.post(world.verify_request(verify_run=run), **sender)["error"]
    add_user = {"type": "add_user", "reservation_id": held, "github_username": "ann"}
    for change in ({}, add_user, {"type": "cancellation", "reservation_id": held}):
        assert world.send(world.verify_request() | change, **sender)
    if "role" not in sender:
        for user in (verify.USER, sender["user"]):
            world.send(add_user | {"user_id": user}, **sender)
    world.settle()

    assert list(world.rows()) == [held]
    assert (world.status(held), world.desired(held).keys) == ("active", (key_of(VERIFY_RUN),))


def test_without_a_grant_its_name_is_refused_and_its_fields_mean_nothing(region):
    world = region(pool("h100", 1))
    named = world.request(verify.USER, github_user="ann")
    world.send(named, user="ann")
    assert (world.row(named["reservation_id"])["user_id"], world.status(named["reservation_id"])) == ("ann", "failed")
    assert verify.SCALE_UP_FIELD not in world.row(world.reserve(verify_scale_up=True))

    world.grant()
    world.time += verify.GRANT_SECONDS
    assert ask(world) not in world.rows()


def test_it_waits_behind_a_user_who_came_later_even_though_it_would_fit(region):
    world = region(pool("h100", 1))
    world.grant()
    first, second = world.reserve(gpu_count=4), world.reserve(gpu_count=4)
    own, later = ask(world, gpu_count=2), world.reserve("bob", gpu_count=8)
    world.cancel(first)
    wait_with_grant(world, minutes=40)
    assert world.row(own)["current_detailed_status"] == "Waiting behind users' requests"
    world.cancel(second)
    world.settle()
    world.settle()
    assert world.status(own, later) == "queued active"


@pytest.mark.parametrize(("scale_up", "status"), [(False, "queued"), (True, "active")])
def test_it_starts_a_node_only_if_asked(region, scale_up, status):
    world = region(pool("h100", (0, 2)))
    world.grant()
    own = ask(world, verify_scale_up=scale_up)
    world.boot()
    assert (world.status(own), len(world.machines.instances)) == (status, int(scale_up))


def test_a_lapsed_run_loses_its_reservations_disks_and_snapshots_and_a_live_one_does_not(region):
    world, other = homes.with_agents(region(pool("h100", 1))), "f" * 16

    def minutes(count, *runs):
        for _ in range(count):
            for run in runs:
                world.grant(run)
            world.storage.advance()
            world.wait(minutes=1)

    world.grant()
    world.grant(other)
    saved = ask(world, disk_name=verify.disk_name(VERIFY_RUN, "saved"))
    mounted = ask(world, disk_name=verify.disk_name(VERIFY_RUN, "h100"))
    kept = ask(world, verify_run=other, disk_name=verify.disk_name(other, "h100"))
    minutes(1, VERIFY_RUN, other)
    world.send(world.verify_request(type="cancellation", reservation_id=saved), **ADMIN)
    minutes(4, VERIFY_RUN, other)
    assert (len(world.storage.volumes), len(world.storage.snapshots)) == (2, 1)

    minutes(10, other)
    assert world.status(mounted, kept) == "cancelled active"
    assert (len(world.storage.volumes), len(world.storage.snapshots)) == (1, 0)
    disks = world.db.scan(TableName=world.settings.names.table(tables.DISKS.name))["Items"]
    assert [each["disk_name"]["S"] for each in disks] == [verify.disk_name(other, "h100")]
