"""Reads the pod's desired state, including the keys that may log in.

Nothing is cached: the annotation is the only record of a claim, so a claim survives a container restart.
"""

import binascii
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from ...spec import podstate

PATH = Path(podstate.DESIRED_DIR, podstate.DESIRED_FILE)
# The client is told of a change before the kubelet delivers it, and a lost write has to be made again.
CHANGE_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.02


class BadDesiredState(Exception):
    pass


def read(path: Path = PATH) -> podstate.DesiredState | None:
    """Returns None while the pod has no owner."""
    try:
        state = podstate.DesiredState.from_json(path.read_text(encoding="utf-8"))
        if state:
            expiry(state)
        return state
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BadDesiredState(f"{type(error).__name__}: {error}") from error


def await_state(
    path: Path = PATH, wait: float = CHANGE_WAIT_SECONDS, until: Callable[[podstate.DesiredState], bool] = bool
) -> podstate.DesiredState | None:
    """Waits for an owner and for `until`, then returns the current state, or None if it cannot be read."""
    began = time.monotonic()
    try:
        while not ((state := read(path)) and until(state)):
            if time.monotonic() - began >= wait:
                break
            time.sleep(_POLL_SECONDS)
    except BadDesiredState:
        return None
    return state


def expiry(state: podstate.DesiredState) -> float:
    moment = datetime.fromisoformat(state.expires_at)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def usable_keys(state: podstate.DesiredState) -> list[str]:
    """Returns only keys of the form `<type> <base64>`: sshd would parse any other text as options or another key."""
    return [key for key in state.keys if well_formed(key)]


def well_formed(key: object) -> bool:
    if not isinstance(key, str):
        return False
    kind, _, encoded = key.partition(" ")
    if kind not in podstate.KEY_TYPES:
        return False
    try:
        blob = binascii.a2b_base64(encoded, strict_mode=True)
    except ValueError:
        return False
    header = len(kind).to_bytes(4, "big") + kind.encode()
    return blob.startswith(header) and len(blob) > len(header)
