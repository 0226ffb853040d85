"""Each image's build context for CodeBuild, and the hash that becomes its tag."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict

from ..spec.archives import stable_zip
from .minify import strip, used_spec

IMAGES = ("dev", "agent", "buildcache", "gateway")

_PACKAGE = Path(__file__).parents[1]
# The files of images/ that each image has under app/.
_PROGRAMS = {
    "agent": ("files.py", "kubernetes.py", "buildcache/*.py", "agent/*.py", "agent/*.conf", "agent/*.sh"),
    "buildcache": ("files.py", "kubernetes.py", "buildcache/*.py"),
    "gateway": ("kubernetes.py", "gateway/*.py", "gateway/*.conf"),
}


class Layers(TypedDict):
    """A team's additions to the dev image, as an input of its build."""

    apt: list[str]
    pip: list[str]
    files: list[list[str]]
    """Pairs of a path and its text. Pulumi would drop a mapping's key such as __init__.py."""


@dataclass(frozen=True)
class Context:
    archive: bytes
    """A zip with the Dockerfile at its root. It has no comments, and none of spec/ that the image does not use."""
    digest: str
    """A hash of the archive, the base image and the buildspec."""


def context(image: str, base_image: str, layers: Layers | None = None) -> Context:
    if image not in IMAGES:
        raise ValueError(f"there is no image named {image!r}; use one of {', '.join(IMAGES)}")
    patterns = [f"{image}/{pattern}" for pattern in ("Dockerfile", "*.sh", "*.zsh", "*.txt")]
    patterns += [] if image in _PROGRAMS else [f"{image}/*.py"]
    files = {Path(name).name: text.encode() for name, text in _files("build.sh", *patterns).items()}
    if image in _PROGRAMS:
        files |= {f"app/{name}": content for name, content in _modules(image).items()}
    added = {f"layers/{name}": text for name, text in _layer_files(layers).items()} if layers else {}
    # A checkout's own modes differ between systems, so a file is executable if it is a script.
    scripts = {name for name, text in added.items() if text.startswith("#!")}
    archive = stable_zip(files | {name: text.encode() for name, text in added.items()}, scripts)
    parts = (archive, base_image.encode(), _code("images/buildspec.yml").encode())
    return Context(archive, hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest())


def buildspec() -> str:
    """Returns the buildspec, which needs the variables IMAGE (the full reference to push) and BASE_IMAGE."""
    return (_PACKAGE / "images/buildspec.yml").read_text(encoding="utf-8")


def _layer_files(layers: Layers) -> dict[str, str]:
    """Returns a folder for each further build. build.sh runs them in the order of their names."""
    files = {f"2-own/{name}": text for name, text in layers["files"]}
    files["1-start/apt.txt"] = "".join(f"{name}\n" for name in layers["apt"])
    files["1-start/pip.txt"] = "".join(f"{name}\n" for name in layers["pip"])
    files["1-start/Dockerfile"] = _code("images/dev/layers/start.Dockerfile")
    files["3-finish/Dockerfile"] = _code("images/dev/layers/finish.Dockerfile")
    for name in ("1-start/install.sh", "1-start/hidden-files.sh", "3-finish/finish.sh"):
        files[name] = _code(f"images/dev/layers/{Path(name).name}")
    return files


def _modules(image: str) -> dict[str, bytes]:
    """Returns the part of this package that an image runs, by path."""
    files = _files(*_PROGRAMS[image])
    spec = used_spec("".join(files.values()), lambda module: _code(f"spec/{module}.py"))
    files |= {f"spec/{module}.py": code for module, code in spec.items()}
    files |= {f"{package}__init__.py": "" for package in ("", "images/", "spec/")}
    return {f"gpufleet/{name}": text.encode() for name, text in files.items()}


agent_modules = partial(_modules, "agent")
gateway_modules = partial(_modules, "gateway")


def _files(*patterns: str) -> dict[str, str]:
    """Selects by pattern, so that a cache or an editor's backup file does not change the hash."""
    paths = (path for pattern in patterns for path in (_PACKAGE / "images").glob(pattern) if path.name[0] != ".")
    return {name: _code(name) for name in (path.relative_to(_PACKAGE).as_posix() for path in paths)}


def _code(name: str) -> str:
    """Reads in text mode, so that a checkout with Windows line endings builds the same image."""
    return strip(name, (_PACKAGE / name).read_text(encoding="utf-8"))
