"""Ends the reservations that are over."""

from dataclasses import replace
from functools import partial

from ..pods import custom
from ..reservations.record import LIVE, Reservation, Status
from ..scheduling import lifecycle
from . import backlog
from .reconcile_pass import ReconcilePass, describe_action


def end_reservations(run: ReconcilePass) -> None:
    backlog.observe(run)
    live = [group for group in run.snapshot.by_group() if any(row.status in LIVE for row in group)]
    due = [group for group in live if _first_ending(run, group) or _group_ending(run, group)]
    if run.attempt_each(describe_action("end"), partial(_end, run), due):
        run.snapshot.persisted.endings_checked_at = run.snapshot.now


def _group_ending(run: ReconcilePass, group: list[Reservation]) -> lifecycle.End | None:
    return lifecycle.group_end_reason(group, run.snapshot.now, run.snapshot.requests_delayed)


def _first_ending(run: ReconcilePass, group: list[Reservation]) -> tuple[Reservation, lifecycle.End] | None:
    for row in group:
        pod = run.snapshot.pod_of(row)
        if found := custom.end_reason(row, pod, run.snapshot.now) or lifecycle.end_reason(row, run.snapshot):
            return row, lifecycle.End(*found)
    return None


def _end(run: ReconcilePass, group: list[Reservation]) -> None:
    now = run.snapshot.now
    if first := _first_ending(run, group):
        row, (status, message, reason) = first
        ended = row.ended(status, message, now, reason)
        if (status is Status.FAILED or row.preserve_entrypoint) and (pod := run.snapshot.pod_of(row)):
            ended = replace(ended, pod_logs=run.context.cluster.last_lines(pod))
        # Conditional on the expiry, so that a concurrent extension either wins or is refused, and is never lost.
        run.save([(row, ended)], ["expires_at"])
        group = [run.snapshot.rows[member.reservation_id] for member in group]
    if group_ending := _group_ending(run, group):
        status, message, reason = group_ending
        for row in group:
            if row.status in LIVE:
                row_status = Status.FAILED if status is Status.EXPIRED and row.status is not Status.ACTIVE else status
                run.save([(row, row.ended(row_status, message, now, reason))])
