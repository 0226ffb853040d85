"""Builds every image from the context that CodeBuild gets, with a small Debian as its base. Needs root.

A check that has passed is recorded in the tool cache, and runs again only when an image's content or this file changes.
"""

import io
import json
import os
import platform
import random
import shutil
import ssl
import subprocess
import tempfile
import time
import urllib.request
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from gpufleet.images import contexts
from gpufleet.images.minify import strip
from gpufleet.sandbox.tools import CONDA_PACKAGES, conda_prefix, install_once
from gpufleet.spec import gateway, podstate

pytestmark = pytest.mark.tools

IMAGES = sorted(path.parent.name for path in Path(contexts.__file__).parent.glob("*/Dockerfile"))
DEBIAN = ("--variant=minbase", "--include=ca-certificates", "trixie")
BASE = "localhost/debian"
CACHE_LAUNCHER = "gpufleet/images/buildcache/launcher.py"
# It defines the base image as well as the checks.
SOURCE = strip(__file__, Path(__file__).read_text())


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def install_programs():
    if not (shutil.which("buildah") and shutil.which("debootstrap")):
        apt = ["apt-get", "-o", "DPkg::Lock::Timeout=300", "--yes", "--no-install-recommends"]
        run(*apt, "update")
        packages = ["buildah", "debootstrap", "debian-archive-keyring"]
        run(*apt, "install", *packages, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})


def bootstrap(folder):
    root = folder / "root"
    root.mkdir(parents=True)
    run("debootstrap", *DEBIAN, root, "http://deb.debian.org/debian")
    for download in [*root.glob("var/cache/apt/archives/*.deb"), *root.glob("var/cache/apt/*.bin")]:
        download.unlink()
    # Official container images have the same settings, which make installs much faster.
    (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\npath-exclude=/usr/share/doc/*\n")
    (root / "etc/apt/apt.conf.d/quick").write_text('Acquire::Languages "none";\nAPT::Keep-Downloaded-Packages "0";\n')
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)


class Buildah:
    """Uses chroot isolation and the vfs driver, so it needs no daemon and contacts no registry."""

    def __init__(self, folder):
        self.folder = folder
        self.command = ["buildah", "--storage-driver=vfs", f"--root={folder}/images", f"--runroot={folder}/run"]

    def __call__(self, *words):
        return run(*self.command, *words)

    def add_base(self, root):
        container = self("from", "scratch")
        inside = Path(self("mount", container))
        run("cp", "-a", f"{root}/.", inside)
        # Few of the dev image's modules are ever imported here, so none is compiled beforehand.
        pip = "[install]\ncompile = false\n"
        # Where PyPI is reached through a proxy, pip must trust what this machine trusts.
        if authorities := ssl.get_default_verify_paths().cafile:
            shutil.copyfile(authorities, inside / "etc/host-authorities.pem")
            pip += "[global]\ncert = /etc/host-authorities.pem\n"
        (inside / "etc/pip.conf").write_text(pip)
        # Each file is copied three times: to the image, and to the containers that build and run it.
        unread = "".join(f"path-exclude=/usr/share/{folder}/*\n" for folder in ("info", "locale", "man"))
        (inside / "etc/dpkg/dpkg.cfg.d/lean").write_text(f"{unread}path-include=/usr/share/man/man[1-8]\n")
        self("config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self("commit", "--rm", "--disable-compression", container, BASE)

    def build(self, image):
        """Returns the new image's tag."""
        context = self.folder / image
        zipfile.ZipFile(io.BytesIO(contexts.context(image, BASE).archive)).extractall(context)
        tag = f"localhost/{image}"
        self("build", "--isolation=chroot", "--pull=false", f"--build-arg=BASE_IMAGE={BASE}", f"--tag={tag}", context)
        return tag

    def container(self, reference):
        """Returns a new container of an image, and the image's entry point."""
        container = self("from", "--quiet", "--pull=false", reference)
        return container, json.loads(self("inspect", container))["OCIv1"]["config"].get("Entrypoint")

    def running(self, container, *options):
        return [*self.command, "run", "--isolation=chroot", *options, container, "--"]


def memory_folder():
    """Returns a tmpfs if there is room: the vfs driver copies entire images, which is slow on a disk."""
    folder = os.statvfs("/dev/shm")
    available = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) << 10
    roomy = min(available // 2, folder.f_bavail * folder.f_frsize) > 6 << 30
    return "/dev/shm" if roomy and not folder.f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC) else None


@pytest.fixture(scope="module")
def buildah():
    install_programs()
    base = install_once("debian", DEBIAN, bootstrap)
    # Not pytest's own folder, which would keep gigabytes of the last three runs.
    with tempfile.TemporaryDirectory(dir=memory_folder()) as folder:
        tool = Buildah(Path(folder))
        tool.add_base(base / "root")
        yield tool


def test_every_dockerfile_is_one_that_a_deployment_builds():
    assert sorted(contexts.IMAGES) == IMAGES


def once(name, images, check):
    """Runs `check(folder)` unless it has passed for the same inputs, and returns the folder with what it saved."""

    def install(folder):
        folder.mkdir()
        check(folder)

    digests = [contexts.context(image, BASE).digest for image in images]
    return install_once(f"image-{name}", [*digests, SOURCE, platform.machine(), *CONDA_PACKAGES], install)


def test_only_a_pass_is_recorded_and_only_for_the_same_content(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    digests, runs = {"dev": "1", "agent": "1"}, []
    monkeypatch.setattr(contexts, "context", lambda image, _: contexts.Context(b"", digests[image]))
    with pytest.raises(ZeroDivisionError):
        once("dev", ["dev"], lambda _: 1 / 0)
    for change in ({}, {}, {"agent": "2"}):
        digests |= change
        for image in digests:
            once(image, [image], lambda _, image=image: runs.append(image))
    assert runs == ["dev", "agent", "agent"]


@pytest.mark.parametrize("image", sorted(set(IMAGES) - {"agent", "dev"}))
def test_an_image_builds_and_has_its_entry_point(request, image):
    def check(_):
        buildah = request.getfixturevalue("buildah")
        container, entry_point = buildah.container(buildah.build(image))
        run(*buildah.running(container), "test", "-x", entry_point[0])
        if image == "gateway":
            imports = f"import sys; sys.path.insert(0, '{gateway.FOLDER}/app'); import gpufleet.images.gateway.tunnel"
            python = [*buildah.running(container, f"--user={gateway.USER}"), f"{gateway.FOLDER}/bin/python", "-IS"]
            run(*python, "-c", imports)
        if image == "buildcache":
            run(*buildah.running(container), "python3", "-I", f"/app/{CACHE_LAUNCHER}", "--help")

    once(image, [image], check)


@pytest.fixture
def bundle(request):
    """The folder that the agent's image delivers to a pod."""

    def build(folder):
        buildah = request.getfixturevalue("buildah")
        (folder / "bundle").mkdir()
        agent, deliver = buildah.container(buildah.build("agent"))
        volume = f"--volume={folder}/bundle:{podstate.BUNDLE_DIR}"
        run(*buildah.running(agent, volume), *deliver)
        # The bundle leaves out parts of Python, and a task's module is imported only when the task runs.
        modules = [name[:-3].replace("/", ".") for name in contexts.agent_modules() if name.endswith(".py")]
        imports = f"import sys; sys.path.insert(0, '{podstate.BUNDLE_DIR}/app'); import {', '.join(modules)}"
        python = [*buildah.running(agent, volume, "--user=1081:1081"), f"{podstate.BUNDLE_DIR}/bin/interpreter", "-IS"]
        run(*python, "-c", imports)
        run(*python, f"{podstate.BUNDLE_DIR}/app/{CACHE_LAUNCHER}", "--help")

    return once("agent", ["agent"], build) / "bundle"


@pytest.fixture
def dev_image(request):
    """A reference to the saved dev image, so that a change to the agent does not rebuild it."""

    def build(folder):
        buildah = request.getfixturevalue("buildah")
        buildah("push", "--quiet", buildah.build("dev"), f"dir:{folder}/image")

    return f"dir:{once('dev', ['dev'], build)}/image"


@contextmanager
def pod(buildah, container, volumes, address):
    """Runs the agent in its own PID namespace, so that killing one process ends them all."""
    options = [f"--env={podstate.ADDRESS_VARIABLE}={address}", "--env=OMP_NUM_THREADS=1", "--env=AWS_REGION=us-east-2"]
    options += [f"--volume={folder}:{path}" for path, folder in volumes.items()]
    confined = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*confined, *buildah.running(container, "--cap-add=CAP_SYS_CHROOT,CAP_AUDIT_WRITE", *options)]
    log = buildah.folder / "pod.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *podstate.AGENT_COMMAND], stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 60
        while get(f"http://{address}:{podstate.READY_PORT}{podstate.READY_PATH}") is None:
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield log
    finally:
        process.kill()
        process.wait()


def get(url):
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as reply:
        return reply.read()


def test_the_dev_image_serves_a_reservation_with_the_agent_images_bundle(request, dev_image, bundle, tmp_path):
    def check(_):
        check_reservation(request.getfixturevalue("buildah"), dev_image, bundle, tmp_path)

    once("reservation", ["dev", "agent"], check)


def check_reservation(buildah, dev_image, bundle, tmp_path):
    paths = (podstate.BUNDLE_DIR, podstate.DESIRED_DIR, podstate.STATE_DIR, podstate.HOME)
    volumes = {path: tmp_path / str(number) for number, path in enumerate(paths)}
    for folder in volumes.values():
        folder.mkdir()
    run("cp", "-a", f"{bundle}/.", volumes[podstate.BUNDLE_DIR])

    tools, key = conda_prefix() / "bin", tmp_path / "key"
    run(tools / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key)
    keys = (key.with_suffix(".pub").read_text().strip(),)
    state = podstate.DesiredState("r-1", "ada", "ada-gh", keys, "2999-01-01T00:00:00+00:00", jupyter=True)
    address = f"127.{random.randint(200, 254)}.{random.randint(0, 255)}.{random.randint(2, 254)}"
    options = ["BatchMode=yes", "IdentityAgent=none", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
    ssh = [tools / "ssh", "-Fnone", "-i", key, f"-p{podstate.SSH_PORT}", *(f"-o{o}" for o in options), f"dev@{address}"]

    with pod(buildah, buildah.container(dev_image)[0], volumes, address) as log:
        (volumes[podstate.DESIRED_DIR] / podstate.DESIRED_FILE).write_text(state.to_json())
        facts = "echo $0 $(id -u) $(sudo id -u) $GPU_DEV_USER_ID $(nproc) $(command -v gcc)"
        assert run(*ssh, facts) == "zsh 1081 0 ada 1 /usr/lib/ccache/gcc"
        assert run(*ssh, "bash -lc 'echo $GPU_DEV_RESERVATION_ID ${PATH%%:*}'") == "r-1 /home/dev/.local/bin"
        assert "0.7.16" in run(*ssh, "gpu-dev --version")
        programs = "git rsync cmake ninja mold zstd vim nvim nano aws rclone tensorboard py-spy"
        run(*ssh, f"for each in {programs}; do $each --version || exit; done; nccl-bench --help")
        assert run(*ssh, "rclone listremotes") == "aws:"
        token = run(*ssh, f"{podstate.AGENT_COMMAND[0]} jupyter").rpartition("=")[2]
        assert b"python3" in get(f"http://{address}:{podstate.JUPYTER_PORT}/api/kernelspecs?token={token}")
        assert "duty-failed" not in log.read_text()
