"""Runs JupyterLab with a token that leaves the pod only through the user's SSH session."""

import json
import os
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from ...spec import podstate
from ..files import read_object, read_text, write_atomically
from . import desired_state, reports
from .status import report

_TOKEN = Path(podstate.JUPYTER_TOKEN)
_LOG = Path(podstate.USER_STATE_DIR, "jupyter.log")
_CONFIG = Path(podstate.USER_STATE_DIR, "jupyter/jupyter_server_config.json")
_START_SECONDS = 120
_TOPIC = podstate.JUPYTER_TOPIC


def run(_: podstate.DesiredState) -> None:
    # A persistent home or a custom image may have the user's own installation.
    program = shutil.which("jupyter-lab") or shutil.which("jupyter-lab", path=Path.home() / ".local/bin")
    if program is None:
        return report(_TOPIC, False, "Jupyter did not start: the image has no jupyter-lab. Try: pip install jupyterlab")
    address = os.environ[podstate.ADDRESS_VARIABLE]
    if any(map(_listening, [address] if _shares_network(address) else [address, "localhost"])):
        return report(_TOPIC, False, f"Jupyter did not start: another program has port {podstate.JUPYTER_PORT}.")
    # Reuse the token after a crash, so that open tabs keep working.
    if not _TOKEN.exists():
        write_atomically(_TOKEN, secrets.token_hex(32), 0o600)
    # The server gets the same signal, and is given time to stop its kernels.
    signal.signal(signal.SIGTERM, lambda *_: _TOKEN.unlink(missing_ok=True))
    server = _start(program, address)
    deadline = time.monotonic() + _START_SECONDS
    while not _listening(address):
        if server.poll() is not None or time.monotonic() > deadline:
            server.kill()
            if _TOKEN.exists():
                report(_TOPIC, False, f"Jupyter did not start. Its log is {_LOG}")
            sys.exit(1)
        time.sleep(0.1)
    report(_TOPIC, True, "Jupyter is running")
    server.wait()
    sys.exit(1)


def _start(program: str, address: str) -> subprocess.Popen[bytes]:
    # The row's command forwards to the pod's address, and people's own commands to localhost.
    listen = address if _shares_network(address) else "*"
    options = [f"--ip={listen}", f"--port={podstate.JUPYTER_PORT}", "--ServerApp.port_retries=0"]
    # JUPYTER_TOKEN is only a default. An old home's ~/.jupyter can set an earlier pod's token, or none.
    token = read_text(_TOKEN)
    settings = {"IdentityProvider": {"token": token}, "ServerApp": {"base_url": "/"}}
    write_atomically(_CONFIG, json.dumps(settings), 0o600)
    search_path = os.pathsep.join(filter(None, (str(_CONFIG.parent), os.environ.get("JUPYTER_CONFIG_PATH"))))
    variables = {**os.environ, "JUPYTER_TOKEN": token, "JUPYTER_CONFIG_PATH": search_path}
    # The log is private because Jupyter prints the token.
    _LOG.touch(0o600)
    with _LOG.open("wb") as log:
        return subprocess.Popen(
            [program, "--no-browser", "--allow-root", *options],
            cwd=podstate.WORKSPACE_DIR,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


def _shares_network(address: str) -> bool:
    """A pod with a loopback address has no network of its own, as in the sandbox, so no other address is its own."""
    return ip_address(address).is_loopback


def _listening(address: str) -> bool:
    with suppress(OSError), socket.create_connection((address, podstate.JUPYTER_PORT), 1):
        return True
    return False


def show_address(stay: bool) -> int:
    """`agent jupyter`: prints the URL. With `stay` it then blocks, to keep the caller's `ssh -L` open."""
    state = desired_state.await_state(until=lambda state: state.jupyter)
    latest, deadline = {}, time.monotonic() + _START_SECONDS
    while state and state.jupyter and time.monotonic() < deadline:
        latest = read_object(reports.REPORTS).get(_TOPIC, {})
        if latest and (not latest["ok"] or (_TOKEN.exists() and _listening(os.environ[podstate.ADDRESS_VARIABLE]))):
            break
        time.sleep(0.2)
        state = desired_state.await_state(wait=0)
    if not (latest.get("ok") and _TOKEN.exists()):
        off = "Jupyter is not running. Start it with: gpu-dev edit ID --enable-jupyter"
        print(off if latest.get("ok", True) else latest["message"], file=sys.stderr)
        return 1
    print(f"http://localhost:{podstate.JUPYTER_PORT}/lab?token={read_text(_TOKEN)}", flush=True)
    if stay:
        print("The tunnel is open until you press Ctrl-C.", file=sys.stderr, flush=True)
        # Without a terminal there is no SIGHUP on disconnect, so wait for stdout to be closed.
        hangup = select.poll()
        hangup.register(sys.stdout, 0)
        with suppress(KeyboardInterrupt):
            hangup.poll()
    return 0
