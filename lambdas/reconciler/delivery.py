"""Writes to a pod again until its agent confirms the desired state.

When several pods of a node change together, the kubelet can refill a downward API volume from a stale copy of the pod,
and it looks again only 60 to 90 s later. Any further change to the pod makes it look at once.
"""

from functools import partial

from ...spec import podstate
from ..clients.outages import Unavailable
from ..pods import agent_log
from ..pods.objects import Pod
from ..reservations.record import Status
from .reconcile_pass import ReconcilePass

# By then the kubelet has looked again by itself.
_FOLLOW_UP_SECONDS = 90


def confirm(run: ReconcilePass) -> None:
    run.attempt_each(lambda pod: f"confirm the state of {pod.reservation_id}", partial(_confirm, run), _pending(run))


def follow_up(run: ReconcilePass) -> None:
    run.requeue_soon |= any(_is_recent(run, pod) for pod in _pending(run))
    # A claim wakes the reconciler before it patches its pod, so this pass may have listed the pod too early.
    pods = (run.snapshot.pod_of(row) for row in run.snapshot.rows.values() if row.status is Status.ACTIVE)
    run.requeue_soon |= any(pod and pod.warm for pod in pods)


def _pending(run: ReconcilePass) -> list[Pod]:
    reachable = {node.name for node in run.snapshot.nodes.values() if node.ready}
    pods = run.snapshot.pods.values()
    return [pod for pod in pods if pod.unconfirmed_since and pod.deletion_timestamp is None and pod.node in reachable]


def _confirm(run: ReconcilePass, pod: Pod) -> None:
    cluster, row = run.context.cluster, run.snapshot.rows.get(pod.reservation_id or "")
    has_agent = not (row and row.preserve_entrypoint)
    awaited = has_agent and (pod.confirmation_due_since or _is_recent(run, pod))
    run.record_pod(cluster.write_again(pod) if awaited and not _is_applied(run, pod) else cluster.confirm(pod))


def _is_recent(run: ReconcilePass, pod: Pod) -> bool:
    return run.snapshot.now - (pod.unconfirmed_since or 0) < _FOLLOW_UP_SECONDS


def _is_applied(run: ReconcilePass, pod: Pod) -> bool:
    try:
        entry = agent_log.last(run.context.cluster, pod, podstate.APPLIED_EVENT) or {}
    except Unavailable:  # Its kubelet may still deliver a change.
        return False
    return entry.get("checksum") == podstate.checksum(pod.desired)
