"""Decides which warm pods to delete, and where to add new ones."""

from collections import defaultdict
from itertools import chain

from ..pods.objects import Pod
from ..pods.template import warm_revision
from ..times import HOUR, MINUTE
from .capacity import Capacity, NodeCapacity
from .snapshot import Snapshot
from .timeouts import POD_SCHEDULING_TIMEOUT, POD_START_TIMEOUT

_MAX_AGE = 12 * HOUR


def removals(snapshot: Snapshot, capacity: Capacity) -> list[Pod]:
    owners = snapshot.owners()
    eligible = {pod.name: host for host in filter(_allows_warm, chain(*capacity.values())) for pod in host.warm}
    removed, by_type = [], defaultdict(list)
    for pod in snapshot.pods.values():
        if pod.warm and pod.name not in owners:
            if pod.name in eligible and not _stuck(pod, snapshot.now):
                by_type[pod.gpu_type or ""].append(pod)
            else:
                removed.append(pod)

    for gpu_type, pods in by_type.items():
        outdated = {pod.name for pod in pods if _outdated(pod, eligible[pod.name], snapshot)}
        pods.sort(key=lambda pod: (not pod.ready, pod.name in outdated, -pod.created_at, pod.name))
        target = snapshot.settings.warm_pool.get(gpu_type, 0)
        kept = pods[:target]
        removed += pods[target:]
        # Replace one pod at a time, once the last replacement is ready, so that a broken image costs only one pod.
        settled = all(pod.ready and snapshot.now - pod.created_at >= MINUTE for pod in kept if pod.name not in outdated)
        below_target = len(kept) < target and any(host.empty > 0 for host in capacity[gpu_type] if _allows_warm(host))
        if settled and not below_target and not any(pod.gpu_type == gpu_type for pod in removed):
            removed += [pod for pod in kept if pod.name in outdated][-1:]
    return removed


def additions(snapshot: Snapshot, capacity: Capacity) -> list[tuple[str, NodeCapacity]]:
    """Pods that are still starting count towards the target. New ones go on the fullest nodes."""
    added = []
    for gpu_type, target in sorted(snapshot.settings.warm_pool.items()):
        hosts = capacity.get(gpu_type, [])
        missing = target - sum(len(host.warm) for host in hosts)
        eligible = filter(_allows_warm, hosts)
        for host in sorted(eligible, key=lambda host: (host.profiling, host.usable_until is not None, host.empty)):
            count = max(0, min(missing, host.empty - host.saving))
            added += [(gpu_type, host)] * count
            missing -= count
    return added


def _allows_warm(host: NodeCapacity) -> bool:
    """A direct claim bypasses admission, so warm pods must stay off the nodes that admission would not use."""
    return not host.spot and host.held_for is None


def _stuck(pod: Pod, now: float) -> bool:
    return not pod.ready and now - pod.created_at > (POD_START_TIMEOUT if pod.scheduled else POD_SCHEDULING_TIMEOUT)


def _outdated(pod: Pod, host: NodeCapacity, snapshot: Snapshot) -> bool:
    revision = warm_revision(pod.gpu_type or "", host.node, host.usable_until, snapshot.settings)
    return pod.revision != revision or snapshot.now - pod.created_at > _MAX_AGE
