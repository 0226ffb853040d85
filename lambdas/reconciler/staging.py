"""Keeps a job's reservation from becoming active until all of its pods have staged its source."""

from dataclasses import replace

from ...spec.podstate import SOURCE_TOPIC
from ..pods import agent_log
from ..pods.objects import Pod
from ..reservations.record import Reservation, Status
from .reconcile_pass import ReconcilePass


def ensure_staged(run: ReconcilePass, members: list[tuple[Reservation, Pod]]) -> bool:
    """Returns whether the group may become active. Fails it if any pod could not stage the tree."""
    reports = [agent_log.reports(run.context.cluster, pod).get(SOURCE_TOPIC) for row, pod in members if row.needs_tree]
    if failure := next((report for report in reports if report and not report.ok), None):
        run.save([(row, row.ended(Status.FAILED, failure.message, run.snapshot.now)) for row, _ in members])
        run.requeue_soon = True
    elif not all(reports):
        status = f"Staging {members[0][0].ref or 'the source tree'}"
        run.save([(row, replace(row, current_detailed_status=status)) for row, _ in members])
    return not failure and all(reports)
