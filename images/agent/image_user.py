"""A custom image's USER and WORKDIR, and the login user's access to what that user owns.

The login keeps its own uid, so that one disk works with every image.
"""

import json
import os
import re
import stat
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ...spec import podstate
from ..files import mount_points, read_object, write_atomically

_RECORD = f"{podstate.STATE_DIR}/image-user.json".lstrip("/")
# A change of owner makes the overlay copy the file and sync it, which would take many minutes for a conda environment.
_MAX_FILES = 2000
_MAX_FILE_BYTES = 1 << 20
# Where containerd keeps its copy of a folder that the image declares as a VOLUME.
_IMAGE_VOLUME = re.compile(r"/containers/[0-9a-f]{64}/volumes/")


@dataclass(frozen=True)
class ImageUser:
    uid: int = 0
    gid: int = 0
    groups: Collection[int] = ()
    workdir: str = ""


def record(root: Path = Path("/")) -> None:
    """`agent inspect`: runs as the image's own user, which is the only way for a pod to learn who that is."""
    # Init containers run again after a node's reboot, when the folder is no longer writable.
    if not (root / _RECORD).exists():
        user = ImageUser(os.getuid(), os.getgid(), sorted({os.getgid(), *os.getgroups()}), str(Path.cwd()))
        write_atomically(root / _RECORD, json.dumps(asdict(user)))


def read(root: Path = Path("/")) -> ImageUser:
    """Returns root, with no WORKDIR, for the default image."""
    return ImageUser(**read_object(root / _RECORD))


def take_over(root: Path, workdir: str, owners: Collection[int], uid: int) -> None:
    """Gives `uid` the owners' folders and private files, and the first of their small files, starting in `workdir`."""
    remaining = _MAX_FILES
    for path, found in _walk(root, root / workdir.lstrip("/")) if owners else ():
        if found.st_uid not in owners:
            continue
        if stat.S_ISREG(found.st_mode) and found.st_mode & stat.S_IROTH:
            if not remaining or found.st_size > _MAX_FILE_BYTES:
                continue
            remaining -= 1
        elif not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
            continue
        with suppress(OSError):
            os.chown(path, uid, -1)


def _walk(root: Path, first: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields each path of the image itself, breadth first. Those under `first` come first, and again later."""
    mounts = (Path(point) for point, source in mount_points().items() if not _IMAGE_VOLUME.search(source))
    volumes = {path for path in mounts if root in path.parents}
    for top in dict.fromkeys((first, root)) if volumes.isdisjoint((first, *first.parents)) else (root,):
        pending = deque([top])
        while pending:
            path = pending.popleft()
            with suppress(OSError):
                yield path, (found := path.lstat())
                if stat.S_ISDIR(found.st_mode):
                    pending += (entry for entry in path.iterdir() if entry not in volumes)
