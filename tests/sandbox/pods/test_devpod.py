import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpufleet.sandbox.errors import SandboxError
from gpufleet.sandbox.pods import devpod, spec
from gpufleet.sandbox.pods.container import check_host
from gpufleet.sandbox.pods.devpod import DevPod
from gpufleet.sandbox.pods.spec import UnsupportedPod, runs_agent
from gpufleet.sandbox.processes import _start_time
from gpufleet.spec import podstate


def main(pod):
    return pod["spec"]["containers"][0]


def test_only_pods_whose_command_is_the_agent_run(pod, tmp_path):
    assert runs_agent(pod)
    main(pod).update(command=[podstate.AGENT_COMMAND[0]], args=["run"])
    assert runs_agent(pod)
    del main(pod)["command"]
    assert not runs_agent(pod)
    with pytest.raises(UnsupportedPod, match="no container of warm-h100-abcde runs"):
        DevPod(pod, tmp_path, "127.0.0.2")


def test_a_pod_listens_only_on_loopback(pod, tmp_path):
    with pytest.raises(ValueError, match="not a loopback address"):
        DevPod(pod, tmp_path, "0.0.0.0")


def test_a_machine_without_namespaces_is_told_why(tmp_path):
    bwrap = tmp_path / "bin/bwrap"
    bwrap.parent.mkdir()
    bwrap.write_text("#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1")
    bwrap.chmod(0o755)
    with pytest.raises(SandboxError, match=r"uid map: Permission denied.*AppArmor"):
        check_host(tmp_path)


def test_variables_are_resolved_as_by_a_kubelet(pod):
    main(pod)["env"] += [
        {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "LABEL", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['missing']"}}},
        {"name": "JOINED", "value": "$(NAME)@$(POD_IP) $$(NAME) $(EMPTY)"},
        {"name": "EMPTY"},
    ]
    assert spec.environment(pod, "127.0.0.2") == {
        "POD_IP": "127.0.0.2",
        "NAME": "warm-h100-abcde",
        "LABEL": "",
        "JOINED": "warm-h100-abcde@127.0.0.2 $(NAME) $(EMPTY)",
        "EMPTY": "",
    }


@pytest.mark.tools
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda pod: pod["spec"]["volumes"].append({"name": "s", "secret": {}}), "the volume"),
        (lambda pod: main(pod)["volumeMounts"][1].update(subPath="desired.json"), "subPath"),
        (lambda pod: main(pod).update(envFrom=[{"secretRef": {}}]), "envFrom"),
        (lambda pod: main(pod)["env"].append({"name": "S", "valueFrom": {"secretKeyRef": {}}}), "only fieldRef"),
        (lambda pod: pod["spec"].update(securityContext={"runAsUser": 1081}), "runs as root"),
    ],
)
def test_what_is_not_modelled_is_refused(start, pod, change, error):
    change(pod)
    with pytest.raises(UnsupportedPod, match=error):
        start(pod)


@pytest.mark.tools
def test_an_annotation_shows_later_by_a_swap_of_links(start, pod, tmp_path, monkeypatch):
    machine = start(pod)
    shown = next(tmp_path.glob(f"*/volumes/desired/{podstate.DESIRED_FILE}"))
    before = shown.resolve()
    pending = []
    monkeypatch.setattr(devpod.threading.Timer, "start", lambda timer: pending.append(timer.function))
    machine.annotate("claimed")
    machine.annotate("claimed")
    assert shown.read_text() == ""

    (show,) = pending
    show()
    assert shown.read_text() == "claimed"
    assert shown.readlink() == Path("..data", podstate.DESIRED_FILE)
    assert not before.parent.exists()


@pytest.mark.tools
def test_a_lost_annotation_waits_for_the_resync_or_any_further_change(start, pod, monkeypatch):
    machine = start(pod)
    delays = []
    monkeypatch.setattr(devpod.threading.Timer, "start", lambda timer: delays.append(timer.interval))
    machine.pod["metadata"]["annotations"][podstate.DESIRED_ANNOTATION] = "claimed"
    machine.devpod.update(machine.pod, lost=True)
    machine.pod["metadata"]["annotations"]["unread"] = "1"
    machine.devpod.update(machine.pod)
    assert delays == [60, devpod.KUBELET_DELAY_SECONDS]


@pytest.mark.tools
def test_pods_share_claims_and_nothing_else_and_cannot_write_to_the_host(start, pod, tmp_path):
    (tmp_path / "host").mkdir()
    (tmp_path / "host/secret").touch()
    pod["spec"]["volumes"].append({"name": "node", "hostPath": {"path": str(tmp_path / "host")}})
    main(pod)["volumeMounts"].append({"name": "node", "mountPath": "/node"})
    one, two = start(pod), start(copy.deepcopy(pod))
    one.claim()
    two.claim()
    one.output(f"touch {podstate.CCACHE_DIR}/shared ~/own")
    assert (
        two.output(f"find {podstate.CCACHE_DIR} ~ /node -type f ! -name .zshrc ! -path '*/.config/*'")
        == f"{podstate.CCACHE_DIR}/shared"
    )

    mounts = [line.split() for line in two.output("cat /proc/mounts").splitlines()]
    writable = {path for _, path, _, options, *_ in mounts if "rw" in options.split(",")}
    own = {"/", "/etc", "/tmp", "/node", podstate.STATE_DIR, podstate.HOME, podstate.CCACHE_DIR}
    assert {path for path in writable if not path.startswith(("/dev", "/proc"))} == own


@pytest.mark.tools
def test_without_its_init_container_a_pod_has_no_agent(start, pod, eventually):
    pod["spec"]["initContainers"] = []
    machine = start(pod, wait=False)
    eventually(lambda: machine.devpod.restarts >= 1)
    assert podstate.AGENT_COMMAND[0] in machine.devpod.logs()
    assert not machine.devpod.ready()


@pytest.mark.tools
def test_a_pod_dies_with_its_parent(pod, tmp_path, new_address, eventually):
    program = Path(__file__).with_name("hold_pod.py")
    command = [sys.executable, program, json.dumps(pod), tmp_path, new_address()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        agent = int(parent.stdout.readline())
        assert _start_time(agent)
        parent.kill()
        eventually(lambda: not _start_time(agent))
