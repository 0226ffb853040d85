"""`gpufleet allocator serve`, and the client step, as the processes that people run."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from gpufleet.ops.allocator.server import SECRET_VARIABLE, CannotServe, listening
from gpufleet.spec.allocator import Rules

SECRET = "k" * 32
ACTION = Path(__file__).parents[3] / "examples/ci/.github/actions/allocate-gpus"
ROW = "{0}, GPU-a-{0}, 0, {1}, 81000, 81559, 580.65.06, [N/A], Disabled, [Not Supported], 30, P0, None, NVIDIA H100"


@contextmanager
def serving(db):
    command = [Path(sys.executable).with_name("gpufleet"), "allocator", "serve", "--port", "0", "--db", db]
    with subprocess.Popen(
        command, env=os.environ | {SECRET_VARIABLE: SECRET}, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run.stdout.readline().split()[1]
        finally:
            run.kill()


@pytest.mark.tools
def test_the_command_serves_loopback_and_its_leases_outlive_it(tmp_path, service):
    def get(url, job):
        request = json.dumps(service.body(job, 2)).encode()
        with urllib.request.urlopen(f"{url.replace(f'${SECRET_VARIABLE}', SECRET)}/get", request) as response:
            return json.load(response)

    with serving(tmp_path / "new folder/leases.db") as url:
        assert url.startswith("http://127.0.0.1:")
        assert SECRET not in url
        assert get(url, 1) == {"gpuIds": "0,1"}
    with serving(tmp_path / "new folder/leases.db") as url:
        assert [get(url, 2), get(url, 1)] == [{"gpuIds": "2,3"}, {"gpuIds": "0,1"}]


def test_startup_errors_are_explained(tmp_path):
    def refusal(db="leases.db", host="localhost", port=0, secret=None):
        with pytest.raises(CannotServe) as caught, listening(tmp_path / db, host, port, secret, Rules()):
            pass
        return str(caught.value)

    (tmp_path / "notes.txt").write_text("not a database, but someone's notes")
    # A folder for the file, so that nothing could be listening even if the check were gone.
    assert f"set {SECRET_VARIABLE}" in refusal(db=".", host="0.0.0.0")
    assert "32 to 200" in refusal(secret="short")
    assert "32 to 200" in refusal(secret="")
    assert "not an IP address" in refusal(host="")
    assert "not a database" in refusal(db="notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "not a database, but someone's notes"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(port=taken.getsockname()[1])


class Runner:
    """Runs the action's step as a runner does, but polling quickly."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.nvidia_smi(f"cat <<END\n{ROW.format(0, 7000)}\n{ROW.format(1, 4)}\n{ROW.format(2, 4)}\nEND")
        (folder / "python3").symlink_to(sys.executable)

    def nvidia_smi(self, body):
        (self.folder / "nvidia-smi").write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / "nvidia-smi").chmod(0o755)

    def start(self, name, verb="get", parent=(), **inputs):
        (step,) = yaml.safe_load((ACTION / "action.yml").read_text())["runs"]["steps"]
        given = {"url": self.url, "count": "2", "platform": "", **inputs}
        variables = {key: given[text.split(".")[1].split()[0]] for key, text in step["env"].items() if key != "VERB"}
        variables |= {
            "PATH": f"{self.folder}:{os.defpath}",
            "VERB": verb,
            "GITHUB_ACTION_PATH": str(ACTION),
            "GITHUB_ENV": str(self.folder / f"{name}.env"),
            "GITHUB_OUTPUT": str(self.folder / f"{name}.output"),
            "GITHUB_RUN_ID": "12345678901",
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_JOB": "test",
            "RUNNER_NAME": name,
        }
        command = [*parent, "bash", "-c", f"{step['run']} --poll-seconds 0.02"]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run(self, *arguments, **inputs):
        with self.start(*arguments, **inputs) as step:
            return step.stdout.read(), step.wait()

    def variables(self, name):
        return dict(line.split("=") for line in (self.folder / f"{name}.env").read_text().splitlines())

    def leftovers(self):
        """A runner finds what a job left running by its environment."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"GITHUB_ENV={self.folder}/".encode() in (process / "environ").read_bytes():
                    yield int(process.name)

    def end_jobs(self):
        for process in list(self.leftovers()):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


@pytest.fixture
def runner(tmp_path, service):
    made = Runner(tmp_path, f" {service.server.url}/\n")
    yield made
    made.end_jobs()


def jobs(service):
    (host,) = service.send("/info")[1]["hosts"]
    return [gpu["job"] for gpu in host["gpus"] if gpu["job"]], host["waiting"]


@pytest.mark.tools
def test_two_jobs_of_one_matrix_take_turns(runner):
    assert runner.run("one") == ("CUDA_VISIBLE_DEVICES=1,2\n", 0)
    assert runner.variables("one") == {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1,2"}
    assert (runner.folder / "one.output").read_text() == "gpu-ids=1,2\n"
    with runner.start("two", count="1") as second:
        assert second.stdout.readline().startswith("Waiting for 1")
        assert runner.run("one", "release") == ("Released 1,2.\n", 0)
        assert second.wait(60) == 0
    assert [runner.variables(name)["CUDA_VISIBLE_DEVICES"] for name in ("one", "two")] == ["-1", "1"]


@pytest.mark.tools
def test_beside_a_faulty_or_lost_gpu_a_job_gets_its_own_by_uuid_even_on_an_older_driver(runner):
    rows = [ROW.format(index, 4).replace(", None", "") for index in range(3)]
    older = 'case "$1" in *gpu_recovery_action*) echo "not a valid field to query."; exit 2;; esac'
    runner.nvidia_smi(f"{older}\necho '{rows[0].replace('P0', '[GPU requires reset]')}'; echo '{rows[1]}'")
    warning = "::warning::GPU 0 is not used: pstate reads [GPU requires reset]"
    assert runner.run("one", count="1") == (f"{warning}\nCUDA_VISIBLE_DEVICES=GPU-a-1\n", 0)

    lost = "Unable to determine the device handle for GPU0: 0000:01:00.0: Unknown Error"
    runner.nvidia_smi(f"{older}\necho '{lost}'; echo '{rows[1]}'; echo '{rows[2]}'; exit 15")
    assert runner.run("two", count="1") == ("CUDA_VISIBLE_DEVICES=GPU-a-2\n", 0)
    assert (runner.folder / "two.output").read_text() == "gpu-ids=2\n"


def until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def await_renewal(service):
    service.now += 1
    until(lambda: jobs(service)[0][0]["lapsesInSeconds"] == 2)


@pytest.mark.tools
def test_a_lease_lasts_as_long_as_its_job_and_a_cancelled_waiter_leaves(runner, service):
    runner.run("one")
    with runner.start("two") as second:
        second.stdout.readline()
        second.terminate()
        assert (second.wait(60), jobs(service)[1]) == (1, [])
    for _ in range(3):
        await_renewal(service)
    runner.end_jobs()
    service.now += 5
    assert jobs(service) == ([], [])


@pytest.mark.tools
def test_renewal_outlasts_a_failing_nvidia_smi_but_not_a_runner_that_is_killed(runner, service):
    once = runner.folder / "asked"
    runner.nvidia_smi(f"mkdir {once} && echo '{ROW.format(0, 4)}'")
    (worker := runner.folder / "Runner.Worker").symlink_to(shutil.which("bash"))
    with runner.start("one", count="1", parent=[worker, "-c", '"$@"; kill -STOP $$', "-"]) as job:
        try:
            assert job.stdout.readline() == "CUDA_VISIBLE_DEVICES=0\n"
            await_renewal(service)
        finally:
            job.kill()
    until(lambda: not list(runner.leftovers()))


@pytest.mark.tools
def test_the_step_says_why_it_fails_and_never_shows_the_url(runner, serve, sqlite):
    guarded = serve(sqlite, SECRET)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        faults = {
            "job.count is 4, but the host has 3": {"count": "4"},
            "count must be a whole number": {"count": "all"},
            "ALLOCATOR_URL is empty": {"url": ""},
            "refused, with 403": {"url": f"{guarded.server.url}/{SECRET}x"},
            "did not answer": {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}"},
        }
        for complaint, inputs in faults.items():
            output, status = runner.run("one", **inputs)
            assert (status, complaint in output, SECRET in output) == (1, True, False), output
    runner.nvidia_smi("echo 'Driver/library version mismatch'; exit 18")
    assert "version mismatch" in runner.run("one")[0]
    assert runner.variables("one") == {}
