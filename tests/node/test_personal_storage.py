"""/shared-personal, with the dotfiles and the startup script that it carries."""

import json

import pytest

from gpufleet.spec import names, podstate

from .harness.waiting import until

SCRIPT = "/shared-personal/fay/startup.sh"


def report(pod):
    return json.loads(pod.ssh(f"cat {podstate.STATE_DIR}/reports.json || echo {{}}")).get("personal", {})


@pytest.fixture(scope="module")
def pods(fleet):
    """A warm pod's folder is mounted after its container starts, and a cold pod's before."""
    warm = fleet.claim("fay")
    until(lambda: report(warm).get("ok"))
    script = "#!/usr/bin/env bash\r\necho $(whoami) $(sudo whoami) $GPU_DEV_RESERVATION_ID $(git config user.name)\r\n"
    warm.ssh(f"cat >{SCRIPT}; mkdir /shared-personal/fay/dotfile-backups", stdin=script)
    warm.ssh("git config --file /shared-personal/fay/dotfile-backups/.gitconfig user.name Fay")
    return warm, fleet.reserve("fay", gpu_count=2)


def test_a_new_home_gets_its_dotfiles_and_then_the_startup_script_runs(pods):
    _, cold = pods
    assert until(lambda: cold.try_ssh("cat startup-output.log").stdout) == f"dev root {cold.id} Fay\n"


def test_running_pods_are_told_of_a_lost_mounter_and_work_again_with_its_replacement(fleet, pods):
    warm, cold = pods
    path = f"/apis/apps/v1/namespaces/{names.MANAGEMENT_NAMESPACE}/daemonsets/personal-storage-amd64"

    def select(label):
        fleet.api.patch(path, {"spec": {"template": {"spec": {"nodeSelector": {"nowhere": label}}}}})

    warm.ssh("echo before >/shared-personal/notes")
    select("true")
    try:
        until(lambda: all("is not answering" in report(pod)["message"] for pod in pods), every=1)
        assert cold.try_ssh("cat /shared-personal/notes").returncode
    finally:
        select(None)
    until(lambda: all(report(pod)["ok"] for pod in pods), every=1)
    cold.ssh("echo after >>/shared-personal/notes")
    assert warm.ssh("cat /shared-personal/notes").split() == ["before", "after"]


def test_a_restarted_container_keeps_its_volumes_and_runs_the_startup_script_again(fleet, pods):
    _, cold = pods
    cold.ssh("rm startup-output.log; echo kept | sudo tee /workspace/a /tmp/b c /opt/d")
    container = cold.pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    cold.node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container)

    assert until(lambda: cold.try_ssh("cat startup-output.log").stdout, every=1) == f"dev root {cold.id} Fay\n"
    assert cold.ssh("cat /workspace/a /tmp/b c; test ! -e /opt/d").split() == ["kept"] * 3
