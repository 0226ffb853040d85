"""What a pod may use of its node, and the warnings that come first."""

import json
import time

import pytest

from gpufleet.lambdas.pods.objects import quantity
from gpufleet.lambdas.times import iso
from gpufleet.spec import podstate

from .harness.waiting import until

HOLD = "python3 -c 'import time; held = b\"x\" * ({} << 20); time.sleep(600)'"


def problems(pod):
    reports = json.loads(pod.ssh(f"cat {podstate.STATE_DIR}/reports.json || echo {{}}"))
    return {topic: report["message"] for topic, report in reports.items() if not report["ok"]}


def tell_of_a_small_disk(pod):
    variables = pod["spec"]["containers"][0]["env"]
    next(each for each in variables if each["name"] == podstate.DISK_LIMIT_VARIABLE)["value"] = "1"


def give_little_memory(pod):
    for size in pod["spec"]["containers"][0]["resources"].values():
        size["memory"] = "1Gi"
    # The agent's files are in RAM here, not on a disk, and count against the pod's limit. This raises that.
    pod["spec"]["initContainers"][0]["resources"]["limits"]["memory"] = "2Gi"


@pytest.fixture(scope="module")
def pods(fleet):
    """Two quarters of a node. A test can fill the disk of one and the RAM of the other."""
    asked = []
    for edit in (tell_of_a_small_disk, give_little_memory):
        fleet.pod_edits.append(edit)
        asked.append(fleet.ask("gus", gpu_count=2))
        until(lambda: asked[-1].pod)
        fleet.pod_edits.remove(edit)
    return [each.wait_for("active") for each in asked]


def test_a_node_full_of_pods_at_their_limits_stays_below_the_kubelets_own(pods):
    pod, other = pods
    assert pod.ssh("bash -lc 'echo $(nproc) $OMP_NUM_THREADS $MAX_JOBS $MAKEFLAGS'") == "72 72 72 -j72"
    limit = "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    assert 0.97 < 4 * int(pod.ssh(limit)) / quantity(pod.node.object()["status"]["allocatable"]["memory"]) < 0.995
    free = int(other.ssh("df --output=avail -BG /workspace | tail -1").rstrip("G"))
    assert 0.85 < 4 * int(other.ssh(f"echo ${podstate.DISK_LIMIT_VARIABLE}")) / free < 0.89


def test_a_debugger_attaches_to_a_running_job(pods):
    job = "sleep 600 >/dev/null 2>&1 &"
    assert "nanosleep" in pods[0].ssh(f"{job} sudo gdb -batch -readnever -p $! -ex bt; kill $!")


def test_the_disk_warning_counts_every_file_and_a_later_warning_hides_it_nowhere(pods):
    pod, warning = pods[0], "near its limit of 1 GiB"
    pod.ssh("tmux new -d -s job sleep 600; fallocate -l 450M /workspace/data; sudo fallocate -l 400M /opt/installed")
    until(lambda: warning in pod.ssh("tmux capture-pane -pJ -t job"), every=1)
    pod.edit_row(expires_at=iso(time.time() + 25 * 60))
    until(lambda: "expiry" in problems(pod), every=0.5)

    # An editor's terminals are not logins, and have no banner.
    for program in ("script -qc 'zsh -i' /dev/null", "script -qc 'bash -i' /dev/null", "ipython --simple-prompt"):
        screen = pod.ssh(f"{program} 2>&1", stdin="pwd\npwd\nexit\n")
        assert (screen.count(warning), screen.count("ends within 30 minutes")) == (1, 1), screen


def test_a_pod_is_warned_before_its_memory_limit_and_loses_one_process_at_it(pods):
    small = pods[1]
    used = int(small.ssh("awk '/^(anon|rss|shmem) /{n += $2} END {print n}' $(find /sys/fs/cgroup -name memory.stat)"))
    small.ssh(f"tmux new -d -s other; nohup {HOLD.format(960 - (used >> 20))} >/dev/null 2>&1 &")
    assert "90% of its 1 GiB" in until(lambda: problems(small).get("memory_use"), every=1)
    assert "memory" not in problems(small)

    small.ssh("head -c 200M /dev/zero >/dev/shm/batch")
    assert "Out of memory" in until(lambda: problems(small).get("memory"), every=1)
    small.ssh("tmux has -t other && grep 'limit of 1 GiB' OOM_DETECTED.txt")
    assert small.pod["status"]["containerStatuses"][0]["restartCount"] == 0
