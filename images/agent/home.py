"""Prepares a new or existing home for this pod: writes the client's settings and removes stale ones."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from ...spec import isolation, podstate
from ..files import read_object, read_text, with_block, write_atomically
from . import client_access, dotfiles, session
from .status import report

_SET_ASIDE = (
    "This disk's .shell_env, .bashrc_ext and .zshrc_ext described an old pod, and now keep only aliases and plain "
    "exports. If you added anything else to them, it is in the files that end in .before-{}."
)
_PROFILE = "[profile gpu-dev]"


def run(state: podstate.DesiredState | None) -> None:
    home, done = Path.home(), Path(podstate.USER_STATE_DIR, "dotfiles-reset")
    try:
        # Reset only once, even if the container restarts.
        if state and state.recreate_env and not done.exists():
            dotfiles.reset(home, state.reservation_id[:8])
            done.touch()
        if state and state.disk and dotfiles.repair(home, state.reservation_id[:8], os.environ):
            report("home", False, _SET_ASIDE.format(state.reservation_id[:8]))
    finally:
        session.HOME_PREPARED.touch()
        set_up_client(home, state, os.environ)
        if isolation.CLIENT_ROLE_VARIABLE in os.environ:
            client_access.prepare_home(home, state)


def set_up_client(home: Path, state: podstate.DesiredState | None, environment: Mapping[str, str]) -> None:
    folder = home / ".config/gpu-dev"
    # On a persistent disk, this file holds an earlier pod's session.
    (folder / "aws-cred-cache.json").unlink(missing_ok=True)
    settings = read_object(folder / "config.json")
    if region := environment.get("AWS_REGION"):
        settings |= {"region": region, "environment": "custom"}
    if state:
        settings["github_user"] = state.github_user
        # The pod's AWS identity is the pod's uid, but `gpu-dev list` should show its owner's reservations.
        owner = {"user_id": state.user_id, "github_user": state.github_user, "arn": ""}
        known = {"default": {"github_user": state.github_user, "ts": client_access.FAR_FUTURE, "result": owner}}
        write_atomically(folder / "auth-cache.json", json.dumps(known), 0o600)
    write_atomically(folder / "config.json", json.dumps(settings, indent=2) + "\n")

    if role := environment.get("GPUFLEET_CLIENT_ROLE"):
        config = home / ".aws/config"
        text = read_text(config)
        profile = (
            f"{_PROFILE}\nrole_arn = {role}\nrole_session_name = {environment['GPUFLEET_POD_UID']}\n"
            "credential_source = EcsContainer\n"
        )
        # Keep a profile of this name that the user wrote: a duplicate section would make the file unreadable.
        write_atomically(config, with_block(text, "" if _PROFILE in with_block(text, "") else profile), 0o600)
