"""Repairs the shell files that gpu-dev's backend wrote, which describe a pod and an image that no longer exist."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path

from ..files import read_text, write_atomically

# That backend rewrote these at each start, and users' own dotfiles source them.
_GENERATED = (".shell_env", ".bashrc_ext", ".zshrc_ext")
_MARKER = "# gpufleet sets this pod's variables itself."
_OWNER = r"GPU_DEV_(?:USER_ID|GITHUB_USER|RESERVATION_ID|HOSTLABEL)|MULTINODE_(?:HOSTS|IPS|PEER_PODS|RANK|SIZE)"
_SIGNATURE = re.compile(rf"^\s*export (?:{_OWNER}|AWS_WEB_IDENTITY_TOKEN_FILE)=", re.MULTILINE)
# Variables that describe a pod, its host or its image.
_PLATFORM = re.compile(
    r"(GPU_DEV|MULTINODE|MASTER|AWS|CUDA|NVIDIA|NCCL|GLOO|FI|OFI|OMPI|MPI|EFA|CCACHE|CMAKE|TORCH)_\w+"
    r"|(LD_LIBRARY_|LIBRARY_|PYTHON|C)?PATH|LD_PRELOAD|\w+_THREADS|GOMAXPROCS|MAX_JOBS|MAKEFLAGS|PROMPT_COMMAND|PS1"
)
_SETTING = re.compile(r"(export|alias) ([\w.-]+)=")
_STALE_EXPORT = re.compile(
    rf"""^([ \t]*)(export (?:(?:{_OWNER})=[\w"'@+=,.:/-]*|MASTER_(?:ADDR|IP|PORT)=(?:""|'')?"""
    r"""|AWS_WEB_IDENTITY_TOKEN_FILE=["']?/var/run/secrets/\S+|AWS_ROLE_ARN=\S+/gpu-dev-pod-role\S+))(?=[ \t\r]*$)""",
    re.MULTILINE,
)
_SOURCE = re.compile(r"""^(?:source|\.)[ \t]+([\w"'~${}/.-]+)[ \t]*$""", re.MULTILINE)
_OH_MY_ZSH_FOLDER = re.compile(r"^(?:export )?ZSH=(\S+)", re.MULTILINE)
# Users' files keep this path, so it must not change.
_WITHOUT_OH_MY_ZSH = Path(__file__).with_name("without-oh-my-zsh.sh")


def set_aside_generated(home: Path, label: str, pod_variables: Collection[str]) -> bool:
    """Renames the backend's files, and leaves only their portable settings in place. Returns whether it found any."""
    texts = {name: read_text(home / name) for name in _GENERATED if (home / name).is_file()}
    texts = {name: text for name, text in texts.items() if _MARKER not in text}
    # Someone who never used that backend may have a file of their own with one of these names.
    if len(texts) < len(_GENERATED) and not any(map(_SIGNATURE.search, texts.values())):
        return False
    for name, text in texts.items():
        kept = [line for line in text.splitlines() if _portable(line, pod_variables)]
        saved = (home / name).rename(home / f"{name}.before-{label}")
        heading = f"{_MARKER} The file that gpu-dev's backend wrote is now ~/{saved.name}"
        write_atomically(home / name, "\n".join([heading, *kept, ""]), 0o600)
    return True


def _portable(line: str, pod_variables: Collection[str]) -> bool:
    """Whether a line is a whole, unconditional alias or export that holds in any pod, such as a user's token."""
    setting = _SETTING.match(line)
    if not setting or (setting[1] == "export" and (setting[2] in pod_variables or _PLATFORM.fullmatch(setting[2]))):
        return False
    try:
        return len(shlex.split(line, comments=True)) == 2 and line.count("(") == line.count(")")
    except ValueError:
        return False


def without_stale_exports(text: str) -> str:
    """Makes lines that export an earlier pod's identity apply only outside gpufleet's pods."""
    return _STALE_EXPORT.sub(r'\1[ -n "${GPUFLEET_RESERVATION_ID-}" ] || \2', text)


def with_guarded_sources(text: str, home: Path) -> str:
    """Makes each line that sources a file which this home lacks conditional. It works again once the file exists."""
    folder = _OH_MY_ZSH_FOLDER.search(text)

    def guard(line: re.Match[str]) -> str:
        path = re.sub(r"\$ZSH\b|\$\{ZSH\}", lambda _: folder[1] if folder else "$ZSH", line[1])
        path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(home), re.sub("[\"']", "", path))
        if "$" in path or not path.startswith("/") or os.access(path, os.R_OK):
            return line[0]
        otherwise = f" else . {_WITHOUT_OH_MY_ZSH};" if path.endswith("/oh-my-zsh.sh") else ""
        return f"if [ -r {line[1]} ]; then {line[0].rstrip()};{otherwise} fi"

    return _SOURCE.sub(guard, text)
