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
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpufleet.images import contexts
from gpufleet.sandbox.tools import install_once
from gpufleet.spec.archives import stable_zip

from .debian import DEBIAN, base_root, node_root, run

BASE = "localhost/debian"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BASE_DOCKERFILE = f"FROM scratch\nADD root.tar /\nENV PATH={_PATH}\n"
_NAME = "org.opencontainers.image.ref.name"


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
    """buildah's storage, and an OCI layout of every finished image. Concurrent runs share both."""

    def __init__(self):
        self._folder = install_once("images", [*DEBIAN, _BASE_DOCKERFILE], self._add_base)

    def product(self, name):
        return self._built(name, contexts.context(name, BASE).archive)

    def custom(self, dockerfile, files=None):
        """Builds a Dockerfile. It may start FROM `BASE`, and `files` maps names in its context to text or bytes."""
        files = {"Dockerfile": dockerfile, **(files or {})}
        encoded = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
        return self._built("custom", stable_zip(encoded))

    def pause(self):
        dockerfile = 'FROM scratch\nCOPY --chmod=755 pause /\nENTRYPOINT ["/pause", "-P"]\n'
        return self.custom(dockerfile, {"pause": (node_root() / "usr/bin/catatonit").read_bytes()})

    def _built(self, name, archive):
        tag = f"{name}-{hashlib.sha256(archive).hexdigest()[:16]}"
        if found := self._find(tag):
            return found
        with self._locked(name), tempfile.TemporaryDirectory() as context:
            if found := self._find(tag):
                return found
            zipfile.ZipFile(io.BytesIO(archive)).extractall(context)
            self._build(self._folder, f"localhost/{tag}", context, "--layers", f"--build-arg=BASE_IMAGE={BASE}")
            with self._locked("index"):
                target = f"oci:{self._folder}/oci:{tag}"
                self._buildah(self._folder, "push", "--quiet", "--disable-compression", f"localhost/{tag}", target)
        return self._find(tag)

    def _find(self, tag):
        index = self._folder / "oci/index.json"
        with self._locked("index"):
            manifests = json.loads(index.read_text())["manifests"] if index.exists() else []
        digests = (each["digest"] for each in manifests if each.get("annotations", {}).get(_NAME) == tag)
        return next((Image(self._folder / "oci/blobs/sha256", digest) for digest in digests), None)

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
