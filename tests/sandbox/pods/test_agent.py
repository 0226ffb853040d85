"""The agent as its users meet it: a real sshd, and a real ssh."""

import json
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from gpufleet.sandbox.pods import container
from gpufleet.spec import podstate

pytestmark = pytest.mark.tools


def children(pid):
    """Names, by process id."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        except OSError:
            continue
        if int(rest.split()[1]) == pid:
            found[int(stat.parent.name)] = name
    return found


def sshd_pid(machine):
    return next(pid for pid, name in children(machine.devpod.pid).items() if name == "sshd")


def test_an_unclaimed_pod_is_ready_and_holds_a_login_until_it_knows_its_owner(start, pod):
    machine = start(pod)
    with ThreadPoolExecutor() as threads:
        stranger = threads.submit(machine.refuses, key="stranger")
        assert not wait([stranger], timeout=2).done
        assert machine.events("unclaimed")
        machine.claim()
        assert stranger.result()


@pytest.mark.parametrize("one_user_id", [False, True], ids=["as the caller", "as a caller who is not root"])
def test_only_the_owner_gets_in_and_need_not_wait_for_the_kubelet(start, pod, monkeypatch, one_user_id):
    if one_user_id:
        monkeypatch.setattr(container, "_is_root", lambda: False)
    machine = start(pod)
    machine.claim()
    assert machine.output("whoami; pwd; touch ~/a /workspace/b; uname -n").split() == [
        "dev",
        podstate.HOME,
        "warm-h100-abcde",
    ]
    assert machine.output("id -u") == ("0" if one_user_id or os.geteuid() else str(podstate.UID))
    assert machine.output("tty", "-tt").startswith("/dev/pts/")
    assert machine.refuses(key="stranger")
    assert machine.refuses(user="root")


def test_keys_follow_the_annotation_and_nothing_else(start, pod, eventually):
    machine = start(pod)
    owner, stranger = machine.public_key("owner"), machine.public_key("stranger")
    machine.claim(owner, f"{owner}\n{stranger}", f"no-pty {stranger}")
    machine.output(f"mkdir -m 700 .ssh && echo '{stranger}' > .ssh/authorized_keys")
    assert machine.refuses(key="stranger")
    eventually(lambda: machine.events("claimed"))
    assert [(e["reservation_id"], e["keys"], e["malformed_keys"]) for e in machine.events("claimed")] == [("r-1", 1, 2)]

    machine.claim(stranger)
    eventually(lambda: len(machine.events("claimed")) == 2)
    assert machine.ssh("true", key="stranger").returncode == 0
    assert machine.refuses(key="owner")


def test_a_bad_annotation_admits_nobody_until_it_is_fixed(start, pod, eventually):
    machine = start(pod)
    machine.annotate(json.dumps({"keys": [machine.public_key("owner")]}))
    assert machine.refuses()
    eventually(lambda: machine.events("bad-desired-state"))
    assert "reservation_id" in machine.events("bad-desired-state")[0]["error"]

    machine.claim()
    eventually(lambda: machine.events("claimed"))
    assert machine.output("echo in") == "in"
    assert machine.devpod.restarts == 0


def test_the_claim_the_host_key_and_the_home_survive_a_restart(start, pod, eventually):
    machine = start(pod)
    machine.claim()
    machine.output("echo unsaved > work; echo gone > /tmp/scratch")
    os.kill(machine.devpod.pid, signal.SIGKILL)
    eventually(lambda: machine.devpod.restarts == 1 and machine.devpod.ready(), machine.devpod.logs)
    kept = machine.output("cat work /tmp/scratch 2>/dev/null; true", "-oStrictHostKeyChecking=yes")
    assert kept == "unsaved"
    first, second = machine.events("started")
    assert first["host_key"] == second["host_key"]
    assert first["host_key"] in machine.known_hosts.read_text()


def test_readiness_follows_sshd_which_is_restarted_without_ending_jobs(start, pod, eventually):
    machine = start(pod)
    machine.claim()
    job = machine.output("sleep 600 >/dev/null 2>&1 & echo $!")
    sshd = sshd_pid(machine)
    os.kill(sshd, signal.SIGSTOP)
    assert not machine.devpod.ready()

    os.kill(sshd, signal.SIGKILL)
    eventually(machine.devpod.ready, machine.devpod.logs)
    assert machine.output(f"cat /proc/{job}/comm") == "sleep"
    assert [event["exit_code"] for event in machine.events("sshd-ended")] == [-signal.SIGKILL]
    assert machine.devpod.restarts == 0


def test_probes_leave_nothing_in_the_log(start, pod, eventually):
    machine = start(pod)
    assert all(machine.devpod.ready() for _ in range(5))
    machine.claim()
    machine.output("true")
    eventually(lambda: any("Disconnected" in event["message"] for event in machine.events("sshd")))
    openings = [event["message"].split()[0] for event in machine.events("sshd")]
    assert openings == ["Server", "Accepted", "Received", "Disconnected"]


def test_orphans_are_reaped_and_jobs_are_told_before_the_end(start, pod, eventually):
    machine = start(pod)
    machine.claim()
    orphan = machine.output("sleep 0.2 >/dev/null 2>&1 & echo $!")
    eventually(lambda: machine.ssh(f"test -e /proc/{orphan}").returncode == 1)

    job = "trap 'echo saved > ~/checkpoint; exit' TERM; touch ~/running; sleep 600 & wait"
    machine.output(f"({job}) >/dev/null 2>&1 & until test -e ~/running; do sleep 0.01; done")
    machine.devpod.stop()
    assert next(machine.known_hosts.parent.rglob("checkpoint")).read_text() == "saved\n"
    assert machine.events("stopping")
    assert not machine.devpod.ready()


def test_sessions_get_the_containers_environment_as_data(start, pod):
    awkward = """a b  "c" 'd' \\ $HOME `id` # %h é"""
    services = [{"name": f"POD{n}_SERVICE_HOST", "value": "10.0.0.1"} for n in range(1100)]
    pod["spec"]["containers"][0]["env"] += [
        {"name": "PATH", "value": "/usr/local/cuda/bin:/usr/bin:/bin"},
        {"name": "HOME", "value": "/root"},
        {"name": "ZAWKWARD", "value": awkward},
        {"name": "LINES_OF_TEXT", "value": "a\nPermitRootLogin yes"},
        {"name": "PYTHONHOME", "value": "/nowhere"},
        *services,
    ]
    machine = start(pod)
    machine.claim()
    assert machine.output("printenv PATH HOME ZAWKWARD").split("\n") == [
        "/var/lib/gpufleet/bin:/usr/local/cuda/bin:/usr/bin:/bin",
        podstate.HOME,
        awkward,
    ]


def test_sessions_may_lock_as_much_memory_as_the_container_can_grant(start, pod):
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, hard))
    try:
        machine = start(pod)
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (soft, hard))
    machine.claim()
    assert machine.output("ulimit -l") == ("unlimited" if hard == resource.RLIM_INFINITY else str(hard // 1024))


def test_sftp(start, pod, tmp_path):
    machine = start(pod)
    machine.claim()
    (tmp_path / "model.py").write_text("weights")
    sftp = [*machine.client("sftp"), "-S", machine.client("ssh")[0], "-b", "-", f"dev@{machine.address}"]
    subprocess.run(sftp, input="put model.py", cwd=tmp_path, text=True, check=True, capture_output=True)
    assert machine.output("cat model.py") == "weights"


def test_a_pod_without_its_address_says_so_and_is_never_ready(start, pod, eventually):
    pod["spec"]["containers"][0]["env"] = []
    machine = start(pod, wait=False)
    eventually(lambda: machine.devpod.restarts >= 1)
    assert "status.podIP" in machine.events("failed")[0]["error"]
    assert not machine.devpod.ready()
