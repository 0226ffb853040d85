"""The order in which an ending pod stops its processes. tests/node tries each kind of ending on a real kubelet."""

import gzip
import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpufleet.spec import podstate

from .test_machine import terminal

pytestmark = pytest.mark.tools
JOB = "python saving_job.py"
# Like dtach or tmate, it handles SIGTERM by closing its shell's terminal.
UNKNOWN_TERMINAL = "import os, pty, signal, sys; signal.signal(15, lambda *_: os._exit(0)); pty.spawn(sys.argv[1:])"


@pytest.fixture
def machine(start, pod):
    pod["spec"]["containers"][0]["securityContext"] = {"capabilities": {"add": ["SYS_PTRACE"]}}
    machine = start(pod)
    machine.claim(disk="work")
    shutil.copy(Path(__file__).parents[2] / "saving_job.py", machine.volume("home"))
    return machine


def end(machine, seconds=60, **more):
    ending = podstate.Ending("cancelled", "Cancelled by its owner.", int(time.time() + seconds), **more)
    machine.claim(disk="work", closing=True, ending=ending)
    return ending


def names(machine, suffix):
    return {path.stem for path in machine.volume("home").glob(f"*.{suffix}")}


def test_every_job_saves_however_it_was_started_and_no_script_goes_on(machine, eventually):
    as_commands = [
        f"sh -c '{JOB} script 1; touch script.next'; touch outer.next",
        f"trap 'touch exit.trapped' EXIT; {JOB} exit 1; touch exit.next",
        f"for each in 1 2; do {JOB} loop$each 1; done",
        f"{JOB} pipe 1 2>&1 | tee pipe.log | gzip > pipe.gz",
        f"trap : EXIT; exec > >(tee redirect.log); {JOB} redirect 1; :",
        f"timeout 600 {JOB} loader 1 loader",
        f"{JOB} forward 1 forward",
        f"{JOB} spawn 1 spawn",
        f"{JOB} torchrun 1 torchrun",
        f"python -c '{UNKNOWN_TERMINAL}' bash -ic '{JOB} hosted 1; touch hosted.next'",
        "python -c 'import multiprocessing as m, time; lock = m.get_context(\"spawn\").Lock(); time.sleep(600)'",
        "trap 'sleep 1; touch trap.saved; exit' TERM; touch trap.ready; sleep 600; touch trap.next",
        "trap '' HUP; trap '(sleep 2; touch upload.saved) & exit' TERM; touch upload.ready; sleep 600 & wait",
    ]
    typed = [f"{JOB} typed 1; touch typed.next", f"{JOB} suspended 1", "while :; do sleep 1; done"]
    jobs = {"script", "exit", "loop1", "pipe", "redirect", "loader", "trap", "upload", "typed", "suspended", "nohup"}
    jobs |= {"hosted"} | {f"{launcher}-{rank}" for launcher in ("forward", "spawn", "torchrun") for rank in range(2)}
    home = machine.volume("home")
    with ExitStack() as stack:
        for number, command in enumerate(as_commands):
            (home / f"{number}.sh").write_text(command)
            stack.enter_context(terminal(machine, f"exec bash {number}.sh"))
        screens = [stack.enter_context(terminal(machine, "bash -i")) for _ in typed]
        for screen, command in zip(screens, typed, strict=True):
            screen.type(command)
        machine.output(f"nohup {JOB} nohup 1 >/dev/null 2>&1 &")
        eventually(lambda: names(machine, "ready") == jobs, lambda: jobs - names(machine, "ready"))
        screens[1].type("\x1a")
        screens[1].expect("Stopped")

        ending = end(machine)
        eventually(lambda: machine.events("listing"), machine.devpod.logs)

    assert time.time() < ending.deadline, "something that had nothing to save held the pod"
    assert (names(machine, "saved"), names(machine, "next"), names(machine, "trapped")) == (jobs, set(), {"exit"})
    for name in jobs - {"trap", "upload"}:
        seen = json.loads((home / f"{name}.saved").read_text())
        assert (seen["reason"], seen["deadline_epoch"], seen["signals"]) == ("cancelled", ending.deadline, 1), name
    assert gzip.decompress((home / "pipe.gz").read_bytes()).endswith(b"pipe has saved\n")
    assert (home / "redirect.log").read_text().endswith("redirect has saved\n")
    assert "upload.saved" in machine.events("listing")[0]["text"]
    assert (machine.events("duty-failed"), machine.devpod.restarts) == ([], 0)


def test_a_job_that_never_ends_is_killed_at_the_deadline_and_logins_close_at_the_notice(machine, eventually):
    machine.output("(trap '' TERM HUP; exec sleep 600) >/dev/null 2>&1 &")
    ending = end(machine, seconds=3)
    eventually(lambda: machine.events("stopping"))
    assert machine.ssh("true").returncode == 255

    eventually(lambda: machine.events("listing"), machine.devpod.logs)
    assert time.time() >= ending.deadline


def test_on_a_machine_that_aws_is_taking_an_open_session_can_still_be_used(machine, eventually):
    machine.output(f"nohup {JOB} nohup 0 >/dev/null 2>&1 &")
    with terminal(machine, "bash -i") as screen:
        screen.type("touch shell.ready")
        eventually(lambda: names(machine, "ready") == {"nohup", "shell"})
        end(machine, keep_sessions=True)
        screen.expect("This session stays open until then.")
        eventually(lambda: names(machine, "saved"))
        screen.type("sleep 1.5 && echo pushed-$((6 * 7))")
        screen.expect("pushed-42")
        assert not machine.events("stopped")

    eventually(lambda: machine.events("stopped"), machine.devpod.logs)


def test_jobs_still_get_their_time_if_the_desired_state_is_unreadable(start, pod, eventually):
    pod["spec"]["containers"][0]["env"].append({"name": podstate.GRACE_VARIABLE, "value": "20"})
    machine = start(pod)
    machine.claim()
    shutil.copy(Path(__file__).parents[2] / "saving_job.py", machine.volume("home"))
    machine.output(f"nohup {JOB} nohup 4 >/dev/null 2>&1 & until test -e nohup.ready; do sleep 0.1; done")
    machine.annotate("{")
    eventually(lambda: machine.events("bad-desired-state"))

    machine.devpod.stop()

    assert json.loads((machine.volume("home") / "nohup.saved").read_text())["reason"] == "stopped"
