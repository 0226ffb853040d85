"""A source build finds the cuDNN of the base's wheel, and the PyTorch preset publishes no build that missed it."""

import sys
from pathlib import Path

import pytest

from gpufleet.images import contexts
from gpufleet.spec.config.build_layout import _PYTORCH, resolve_builds
from gpufleet.spec.config.layout import resolve_region
from gpufleet.spec.config.parse import parse

SCRIPT = (Path(contexts.__file__).parent / "dev/link-cudnn.sh").read_text()
WHEEL = ("include/cudnn.h", "include/cudnn_version.h", "lib/libcudnn.so.9", "lib/libcudnn_graph.so.9")
# Searches as PyTorch's FindCUDNN does.
FIND = """
cmake_minimum_required(VERSION 3.20)
project(find NONE)
set(CMAKE_FIND_LIBRARY_PREFIXES lib)
set(CMAKE_FIND_LIBRARY_SUFFIXES .so)
find_path(HEADERS cudnn.h PATHS $ENV{CUDA_HOME} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_library(LIBRARY cudnn PATHS $ENV{CUDA_HOME} PATH_SUFFIXES lib64 NO_DEFAULT_PATH REQUIRED)
"""


@pytest.fixture
def base(shell):
    """Lays out a base with the CUDA toolkit and the given files, and returns the script's result."""

    def base(*files, toolkit=("cuda/include/cuda.h", "cuda/lib64/libcudart.so")):
        for name in (*toolkit, "etc/ld.so.conf.d/libc.conf", *files):
            shell.write(name)
        shell.stand_in("ldconfig")
        shell.stand_in("python3", f'PYTHONPATH=$DESTDIR/site exec "{sys.executable}" -S "$@"')
        return shell.run(SCRIPT, CUDA_HOME=str(shell.root / "cuda"))

    return base


def test_cmake_and_the_loader_find_a_wheels_cudnn(shell, base):
    assert base(*(f"site/nvidia/cudnn/{name}" for name in WHEEL)).returncode == 0
    shell.write("CMakeLists.txt", FIND)
    found = shell.run("cmake -B build", CUDA_HOME=str(shell.root / "cuda"))
    assert found.returncode == 0, found.stderr
    folder = Path((shell.root / "etc/ld.so.conf.d/gpufleet-cudnn.conf").read_text().strip())
    assert (shell.root / "cuda/lib64/libcudnn.so").resolve() == folder / "libcudnn.so.9"
    assert (shell.root / "cuda/include/cudnn_version.h").is_file()
    assert shell.calls("ldconfig")


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        (["usr/include/x86_64-linux-gnu/cudnn.h", "site/nvidia/cudnn/include/cudnn.h"], 0, "already"),
        (["site/nvidia/nccl/include/nccl.h"], 0, "CUDA but no cuDNN"),
        (["site/nvidia/cudnn/lib/libcudnn.so.9"], 1, "lacks include/cudnn.h"),
    ],
)
def test_other_bases_are_left_as_they_are(shell, base, files, status, message):
    result = base(*files)
    assert (result.returncode, message in result.stdout + result.stderr) == (status, True)
    assert not [path for path in (shell.root / "cuda").rglob("*") if path.is_symlink()]


def test_a_base_without_cuda_needs_no_cudnn(base):
    assert base(toolkit=()).returncode == 0


def run_check(shell, check, cuda, cudnn, **variables):
    torch = f"""from types import SimpleNamespace as Has
ones, version = lambda _: Has(sum=int), Has(cuda={cuda!r})
backends = Has(cudnn=Has(version=lambda: {cudnn}))
"""
    shell.write("torch.py", torch)
    shell.stand_in("python", f'PATH=${{0%/*}} exec "{sys.executable}" -S "$@"')
    return shell.run(check, **variables)


@pytest.mark.parametrize(
    ("cuda", "cudnn", "nvcc", "variables", "error"),
    [
        ("13.0", 91900, True, {}, ""),
        ("13.0", None, True, {}, "Built without cuDNN"),
        ("13.0", None, False, {"USE_CUDNN": "1"}, "Built without cuDNN"),
        (None, None, True, {}, "Built without CUDA"),
        ("13.0", None, True, {"USE_CUDNN": "off"}, ""),
        (None, None, True, {"USE_CUDA": "0"}, ""),
        (None, None, False, {}, ""),
    ],
)
def test_the_preset_refuses_a_build_that_lacks_what_was_not_turned_off(shell, cuda, cudnn, nvcc, variables, error):
    if nvcc:
        shell.stand_in("nvcc")
    result = run_check(shell, _PYTORCH.check, cuda, cudnn, **variables)
    assert (result.returncode, result.stderr.partition(".")[0]) == (int(bool(error)), error)


@pytest.mark.parametrize(("command", "status"), [("USE_CUDNN=0 pip install -e .", 0), ("pip install -e .", 1)])
def test_a_command_may_turn_cudnn_off_for_itself(shell, command, status):
    region = {"pools": {"t4": {"type": "t4", "size": 1}}, "buildCache": {"preset": "pytorch", "command": command}}
    fleet = parse({"regions": {"us-east-2": region}})
    check = resolve_builds(fleet, resolve_region(fleet, "us-east-2")).project.check
    assert run_check(shell, check, "13.0", None).returncode == status
