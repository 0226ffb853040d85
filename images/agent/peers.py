"""Lets the pods of a multi-node group log in to each other. Each generates a key, whose private half stays there."""

import http.client
import json
import os
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path

from ...spec import podstate
from ..files import read_text, with_block, write_atomically
from . import desired_state, readiness, session, sshd_config
from .status import report
from .tasks import become_user

_KEY = Path(podstate.USER_STATE_DIR, "peer_key")
_KNOWN_HOSTS = Path(podstate.STATE_DIR, "peer-hosts")
_TIMEOUT_SECONDS = 20
_TOPIC = "peers"


def run(state: podstate.DesiredState) -> None:
    if len(state.peer_addresses) != len(state.peers):
        return
    # Each member's host name, pod name and address.
    members = [(host, session.pod_of(host), ip) for host, ip in zip(state.peers, state.peer_addresses, strict=True)]
    _publish_keys(state.peers[state.rank])
    _configure(members)
    if (child := os.fork()) == 0:
        try:
            become_user()
            write_atomically(Path("hostfile"), "".join(f"{ip} slots={state.gpus or 1}\n" for *_, ip in members))
        finally:
            os._exit(0)
    os.waitpid(child, 0)

    fetched: dict[tuple[str, ...], tuple[str, str]] = {}
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        fetched |= {names: keys for names in members if names not in fetched and (keys := _fetch(names[0], names[2]))}
        missing = [names[1] for names in members if names not in fetched]
        late = time.monotonic() > deadline
        if late or not missing:
            write_atomically(_KNOWN_HOSTS, "".join(_known_host(names, keys[1]) for names, keys in fetched.items()))
            write_atomically(session.PEER_KEYS, "".join(f"{key}\n" for key, _ in fetched.values()))
            problem = f"No answer yet from {', '.join(missing)}, which cannot log in here."
            report(_TOPIC, not missing, problem if missing else "")
        if not missing:
            return
        time.sleep(5 if late else 0.1)


def _publish_keys(host: str) -> None:
    key = sshd_config.make_key(_KEY)
    shutil.chown(_KEY, podstate.USER)
    keys = {"host": host, "key": key, "host_key": sshd_config.make_key(sshd_config.HOST_KEY)}
    write_atomically(readiness.PUBLIC_KEYS, json.dumps(keys))


def _configure(members: list[tuple[str, str, str]]) -> None:
    """Writes the system's SSH config and hosts file. ~/.ssh is untouched, and the user's settings there still win."""
    settings = (
        f"Host {' '.join(name for names in members for name in names)}\n"
        f"  Port {podstate.SSH_PORT}\n  IdentityFile {_KEY}\n"
        # A persistent home would remember the key of an earlier pod with the same address.
        f"  UserKnownHostsFile /dev/null\n  GlobalKnownHostsFile {_KNOWN_HOSTS}\n"
        # Their pod names also match the settings for other reservations, which are reached through the gateway.
        "  ProxyCommand none\n  StrictHostKeyChecking ask\n"
        "Host *\n"
    )
    config = Path("/etc/ssh/ssh_config")
    write_atomically(config, with_block(read_text(config), settings, first=True))
    # Cluster DNS gets the names late and caches misses. /etc/hosts is a mount, so it is written in place.
    hosts = Path("/etc/hosts")
    hosts.write_text(with_block(read_text(hosts), "".join(f"{ip} {host} {pod}\n" for host, pod, ip in members)))


def _fetch(host: str, address: str) -> tuple[str, str] | None:
    """Returns a member's public login key and host key."""
    with (
        suppress(OSError, ValueError, TypeError, KeyError, http.client.HTTPException),
        closing(http.client.HTTPConnection(address, podstate.READY_PORT, timeout=2)) as connection,
    ):
        connection.request("GET", readiness.PUBLIC_KEYS_PATH)
        keys = json.loads(connection.getresponse().read(4096))
        pair = keys["key"], keys["host_key"]
        if keys["host"] == host and all(map(desired_state.well_formed, pair)):
            return pair
    return None


def _known_host(names: tuple[str, ...], key: str) -> str:
    return f"{','.join(f'[{name}]:{podstate.SSH_PORT}' for name in names)} {key}\n"
