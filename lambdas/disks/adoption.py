"""Imports the snapshots and volumes that carry a disk's tags, from gpu-dev's backend or a deployment with no table.

Tags only find the candidates, because scanners and backup tools copy them. What EC2 records about each one's origin
decides which is opened. Each disk is adopted once. After that its row is the source of truth.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace

from ...spec import disks, names
from ..times import DAY
from . import ebs
from .record import Disk, DiskState, utc_date
from .store import DiskStore

# gpu-dev's backend purges 30 days after a deletion. Two days are subtracted for time zones and a final snapshot.
_DELETED_BEFORE_PURGE = 28 * DAY
_log = logging.getLogger(__name__)


def undelete_if_used(store: DiskStore, disk: Disk) -> Disk:
    """Clears the deleted flag of a disk that was used after its deletion, which gpu-dev's backend allows."""
    if not (disk.is_deleted and disk.delete_date) or disk.adopted or disk.registered or disk.operations:
        return disk
    found, volumes = _find_by_tags(store, disk)
    created = [each.started_at for each in list(filter(_is_save, found)) or found]
    created += [each.created_at for each in volumes if not each.copied]
    used = any(utc_date(moment + _DELETED_BEFORE_PURGE) > disk.delete_date for moment in created)
    return store.save(replace(disk, is_deleted=False, delete_date=None)) if used else disk


def undo_if_copy(store: DiskStore, disk: Disk) -> Disk:
    """Undoes an earlier release's adoption if it chose a copy, and the disk has not been opened since."""
    if disk.copies_checked or disk.state is not DiskState.READY or disk.snapshots or not disk.inherited:
        return disk
    newest = ebs.snapshots_by_id(store.context, disk.inherited[-1:])
    return store.save(replace(disk, copies_checked=True, adopted=all(map(_is_save, newest))))


def adopt(store: DiskStore, disk: Disk) -> Disk:
    """Adopts the disk, unless a snapshot that it needs is still pending or it is unclear where its latest data is."""
    disk = undelete_if_used(store, disk)
    found, tagged = _find_by_tags(store, disk)
    # An archived or otherwise unreadable snapshot is kept, so that an older one is never silently restored instead.
    found = [each for each in found if each.state != "error"]
    saves = list(filter(_is_save, found))
    volumes = [each for each in tagged if not each.copied]
    # Copies are the last resort. Some of gpu-dev's clones have nothing else.
    snapshots = saves or [each for each in found if each.state != "pending"] or ([] if volumes else found)
    volumes = volumes if volumes or snapshots else tagged
    if pending := [each for each in snapshots if each.state == "pending"]:
        return store.save(disk.with_status(f"its snapshot is at {pending[-1].progress}"))

    chosen = [each for each in tagged if disks.CURRENT_TAG in each.tags]
    newer = chosen or [each for each in volumes if not _superseded(each, saves)]
    if problem := _ambiguity(newer, [] if chosen else saves):
        return store.save(disk.with_status(None, problem))
    if snapshots and not (saves or newer):
        _log.warning("%s has no snapshot of its own, so it opens the copy %s", disk.key, snapshots[-1].id)
    size = max([disk.size_gb, *(each.size for each in snapshots[-1:]), *(each.size for each in newer)])
    return store.save(disk.adopt(tuple(each.id for each in snapshots), newer[0].id if newer else None, size))


def _is_save(snapshot: ebs.Snapshot) -> bool:
    """False for a copy, and for a third party's snapshot of one of our volumes, which has the volume's token."""
    token = snapshot.tags.get(disks.TOKEN_TAG)
    return not snapshot.copied and (token is None or token.startswith(disks.SNAPSHOT_TOKEN_PREFIX))


def _ambiguity(volumes: list[ebs.Volume], saves: list[ebs.Snapshot]) -> str | None:
    """Returns why an admin must choose: there are two volumes, or one that does not descend from the last save."""
    if len(volumes) > 1:
        listed = ", ".join(sorted(volume.id for volume in volumes))
        advice = f"An admin must take the tag {disks.NAME_TAG} off all but the right one"
        return f"the volumes {listed} may each hold its data. {advice}"
    for volume in volumes:
        last = next((each for each in reversed(saves) if each.volume_id != volume.id), None)
        if last and (last.started_at > volume.created_at or volume.snapshot_id not in (None, last.id)):
            return (
                f"its volume {volume.id} was not made from its snapshot {last.id}, so either may hold its latest data. "
                f"An admin must give the volume the tag {disks.CURRENT_TAG} to open it, or else take the tag "
                f"{disks.NAME_TAG} off the volume and its snapshots"
            )
    return None


def _find_by_tags(store: DiskStore, disk: Disk) -> tuple[list[ebs.Snapshot], list[ebs.Volume]]:
    context = store.context
    tags = {f"tag:{key}": [value] for key, value in disk.tags.items()}
    snapshots, volumes = ebs.snapshots(context, tags), ebs.volumes(context, tags)
    other_disks = store.other_disks(disk) if snapshots or volumes else []
    for namesake in (other for other in other_disks if other.tags == disk.tags):
        namesake.require_readable()
    other_ids = {other.disk_id for other in other_disks}
    # A snapshot with these tags may come from a purged disk of the same name, and now belong to its clone.
    taken = {each for other in other_disks if disk.registered for each in (*other.references, *other.discards)}

    def own(identifier: str, tags: Mapping[str, str]) -> bool:
        here = tags.get(names.DEPLOYMENT_TAG, context.settings.prefix) == context.settings.prefix
        return here and tags.get(disks.DISK_TAG) not in other_ids and identifier not in {*taken, *disk.discards}

    backups = {each.id for each in snapshots if any(key.startswith(disks.BACKUP_TAGS) for key in each.tags)}
    found = {each.id: each for each in snapshots if own(each.id, each.tags) and each.id not in backups}
    found |= {each.id: each for each in ebs.snapshots_by_id(context, set(disk.all_snapshots) - found.keys())}
    copies = {each.id for each in volumes if each.copied}
    found |= {each.id: replace(each, copied=True) for each in found.values() if each.volume_id in copies}
    oldest_first = sorted(found.values(), key=lambda each: (each.started_at, each.id))
    return oldest_first, [each for each in volumes if own(each.id, each.tags)]


def _superseded(volume: ebs.Volume, snapshots: list[ebs.Snapshot]) -> bool:
    """Whether the disk has since been saved from another volume. A superseded volume is neither used nor deleted.

    A volume's own snapshot does not count: gpu-dev's backend takes it while the pod is still writing.
    """
    if volume.attached_to or not snapshots:
        return False
    return snapshots[-1].volume_id != volume.id and snapshots[-1].started_at > volume.created_at
