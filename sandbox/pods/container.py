"""Builds the bubblewrap command for a container, which gets its own root with the host's programs mounted read-only.

When root runs the sandbox, the container has real users and the agent creates the login user. A non-root user can map
only one uid, and sshd requires its AuthorizedKeysCommand to belong to root. In that case every account has uid 0, and
a seccomp filter makes setgroups, which the kernel would reject, report success.
"""

import functools
import os
import platform
import shutil
import struct
import subprocess
import sys
from pathlib import Path

from ...spec import podstate
from ..errors import SandboxError
from . import programs
from .spec import Json, UnsupportedPod

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The default container capabilities that the agent and sshd use. Of those that a pod adds, it gets only SYS_PTRACE.
_CAPABILITIES = ("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID", "SYS_CHROOT")
_SETGROUPS = {"x86_64": 116, "aarch64": 159}


@functools.cache
def check_host(tools: Path) -> None:
    """Raises if this machine cannot run pods. Without this check, every pod would crash-loop."""
    identity = [] if _is_root() else ["--unshare-user"]
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc"]
    command = [str(tools / "bin/bwrap"), *identity, "--unshare-pid", *mounts, "/bin/true"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SandboxError(
            f"Dev pods need Linux namespaces, which this machine refuses ({result.stderr.strip()}). "
            "On Ubuntu 24.04 and later, AppArmor withholds them from users unless the sysctl "
            "kernel.apparmor_restrict_unprivileged_userns is 0. A container needs to be privileged."
        )


def arguments(pod: Json, container: Json, mounts: list[tuple[Path, str, bool]], etc: Path, tools: Path) -> list[str]:
    args = ["--die-with-parent", "--new-session", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts"]
    args += ["--hostname", pod["spec"].get("hostname") or pod["metadata"]["name"][:63]]
    if not _is_root():
        args += ["--unshare-user", "--uid", "0", "--gid", "0"]
    args += ["--cap-drop", "ALL"]
    for capability in _capabilities(pod, container):
        args += ["--cap-add", f"CAP_{capability}"]

    args += ["--bind", str(etc), "/etc", "--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
    args += ["--dir", "/var/empty"]  # Where conda-forge's sshd confines a client that has not logged in.
    for path in _SYSTEM:
        args += ["--ro-bind-try", path, path]
    for folder, path, read_only in mounts:
        args += ["--dir", path, "--ro-bind" if read_only else "--bind", str(folder), path]
    added = [*programs.prefixes(), tools]
    for prefix in (*added, Path(sys.base_prefix).resolve(), Path(sys.base_prefix)):
        args += ["--dir", str(prefix), "--ro-bind", str(prefix), str(prefix)]
    # A host's own Jupyter or client may need files that a pod cannot see.
    path = ":".join([f"{added[0]}/bin", _PATH, *(f"{prefix}/bin" for prefix in added[1:])])
    variables = {"PATH": path, **programs.ccache_variables()}
    return [*args, "--chdir", "/", "--clearenv", *(word for each in variables.items() for word in ("--setenv", *each))]


def reset_etc(etc: Path) -> None:
    """Recreates /etc, because a restarted container starts from its image again."""
    shutil.rmtree(etc, ignore_errors=True)
    (etc / "skel").mkdir(parents=True)
    etc.chmod(0o755)
    users = ["root"] if _is_root() else [podstate.USER, "sshd", "root"]
    files = {
        "passwd": "".join(f"{user}:*:0:0::/:\n" for user in users),
        "group": "root:*:0:\n" if _is_root() else "",
        "skel/.zshrc": "",  # Without one, zsh starts its new-user wizard.
        "hosts": "127.0.0.1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    for name, text in files.items():
        (etc / name).write_text(text)
        (etc / name).chmod(0o644)


def seccomp_filter() -> bytes:
    """Returns a classic BPF program that makes setgroups succeed. It is empty for root."""
    if _is_root():
        return b""
    load, jump_if_equal, ret = 0x20, 0x15, 0x06
    errno_zero, allow = 0x0005_0000, 0x7FFF_0000
    program = [
        (load, 0, 0, 0),  # The system call's number.
        (jump_if_equal, 0, 1, _SETGROUPS[platform.machine()]),
        (ret, 0, 0, errno_zero),
        (ret, 0, 0, allow),
    ]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def _capabilities(pod: Json, container: Json) -> list[str]:
    security = {**pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}
    if security.get("runAsUser") or security.get("runAsNonRoot") or security.get("readOnlyRootFilesystem"):
        raise UnsupportedPod("the agent runs as root, and writes to the container's root file system")
    added, dropped = (set(security.get("capabilities", {}).get(change, [])) for change in ("add", "drop"))
    defaults = [name for name in _CAPABILITIES if name in added or not dropped & {name, "ALL"}]
    return [*defaults, *added & {"SYS_PTRACE"}]


def _is_root() -> bool:
    return os.geteuid() == 0
