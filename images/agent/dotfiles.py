"""Backs up, restores and repairs a user's shell, editor and git settings. None of these files holds credentials."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from . import old_home

SKELETON = Path("/etc/skel")
_ZSH = (".zshrc", ".zshenv", ".zprofile", ".zlogin")
_SHELL = (".bashrc", ".bash_profile", ".bash_login", ".profile", *_ZSH)
_SYNCED = (*_SHELL, ".bash_aliases", ".gitconfig", ".inputrc", ".tmux.conf", ".vimrc")
_MAX_BYTES = 1 << 20
# gpu-dev's backend kept its backups in this folder, beside ours. It is only read.
_OLD_BACKUPS = ".dotfiles"
# Among the backups. Shell files that were last edited before this file are no longer passed from home to home.
_RESET_MARKER = "reset"


def reset(home: Path, label: str, skeleton: Path = SKELETON) -> None:
    """Resets the shell dotfiles to the image's defaults. The user's versions are renamed, not deleted."""
    for name in _SHELL:
        if _customized(home / name, skeleton) or (home / name).is_symlink():
            (home / name).rename(home / f"{name}.before-{label}")
        if (skeleton / name).is_file():
            _copy(skeleton / name, home / name)


def reset_backups(backups: Path, label: str) -> None:
    """Renames the backups of the shell dotfiles, so that the next new home does not get back what was reset."""
    backups.mkdir(parents=True, exist_ok=True)
    (backups / _RESET_MARKER).touch()
    for name in _SHELL:
        if (backups / name).is_file():
            (backups / name).rename(backups / f"{name}.before-{label}")


def repair(home: Path, label: str, pod_variables: Collection[str], skeleton: Path = SKELETON) -> bool:
    """Makes shells start cleanly in a home from another backend or image. Returns whether files were set aside."""
    inherited = old_home.set_aside_generated(home, label, pod_variables)
    # Without any file of its own, zsh starts its new-user wizard.
    bare = not any(os.path.lexists(home / name) for name in _ZSH)
    for name in _SHELL:
        path = Path(os.path.realpath(home / name))
        if not os.path.lexists(home / name):
            if (inherited or (bare and name in _ZSH)) and (skeleton / name).is_file():
                _copy(skeleton / name, home / name)
        elif _editable(path, home) and (text := _repaired(path, home, inherited)) is not None:
            _copy(path, path, text)
    return inherited


def restore(backups: Path, home: Path, label: str, skeleton: Path = SKELETON) -> None:
    """Restores each dotfile that the user has not customized in this home."""
    for name in _SYNCED:
        current, kept = home / name, backups / name
        if not kept.is_file() and not _reset_at(backups, name):
            kept = backups.with_name(_OLD_BACKUPS) / name
        if not (os.access(kept, os.R_OK) and kept.is_file()):
            continue
        if not (_customized(current, skeleton) or current.is_symlink()):
            _copy(kept, current, _repaired(kept, home, moved=True) if name in _SHELL else None)
        elif kept.parent == backups and current.is_file() and current.read_bytes() != kept.read_bytes():
            # An early command such as `git config` wrote this file. Copy the old backup before it is overwritten.
            _copy(kept, backups / f"{name}.before-{label}")


def back_up(home: Path, backups: Path, skeleton: Path = SKELETON) -> None:
    """Backs up only newer, customized files, so an untouched home or an old disk undoes no edit made elsewhere."""
    for name in _SYNCED:
        current, kept = home / name, backups / name
        if _customized(current, skeleton) and current.stat().st_size <= _MAX_BYTES:
            backups.mkdir(parents=True, exist_ok=True)
            if current.stat().st_mtime > (kept.stat().st_mtime if kept.exists() else _reset_at(backups, name) or -1):
                _copy(current, kept)


def _reset_at(backups: Path, name: str) -> float | None:
    marker = backups / _RESET_MARKER
    return marker.stat().st_mtime if name in _SHELL and marker.exists() else None


def _editable(path: Path, home: Path) -> bool:
    inside = path.is_relative_to(home.resolve())
    return inside and os.access(path, os.R_OK) and path.is_file() and os.access(path.parent, os.W_OK)


def _repaired(path: Path, home: Path, moved: bool) -> str | None:
    """Returns a shell file's text for this pod, or None if it needs no change. `moved`: it was written elsewhere."""
    # Not in text mode, which would turn a carriage return in a key binding into a line break.
    text = path.read_bytes().decode(errors="surrogateescape")
    new = old_home.without_stale_exports(text)
    new = old_home.with_guarded_sources(new, home) if moved else new
    return new if new != text else None


def _customized(path: Path, skeleton: Path) -> bool:
    default = skeleton / path.name
    return path.is_file() and not (default.is_file() and default.read_bytes() == path.read_bytes())


def _copy(source: Path, target: Path, text: str | None = None) -> None:
    """Keeps the source's mode and time, even with a new text: a repair must not count as the user's latest edit."""
    temporary = target.with_name(f"{target.name}.gpufleet-draft")
    temporary.unlink(missing_ok=True)
    temporary.touch(0o600)
    temporary.write_bytes(source.read_bytes() if text is None else text.encode(errors="surrogateescape"))
    shutil.copystat(source, temporary)
    temporary.replace(target)
