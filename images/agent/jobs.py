"""Stops the user's jobs in an order that lets each one save, and exits when none is left.

A program that handles SIGTERM gets it first, and looks after its own children. Everything that it may depend on stays
until it has ended: the script that started it, the reader of its output, and programs that would just die of the
signal. Terminals are left to the supervisor, which also enforces the deadline.
"""

import ctypes
import os
import signal
import time
from contextlib import suppress

from ...spec import podstate
from . import processes
from .processes import Process

_POLL_SECONDS = 0.2
# How long the rest of a pipeline has to finish by itself once its input has ended.
_DRAIN_SECONDS = 10
_KERNEL_IDLE_SECONDS = 1
# From linux/ptrace.h.
_DETACH, _SEIZE, _INTERRUPT = 17, 0x4206, 0x4207

Key = tuple[int, int]


def run(state: podstate.DesiredState) -> None:
    stop(root=1, keep_sessions=bool(state.ending and state.ending.keep_sessions))


def stop(root: int, keep_sessions: bool = False) -> None:
    """Stops the jobs among the descendants of the process `root`, and returns once they have ended."""
    jobs = Jobs(root, keep_sessions)
    while jobs.advance():
        time.sleep(_POLL_SECONDS)
    jobs.hang_up()


class Jobs:
    def __init__(self, root: int, keep_sessions: bool) -> None:
        self._root, self._keep_sessions = root, keep_sessions
        self._at_notice = {each.key for top in processes.read(root) for each in top.tree()}
        self._signalled: set[Key] = set()
        self._held: set[Key] = set()
        """The ancestors of processes that are saving, or were."""
        self._paused: set[Key] = set()
        self._fed_at: dict[Key, float] = {}
        """For each reader of a saving process's output: when its pipe last had a writer."""
        self._kernels: dict[Key, tuple[int, float]] = {}
        """For each signalled kernel: its CPU time, and when it was last busy."""
        self._due: list[Process] = []
        self._rest: list[Process] = []
        self._rest_signalled = False
        self._now = 0.0

    def advance(self) -> bool:
        """Signals the processes whose turn has come. Returns whether there is still anything to wait for."""
        tops, self._now = processes.read(self._root), time.monotonic()
        everything = [each for top in tops for each in top.tree()]
        self._due, self._rest = [], []
        self._follow_pipes(everything)
        waiting = self._visit_all(tops)
        if not (waiting or self._rest_signalled):
            self._due, self._rest_signalled, waiting = self._rest, True, bool(self._rest)
        for process in self._due:
            self._signalled.add(process.key)
            _terminate(process.pid)
        return waiting or (self._keep_sessions and any(each.is_connection for each in everything))

    def hang_up(self) -> None:
        """Ends the shells that are still paused, which would go on when this process exits."""
        for top in processes.read(self._root):
            for process in top.tree():
                if process.key in self._paused:
                    with suppress(OSError):
                        os.kill(process.pid, signal.SIGHUP)

    def _visit_all(self, siblings: list[Process]) -> bool:
        return sum(map(self._visit, siblings)) > 0

    def _visit(self, process: Process) -> bool:
        """Decides what to do with a process and its descendants. Returns whether any of them is still saving."""
        if process.key in self._signalled:
            if not self._is_idle_kernel(process):
                return True
            # A kernel's forks have inherited its handler, and would save stale copies of its data.
            return self._visit_all([child for child in process.children if child.arguments != process.arguments])
        if self._is_draining(process):
            return self._fed_at[process.key] < self._now
        if not process.is_terminal:
            # What a job leaves behind as it exits, such as an upload, is part of its save.
            if process.key not in self._at_notice and (process.parent == self._root or self._keep_sessions):
                return True
            if process.handles_sigterm and not process.is_wrapper:
                # One that hosts an interactive shell may be a terminal, so the jobs in that shell go first.
                shells = [child for child in process.children if any(each.is_prompt for each in child.tree())]
                if not self._visit_all(shells):
                    self._due.append(process)
                return True
        return self._visit_parent(process)

    def _visit_parent(self, process: Process) -> bool:
        """Visits a process whose children must end before it does."""
        if self._visit_all(process.children):
            if process.key not in self._paused and self._would_go_on(process):
                self._paused.add(process.key)
                _pause(process.pid)
            self._held.add(process.key)
            return True
        if process.is_terminal or any(each.is_prompt or each.is_editor_server for each in process.tree()):
            return False
        if process.handles_sigterm or process.key in self._held:
            # A shell runs its trap only when its current command has ended.
            self._due += [process, *(each for each in process.tree() if each in self._rest)]
            return True
        self._rest.append(process)
        return False

    def _would_go_on(self, process: Process) -> bool:
        """Whether it would start its next command, which may assume that the job ran to its end."""
        if process.is_prompt:
            return process.foreground_group != process.group and not self._keep_sessions
        return process.is_sequencer

    def _follow_pipes(self, everything: list[Process]) -> None:
        """Finds the processes that are downstream of one that will save, and notes which still have a writer."""
        inputs = {each: each.pipes(0) for each in everything if not each.is_terminal}
        outputs = {each: each.pipes(1, 2) for each in everything}
        writers = [each for each in inputs if each.handles_sigterm]
        reached: set[Process] = set()
        while writers:
            written = set().union(*(outputs[each] for each in writers))
            writers = [each for each, pipes in inputs.items() if pipes & written and each not in reached]
            reached.update(writers)
        written = set().union(*outputs.values())
        for process, pipes in inputs.items():
            if process in reached or (process.key in self._fed_at and pipes & written):
                self._fed_at[process.key] = self._now

    def _is_draining(self, process: Process) -> bool:
        return process.key in self._fed_at and self._now - self._fed_at[process.key] < _DRAIN_SECONDS

    def _is_idle_kernel(self, process: Process) -> bool:
        """A kernel survives its cell's `sys.exit()`, so it has saved once it has gone quiet."""
        if not process.is_kernel:
            return False
        ticks, busy_at = self._kernels.get(process.key, (process.cpu_ticks, self._now))
        if process.cpu_ticks > ticks + 1 or not process.awaits_events():
            busy_at = self._now
        self._kernels[process.key] = process.cpu_ticks, busy_at
        return self._now - busy_at > _KERNEL_IDLE_SECONDS


def _pause(pid: int) -> None:
    """Stops a process as a debugger does. Its parent would notice SIGSTOP, and take the terminal or continue it."""
    _ptrace(_SEIZE, pid)
    _ptrace(_INTERRUPT, pid)


def _terminate(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGTERM)
        _ptrace(_DETACH, pid)
        # For a job that was suspended with Ctrl-Z.
        os.kill(pid, signal.SIGCONT)


def _ptrace(request: int, pid: int) -> None:
    """Ignores failure: a process that cannot be paused, as under the user's own debugger, just runs on."""
    ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (request, pid, 0, 0)))
