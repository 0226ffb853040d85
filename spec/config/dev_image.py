"""The stack's `devImage` settings: a team's own layers."""

import os
import re
from pathlib import PurePosixPath
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, Field

from . import dockerfile
from . import values as v
from .errors import show
from .model import Model

MAX_PACKAGES = 200
# The files are stored in Pulumi's state, so that a preview shows their differences.
MAX_FILES = 200
MAX_BYTES = 256 * 1024
DOCKERFILE = "Dockerfile"


def _requirement(value: object) -> str:
    text = v.text(value)
    if re.search(r"://[^/]*@", text):
        raise ValueError("holds credentials, which every user could read in the image; remove them")
    try:
        parsed = Requirement(text) if text.isprintable() else None
    except InvalidRequirement:
        parsed = None
    if parsed is None or (parsed.url and not parsed.url.startswith(("https://", "git+https://"))):
        examples = 'wandb==0.22.0, "numpy>=2,<3" or "mine @ git+https://HOST/mine"'
        raise ValueError(f"{show(value)} is not one requirement, such as {examples}; for pip's options, use dockerfile")
    if parsed.name.endswith((".txt", ".whl", ".zip", ".tar.gz")):
        raise ValueError(f"{show(value)} is a file; list the packages here, or install it in a dockerfile")
    return text


def _path(value: object) -> str:
    path = v.text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if not path.isprintable():
        raise ValueError(f"{show(value)} is not a path")
    return path.replace("\\", "/")


def _file_name(value: object) -> str:
    name = v.text(value)
    path = PurePosixPath(name)
    if not name.isprintable() or "\\" in name or path.is_absolute() or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"{show(value)} is not a relative path such as scripts/setup.sh")
    return name


def _file_text(value: object) -> str:
    """Returns the text as a checkout on Linux has it, so that every machine builds the same image."""
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("is not text; give the file's content as a string")
    return re.sub("\r\n?", "\n", value.removeprefix("\ufeff"))


def _buildable(files: dict[str, str]) -> dict[str, str]:
    if (size := sum(len(text.encode()) for text in files.values())) > MAX_BYTES:
        raise ValueError(f"has {size:,} bytes, and the limit is {MAX_BYTES:,}; download large files in a RUN step")
    if files and DOCKERFILE not in files:
        raise ValueError(f"has no file named {DOCKERFILE}; add it")
    if clash := next((name for name in files if any(each.startswith(f"{name}/") for each in files)), None):
        raise ValueError(f"{show(clash)} is both a file and a folder; rename one")
    if files:
        dockerfile.check(files[DOCKERFILE])
    return files


# To apt, a trailing hyphen means "remove".
AptPackage = Annotated[
    str,
    v.matching(
        r"[a-z0-9][a-z0-9+.-]{0,99}[a-z0-9+](=[0-9]([\w+.:~-]{0,99}[\w+.~])?)?",
        "one package's name in lower case, such as emacs-nox or git-lfs=3.4.1-1",
        lower=False,
    ),
]
PipPackage = Annotated[str, v.Parsed(_requirement)]
FileName = Annotated[str, v.Parsed(_file_name)]
FileText = Annotated[str, v.Parsed(_file_text)]


class DevImage(Model):
    """Your own layers on the dev image, in the order below. See [dev-image.md](dev-image.md#add-your-own-layers)."""

    apt: tuple[AptPackage, ...] = Field((), max_length=MAX_PACKAGES)
    """Ubuntu or Debian packages to install, each `name` or `name=version`."""
    pip: tuple[PipPackage, ...] = Field((), max_length=MAX_PACKAGES)
    """Python requirements to install beside PyTorch, such as `wandb==0.22.0`."""
    dockerfile: Annotated[str, v.Parsed(_path)] | None = None
    """The path of a Dockerfile, from the folder of Pulumi.yaml. The Dockerfile's own folder is its build context."""
    files: Annotated[dict[FileName, FileText], AfterValidator(_buildable)] = Field({}, max_length=MAX_FILES)
    """In place of `dockerfile`, the build context itself: each file's text by its path, with one named `Dockerfile`."""
