"""Stands in for BuildKit's rootless image: the pinned BuildKit, built from its Go module, on Debian."""

import json
import os
import shutil
from pathlib import Path

from gpufleet.sandbox.tools import GO_BUILD, conda_create, install_once
from gpufleet.spec import builds

from .debian import run
from .namespaces import HERE

REPOSITORY, TAG = builds.BUILDKIT_IMAGE.split(":")
_MODULE = f"github.com/moby/buildkit@{TAG.removesuffix('-rootless')}"


def _go():
    return (
        shutil.which("go") or install_once("go", ["go"], lambda folder: conda_create(folder, ["go-nocgo"])) / "bin/go"
    )


def programs():
    def install(folder):
        folder.mkdir()
        go, env = _go(), os.environ | {"CGO_ENABLED": "0", "GOFLAGS": "-mod=readonly"}
        source = Path(json.loads(run(go, "mod", "download", "-json", _MODULE, cwd=folder))["Dir"])
        commands = ("./cmd/buildkitd", "./cmd/buildctl")
        run(go, *GO_BUILD[1:], "-ldflags=-s -w", "-o", folder, *commands, cwd=source, env=env)
        shutil.copyfile(
            source / "examples/buildctl-daemonless/buildctl-daemonless.sh", folder / "buildctl-daemonless.sh"
        )

    return install_once("buildkit", [_MODULE], install)


def image(store, registry):
    """`registry` is the host that it reaches without TLS."""
    files = {f"bin/{path.name}": path for path in programs().glob("build*")}
    files["buildkitd.toml"] = f'[registry."{registry}"]\nhttp = true\n'
    return store.custom((HERE / "buildkit.Dockerfile").read_text(), files)
