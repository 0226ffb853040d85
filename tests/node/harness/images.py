"""Builds images from the contexts that CodeBuild gets, with a small Debian as their base.

Layers are cached between runs, so a change to an image's program repeats only the steps from its COPY on.
"""

import fcntl
import hashlib
import io
import json
import shutil
import ssl
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpufleet.images import contexts
from gpufleet.images.files import write_atomically
from gpufleet.sandbox.tools import install_once

from .debian import DEBIAN, base_root, node_root, run

BASE = "localhost/debian"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BASE_DOCKERFILE = f"FROM scratch\nADD root.tar /\nENV PATH={_PATH}\n"
_KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Image:
    blobs: Path
    digest: str

    def blob(self, digest):
        return self.blobs / digest.removeprefix("sha256:")

    @property
    def parts(self):
        """The digests of its configuration and layers."""
        manifest = json.loads(self.blob(self.digest).read_text())
        return [each["digest"] for each in (manifest["config"], *manifest["layers"])]


class ImageStore:
    """buildah's storage, and the uncompressed files of every finished image. Concurrent runs share both."""

    def __init__(self):
        self._folder = install_once("images", [*DEBIAN, _BASE_DOCKERFILE], self._add_base)
        self._tags, self._blobs = self._folder / "tags", self._folder / "blobs"
        for folder in (self._tags, self._blobs):
            folder.mkdir(exist_ok=True)

    def product(self, name, layers=None):
        with zipfile.ZipFile(io.BytesIO(contexts.context(name, BASE, layers).archive)) as archive:
            return self._built(name, {path: archive.read(path) for path in archive.namelist()})

    def custom(self, dockerfile, files=None):
        """Builds a Dockerfile, which may start FROM `BASE`. A file is text, bytes, or a path in the tool cache."""
        return self._built("custom", {"Dockerfile": dockerfile, **(files or {})})

    def pause(self):
        dockerfile = 'FROM scratch\nCOPY --chmod=755 pause /\nENTRYPOINT ["/pause", "-P"]\n'
        return self.custom(dockerfile, {"pause": node_root() / "usr/bin/catatonit"})

    def _built(self, name, files):
        tag = self._tags / f"{name}-{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]}"
        if not tag.exists():
            with self._locked(name), tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                if not tag.exists():
                    self._add(tag, files, Path(scratch))
                    self._prune()
        tag.touch()
        return Image(self._blobs, tag.read_text())

    def _add(self, tag, files, scratch):
        context, pushed, name = scratch / "context", scratch / "pushed", f"localhost/{tag.name}"
        for path, content in files.items():
            (context / path).parent.mkdir(parents=True, exist_ok=True)
            data = content.read_bytes() if isinstance(content, Path) else content
            (context / path).write_bytes(data.encode() if isinstance(data, str) else data)
            if path.startswith("layers/") and data.startswith(b"#!"):
                (context / path).chmod(0o755)
        self._build(self._folder, name, context, "--layers", f"--build-arg=BASE_IMAGE={BASE}")
        for layer in sorted(context.glob("layers/*")):  # As build.sh does.
            self._build(self._folder, name, layer, "--layers", f"--build-arg=BASE_IMAGE={name}")
        self._buildah(self._folder, "push", "--quiet", "--disable-compression", name, f"dir:{pushed}")
        digest = hashlib.sha256((pushed / "manifest.json").read_bytes()).hexdigest()
        (pushed / "manifest.json").rename(pushed / digest)
        for blob in pushed.glob("?" * len(digest)):
            blob.replace(self._blobs / blob.name)
        write_atomically(tag, f"sha256:{digest}")

    def _prune(self):
        """Removes the images that no run has used for some days."""
        before, kept = time.time() - _KEPT_SECONDS, set()
        with self._locked("prune"):
            for tag in self._tags.glob("[!.]*"):
                image = Image(self._blobs, tag.read_text())
                if tag.stat().st_mtime > before:
                    kept |= set(map(image.blob, (image.digest, *image.parts)))
                else:
                    tag.unlink()
                    with suppress(AssertionError):
                        self._buildah(self._folder, "rmi", f"localhost/{tag.name}")
            for blob in set(self._blobs.iterdir()) - kept:
                if blob.stat().st_mtime < before:
                    blob.unlink()

    @contextmanager
    def _locked(self, name):
        with (self._folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _add_base(self, folder):
        context = folder / "context"
        settings = context / "settings/etc"
        (settings / "dpkg/dpkg.cfg.d").mkdir(parents=True)
        # Few of the dev image's modules are ever imported here, so none is compiled beforehand.
        pip = "[install]\ncompile = false\n"
        # Where PyPI is reached through a proxy, pip must trust what this machine trusts.
        if authorities := ssl.get_default_verify_paths().cafile:
            shutil.copyfile(authorities, settings / "host-authorities.pem")
            pip += "[global]\ncert = /etc/host-authorities.pem\n"
        (settings / "pip.conf").write_text(pip)
        unread = "".join(f"path-exclude=/usr/share/{name}/*\n" for name in ("info", "locale", "man"))
        (settings / "dpkg/dpkg.cfg.d/lean").write_text(f"{unread}path-include=/usr/share/man/man[1-8]\n")
        added = [path.relative_to(settings.parent) for path in settings.rglob("*") if path.is_file()]
        run("tar", "-cf", context / "root.tar", "-C", base_root(), ".", "-C", settings.parent, *added)
        (context / "Dockerfile").write_text(_BASE_DOCKERFILE)
        self._build(folder, BASE, context)
        shutil.rmtree(context)

    def _build(self, folder, tag, context, *options):
        self._buildah(folder, "build", "--isolation=chroot", "--pull-never", f"--tag={tag}", *options, context)

    @staticmethod
    def _buildah(folder, *words):
        """Its mounts are made in a namespace, and end with it."""
        storage = ["--storage-driver=overlay", f"--root={folder}/storage", f"--runroot={folder}/run"]
        return run("unshare", "--mount", "buildah", *storage, *words)
