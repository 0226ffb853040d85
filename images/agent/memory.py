"""Warns when RAM runs short, and reports out-of-memory kills.

The kernel kills one process, not the container, so Kubernetes does not see them.
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from ...spec import podstate
from ..files import read_object, read_text, write_atomically
from .status import report

NOTICE = "OOM_DETECTED.txt"
_CGROUP = Path("/sys/fs/cgroup")
_POLL_SECONDS = 2
# The gap keeps a job that hovers at the threshold from filling its terminals with warnings.
_WARN_AT, _CLEAR_AT = 0.9, 0.8
_USE_TOPIC = "memory_use"
# What the kernel cannot reclaim. The page cache is left out, since it always fills the limit. `rss` is cgroup v1's.
_HELD = ("anon", "rss", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable")


def run(_: podstate.DesiredState) -> None:
    totals = Path(podstate.USER_STATE_DIR, "memory.json")
    if not totals.exists():  # Any existing notice is from an earlier reservation.
        (Path.home() / NOTICE).unlink(missing_ok=True)
    cgroup = _CGROUP / "memory" if (_CGROUP / "memory").is_dir() else _CGROUP
    warned = None
    while _kill_counters(cgroup):
        warned = warn(cgroup, warned)
        check(cgroup, totals, Path.home())
        time.sleep(_POLL_SECONDS)


def warn(cgroup: Path, warned: bool | None) -> bool:
    """Returns whether RAM is short, and reports it if that differs from `warned`, the previous result."""
    usage, limit = _counters(read_text(cgroup / "memory.stat")), _limit(cgroup)
    held = sum(usage.get(kind, 0) for kind in _HELD)
    short = 0 < limit * (_CLEAR_AT if warned else _WARN_AT) < held
    if short != warned:
        message = (
            f"This pod has used over {_WARN_AT:.0%} of its {limit / 2**30:.0f} GiB of RAM, counting files in /dev/shm. "
            "At the limit, the kernel kills its largest process."
        )
        report(_USE_TOPIC, not short, message if short else "")
    return short


def check(cgroup: Path, totals: Path, home: Path) -> None:
    """Reports new kills. The pod's total is kept in a file, since a restarted container's cgroup counts from zero."""
    seen, identity, before = _kill_counters(cgroup).get("oom_kill", 0), cgroup.stat().st_ino, read_object(totals)
    fresh = seen - (before["seen"] if before.get("cgroup") == identity else 0)
    if fresh <= 0:
        return
    kills = before.get("kills", 0) + fresh
    size = f" of {limit / 2**30:.0f} GiB" if (limit := _limit(cgroup)) else ""
    message = (
        f"Out of memory at {time.strftime('%H:%M:%S UTC', time.gmtime())}: the kernel killed a process "
        f"({kills} so far). The limit{size} is on RAM, not GPU memory, and files in /dev/shm count against it."
    )
    with suppress(OSError):
        advice = "Everything else still runs. Try fewer workers or a lower MAX_JOBS, or reserve more GPUs for more RAM."
        (home / NOTICE).write_text(f"{message}\n{advice}\n", encoding="utf-8")
    report(podstate.MEMORY_TOPIC, False, message, kills=kills)
    write_atomically(totals, json.dumps({"cgroup": identity, "seen": seen, "kills": kills}))


def _kill_counters(cgroup: Path) -> dict[str, int]:
    return _counters(read_text(cgroup / "memory.events") or read_text(cgroup / "memory.oom_control"))


def _limit(cgroup: Path) -> int:
    """Returns the limit in bytes, or 0 if there is none."""
    limit = (read_text(cgroup / "memory.max") or read_text(cgroup / "memory.limit_in_bytes")).strip()
    return int(limit) if limit.isdigit() else 0


def _counters(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, text.splitlines())}
