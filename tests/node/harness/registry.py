"""A real registry that stands in for every other, and the image store that a node boots with."""

import json
import os
import signal
import socket
from contextlib import suppress

from gpufleet.sandbox.tools import install_once

from .debian import NODE_PACKAGES
from .namespaces import HERE, ROUTER, child_of
from .waiting import until

PORT = 80
ADDRESS = f"{ROUTER}:{PORT}"


class Registry:
    def __init__(self, namespaces):
        self._namespaces = namespaces
        folder = namespaces.folder / "registry"
        self._store = folder / "docker/registry/v2"
        self._store.mkdir(parents=True)
        config = {
            "version": "0.1",
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": ADDRESS},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        namespaces.start("registry", *namespaces.tools, "docker-registry", "serve", folder / "config.yml")
        until(_listens, "the registry does not start")

    def add(self, repository, image, tag="latest"):
        """Links an image's files into the registry's storage, which is quicker than a push."""
        own = self._store / "repositories" / repository
        links = {f"_layers/{digest.replace(':', '/')}": digest for digest in image.parts}
        links[f"_manifests/revisions/{image.digest.replace(':', '/')}"] = image.digest
        links[f"_manifests/tags/{tag}/current"] = image.digest
        for path, digest in links.items():
            (own / path).mkdir(parents=True, exist_ok=True)
            (own / path / "link").write_text(digest)
            blob = self._store / "blobs/sha256" / digest[7:9] / digest[7:]
            with suppress(FileExistsError):
                blob.mkdir(parents=True)
                (blob / "data").symlink_to(image.blob(digest))

    def digest(self, repository, tag):
        link = self._store / "repositories" / repository / "_manifests/tags" / tag / "current/link"
        return link.read_text() if link.exists() else None

    def unpacked(self, image):
        """Returns a containerd root that holds an image, as the AMI does. Unpacking is then not paid for each node."""

        def install(folder):
            folder.mkdir()
            self.add("unpacked", image)
            state = self._namespaces.folder / "containerd"
            state.mkdir()
            (state / "config.toml").write_text((HERE / "containerd.toml").read_text())
            address, tools = f"--address={state}/socket", self._namespaces.tools
            options = (f"--config={state}/config.toml", f"--root={folder}", f"--state={state}", address)
            daemon = self._namespaces.start("containerd", *tools, "containerd", *options)
            until((state / "socket").exists, "containerd does not start")
            pull = ("--namespace=k8s.io", "images", "pull", "--plain-http", f"{ADDRESS}/unpacked:latest")
            self._namespaces.run(*tools, "ctr", address, *pull)
            os.kill(child_of(daemon.pid), signal.SIGTERM)
            daemon.wait()
            for blob in folder.glob("*.content/blobs/sha256/*"):
                blob.unlink()
                blob.symlink_to(image.blob(blob.name))

        return install_once("node-images", [image.digest, str(image.blobs), *NODE_PACKAGES], install)


def _listens():
    with socket.socket() as probe:
        return probe.connect_ex((ROUTER, PORT)) == 0
