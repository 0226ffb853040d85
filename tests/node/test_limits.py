"""What a pod may use of its node, and the warnings that come first."""

import json

import pytest

from gpufleet.lambdas.pods.objects import quantity
from gpufleet.spec import podstate

from .harness.waiting import until

HOLD = "python3 -c 'import time; held = b\"x\" * ({} << 20); time.sleep(600)'"


def problems(pod):
    reports = json.loads(pod.ssh(f"cat {podstate.STATE_DIR}/reports.json || echo {{}}"))
    return {topic: report["message"] for topic, report in reports.items() if not report["ok"]}


@pytest.fixture(scope="module")
def small(fleet):
    """A pod with 1 GiB of RAM that is told of 1 GiB of disk, so that a test can fill both."""

    def shrink(pod):
        container = pod["spec"]["containers"][0]
        for size in container["resources"].values():
            size["memory"] = "1Gi"
        # The agent's files are in RAM here, not on a disk, and count against the pod's limit. This raises that.
        pod["spec"]["initContainers"][0]["resources"]["limits"]["memory"] = "2Gi"
        next(each for each in container["env"] if each["name"] == podstate.DISK_LIMIT_VARIABLE)["value"] = "1"

    fleet.pod_edits.append(shrink)
    pod = fleet.reserve("gus", gpu_count=2)
    fleet.pod_edits.remove(shrink)
    return pod


def test_a_node_full_of_pods_at_their_limits_stays_below_the_kubelets_own(fleet):
    pod = fleet.claim("gus")
    threads = "$(nproc) $OMP_NUM_THREADS $MAX_JOBS $MAKEFLAGS"
    assert pod.ssh(f"bash -lc 'echo {threads}'") == "36 36 36 -j36"
    limit = "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    assert 0.97 < 8 * int(pod.ssh(limit)) / quantity(pod.node.object()["status"]["allocatable"]["memory"]) < 0.995
    free = int(pod.ssh("df --output=avail -BG /workspace | tail -1").rstrip("G"))
    assert 0.85 < 8 * int(pod.ssh(f"echo ${podstate.DISK_LIMIT_VARIABLE}")) / free < 0.89


def test_a_debugger_attaches_to_a_running_job(small):
    job = "sleep 600 >/dev/null 2>&1 &"
    assert "nanosleep" in small.ssh(f"{job} sudo gdb -batch -readnever -p $! -ex bt; kill $!")


def test_the_disk_warning_counts_every_file_and_reaches_tmux_and_notebooks(small):
    small.ssh("tmux new -d -s job sleep 600; fallocate -l 450M /workspace/data; sudo fallocate -l 400M /opt/installed")
    try:
        until(lambda: "near its limit of 1 GiB" in small.ssh("tmux capture-pane -pJ -t job"), every=1)
        cells = small.ssh("ipython --simple-prompt 2>&1", stdin="%reset -f\nprint(6 * 7)\n")
        assert ("42" in cells, cells.count("near its limit of 1 GiB")) == (True, 1), cells
    finally:
        small.ssh("sudo rm /workspace/data /opt/installed")


def test_a_pod_is_warned_before_its_memory_limit_and_loses_one_process_at_it(small):
    until(lambda: "memory_use" not in problems(small), every=1)
    used = int(small.ssh("awk '/^(anon|rss|shmem) /{n += $2} END {print n}' $(find /sys/fs/cgroup -name memory.stat)"))
    small.ssh(f"tmux new -d -s other; nohup {HOLD.format(960 - (used >> 20))} >/dev/null 2>&1 &")
    assert "90% of its 1 GiB" in until(lambda: problems(small).get("memory_use"), every=1)
    assert "memory" not in problems(small)

    small.ssh("head -c 200M /dev/zero >/dev/shm/batch")
    assert "Out of memory" in until(lambda: problems(small).get("memory"), every=1)
    small.ssh("tmux has -t other && grep 'limit of 1 GiB' OOM_DETECTED.txt")
    assert small.pod["status"]["containerStatuses"][0]["restartCount"] == 0
