"""A reservation from start to end, in the image that the dev Dockerfile builds."""

import json
import re
import shlex
import uuid
from contextlib import contextmanager

import pytest
import urllib3
from websockets.sync.client import connect

from gpufleet.images import contexts
from gpufleet.spec import podstate

from .harness.waiting import until


@pytest.fixture(scope="module")
def ann(fleet):
    return fleet.claim()


def test_a_claim_gives_a_shell_with_sudo_and_the_images_settings(ann):
    assert ann.ssh("echo $0 $(id -u) $(sudo id -u) $GPU_DEV_USER_ID") == "zsh 1081 0 ann"
    login = "bash -lc 'echo $GPU_DEV_RESERVATION_ID ${PATH%%:*} $(command -v gcc)'"
    assert ann.ssh(login) == f"{ann.id} /home/dev/.local/bin /usr/lib/ccache/gcc"
    assert "0.7.16" in ann.ssh("gpu-dev --version")
    assert "duty-failed" not in ann.log()


def test_the_agents_python_has_all_that_its_tasks_import(ann):
    """The bundle leaves out parts of Python, and a task's module is imported only when the task runs."""
    modules = [name[:-3].replace("/", ".") for name in contexts.agent_modules() if name.endswith(".py")]
    program = f"import sys; sys.path.insert(0, '{podstate.BUNDLE_DIR}/app'); import {', '.join(modules)}"
    ann.ssh(f"{podstate.BUNDLE_DIR}/bin/interpreter -IS -", stdin=program)


@contextmanager
def tunnel(laptop, command):
    """Yields the token in the link that the command prints."""
    with laptop.start(shlex.split(command)) as ssh:
        try:
            link = re.search(r"token=(\w+)", ssh.stdout.readline())
            assert link, ssh.stderr.read()
            yield link[1]
        finally:
            ssh.terminate()


def run_cell(token, code):
    api = f"localhost:{podstate.JUPYTER_PORT}/api/kernels"
    kernel = urllib3.request("POST", f"http://{api}?token={token}", timeout=120).json()["id"]
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    with connect(f"ws://{api}/{kernel}/channels?token={token}", proxy=None, open_timeout=120) as channels:
        channels.send(json.dumps(request | {"channel": "shell"}))
        while (message := json.loads(channels.recv(120)))["msg_type"] not in ("stream", "error"):
            pass
    return message["content"].get("text", message["content"])


def test_a_notebook_runs_through_the_rows_command_or_a_forward_to_localhost(fleet, ann):
    ann.act("enable_jupyter")
    command = until(lambda: ann.row.get("jupyter_url")).partition("prints: ")[2]
    status = f"http://localhost:{podstate.JUPYTER_PORT}/api/status"
    with tunnel(fleet.laptop(), command) as token:
        cell = "import os; print(f\"{os.getuid()} {os.getcwd()} {os.environ['GPU_DEV_USER_ID']}\", end='')"
        assert run_cell(token, cell) == "1081 /workspace ann"
        assert urllib3.request("GET", status, timeout=60).status == 403
    with tunnel(fleet.laptop(), command.replace(f":{ann.row['pod_ip']}:", ":localhost:")):
        assert urllib3.request("GET", f"{status}?token={token}", timeout=60).json()["kernels"] == 1
    assert ann.ssh(f"stat -c %a {podstate.JUPYTER_TOKEN}") == "600"
    assert token not in f"{ann.row}{ann.log()}"

    ann.act("disable_jupyter")
    until(lambda: ann.try_ssh("pgrep -f '[j]upyter-lab|[i]pykernel'").returncode == 1, "it keeps running", every=1)
    ann.ssh(f"test ! -e {podstate.JUPYTER_TOKEN}")


def test_a_disk_keeps_its_files_for_the_next_reservation(fleet):
    first = fleet.reserve(disk_name="kept")
    first.ssh("echo one > notes; echo two > /shared-personal/notes")
    first.cancel()
    fleet.hurry(lambda: not first.pod)
    assert first.status == "cancelled"
    second = fleet.ask(disk_name="kept")
    fleet.hurry(lambda: second.status == "active", lambda: second.row)
    assert second.ssh("cat notes /shared-personal/notes") == "one\ntwo"
