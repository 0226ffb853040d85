"""Installs the programs that the sandbox runs, once per user and set of pins."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

Report = Callable[[str], None]

CONDA_PACKAGES = (
    "terraform-provider-aws=6.46.0",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "bubblewrap=0.11.1",
    "openssh=10.5p1",
)
ENGINE_VERSION = "3.277.0"

_GO_MODULES = Path(__file__).parent / "engine"
# Without optimisation the two programs compile a third sooner, and the sandbox is no slower for it.
GO_BUILD = ("go", "build", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false")
_COMPLETE = ".complete"


class ToolError(Exception):
    """A program is missing and could not be installed. The message says what to do."""


@dataclass(frozen=True)
class Engine:
    """The Pulumi CLI and its Kubernetes provider."""

    pulumi: Path
    kubernetes_plugin: Path
    python_runner: Path | None
    """Pulumi's script that runs a Python program. Set only for a source build, which has no language host."""


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpufleet"


def install_once(name: str, pins: Sequence[str], install: Callable[[Path], None]) -> Path:
    """Returns the cache folder for these pins, calling `install` to create it unless an earlier call completed.

    A marker file records completion. An atomic rename would not work, because a conda environment cannot be moved.
    """
    key = hashlib.sha256("\0".join(pins).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{key}"
    if (folder / _COMPLETE).exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("w")
    except OSError as error:
        raise ToolError(f"Cannot write to {folder.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / _COMPLETE).touch()
    return folder


def conda_create(folder: Path, packages: Sequence[str]) -> None:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise ToolError(
            "The sandbox installs its programs from conda-forge, and needs micromamba, mamba or conda on PATH. "
            "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        )
    channel = ("--override-channels", "--channel", "conda-forge")
    run([conda, "create", "--yes", "--quiet", "--prefix", str(folder), *channel, *packages])


def conda_prefix(report: Report = to_stderr) -> Path:
    """A conda environment with Kubernetes, etcd, bubblewrap, OpenSSH and the Terraform AWS provider."""

    def install(folder: Path) -> None:
        report(f"Installing {', '.join(CONDA_PACKAGES)} in {folder} (once, about 2 GB)")
        conda_create(folder, CONDA_PACKAGES)

    return install_once("conda", CONDA_PACKAGES, install)


def terraform_provider(report: Report = to_stderr) -> Path:
    """The executable of the Terraform AWS provider."""
    plugins = conda_prefix(report) / "plugins"
    found = next(plugins.rglob("terraform-provider-aws_*"), None)
    if found is None:
        raise ToolError(f"{plugins} contains no AWS provider. Remove {plugins.parent} to reinstall it.")
    return found


def engine(report: Report = to_stderr) -> Engine:
    """Returns the Pulumi release on PATH. Without one, builds Pulumi if Go is installed, or else downloads it."""
    found = shutil.which("pulumi")
    # Inside the sandbox, the pulumi on PATH is the engine built from source. Do not mistake it for a release.
    if found and not (Path(found).resolve().parent / "pulumi-language-python-exec.py").exists():
        return _released_engine(Path(found), report)
    if found or shutil.which("go"):
        return _built_engine(report)
    return _released_engine(_downloaded_pulumi(report), report)


def _released_engine(pulumi: Path, report: Report) -> Engine:
    pin = version("pulumi-kubernetes")

    def install(folder: Path) -> None:
        report(f"Downloading Pulumi's Kubernetes provider {pin} to {folder} (once)")
        folder.mkdir()
        home = {"PULUMI_HOME": str(folder), "PULUMI_SKIP_UPDATE_CHECK": "true"}
        run([str(pulumi), "plugin", "install", "resource", "kubernetes", pin], cwd=folder, variables=home)

    plugins = install_once("kubernetes-plugin", [pin], install) / "plugins"
    return Engine(pulumi, plugins / f"resource-kubernetes-v{pin}" / "pulumi-resource-kubernetes", None)


def _downloaded_pulumi(report: Report) -> Path:
    def install(folder: Path) -> None:
        from pulumi.automation import PulumiCommand  # slow to import, and seldom needed

        report(f"Downloading Pulumi to {folder} (once)")
        try:
            PulumiCommand.install(root=str(folder))
        except (OSError, subprocess.CalledProcessError) as error:
            raise ToolError(f"Could not download Pulumi ({error}). Put pulumi or go on PATH.") from error

    return install_once("pulumi-release", [version("pulumi")], install) / "bin" / "pulumi"


def _built_engine(report: Report) -> Engine:
    def build(module: str, package: str, output: Path, stamp: str) -> None:
        report(f"Building {output.name} with Go in {output.parent} (once, several minutes)")
        run([*GO_BUILD, f"-ldflags=-s -w -X {stamp}", "-o", str(output), package], cwd=_GO_MODULES / module)

    def build_pulumi(folder: Path) -> None:
        sdk = "github.com/pulumi/pulumi/sdk/v3"
        stamp = f"{sdk}/go/common/version.Version={ENGINE_VERSION}"
        build("pulumi", "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi", folder / "pulumi", stamp)
        source = Path(run(["go", "list", "-m", "-f", "{{.Dir}}", sdk], cwd=_GO_MODULES / "pulumi").strip())
        shutil.copyfile(source / "python/cmd/pulumi-language-python-exec", folder / "pulumi-language-python-exec.py")

    # The provider's source is older than the SDK. Stamp it with the SDK's version, or the engine prints a warning.
    sdk_version = version("pulumi-kubernetes")

    def build_kubernetes(folder: Path) -> None:
        build("kubernetes", ".", folder / "pulumi-resource-kubernetes", f"main.version={sdk_version}")

    pulumi = install_once("pulumi", _sources("pulumi"), build_pulumi)
    kubernetes = install_once("kubernetes", [*_sources("kubernetes"), sdk_version], build_kubernetes)
    return Engine(
        pulumi / "pulumi", kubernetes / "pulumi-resource-kubernetes", pulumi / "pulumi-language-python-exec.py"
    )


def _sources(module: str) -> list[str]:
    return [path.read_text() for path in sorted((_GO_MODULES / module).glob("*go*"))]


def run(command: list[str], cwd: Path | None = None, variables: Mapping[str, str] | None = None) -> str:
    """Runs an installer and returns its output. The umask lets a dev pod's user read the files that it writes."""
    env = {**os.environ, **(variables or {})}
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False, umask=0o022)
    except OSError as error:
        raise ToolError(f"Could not run {command[0]}: {error.strerror}") from error
    if done.returncode:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-20:])
        raise ToolError(f"`{' '.join(command)}` ended with status {done.returncode}:\n{tail}")
    return done.stdout
