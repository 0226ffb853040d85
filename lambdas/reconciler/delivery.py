"""Writes to a pod again until its agent confirms the desired state.

When several pods of a node change together, the kubelet can refill a downward API volume from a stale copy of the pod,
and it looks again only 60 to 90 s later. Any further change to the pod makes it look at once.
"""

from functools import partial

from ...spec import podstate
from ..pods import agent_log
from ..pods.objects import Pod
from .reconcile_pass import ReconcilePass

# By then the kubelet has looked again by itself. An agent from an earlier release never confirms.
_FOLLOW_UP_SECONDS = 90


def confirm(run: ReconcilePass) -> None:
    run.attempt_each(lambda pod: f"confirm the state of {pod.reservation_id}", partial(_confirm, run), _pending(run))


def follow_up(run: ReconcilePass) -> None:
    recent = run.snapshot.now - _FOLLOW_UP_SECONDS
    run.requeue_soon |= any((pod.unconfirmed_since or 0) > recent for pod in _pending(run))


def _pending(run: ReconcilePass) -> list[Pod]:
    reachable = {node.name for node in run.snapshot.nodes.values() if node.ready}
    pods = run.snapshot.pods.values()
    return [pod for pod in pods if pod.unconfirmed_since and pod.deletion_timestamp is None and pod.node in reachable]


def _confirm(run: ReconcilePass, pod: Pod) -> None:
    cluster, row = run.context.cluster, run.snapshot.rows.get(pod.reservation_id or "")
    has_agent = not (row and row.preserve_entrypoint)
    run.record_pod(cluster.write_again(pod) if has_agent and not _is_applied(run, pod) else cluster.confirm(pod))


def _is_applied(run: ReconcilePass, pod: Pod) -> bool:
    entry = agent_log.last(run.context.cluster, pod, podstate.APPLIED_EVENT) or {}
    return entry.get("checksum") == podstate.checksum(pod.desired)
