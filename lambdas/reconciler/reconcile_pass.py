"""The state of one reconcile pass. Its writes update its snapshot, so later phases see their results."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from ..clients.dynamo import Conflict
from ..context import Context
from ..disks.record import Disk, Key
from ..pods.objects import Pod
from ..reservations.record import Reservation
from ..reservations.store import Change
from ..scheduling.snapshot import Snapshot

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclass
class ReconcilePass:
    context: Context
    snapshot: Snapshot
    deadline: float
    unreadable: dict[str, Reservation] = field(default_factory=dict)
    """The unfinished rows that are too damaged to act on. Their pods and disks are left alone."""
    disks: dict[Key, Disk] = field(default_factory=dict)
    """The disks that this pass has read."""
    errors: list[str] = field(default_factory=list)
    requeue_soon: bool = False
    """Work is in progress, so the next pass should run in seconds rather than at the next minute."""

    def attempt(self, description: str, action: Callable[[], object]) -> bool:
        """Runs an action and returns whether it succeeded. A failure is logged and left for a later pass to retry."""
        try:
            if self.context.now() < self.deadline:
                action()
                return True
        except Conflict:
            _log.info("Lost a race to %s", description)
        except Exception:
            _log.exception("Could not %s", description)
            self.errors.append(description)
            return False
        self.requeue_soon = True
        return False

    def attempt_each(self, description: Callable[[T], str], action: Callable[[T], object], items: Iterable[T]) -> bool:
        """Attempts an action on independent items in parallel, and returns whether all succeeded."""
        calls = [partial(self.attempt, description(item), partial(action, item)) for item in items]
        return all(self.context.in_parallel(calls))

    def save(self, changes: Sequence[Change], unchanged: Iterable[str] = ()) -> list[Reservation]:
        saved = self.context.store.save_all(changes, unchanged)
        self.snapshot.rows.update({row.reservation_id: row for row in saved})
        return saved

    def record_pod(self, pod: Pod) -> Pod:
        self.snapshot.pods[pod.name] = pod
        return pod

    def delete(self, pod: Pod, grace_seconds: int | None = None) -> None:
        deadline = self.context.cluster.delete(pod, grace_seconds)
        self.record_pod(replace(pod, deletion_timestamp=deadline, ready=False))


def describe_action(verb: str) -> Callable[[Sequence[Reservation]], str]:
    """Describes an action on a group for the log, with an id that `debug --logs` can search for."""
    return lambda group: f"{verb} {group[0].reservation_id}"
