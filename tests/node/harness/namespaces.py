"""A region's network, mount and PID namespaces, and its cgroups. The network has no route out."""

import ctypes
import fcntl
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from gpufleet.sandbox.tools import cache_dir

from .debian import node_root, run

HERE = Path(__file__).parent
ROUTER = "10.0.0.1"
"""The region's own address, where pods find the API server, the registry and DNS."""
_CLONE_NEWNET = 0x40000000
_PREFIX = "gpufleet-nodes-"


def child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(children[0]) if children else None


def _own_cgroups():
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        # With cgroup v2, the caller's own cgroup holds processes, so it can give its children no controller.
        return [Path("/sys/fs/cgroup")]
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [Path(f"/sys/fs/cgroup/{kind.removeprefix('name=')}{path}") for _, kind, path in rows if kind]


def _remove_abandoned():
    """Cleans up after runs whose region.sh was itself killed. That script holds the lock on its list of cgroups."""
    for listing in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/cgroups"):
        with suppress(OSError), listing.open() as file:
            # Anyone can create such a folder, and the script deletes what it lists.
            if listing.parent.lstat().st_uid == 0 and file.read():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                subprocess.run(["bash", HERE / "clean-up.sh", listing.parent], check=False)


def make_cgroup(path):
    path.mkdir(exist_ok=True)
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (path / name).exists():
            (path / name).write_text((path.parent / name).read_text())


class Namespaces:
    def __init__(self):
        _remove_abandoned()
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.logs = self.folder / "logs"
        self.logs.mkdir()
        self.cgroups = [parent / self.folder.name for parent in _own_cgroups()]
        with (self.folder / "cgroups").open("w") as listing:
            fcntl.flock(listing, fcntl.LOCK_EX)
            print(*self.cgroups, sep="\n", file=listing, flush=True)
            self._holder = subprocess.Popen(
                ["bash", HERE / "region.sh", self.folder, node_root(), cache_dir(), ROUTER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listing.fileno()],
                start_new_session=True,
            )
        assert self._holder.stdout.readline() == b"ready\n", "cannot create namespaces: see the standard error"
        for cgroup in self.cgroups:
            make_cgroup(cgroup)
            if (control := cgroup / "cgroup.subtree_control").exists():
                control.write_text(" ".join(f"+{each}" for each in (cgroup / "cgroup.controllers").read_text().split()))
        self.pid = child_of(child_of(self._holder.pid))
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--pid"]
        self.tools = ["chroot", self.folder / "tools/root"]
        """Put before a command to find it in the nodes' root file system."""
        self._outer = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._inner = os.open(f"/proc/{self.pid}/ns/net", os.O_RDONLY)

    def close(self):
        os.close(self._outer)
        os.close(self._inner)
        self._holder.communicate()

    def run(self, *command):
        return run(*self.enter, *command)

    def start(self, name, *command):
        """Starts a process that ends with the region."""
        with (self.logs / f"{name}.log").open("ab") as log:
            env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
            return subprocess.Popen([*self.enter, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def path(self, path):
        """Returns a path by which this process reaches the region's mounts."""
        return Path(f"/proc/{self.pid}/root{path}")

    def inside(self):
        """Moves this thread, and the threads and processes that it starts, to the region's network."""
        return _network(self._inner)

    def outside(self):
        """Moves them back to the machine's network, to install or build something."""
        return _network(self._outer)


@contextmanager
def _network(namespace):
    def join(descriptor):
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")

    with Path("/proc/thread-self/ns/net").open() as before:
        join(namespace)
        try:
            yield
        finally:
            join(before.fileno())
