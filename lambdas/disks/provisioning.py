"""Creates the volume for a locked disk, in the zone where its reservation was admitted."""

from ...spec import disks
from . import ebs
from .record import Disk, DiskState
from .store import DiskStore


def advance(store: DiskStore, disk: Disk, zone: str) -> Disk:
    """Moves the disk towards MOUNTED, in which a pod may use its volume. Raises VolumeError."""
    match disk.state:
        case DiskState.READY:
            disk = _create(store, store.save(disk.request_volume(zone, store.context.settings.disks.size_gib)))
        case DiskState.REQUESTED:
            disk = recover(store, disk)
    volume = ebs.volume_of(store.context, disk)
    if volume and volume.state == "error":
        raise ebs.VolumeError(f"EC2 could not create its volume {volume.id}")
    return store.save(disk.mount()) if volume and volume.state == "available" else disk


def recover(store: DiskStore, disk: Disk, retry: bool = True) -> Disk:
    """Finds out whether an unanswered CreateVolume worked. DescribeVolumes can lag, so only a retry is conclusive."""
    tagged = ebs.volumes(store.context, {f"tag:{disks.TOKEN_TAG}": [disk.volume_token or ""]})
    if found := [each for each in tagged if not each.copied]:
        return store.save(disk.record_volume(found[0].id))
    return _create(store, disk) if retry else disk


def _create(store: DiskStore, disk: Disk) -> Disk:
    try:
        return store.save(disk.record_volume(ebs.create_volume(store.context, disk)))
    except ebs.VolumeError:
        store.save(disk.cancel_request())
        raise
