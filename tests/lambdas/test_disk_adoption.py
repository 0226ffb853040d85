"""Rows, snapshots and volumes as gpu-dev's backend leaves them."""

from datetime import UTC, datetime

import pytest

from gpufleet.lambdas.times import DAY
from gpufleet.spec.disks import DiskSettings

from .harness import homes
from .harness.homes import command, disks, opened, put_disk, reserve, rest, use, volume
from .harness.world import pool

ROW = {"size_gb": 1024, "created_at": "2026-01-02T03:04:05.678901", "snapshot_count": 2, "in_use": False}


@pytest.fixture
def world(region):
    return homes.with_agents(region(pool("h100", 1), disks=DiskSettings(size_gib=100, kept_snapshots=1)))


def tags(name="work", user="ann"):
    return {"gpu-dev-user": user, "disk_name": name, "ManagedBy": "gpu-dev-cli"}


def on(day):
    return datetime(2026, 1, day, tzinfo=UTC)


def snapshot(world, data, day, name="work", user="ann", **more):
    return world.storage.add_snapshot(tags(name, user), (data,), StartTime=on(day), **more)


@pytest.mark.parametrize("has_row", [True, False])
def test_the_newest_snapshot_of_that_disk_opens_and_retention_leaves_the_old_ones(world, has_row):
    if has_row:
        put_disk(world, "work", **ROW, theirs="kept")
    old = [snapshot(world, "newest", 3), snapshot(world, "older", 2), snapshot(world, "broken", 4, State="error")]
    old += [snapshot(world, "other disk", 5, "work2"), snapshot(world, "other user", 5, user="anna")]
    old.append(world.storage.add_snapshot(tags() | {"aws:backup:source-resource": "x"}, ("a backup",)))
    old.append(world.storage.add_snapshot(tags() | {"gpufleet:deployment": "staging"}, ("other fleet",)))

    assert [use(world, 1), use(world, 2)] == [("newest",), ("newest", 1)]
    (ours,) = world.storage.snapshots.keys() - old
    assert world.storage.snapshots.keys() >= set(old)
    assert world.storage.snapshots[ours]["tags"].items() >= tags().items()
    assert disks(world)["work"].get("theirs") == ("kept" if has_row else None)


def test_a_pending_snapshot_is_waited_for(world):
    snapshot(world, "older", 1)
    snapshot(world, "newest", 2, State="pending")
    key = homes.ask(world, disk_name="work")
    world.tick()
    assert "at 40%" in world.row(key)["current_detailed_status"]

    rest(world)
    assert volume(world, key)["data"] == ("newest",)


def test_a_volume_newer_than_the_last_snapshot_is_saved_first_and_an_older_one_is_left_alone(world):
    leftover = world.storage.add_volume(tags(), ("leftover",), CreateTime=on(1))
    newest = world.storage.add_volume(tags(), ("last write",), CreateTime=on(2))
    snapshot(world, "taken while it ran", 3, VolumeId=newest)

    assert (use(world), list(world.storage.volumes)) == (("last write",), [leftover])


def test_two_candidate_volumes_fail_the_reservation_until_an_admin_picks_one(world):
    both = [world.storage.add_volume(tags(), data) for data in ((), ("work",))]
    reason = world.row(reserve(world))["failure_reason"]

    assert all(each in reason for each in both)
    assert (list(world.storage.volumes), world.storage.snapshots) == (both, {})
    del world.storage.volumes[both[0]]["tags"]["disk_name"]
    assert opened(world) == ("work",)


@pytest.mark.parametrize(
    "copy",
    [{}, {"State": "pending"}, {"VolumeId": "vol-ffff"}, {"VolumeId": "vol-0abc", "TransferType": "time-based"}],
    ids=str,
)
def test_a_copy_of_a_snapshot_is_not_opened_waited_for_or_purged(world, copy):
    put_disk(world, "work", **ROW)
    monday, _ = snapshot(world, "monday", 5), snapshot(world, "friday", 9)
    theirs = world.storage.copy_snapshot(monday, StartTime=on(10), **copy)
    command(world, "clone_disk", source_disk="work", target_disk="clone")
    key = homes.ask(world, disk_name="work")
    rest(world, "pending")
    assert (volume(world, key)["data"], use(world, disk="clone")) == (("friday",), ("friday",))

    world.cancel(key)
    rest(world)
    for name in ("work", "clone"):
        command(world, "delete_disk", disk_name=name)
    world.time += 31 * DAY
    rest(world)
    assert list(world.storage.snapshots) == [theirs]


def test_a_copy_does_not_hide_the_volume_with_the_last_session(world):
    friday = snapshot(world, "friday", 9)
    last = world.storage.add_volume(tags(), ("saturday",), CreateTime=on(10), SnapshotId=friday)
    world.storage.copy_snapshot(friday, StartTime=on(11))
    clone = world.storage.add_volume(tags(), ("noon",), CreateTime=on(11), SourceVolumeId=last)
    snapshot(world, "noon", 12, VolumeId=clone)

    assert (use(world), list(world.storage.volumes)) == (("saturday",), [clone])


@pytest.mark.parametrize("state", ["completed", "pending"])
def test_a_clone_that_gpu_dev_made_by_copying_opens(world, state):
    copy = snapshot(world, "cloned", 1, VolumeId="vol-ffffffff", State=state)
    snapshot(world, "broken", 2, State="error")
    world.storage.copy_snapshot(copy, StartTime=on(3), State="pending")
    key = homes.ask(world, disk_name="work")
    rest(world, "pending")
    assert world.status(key) == {"completed": "active", "pending": "queued"}[state]

    rest(world)
    assert volume(world, key)["data"] == ("cloned",)


def test_a_copy_does_not_bring_a_deleted_disk_back(world):
    copy = world.storage.copy_snapshot(snapshot(world, "deleted", 1), StartTime=on(20))
    put_disk(world, "work", **ROW, is_deleted=True, delete_date="2026-02-01")
    rest(world)

    assert (disks(world), list(world.storage.snapshots)) == ({}, [copy])


@pytest.mark.parametrize("name", ["work", "clone"])
def test_a_copy_that_an_earlier_release_adopted_is_not_opened(world, name):
    chain = [snapshot(world, "monday", 5), snapshot(world, "friday", 9)]
    chain.append(world.storage.copy_snapshot(chain[0], StartTime=on(10)))
    put_disk(world, "work", **ROW, disk_id="1" * 32, adopted=True, inherited=chain)
    if name == "clone":
        command(world, "clone_disk", source_disk="work", target_disk=name)

    assert opened(world, name) == ("friday",)


def test_a_new_deployment_finds_the_last_save_among_other_tools_snapshots(world):
    key = reserve(world)
    held = volume(world, key)
    homes.write(world, key, "saved")
    world.cancel(key)
    rest(world)
    world.time += DAY
    # A tool that copies a volume's tags to its own snapshot also copies the volume's token.
    world.storage.add_snapshot(dict(held["tags"]), ())
    world.db.delete_item(TableName=homes.DISKS_TABLE, Key={"user_id": {"S": "ann"}, "disk_name": {"S": "work"}})

    assert opened(world) == ("saved",)


@pytest.mark.parametrize("choice", ["volume", "snapshot"])
@pytest.mark.parametrize("origin", ["blank", "older", "copy", "leftover, scanned", "leftover, attached"])
def test_a_volume_that_does_not_descend_from_the_last_save_waits_for_an_admin(world, origin, choice):
    monday, friday = snapshot(world, "monday", 5), snapshot(world, "friday", 9)
    source = {"blank": "", "copy": world.storage.copy_snapshot(monday, StartTime=on(10))}.get(origin, monday)
    made = on(6 if "leftover" in origin else 11)
    odd = world.storage.add_volume(tags(), ("odd",), CreateTime=made, SnapshotId=source)
    own = [snapshot(world, "odd", 12, VolumeId=odd)] if "scanned" in origin else []
    world.storage.stuck = {odd: "plain"} if "attached" in origin else {}
    assert f"{odd} was not made from its snapshot {friday}" in world.row(reserve(world))["failure_reason"]

    world.storage.stuck = {}
    if choice == "volume":
        world.storage.volumes[odd]["tags"]["gpufleet:current"] = ""
    else:
        for each in (odd, *own):
            del world.storage.tags_of(each)["disk_name"]
    assert (opened(world), odd in world.storage.volumes) == (
        (("odd",), False) if choice == "volume" else (("friday",), True)
    )


def test_a_volume_that_was_found_attached_is_detached_only_by_an_unlock(world):
    world.storage.stuck[world.storage.add_volume(tags(), ("in use",))] = "plain"
    key = reserve(world)
    world.time += 3600
    rest(world)
    assert "gpu-dev disk unlock work" in world.row(key)["current_detailed_status"]
    assert disks(world)["work"]["in_use"]

    command(world, "clear_disk_lock", disk_name="work")
    rest(world)
    assert volume(world, key)["data"] == ("in use",)


def test_stale_locks_are_swept_and_deleted_disks_purged_but_not_what_a_clone_names(world):
    shared = snapshot(world, "shared", 2)
    snapshot(world, "older", 1)
    put_disk(world, "work", **ROW, is_deleted=True, delete_date="2026-02-01")
    put_disk(world, "copy", **ROW, clone_source_snapshot=shared)
    put_disk(world, "undated", **ROW, is_deleted=True)
    for number in range(120):
        put_disk(world, f"idle{number}", "bob", **ROW)
    put_disk(world, "locked", "cy", **ROW | {"in_use": True, "attached_to_reservation": "long-gone"})
    rest(world)
    world.tick()

    assert (list(world.storage.snapshots), sorted(disks(world))) == ([shared], ["copy", "undated"])
    assert not disks(world, "cy")["locked"]["in_use"]
    assert (opened(world), opened(world, "copy")) == ((), ("shared",))


def test_a_later_disk_of_a_deleted_ones_name_is_empty_and_outlives_the_purge(world):
    snapshot(world, "deleted", 1)
    put_disk(world, "work", **ROW, is_deleted=True, delete_date="2027-02-01")
    assert use(world, "later") == ()

    world.time += 30 * DAY
    rest(world)
    assert [each["data"] for each in world.storage.snapshots.values()] == [("later",)]


@pytest.mark.parametrize("source_has_row", [True, False])
def test_purging_a_gpu_dev_clone_keeps_a_source_that_has_not_been_opened_here(world, source_has_row):
    shared = snapshot(world, "the only copy", 1)
    snapshot(world, "the clone's", 2, "copy")
    if source_has_row:
        put_disk(world, "work", **ROW)
    put_disk(world, "copy", **ROW, clone_source_snapshot=shared, is_deleted=True, delete_date="2026-02-01")
    rest(world)

    assert (list(world.storage.snapshots), "copy" in disks(world)) == ([shared], False)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_deleted_disk_that_gpu_dev_kept_using_is_not_purged(world, wanted):
    snapshot(world, "since", 20)
    put_disk(world, "work", **ROW, is_deleted=True, delete_date="2026-02-01")
    if wanted:
        assert opened(world) == ("since",)
    rest(world)

    assert ({name: row["is_deleted"] for name, row in disks(world).items()}, len(world.storage.snapshots)) == (
        {"work": False},
        1,
    )


def test_a_gpu_dev_disk_that_is_deleted_here_stays_deleted(region):
    world = region(pool("h100", 1), disks=DiskSettings(deleted_days=1))
    world.storage.add_snapshot(tags(), ("recent",))
    put_disk(world, "work", **ROW)
    command(world, "delete_disk", disk_name="work", operation_id=None)
    world.time += 2 * DAY
    rest(world)

    assert (disks(world), world.storage.snapshots) == ({}, {})


def test_a_volume_that_gpu_dev_left_during_a_snapshot_is_saved_without_a_request(world):
    left = world.storage.add_volume(tags(), ("last write",), CreateTime=on(1))
    snapshot(world, "taken while it ran", 2, VolumeId=left, State="pending")
    put_disk(world, "work", **ROW | {"in_use": True, "attached_to_reservation": "long-gone"})
    for _ in range(3):
        homes.step(world)

    assert (world.storage.volumes, world.storage.snapshots.popitem()[1]["data"]) == ({}, ("last write",))


def test_a_gpu_dev_disk_can_be_cloned_without_ever_having_been_opened(world):
    snapshot(world, "theirs", 1)
    put_disk(world, "work", **ROW)
    command(world, "clone_disk", source_disk="work", target_disk="copy")

    assert opened(world, "copy") == ("theirs",)


def test_a_row_that_cannot_be_read_stops_only_its_own_disk(world):
    put_disk(world, "work", created_at="yesterday")
    keys = homes.ask(world, disk_name="work"), reserve(world, "other")

    assert (world.status(*keys), len(world.storage.volumes)) == ("failed active", 1)
