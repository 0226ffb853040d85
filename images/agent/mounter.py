"""`agent mount`: runs on each node, and bind-mounts each user's personal storage into the pods that they own.

A volume cannot be added to a running pod, but the pod sees what the node mounts on one of its existing volumes.
"""

import ctypes
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlencode

from ...spec import podstate
from ..kubernetes import Client, Connect, Json, Token, service_account
from .status import log

_WATCH_SECONDS = 60
_RETRY_SECONDS = 2
_CHANGE_SECONDS = 2
_MS_BIND, _MNT_DETACH = 4096, 2


def serve() -> None:
    pods = Pods(*service_account(_WATCH_SECONDS + 15), os.environ["DEV_NAMESPACE"], os.environ["NODE_NAME"])
    while True:
        try:
            if sync(Path(podstate.PERSONAL_STORE_DIR), Path(podstate.NODE_PERSONAL_DIR), pods.read):
                pods.await_change()
                continue
        except (OSError, ValueError) as error:
            log("mounter-failed", error=repr(error))
        time.sleep(_RETRY_SECONDS)


def sync(store: Path, slots: Path, read_pods: Callable[[], Iterable[Json]]) -> bool:
    """Mounts and unmounts as needed, and returns whether all succeeded. Changes nothing if listing pods fails."""
    # List the folders before the pods, or a new pod's folder would look abandoned.
    present = {slot.name for slot in slots.iterdir()}
    wanted = dict(filter(None, map(assignment, read_pods())))
    # Before the mounts are read, so that a change that ends in between is not made twice.
    busy = {thread.name for thread in threading.enumerate()} & (present | wanted.keys())
    mounts = _devices()
    changes = {name: partial(_detach, slots / name, len(mounts[slots / name])) for name in present - wanted.keys()}
    for name, folder in wanted.items():
        if folder and mounts[store][-1] not in mounts[slots / name]:
            changes[name] = partial(_attach, slots / name, store / folder)
    failed = [name for name, change in changes.items() if name not in busy and not _apply(name, change)]
    return not (failed or busy)


def _attach(slot: Path, folder: Path) -> None:
    """Mounts the folder over any earlier mounter's mount, which has lost its TLS tunnel.

    That one must stay: a container that started after it has it as its volume, and sees only what is mounted on top.
    """
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):  # `exist_ok` would stat the dead mount.
        slot.mkdir()
    _libc("mount", bytes(folder), bytes(slot), None, ctypes.c_ulong(_MS_BIND), None)
    log("attached", slot=slot.name, folder=folder.name)


def _detach(slot: Path, layers: int) -> None:
    for _ in range(layers):
        _libc("umount2", bytes(slot), _MNT_DETACH)
        log("detached", slot=slot.name)
    # Not recursive: the folder may hold what root wrote before the mount.
    with suppress(OSError):
        slot.rmdir()


def _apply(name: str, change: Callable[[], None]) -> bool:
    """Returns whether the change is done. It has its own thread: a process that hangs on a dead mount can block it."""
    done = threading.Event()

    def run() -> None:
        try:
            change()
            done.set()
        except OSError as error:
            log("mounter-failed", slot=name, error=str(error))

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    thread.join(_CHANGE_SECONDS)
    return done.is_set()


def assignment(pod: Json) -> tuple[str, str | None] | None:
    """Returns the name of a pod's folder on the node, and that of its owner's folder in the store, if it has one."""
    paths = (Path(volume.get("hostPath", {}).get("path", "")) for volume in pod["spec"].get("volumes", ()))
    slot = next((path.name for path in paths if path.parent == Path(podstate.NODE_PERSONAL_DIR)), None)
    if slot in (None, ".."):
        return None
    try:
        state = podstate.DesiredState.from_json(pod["metadata"]["annotations"][podstate.DESIRED_ANNOTATION])
        # Use the full id: ann@a.example and ann@b.example are different people.
        return str(slot), f"user-{quote(state.user_id, safe='@+=,')}" if state else None
    except (ValueError, TypeError, KeyError, AttributeError):
        return str(slot), None


def _devices() -> defaultdict[Path, list[str]]:
    """Returns the devices that are mounted at each path. Avoids stat, which hangs on a dead NFS mount."""
    devices = defaultdict(list)
    for row in map(str.split, Path("/proc/thread-self/mountinfo").read_text(errors="replace").splitlines()):
        devices[Path(row[4])].append(row[2])
    return devices


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


class Pods:
    """The dev pods of one node."""

    def __init__(self, connect: Connect, token: Token, namespace: str, node: str) -> None:
        self._api = Client(connect, token)
        self._path = f"/api/v1/namespaces/{namespace}/pods?{urlencode({'fieldSelector': f'spec.nodeName={node}'})}"
        self._version = ""

    def read(self) -> list[Json]:
        found = self._api.call(self._path)
        self._version = found["metadata"]["resourceVersion"]
        return list(found["items"])

    def await_change(self) -> None:
        query = urlencode({"watch": 1, "resourceVersion": self._version, "timeoutSeconds": _WATCH_SECONDS})
        self._api.request("GET", f"{self._path}&{query}", watch=True)
