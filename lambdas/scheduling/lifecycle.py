"""Decides when a reservation ends or is requeued, and the status that its user sees meanwhile."""

from dataclasses import replace

from ...spec import podstate
from ..manifest import CLAIM_TIMEOUT_SECONDS
from ..pods import evictions
from ..pods.objects import Node, Pod
from ..reservations.record import LIVE, WAITING, Reservation, Status
from ..times import HOUR, MINUTE, format_utc
from .snapshot import Snapshot, complete
from .timeouts import POD_SCHEDULING_TIMEOUT

ERROR_TTL = 10
_QUEUE_TIMEOUT = 48 * HOUR
_PREPARING_TIMEOUT = HOUR
_INCOMPLETE_GROUP_TIMEOUT = 10 * MINUTE
_ABANDONED_CLAIM_TIMEOUT = CLAIM_TIMEOUT_SECONDS + 2
_MAX_RESTARTS = 5
_MAX_START_ATTEMPTS = 3
_WARNING_MINUTES = (5, 15, 30)
_PREEMPTED = "Spot preempted: AWS took the machine back. Nothing is restarted."
_BLOCK_ENDED = "Its capacity block is ending, and AWS takes the machine back."
_GPU_FAULT = (
    "This machine has a fault ({}), and results from its GPUs may be wrong. "
    "Your reservation goes on, but save your work and reserve again: you will get another machine."
)


def end_reason(row: Reservation, snapshot: Snapshot) -> tuple[Status, str] | None:
    if row.status in WAITING:
        message = f"Waited {_QUEUE_TIMEOUT // HOUR} hours in the queue without starting."
        return (Status.CANCELLED, message) if snapshot.now - row.created_at > _QUEUE_TIMEOUT else None
    pod = snapshot.pod_of(row)
    if row.status is Status.PREPARING:
        reason = _failed_start(row, pod, snapshot.now)
        return (Status.FAILED, reason) if reason else None
    return _end_of_active(row, pod, snapshot) if row.status is Status.ACTIVE else None


def _failed_start(row: Reservation, pod: Pod | None, now: float) -> str | None:
    elapsed = now - (row.preparing_at or row.created_at)
    if row.direct_claim:
        return (
            "The claim was interrupted; the client asks again by itself."
            if elapsed > _ABANDONED_CLAIM_TIMEOUT
            else None
        )
    status_message = f" {pod.status_message}".rstrip() if pod else ""
    if elapsed > _PREPARING_TIMEOUT:
        return f"The pod was not ready after an hour.{status_message}"
    if pod and not row.warm_start and not pod.ready and (pod.finished or pod.restarts >= _MAX_RESTARTS):
        return f"The pod failed to start.{status_message}"
    return None


def _end_of_active(row: Reservation, pod: Pod | None, snapshot: Snapshot) -> tuple[Status, str] | None:
    node = snapshot.node_of(row)
    until = snapshot.usable_until(node) if node else row.usable_until
    lost = pod is None or pod.deletion_timestamp is not None or pod.finished
    if until and snapshot.now >= until:
        return Status.EXPIRED, _BLOCK_ENDED
    if row.expires_at and snapshot.now >= row.expires_at + podstate.OVERTIME_SECONDS:
        return Status.EXPIRED, "Its time is up."
    if row.on_spot and (lost if node is None else snapshot.interrupted(node) and (lost or not node.ready)):
        return Status.FAILED, _PREEMPTED
    if not lost:
        return None
    if node is None:
        return Status.FAILED, f"Its machine, {row.node_name}, is gone."
    if pod and (pod.finished or pod.status_message):
        return Status.FAILED, evictions.disk_reason(pod) or f"The pod ended. {pod.status_message}".rstrip()
    return Status.EXPIRED, "The pod was deleted."


def group_end_reason(group: list[Reservation], now: float) -> tuple[Status, str] | None:
    """Returns the final status and reason of a group's unfinished members, since a group ends as a whole."""
    for member in group:
        if member.status not in LIVE:
            return member.status, f"Ended with its group: {member.failure_reason or member.status}"
    shapes = {(row.gpu_type, row.gpu_count, row.total_nodes, row.spot) for row in group}
    if len(shapes) > 1 or len({row.node_index for row in group}) < len(group):
        return Status.FAILED, "The requests of this group disagree about its type, size or ranks."
    overdue = all(row.status in WAITING and now - row.created_at > _INCOMPLETE_GROUP_TIMEOUT for row in group)
    if overdue and not complete(group):
        return Status.FAILED, f"Only {len(group)} of the group's {group[0].total_nodes} requests arrived."
    return None


def requeue_reason(row: Reservation, snapshot: Snapshot) -> str | None:
    """Returns why a preparing reservation cannot start where it was admitted, if it cannot."""
    pod, node = snapshot.pod_of(row), snapshot.node_of(row)
    if pod and pod.deletion_timestamp is not None:
        return "its pod was deleted"
    if pod and not pod.warm and pod.reservation_id != row.reservation_id:
        return "someone else took its pod"
    if row.warm_start and not (pod and pod.ready):
        return "its warm pod went away"
    usable = node and (snapshot.is_schedulable(node) or (pod and pod.scheduled and node.ready))
    if node is None or not usable or snapshot.interrupted(node):
        return "its machine went out of service"
    if pod and not pod.scheduled and snapshot.now - pod.created_at > POD_SCHEDULING_TIMEOUT:
        return f"its pod could not be scheduled. {pod.status_message}".rstrip()
    return None


def requeued(row: Reservation, reason: str, now: float) -> Reservation:
    """Losing a warm pod to a direct claim is normal, and does not count as a failed start."""
    failed_starts = row.failed_starts + (not row.warm_start)
    if failed_starts >= _MAX_START_ATTEMPTS:
        return row.ended(Status.FAILED, f"Could not start in {_MAX_START_ATTEMPTS} tries: {reason}", now)
    return replace(
        row,
        status=Status.QUEUED,
        failed_starts=failed_starts,
        current_detailed_status=f"Back in the queue: {reason}",
        pod_name=None,
        warm_start=False,
        preparing_at=None,
        usable_until=None,
        yields_to=None,
    )


def progress(pod: Pod) -> str:
    if pod.ready:
        return "Waiting for the group's other pods"
    if not pod.scheduled:
        return "Scheduling the pod"
    if pod.waiting_reason in ("ContainerCreating", "PodInitializing"):
        return "Pulling the image and starting the pod"
    return f"{pod.waiting_reason}: {pod.status_message}" if pod.waiting_reason else "Waiting for sshd"


def with_pod_status(row: Reservation, pod: Pod, snapshot: Snapshot) -> Reservation:
    """Returns an active row updated from its pod, its node and the clock."""
    node = snapshot.node_of(row)
    row = replace(row, usable_until=snapshot.usable_until(node) if node else row.usable_until)
    if pod.oom_at and pod.oom_at > (row.last_oom_at or 0):
        row = replace(row, oom_count=(row.oom_count or 0) + 1, last_oom_at=pod.oom_at, oom_container=podstate.CONTAINER)
    if node and snapshot.interrupted(node):
        return row.warned("AWS is taking this spot machine back within two minutes. Save your work now.")
    return _with_warning(row, node, snapshot.now)


def _with_warning(row: Reservation, node: Node | None, now: float) -> Reservation:
    """A row holds only one warning, so the one about the earliest end wins."""
    if row.reclaim_at:
        return row.warned(idle_warning(row.reclaim_at))
    end = min(row.expiry(now), row.usable_until or float("inf"))
    if minutes := next((minutes for minutes in _WARNING_MINUTES if end - now <= minutes * MINUTE), None):
        advice = _BLOCK_ENDED if end == row.usable_until else "Extend it with: gpu-dev edit --extend HOURS"
        return row.warned(f"Ends within {minutes} minutes, at {format_utc(end)}. {advice}", end != row.usable_until)
    return row.warned(_GPU_FAULT.format(node.fault) if node and node.fault else None)


def idle_warning(reclaim_at: float) -> str:
    advice = "To keep it, use a GPU or type in an SSH session."
    return f"This reservation is idle while others wait, and ends at {format_utc(reclaim_at)}. {advice}"
