"""What a user finds in a reservation, through a real sshd and real shells."""

import copy
import os
import select
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from gpufleet.lambdas.pods.personal import with_personal_mount
from gpufleet.lambdas.times import iso
from gpufleet.spec import buildcache, podstate

pytestmark = pytest.mark.tools
AGENT = podstate.AGENT_COMMAND[0]


class Terminal:
    def __init__(self, process):
        self.process, self.seen = process, ""

    def type(self, line):
        os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def expect(self, text):
        """Returns what came before it."""
        deadline = time.monotonic() + 60
        while text not in self.seen:
            assert time.monotonic() < deadline, self.seen
            if select.select([self.process.stdout], [], [], 1)[0]:
                more = os.read(self.process.stdout.fileno(), 65536)
                assert more, self.seen
                self.seen += more.decode(errors="replace")
        before, _, self.seen = self.seen.partition(text)
        return before


@contextmanager
def terminal(machine, *command):
    words = [*machine.client("ssh"), "-tt", f"dev@{machine.address}", *command]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield Terminal(process)
        finally:
            process.kill()


def test_a_warm_pods_first_command_has_its_owners_variables(start, pod):
    awkward = """a"b' $(id) \\",command="x"""
    machine = start(pod)
    machine.claim(user_id=awkward, github_user="line\nbreak", host_label="calm-otter")
    found = dict(line.split("=", 1) for line in machine.output("env | grep -E '^(GPU_DEV|MULTI)'").splitlines())
    assert found == {"GPU_DEV_USER_ID": awkward, "GPU_DEV_RESERVATION_ID": "r-1", "GPU_DEV_HOSTLABEL": "calm-otter"}


def test_a_warm_pod_is_not_ready_before_its_tasks_and_survives_one_that_fails(start, pod, tmp_path, eventually):
    pod["spec"]["containers"][0]["env"].append({"name": buildcache.PROJECT_VARIABLE, "value": "not a project"})
    home = next(volume for volume in pod["spec"]["volumes"] if volume["name"] == "home")
    home["persistentVolumeClaim"] = {"claimName": "home"}
    slow = tmp_path / "claims/gpu-dev/home/.config/gpu-dev/config.json"
    slow.parent.mkdir(parents=True)
    os.mkfifo(slow)
    machine = start(pod, wait=False)
    eventually(lambda: "staging" in [event["duty"] for event in machine.events("duty-failed")], machine.devpod.logs)
    eventually(lambda: machine.events("sshd"))
    assert not machine.devpod.ready()

    slow.write_text("{}")
    eventually(machine.devpod.ready, machine.devpod.logs)
    assert machine.devpod.restarts == 0


def test_a_terminal_gets_the_banner_each_warning_and_the_end(start, pod, eventually):
    machine = start(pod)
    machine.claim(gpus=2, expires_at=iso(time.time() + 7250))
    home = machine.volume("home")

    def warnings():
        return [path.name for path in home.glob("WARN*")]

    with terminal(machine) as screen:
        assert "r-1, for ada, with 2 GPUs" in screen.expect("gpu-dev cancel")
        machine.claim(expires_at=iso(time.time() + 15 * 60 + 4))
        screen.expect("gpu-dev: This reservation ends within 15 minutes")
        eventually(lambda: warnings() == ["WARN_EXPIRES_IN_15MIN.txt"])
        screen.type("")
        screen.expect("\033[1;33mThis reservation ends within 15 minutes")
        screen.type("false")
        screen.type("echo status=$?")
        assert "15 minutes" not in screen.expect("status=1")

        machine.claim(expires_at=iso(time.time() + 3600))
        eventually(lambda: not warnings())
        machine.claim(warning="AWS is taking this spot machine back.")
        screen.expect("gpu-dev: AWS is taking this spot machine back.")
        machine.devpod.stop()
        screen.expect("This reservation has ended. Kubernetes is stopping this pod")


def test_bash_shows_notices_too_and_an_old_dotfile_cannot_misdirect_a_cancel(start, pod, eventually):
    machine = start(pod)
    machine.claim(expires_at=iso(time.time() + 200))
    # The login shell that runs ssh's command reads one of these files too, so the nested shell inherits the old id.
    machine.output("echo 'export GPU_DEV_RESERVATION_ID=old' | tee .zshenv > .bashrc; touch .hushlogin")
    eventually(lambda: "expiry" in machine.reports())
    with terminal(machine, "bash -i") as screen:
        assert "Reservation" not in screen.expect("\033[1;33mThis reservation ends within 5 minutes")
        screen.type("echo id=$GPU_DEV_RESERVATION_ID")
        screen.expect("id=r-1")


def test_logins_end_with_the_overtime_even_if_nothing_removes_the_pod(start, pod, eventually):
    machine = start(pod)
    machine.claim(expires_at=iso(time.time() - 10))
    assert machine.output("echo in") == "in"
    machine.claim(expires_at=iso(time.time() - podstate.OVERTIME_SECONDS))
    eventually(machine.refuses)


def test_an_out_of_memory_kill_is_explained_and_signalled_by_a_failed_probe(start, pod, eventually):
    pod["spec"]["volumes"].append({"name": "cgroup", "emptyDir": {}})
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": "cgroup", "mountPath": "/sys/fs/cgroup"})
    machine = start(pod)
    (machine.volume("cgroup") / "memory.events").write_text("oom 1\noom_kill 1\n")
    machine.claim()
    eventually(lambda: not machine.devpod.ready())
    assert machine.reports()["memory"]["kills"] == 1
    assert "Out of memory" in machine.output("cat OOM_DETECTED.txt")
    assert machine.devpod.restarts == 0


def test_an_image_without_jupyter_says_so_and_the_pod_lives_on(start, pod):
    pod["spec"]["containers"][0]["env"].append({"name": "PATH", "value": "/nowhere"})
    machine = start(pod)
    machine.claim(jupyter=True)
    asked = machine.ssh(f"{AGENT} jupyter")
    assert (asked.returncode, "pip install jupyterlab" in asked.stderr) == (1, True)
    assert machine.devpod.ready()


def test_personal_storage_brings_its_owners_dotfiles_and_script_to_the_next_pod(start, pod, eventually):
    pod["spec"] = with_personal_mount(pod["spec"], "warm", None)
    first, second, other = (start(copy.deepcopy(pod)) for _ in range(3))
    first.claim(user_id="ada@example.com")
    eventually(lambda: first.ssh("test -d /shared-personal/ada").returncode == 0)
    script = r"#!/bin/sh\r\ncat .vimrc\r\necho $GPU_DEV_RESERVATION_ID\r\n"
    first.output(f"echo 'set number' > .vimrc; printf '{script}' > /shared-personal/ada/startup.sh")
    first.output("echo 'echo greeted-$((6 * 7))' | tee .zshrc > .bash_profile")
    first.devpod.stop()

    second.claim(user_id="ada@example.com", reservation_id="r-2")
    with terminal(second) as screen:
        screen.expect("greeted-42")
    other.claim(user_id="ada@example.org")
    output = second.volume("home") / "startup-output.log"
    eventually(lambda: output.exists() and output.read_text() == "set number\nr-2\n", second.devpod.logs)
    eventually(lambda: other.ssh("test -d /shared-personal/ada").returncode == 0)
    assert other.output("ls -A /shared-personal/ada") == ""

    output.unlink()
    os.kill(second.devpod.pid, signal.SIGKILL)
    eventually(output.exists, second.devpod.logs)
