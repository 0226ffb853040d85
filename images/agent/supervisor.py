"""`agent run`: PID 1. Its exit ends all of the user's work, so it exits only on a failed start or a signal."""

import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...spec import buildcache, podstate
from . import client_access, desired_state, login, sshd_config
from .children import Child
from .confirmation import Confirmation
from .readiness import Readiness
from .reports import Reports
from .sshd import Sshd
from .status import log
from .tasks import TASKS, State

_POLL_SECONDS = 1.0
_GRACE_SECONDS = 5.0
# Less than the pod's termination grace period of 30 s.
_SHUTDOWN_TASKS_SECONDS = 20.0
# Time for sshd to deliver the goodbye message.
_GOODBYE_SECONDS = 0.3
_BAD_STATE_EVENT = "bad-desired-state"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run() -> int:
    signals = _signal_pipe()
    try:
        sshd, readiness = _start()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        log("failed", error=str(error))
        return 1

    probes = readiness.listener.fileno()
    reports, children = Reports(), [Child(task) for task in TASKS]
    confirmation, reported = Confirmation(), None
    while True:
        next_try = sshd.start_if_due()
        confirmation.log_if_due()
        state, status = _read_state()
        if status != reported:
            reported = status
            log(status[0], **status[1])
        # An unreadable state must not stop running tasks.
        if status[0] != _BAD_STATE_EVENT:
            _reconcile(children, state, reports)
        preparing = any(child.task.blocks_readiness and child.first_run_pending for child in children)
        readiness.blocked = reports.fail_readiness or (preparing and state is None)

        timeout = min(next_try or _POLL_SECONDS, _POLL_SECONDS)
        readable = select.select([signals, sshd.output, probes, *(c.output for c in children)], [], [], timeout)[0]
        if sshd.output in readable:
            sshd.relay_output()
        _relay(children, readable, reports)
        if probes in readable:
            readiness.accept()
        if signals in readable and any(number in _STOP_SIGNALS for number in os.read(signals, 4096)):
            _stop(children, reports)
            return 0
        with suppress(ChildProcessError):
            for pid, exit_code in _reap():
                sshd.child_ended(pid, exit_code)
                _ended(children, pid, exit_code)


@contextmanager
def _catch_errors(child: Child) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log("duty-failed", duty=child.task.name, error=repr(error))


def _reconcile(children: list[Child], state: State, reports: Reports) -> None:
    for child in children:
        with _catch_errors(child):
            child.reconcile(state, reports.remove)


def _relay(children: list[Child], readable: list[int], reports: Reports) -> None:
    for child in children:
        for line in child.read_lines() if child.output in readable else ():
            with _catch_errors(child):
                reports.relay(child.task.name, line)
    reports.repeat_if_due()


def _ended(children: list[Child], pid: int, exit_code: int) -> None:
    for child in children:
        if child.pid == pid:
            child.ended(exit_code)


def _start() -> tuple[Sshd, Readiness]:
    if os.geteuid() != 0:
        raise ValueError("the agent must run as root to log users in; give the container runAsUser: 0")
    address = os.environ.get(podstate.ADDRESS_VARIABLE)
    if not address:
        raise ValueError(f"{podstate.ADDRESS_VARIABLE} is not set; take it from the pod's status.podIP")
    readiness = Readiness(address)
    _allow_locked_memory()
    client_access.install(os.environ)
    login.prepare()
    # The staging task reports an invalid project.
    with suppress(ValueError, TypeError, KeyError):
        os.environ.update(buildcache.python_path(os.environ))
    config, host_key = sshd_config.prepare(address, os.environ)
    log("started", address=address, port=podstate.SSH_PORT, host_key=host_key)
    return Sshd(config, address), readiness


def _allow_locked_memory() -> None:
    """Lifts RLIMIT_MEMLOCK: EFA pins gigabytes, and logins lose IPC_LOCK. Raising a hard limit needs SYS_RESOURCE."""
    for limit in (resource.getrlimit(resource.RLIMIT_MEMLOCK)[1], resource.RLIM_INFINITY):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))


def _read_state() -> tuple[State, tuple[str, dict[str, object]]]:
    """Returns the desired state, and the log event that describes it."""
    try:
        state = desired_state.read()
    except desired_state.BadDesiredState as error:
        return None, (_BAD_STATE_EVENT, {"error": str(error)})
    if state is None:
        return None, ("unclaimed", {})
    keys = len(desired_state.usable_keys(state))
    owner = {"reservation_id": state.reservation_id, "user_id": state.user_id, "expires_at": state.expires_at}
    return state, ("claimed", {**owner, "keys": keys, "malformed_keys": len(state.keys) - keys})


def _signal_pipe() -> int:
    """Returns a pipe that receives each signal's number. PID 1 gets only the signals that it has a handler for."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (*_STOP_SIGNALS, signal.SIGCHLD, signal.SIGIO):
        signal.signal(number, lambda *_: None)
    return reader


def _reap() -> Iterator[tuple[int, int]]:
    """Yields the pid and exit code of each ended child or orphan. Raises ChildProcessError if no child is left."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        yield ended[0], os.waitstatus_to_exitcode(ended[1])


def _stop(children: list[Child], reports: Reports) -> None:
    """Gives the container's processes time to save, since the kernel kills them all when PID 1 exits."""
    log("stopping")
    if os.getpid() != 1:
        return
    if reports.broadcast("This reservation has ended. Goodbye."):
        time.sleep(_GOODBYE_SECONDS)
    began = time.monotonic()
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGTERM)
        while True:
            saving = {child.pid for child in children if child.task.runs_at_shutdown} - {None}
            if time.monotonic() - began > (_SHUTDOWN_TASKS_SECONDS if saving else _GRACE_SECONDS):
                break
            readable = select.select([child.output for child in children], [], [], 0.01)[0]
            _relay(children, readable, reports)
            for pid, _ in _reap():
                _ended(children, pid, 0)
    while readable := select.select([child.output for child in children if child.pid is None], [], [], 0)[0]:
        _relay(children, readable, reports)
        if time.monotonic() - began > _SHUTDOWN_TASKS_SECONDS:
            break
