"""`agent sudo`: the common options of sudo, for an image that lacks it. A setuid copy of setpriv changes the user."""

import getopt
import os
import pwd
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from ...spec import podstate

_SETPRIV = "/usr/libexec/gpufleet-setpriv"
_SHELL = f"{podstate.BUNDLE_DIR}/bin/sh"
_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")
_USAGE = """\
usage: sudo [-EHnS] [-u USER] [-i | -s] [NAME=VALUE...] [COMMAND...]
This image has no sudo of its own. For other options, install it."""


def install(root: Path, gid: int) -> None:
    """Lets the login use sudo. A package manager later replaces the stand-in, and its sudo finds the rule."""
    rule = root / "etc/sudoers.d" / podstate.USER
    if not rule.exists():
        rule.parent.mkdir(exist_ok=True)
        # Keep PATH, so that `sudo python` finds what `python` does.
        rule.write_text(f"Defaults:{podstate.USER} !secure_path\n{podstate.USER} ALL=(ALL:ALL) NOPASSWD: ALL\n")
        rule.chmod(0o440)
    setpriv = root / podstate.BUNDLE_DIR.lstrip("/") / "libexec/setpriv"
    # Images from Nix or busybox may not search /usr/bin.
    searched = [each for each in os.get_exec_path() if each[:1] == "/" and not each.startswith(podstate.SEEDED_DIRS)]
    folder = "/usr/bin" if "/usr/bin" in searched or not searched else searched[-1]
    if setpriv.exists() and not any((root / each.lstrip("/") / "sudo").exists() for each in (*_FOLDERS, folder)):
        _install(setpriv, root / _SETPRIV.lstrip("/"), gid, 0o4750)
        _install(Path(__file__).with_name("sudo.sh"), root / folder.lstrip("/") / "sudo", 0, 0o755)


def _install(source: Path, target: Path, gid: int, mode: int) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    os.chown(target, 0, gid)
    target.chmod(mode)


def run(arguments: list[str]) -> NoReturn:
    try:
        parsed, words = getopt.getopt(arguments, "EHiknSsu:v", ["login", "preserve-env", "shell", "user="])
    except getopt.GetoptError as error:
        sys.exit(f"sudo: {error}\n{_USAGE}")
    short = {"--login": "-i", "--preserve-env": "-E", "--shell": "-s", "--user": "-u"}
    options = {short.get(name, name): value for name, value in parsed}
    assignments = list(takewhile(lambda word: word.partition("=")[0].isidentifier() and "=" in word, words))
    user, command = _user(options.get("-u", "root")), words[len(assignments) :]
    shell = user.pw_shell if "-i" in options and _is_shell(user.pw_shell) else os.environ.get("SHELL", _SHELL)
    if options.keys() & {"-i", "-s"}:
        command = [shell, *(["-l"] if "-i" in options else []), *(["-c", shlex.join(command)] if command else [])]
    if not command:
        sys.exit(0 if options.keys() & {"-k", "-v"} else _USAGE)

    variables = {"USER": user.pw_name, "LOGNAME": user.pw_name, "SUDO_USER": os.environ.get("USER", "")}
    variables |= {"SUDO_UID": str(os.getuid()), "SUDO_GID": str(os.getgid())}
    if "-E" not in options or options.keys() & {"-H", "-i"}:
        variables["HOME"] = user.pw_dir
    # The loader drops variables such as LD_LIBRARY_PATH when it starts a setuid program, so a shell sets those given.
    steps = [*(f"export {shlex.quote(each)}" for each in assignments), *(["cd"] if "-i" in options else [])]
    groups = ",".join(map(str, os.getgrouplist(user.pw_name, user.pw_gid)))
    identity = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", f"--groups={groups}"]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which a command would inherit.
        signal.signal(number, signal.SIG_DFL)
    script = "; ".join([*steps, 'exec "$@"'])
    try:
        os.execve(_SETPRIV, ["sudo", *identity, _SHELL, "-c", script, "sudo", *command], os.environ | variables)
    except OSError as error:
        sys.exit(f"sudo: only {podstate.USER} and root may use it, in an image that has none of its own: {error}")


def _user(name: str) -> pwd.struct_passwd:
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(name[1:])) if name.startswith("#") else pwd.getpwnam(name)
    sys.exit(f"sudo: unknown user {name}")


def _is_shell(path: str) -> bool:
    return Path(path).is_file() and Path(path).name not in ("nologin", "false")
