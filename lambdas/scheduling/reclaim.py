"""Decides which idle reservations to end so that waiting requests can start."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from .admission import Group, admit
from .capacity import capacity
from .snapshot import Snapshot


def select_victims(snapshot: Snapshot, idle: Sequence[Group], waiting: Collection[str]) -> list[Group]:
    """Returns a minimal set that unblocks the same requests. It simulates admission, so none is ended needlessly.

    `waiting` holds the id of each request's first row. Already warned groups are preferred, then the oldest.
    """
    saving = {name for name, pod in snapshot.pods.items() if (pod.stop_deadline or 0) > snapshot.now}
    if saving:
        # A request that only waits for an ended reservation to save needs no further victim.
        snapshot = replace(snapshot, pods={name: pod for name, pod in snapshot.pods.items() if name not in saving})
        waiting = set(waiting) - {start[0].row.reservation_id for start in admit(snapshot, capacity(snapshot)).starts}
    chosen = list(idle)
    unblocked = _would_start(snapshot, chosen, waiting)
    for group in sorted(idle, key=lambda group: (bool(group[0].reclaim_at), -group[0].created_at)):
        rest = [other for other in chosen if other is not group]
        if (without := _would_start(snapshot, rest, waiting)) >= unblocked:
            chosen, unblocked = rest, without
    return chosen if unblocked else []


def _would_start(snapshot: Snapshot, ended: Sequence[Group], waiting: Collection[str]) -> set[str]:
    """Returns the requests that could start once `ended` are gone, except those of the same owners."""
    if not ended:
        return set()
    ids = {row.reservation_id for group in ended for row in group}
    after = replace(
        snapshot,
        rows={key: row for key, row in snapshot.rows.items() if key not in ids},
        pods={name: pod for name, pod in snapshot.pods.items() if pod.reservation_id not in ids},
    )
    owners = {group[0].user_id for group in ended}
    firsts = [placements[0].row for placements in admit(after, capacity(after)).starts]
    return {row.reservation_id for row in firsts if row.reservation_id in waiting and row.user_id not in owners}
