"""Creates the login user by editing the account files, since an image may lack both the user and useradd."""

import os
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...spec import podstate
from ..files import read_text, with_block, write_atomically
from . import desired_state, image_user, sudo

# Where seeding copies an entry before it renames it into place.
DRAFT = ".gpufleet-draft"
IMAGE_DOTFILES = f"{podstate.STATE_DIR}/image-dotfiles"
_SHELLS = ("/bin/zsh", "/usr/bin/zsh", "/bin/bash", "/usr/bin/bash", "/bin/sh", f"{podstate.BUNDLE_DIR}/bin/sh")
_START_UP_FILES = {"bash": ("bash.bashrc",), "zsh": ("zshrc", "zsh/zshrc")}
_NOBODY = "65534"


def prepare(root: Path = Path("/")) -> None:
    """Sets up the user, sudo and the home. Idempotent, and never changes the files of an existing home."""
    home, own = root / podstate.HOME.lstrip("/"), image_user.read(root)
    uid, gid = ids(root, home)
    previous = _ensure_accounts(root, uid, gid, own.groups if own.uid else ())
    image_user.take_over(root, own.workdir, {own.uid, previous} - {0, uid}, uid)
    with suppress(OSError):
        sudo.install(root, gid)
    # As defaults, the image's dotfiles are not backed up as the user's own, and so do not follow them to other images.
    with suppress(OSError):
        shutil.copytree(root / IMAGE_DOTFILES.lstrip("/"), root / "etc/skel", dirs_exist_ok=True)
    _prepare_home(home, root / "etc/skel", uid, gid)
    for folder in (root / podstate.WORKSPACE_DIR.lstrip("/"), root / podstate.USER_STATE_DIR.lstrip("/")):
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, uid, gid)
    _hook_shells(root)
    # An emptyDir lacks the sticky bit, without which anyone may remove or replace another's files.
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def ids(root: Path, home: Path) -> tuple[int, int]:
    """Returns the login's uid and gid. An image's own `dev` keeps its ids, unless the home is a disk with others."""
    state = desired_state.await_state(root / desired_state.PATH.relative_to("/"), wait=0)
    with suppress(ValueError):
        uid, gid = map(int, (_Table(root / "etc/passwd").find(podstate.USER) or [])[2:4])
        if not (state and state.disk) or home.stat().st_uid == uid:
            return uid, gid
    return podstate.UID, podstate.UID


def is_new(home: Path) -> bool:
    return all(entry.name in ("lost+found", DRAFT) for entry in home.iterdir())


def _ensure_accounts(root: Path, uid: int, gid: int, joined: Iterable[int]) -> int:
    """Returns the uid that the login had in the image, if it was there."""
    (root / "etc").mkdir(exist_ok=True)
    users, groups, shadow = (_Table(root / "etc" / name) for name in ("passwd", "group", "shadow"))
    users.ensure("root", "*", "0", "0", "", "/root", "/bin/sh")
    # sshd's privilege separation runs as this user until a client has logged in.
    users.ensure("sshd", "*", _NOBODY, _NOBODY, "", "/run/sshd", "/usr/sbin/nologin")
    user = users.ensure(podstate.USER, "*", str(uid), str(gid), "", "", "")
    previous = int(user[2])
    groups.ensure(podstate.USER, "*", str(gid), "")
    for number in sorted({*joined, int(user[3])} - {gid}):
        group = groups.numbered(number, f"image-{number}")
        group[3] = ",".join(dict.fromkeys(filter(None, (*group[3].split(","), podstate.USER))))
    groups.numbered(gid, "gpu-dev")

    user[2], user[3], user[5] = str(uid), str(gid), podstate.HOME
    if Path(user[6]).name in ("", "nologin", "false") or not _exists(root, user[6]):
        user[6] = next((shell for shell in _SHELLS if _exists(root, shell)), _SHELLS[-1])
    # sshd refuses a locked account even with a key, and useradd locks each one that has no password.
    for row in (user, shadow.find(podstate.USER)):
        if row and row[1].startswith("!"):
            row[1] = "*"

    for table in (users, groups, shadow):
        table.save()
    return previous


def _hook_shells(root: Path) -> None:
    """Sources prompt.sh from the system startup files, so no dotfile is changed or can go stale on a disk."""
    hook = f". {Path(__file__).with_name('prompt.sh')}\n"
    # Only for installed shells: a config file that predates its package makes the install stop at a prompt.
    has = {Path(shell).name for shell in _SHELLS if _exists(root, shell)}
    for name in ("profile", *(name for shell in has for name in _START_UP_FILES.get(shell, ()))):
        with suppress(OSError):
            write_atomically(root / "etc" / name, with_block(read_text(root / "etc" / name), hook))
    with suppress(OSError):
        write_atomically(root / "etc/ipython/startup/gpufleet.py", read_text(Path(__file__).with_name("notebook.py")))
    # /etc/profile resets PATH in login shells, which would lose the image's ENV.
    if (root / "etc/profile.d").is_dir() and (path := os.environ.get("PATH")):
        write_atomically(root / "etc/profile.d/00-gpufleet-path.sh", f"export PATH={shlex.quote(path)}\n")


def _prepare_home(home: Path, skeleton: Path, uid: int, gid: int) -> None:
    home.mkdir(parents=True, exist_ok=True)
    if is_new(home):
        if skeleton.is_dir():
            shutil.copytree(skeleton, home, symlinks=True, dirs_exist_ok=True)
        for path in home.rglob("*"):
            os.chown(path, uid, gid, follow_symlinks=False)
        home.chmod(0o755)
    os.chown(home, uid, gid)


def _exists(root: Path, path: str) -> bool:
    return (root / path.lstrip("/")).is_file()


class _Table:
    """A file of colon-separated rows. It is read as Latin-1, which round-trips every byte of any encoding."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = path.read_text(encoding="latin-1") if path.exists() else ""
        self._rows = [line.split(":") for line in self._saved.split("\n") if line]

    def find(self, name: str) -> list[str] | None:
        return next((row for row in self._rows if row[0] == name and len(row) > 1), None)

    def ensure(self, *defaults: str) -> list[str]:
        row = self.find(defaults[0])
        if row is None:
            row = []
            self._rows.append(row)
        row.extend(defaults[len(row) :])
        return row

    def numbered(self, number: int, name: str) -> list[str]:
        """Returns the group with that id, which is added under `name` if there is none."""
        found = next((row[0] for row in self._rows if row[2:3] == [str(number)]), name)
        return self.ensure(found, "*", str(number), "")

    def save(self) -> None:
        text = "".join(":".join(row) + "\n" for row in self._rows)
        if text != self._saved:
            self._path.write_text(text, encoding="latin-1")
