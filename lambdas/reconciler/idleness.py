"""Warns, then ends, reservations that are idle while others wait. Missing data counts as busy."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import compress

from ...spec.podstate import ACTIVITY_EVENT, ACTIVITY_EVERY_SECONDS, EndReason
from ..monitoring import prometheus
from ..pods import agent_log
from ..reservations.record import Reservation, Status
from ..scheduling import lifecycle, reclaim
from ..scheduling.admission import Group, Wait
from ..scheduling.snapshot import Snapshot
from ..times import MINUTE, epoch
from . import running
from .reconcile_pass import ReconcilePass, describe_action

# Just under the schedule's minute, so that every scheduled pass checks.
_CHECK_INTERVAL = 50
_MAX_REPORT_AGE = ACTIVITY_EVERY_SECONDS + MINUTE
_log = logging.getLogger(__name__)


def reclaim_idle(run: ReconcilePass, waits: list[Wait], provisioning: Collection[str]) -> None:
    """`provisioning` holds the requests that a new node will serve. Makes no remote call if nobody is waiting."""
    snapshot = run.snapshot
    minutes = snapshot.settings.monitoring.idle_minutes
    served_soon = () if snapshot.persisted.failed_launches else provisioning
    firsts = (wait.group[0] for wait in waits if wait.needs_capacity)
    waiting = {row.reservation_id for row in firsts if not row.verify_run}.difference(served_soon)
    active = snapshot.groups_in(Status.ACTIVE)
    chosen: list[Group] = []
    if minutes and waiting:
        if snapshot.now - snapshot.persisted.idleness_read_at < _CHECK_INTERVAL:
            return
        snapshot.persisted.idleness_read_at = snapshot.now
        run.attempt("check for idle reservations", lambda: chosen.extend(_choose(run, active, waiting, minutes)))
    cancelled = [group for group in active if group not in chosen and any(row.reclaim_at for row in group)]
    run.attempt_each(
        describe_action("keep"),
        lambda group: run.save([(row, replace(row, reclaim_at=None)) for row in group]),
        cancelled,
    )
    run.attempt_each(describe_action("reclaim"), partial(_reclaim, run), chosen)
    if cancelled or chosen:
        running.sync(run)


def _choose(run: ReconcilePass, active: list[Group], waiting: set[str], minutes: int) -> list[Group]:
    snapshot, seconds = run.snapshot, minutes * MINUTE
    groups = [group for group in active if all(_reclaimable(row, snapshot, seconds) for row in group)]
    if not groups:
        return []
    try:
        idle = prometheus.idle_gpus(run.context.send, seconds)
    except prometheus.NoData as error:
        _log.warning("No reservation counts as idle, because the Prometheus query failed: %s", error)
        return []
    groups = [group for group in groups if all(idle[row.pod_name or ""] == row.gpu_count for row in group)]
    ssh_idle = run.context.in_parallel([partial(_ssh_idle, run, group, seconds) for group in groups])
    return reclaim.select_victims(snapshot, list(compress(groups, ssh_idle)), waiting)


def _reclaimable(row: Reservation, snapshot: Snapshot, seconds: int) -> bool:
    """Excludes new reservations, whose GPUs' idle time predates them, and those that would expire first anyway."""
    end = row.reclaim_at or snapshot.now + snapshot.settings.monitoring.warning_minutes * MINUTE
    old_enough = snapshot.now - (row.launched_at or snapshot.now) >= seconds
    return old_enough and row.gpu_count > 0 and row.pod_name in snapshot.pods and end < row.expiry(snapshot.now)


def _ssh_idle(run: ReconcilePass, group: Group, seconds: int) -> bool:
    now = run.snapshot.now
    for row in group:
        report = agent_log.last(run.context.cluster, run.snapshot.pods[row.pod_name or ""], ACTIVITY_EVENT) or {}
        try:
            if abs(now - epoch(report["time"])) > _MAX_REPORT_AGE or not now - report["used_at"] >= seconds:
                return False
        except (KeyError, OverflowError, TypeError, ValueError):
            return False
    return True


def _reclaim(run: ReconcilePass, group: Group) -> None:
    snapshot, settings = run.snapshot, run.snapshot.settings.monitoring
    end = group[0].reclaim_at
    # The notice period starts again until every pod has received the warning.
    if not end or not all(_has_warning(row, snapshot) for row in group):
        end = int(snapshot.now + settings.warning_minutes * MINUTE)  # A row would round a float.
        run.save([(row, replace(row, reclaim_at=end).warned(lifecycle.idle_warning(end))) for row in group])
    elif snapshot.now >= end:
        reason = f"Its GPUs and SSH were idle for over {settings.idle_minutes} minutes while others waited."
        ended = (row.ended(Status.EXPIRED, reason, snapshot.now, EndReason.IDLE) for row in group)
        run.save([(row, replace(new, reclaim_at=None)) for row, new in zip(group, ended, strict=True)])
        run.requeue_soon = True


def _has_warning(row: Reservation, snapshot: Snapshot) -> bool:
    pod = snapshot.pods[row.pod_name or ""]
    desired = pod.desired_state
    # What this pass wrote cannot be confirmed yet.
    lost = pod.confirmation_due_since and snapshot.now - pod.confirmation_due_since >= 1
    return desired is not None and desired.warning == row.warning and not lost
