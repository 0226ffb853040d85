"""Stages the source tree: on a warm pod before it is ready, and at the reservation's ref once it has an owner."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from ...spec import buildcache, podstate
from ..buildcache.node import NodeTrees
from ..buildcache.programs import BuildCacheError, log
from ..buildcache.stager import Stager
from ..buildcache.store import Store
from .status import report

_STATE = Path(podstate.USER_STATE_DIR)
# Once this file exists the tree belongs to the user, and no restart stages it again.
_DONE = _STATE / "staged"


def run(state: podstate.DesiredState | None) -> None:
    if state is None:
        stager = pod_stager()
        with staging_lock(stager):
            stager.warm_up()
    elif buildcache.PROJECT_VARIABLE not in os.environ:
        report(podstate.SOURCE_TOPIC, False, "--ref was ignored, because this region has no build cache.")
    elif state.disk:
        report(podstate.SOURCE_TOPIC, False, "--ref was ignored, because source is never staged into a disk.")
    elif not _DONE.exists():
        try:
            ok, message = _stage_for_owner(pod_stager(), state)
        except Exception as error:  # A job's reservation waits for the report, so there must always be one.
            ok, message = False, f"Nothing was staged: {error!r}"
        report(podstate.SOURCE_TOPIC, ok, message)
        _DONE.touch()


def _stage_for_owner(stager: Stager, state: podstate.DesiredState) -> tuple[bool, str]:
    try:
        with staging_lock(stager):
            try:
                ok, message = True, stager.stage_for_owner(state.ref, state.needs_tree)
            except BuildCacheError as failure:
                ok, message = False, str(failure)
            log(message)
    finally:
        stager.busy.unlink(missing_ok=True)
    return ok, message


def pod_stager() -> Stager:
    project = buildcache.Project.from_json(os.environ[buildcache.PROJECT_VARIABLE])
    store, node = Store(Path(buildcache.STORE_DIR), project), NodeTrees(Path(buildcache.NODE_TREES_DIR), project)
    return Stager(project, Path(podstate.HOME), store, node)


@contextmanager
def staging_lock(stager: Stager) -> Iterator[None]:
    """Takes the lock and redirects output to the user's log. Ignores a Failure: a pod with no tree is still usable."""
    with (_STATE / "staging.lock").open("w") as lock, stager.log.open("a") as output:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with redirect_stdout(output), suppress(BuildCacheError):
            yield
