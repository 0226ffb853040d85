"""Reads the folder of `devImage.dockerfile` into `devImage.files`, so that a parsed config refers to no local file."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from .dev_image import DOCKERFILE, MAX_BYTES, MAX_FILES, DevImage
from .errors import show
from .project import PROJECT_FILES

# What tools leave in a checkout. It must not change the image's tag.
_LITTER = re.compile(r"\.git|__pycache__|\.\w+_cache|\.DS_Store|Thumbs\.db|.*~|\.#.*|#.*#|\..*\.sw[a-p]")
_OWN_FOLDER = "keep the Dockerfile in a folder of its own, with only what it copies"


def inlined(image: DevImage, project: Path) -> DevImage:
    """Raises ValueError if the Dockerfile or a file beside it cannot be used."""
    if image.dockerfile is None:
        return image
    if image.files:
        raise ValueError("is given together with files; keep one")
    try:
        files = _read(project / image.dockerfile)
        return DevImage.model_validate({**image.model_dump(include={"apt", "pip"}), "files": files})
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    except ValidationError as failure:
        raise ValueError(str(failure.errors()[0]["ctx"]["error"])) from None


def _read(dockerfile: Path) -> dict[str, str]:
    folder = dockerfile.parent
    if dockerfile.is_dir():
        raise ValueError(f"{dockerfile} is a folder; give the Dockerfile's own path")
    if not dockerfile.is_file():
        raise ValueError(f"there is no file {dockerfile}; give its path from the folder of Pulumi.yaml")
    if any((folder / name).exists() for name in PROJECT_FILES):
        raise ValueError(f"its build context would be the entire Pulumi project; {_OWN_FOLDER}")
    files: dict[str, str] = {}
    size = 0
    for path in _walk(folder, folder.resolve()):
        name = path.relative_to(folder).as_posix()
        size += path.stat().st_size
        if size > MAX_BYTES or len(files) == MAX_FILES:
            limits = f"{MAX_FILES} files or {MAX_BYTES // 1024} KiB"
            raise ValueError(f"with {show(name)}, its folder exceeds {limits}; {_OWN_FOLDER}, and download the rest")
        files[name] = _text(path, name)
    if dockerfile.name not in files:
        raise ValueError(f"{show(dockerfile.name)} is a backup's name, or differs in case from the file's")
    text = files.pop(dockerfile.name)
    return files | {DOCKERFILE: text}


def _walk(folder: Path, root: Path) -> Iterator[Path]:
    for path in sorted(each for each in folder.iterdir() if not _LITTER.fullmatch(each.name)):
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path, root)
        elif path.is_file() and path.resolve().is_relative_to(root):
            yield path
        else:
            raise ValueError(f"{show(path.name)} is not a file, or a link to one in the Dockerfile's folder")


def _text(path: Path, name: str) -> str:
    content = path.read_bytes()
    try:
        if b"\0" not in content:
            return content.decode()
    except UnicodeDecodeError:
        pass
    raise ValueError(f"{show(name)} is not UTF-8 text; save it as that or, if it is binary, download it in a RUN step")
