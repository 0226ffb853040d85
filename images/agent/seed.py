"""`agent seed`: an init container of a custom image. Copies the image's files into the volumes that will hide them."""

import filecmp
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from ...spec import podstate
from . import image_user, login
from .reports import REPORTS, Reports
from .status import log

Owner = tuple[int, int] | None
"""None keeps the image's."""

_DONE = f"{podstate.STATE_DIR}/seeded"
_TOPIC = "image"
# Folders in which unrelated programs each keep their own entries. Merging any other could mix two versions of a tree.
_SHARED = {".cache", ".config", ".local", ".local/bin", ".local/lib", ".local/share"}
_SHELL_SETTINGS = re.compile(r"\.(bash.*|profile|zlog(in|out)|zprofile|zsh.*)")
_MAX_NAMES = 3


def run(own_command: bool, root: Path = Path("/")) -> int:
    """With `own_command` the files are for the image's user and keep their owners. Otherwise they are the login's."""

    def inside(*paths: str) -> Path:
        return root.joinpath(*(path.lstrip("/") for path in paths))

    # Init containers run again after a node's reboot, which must not bring back what the user has deleted.
    if inside(_DONE).exists():
        return 0
    home = inside(podstate.SEED_DIR, podstate.HOME)
    user = image_user.read(root)
    owner = None if own_command else login.ids(root, home)
    problem = ""
    try:
        for folder in podstate.SEEDED_DIRS:
            if folder != podstate.HOME:
                _add_missing(inside(folder), inside(podstate.SEED_DIR, folder), owner)
        inside(podstate.SEED_DIR, "/tmp").chmod(0o1777)
        if login.is_new(home):
            _seed_new_home(inside(podstate.HOME), inside("/etc/skel"), home, owner, (user.uid, user.gid))
        else:
            problem = _seed_used_home(inside(podstate.HOME), home, owner)
        if not own_command:
            _save_dotfiles(inside(podstate.HOME), inside(login.IMAGE_DOTFILES))
    except OSError as error:
        problem = f"Some of the image's files could not be copied to the pod's volumes: {error}"
        # A user can log in and free some space, but a command must not run with files missing.
        if own_command:
            log("failed", error=problem)
            return 1
    if problem:
        Reports(inside(str(REPORTS))).record(_TOPIC, {"ok": False, "message": problem[:300]})
    inside(_DONE).touch()
    return 0


def _seed_new_home(source: Path, skeleton: Path, home: Path, owner: Owner, image_owner: tuple[int, int]) -> None:
    os.chown(home, *(owner or image_owner))
    _add_missing(source, home, owner)
    if owner:
        home.chmod(0o755)
        _add_missing(skeleton, home, owner)


def _seed_used_home(source: Path, home: Path, owner: Owner) -> str:
    """Adds to a disk, which keeps its own shell settings. Returns a warning if it hides other files of the image."""
    kept = _add_missing(source, home, owner, lambda name: not _SHELL_SETTINGS.fullmatch(name))
    # A dotfile of the user's own is no surprise, but a rebuilt image whose new code does not appear is one.
    visible = (name for name in kept if not name.startswith(".") or name.startswith(".local/") or name == ".venv")
    if not (stale := [f"~/{name}" for name in visible if _differs(source / name, home / name)]):
        return ""
    names = ", ".join(stale[:_MAX_NAMES]) + (f" and {len(stale) - _MAX_NAMES} more" if stale[_MAX_NAMES:] else "")
    return f"Your disk's files are in use where the image has others. To get the image's next time, rename: {names}"


def _add_missing(source: Path, target: Path, owner: Owner, wanted: Callable[[str], bool] = bool) -> list[str]:
    """Copies each entry that the target lacks, whole or not at all. Returns the names of those that it has."""
    kept, draft = [], target / login.DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    for name in filter(wanted, _entries(source, target)):
        if os.path.lexists(target / name):
            kept.append(name)
            continue
        try:
            draft.mkdir()
            _copy(source / name, draft / "entry", owner, {})
            (draft / "entry").rename(target / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return kept


def _entries(source: Path, target: Path, folder: str = "") -> Iterator[str]:
    for path in sorted((source / folder).iterdir()) if (source / folder).is_dir() else ():
        name = str(path.relative_to(source))
        if name in _SHARED and all(each.is_dir() and not each.is_symlink() for each in (path, target / name)):
            yield from _entries(source, target, name)
        elif _can_copy(path):
            yield name


def _can_copy(path: Path) -> bool:
    """Leaves out the sockets and pipes that a build can leave behind."""
    return path.is_symlink() or path.is_file() or path.is_dir()


def _copy(source: Path, target: Path, owner: Owner, links: dict[tuple[int, int], Path]) -> None:
    """Like `cp -a`, which an image may lack."""
    found = source.lstat()
    if stat.S_ISDIR(found.st_mode):
        target.mkdir()
        for entry in filter(_can_copy, source.iterdir()):
            _copy(entry, target / entry.name, owner, links)
    elif found.st_nlink > 1 and (first := links.setdefault((found.st_dev, found.st_ino), target)) != target:
        os.link(first, target, follow_symlinks=False)
        return
    else:
        shutil.copyfile(source, target, follow_symlinks=False)
    os.chown(target, *(owner or (found.st_uid, found.st_gid)), follow_symlinks=False)
    shutil.copystat(source, target, follow_symlinks=False)


def _differs(source: Path, target: Path) -> bool:
    """Whether anything of the source is missing from the target or changed there."""
    if source.is_symlink():
        return not target.is_symlink() or source.readlink() != target.readlink()
    if source.is_dir():
        entries = (entry for entry in source.iterdir() if _can_copy(entry) and entry.name != "__pycache__")
        return any(_differs(entry, target / entry.name) for entry in entries)
    return not (target.is_file() and filecmp.cmp(source, target))


def _save_dotfiles(source: Path, saved: Path) -> None:
    """Keeps the dotfiles of the image's home, which the pod's container cannot see, to serve as its defaults."""
    saved.mkdir(exist_ok=True)
    for path in source.glob(".*"):
        if path.is_file():
            shutil.copy2(path, saved / path.name)
