"""Reads and writes files that other processes use too."""

import json
import os
from pathlib import Path
from typing import Any


def write_atomically(path: Path, text: str, mode: int = 0o644, sync: bool = False) -> None:
    """Replaces a file, following symlinks. Readers see the old text or the new, and a full disk loses nothing."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        temporary.touch(mode)
        with temporary.open("w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """Returns an empty string if the file is missing."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except FileNotFoundError:
        return ""


def read_object(path: Path) -> dict[str, Any]:
    """Returns the file's JSON object, or an empty dict if it has none."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def with_block(text: str, block: str, first: bool = False) -> str:
    """Returns `text` with the agent's block, between two marker comments, replaced. All other lines are kept."""
    begin, end = "# gpufleet: begin (rewritten at each start)\n", "# gpufleet: end\n"
    before, found, rest = text.partition(begin)
    _, closed, after = rest.partition(end)
    if not (found and closed):
        text = text.replace(begin, "")
        before, after = ("", text) if first else (text + "\n" * (text[-1:] not in ("", "\n")), "")
    return before + (begin + block + end if block else "") + after


def mount_points() -> dict[str, str]:
    """Returns each mount point, with the folder of its file system that is mounted there."""
    return {row[4]: row[3] for row in map(str.split, read_text(Path("/proc/self/mountinfo")).splitlines())}
