"""Decides which instances are idle, and which of them to terminate."""

from ...spec import catalogue, names
from ...spec.settings import Market, PoolSettings
from ..clients.pools import Instance
from ..pods.objects import Pod
from ..reservations.record import Reservation
from ..reservations.request import fits, units_of
from ..times import MINUTE
from .admission import Wait
from .capacity import matches
from .growth import launch_stage
from .snapshot import Snapshot, block_of

# A pod that takes longer to stop is on a dead node, or in a hung driver or mount.
_STUCK_TERMINATING_TIMEOUT = 10 * MINUTE


def _stuck_terminating(pod: Pod, now: float) -> bool:
    return pod.deletion_timestamp is not None and now - pod.deletion_timestamp > _STUCK_TERMINATING_TIMEOUT


def busy_instances(snapshot: Snapshot) -> set[str]:
    """Returns the instances with a reservation or other GPU work. Terminating pods count unless they are stuck."""
    devices = {names.GPU_RESOURCE, *(part.resource for part in catalogue.SLICES.values())}
    used = {row.node_name for row in snapshot.owners().values()} | {
        pod.node
        for pod in snapshot.pods.values()
        if pod.state != names.WARM_POD and (pod.state or devices & pod.requests.keys())
        if not pod.finished and not _stuck_terminating(pod, snapshot.now)
    }
    busy = {node.instance_id for node in snapshot.nodes.values() if node.name in used}
    if used - {None} - snapshot.nodes.keys():
        # A pod is on a node that was not listed, so any instance without a known node could be running it.
        instances = {each.id for group in snapshot.groups.values() for each in group.instances}
        busy |= instances - snapshot.nodes_by_instance().keys()
    return busy


def idle_since(snapshot: Snapshot, busy: set[str]) -> dict[str, float]:
    known = snapshot.nodes_by_instance()
    return {
        instance.id: snapshot.persisted.idle_since.get(instance.id, snapshot.now)
        for group in snapshot.groups.values()
        for instance in group.instances
        if instance.id not in busy and (group.min_size < group.max_size or instance.id not in known)
    }


def shrink(snapshot: Snapshot, waits: list[Wait]) -> list[str]:
    """Returns the instances to terminate, longest idle first, down to each pool's minimum."""
    nodes, idle_since = snapshot.nodes_by_instance(), snapshot.persisted.idle_since
    waiting = [wait.group[0] for wait in waits if wait.needs_capacity]
    stuck = {pod.node for pod in snapshot.pods.values() if not pod.finished and _stuck_terminating(pod, snapshot.now)}

    def removable(pool: PoolSettings, instance: Instance, demand: list[Reservation]) -> bool:
        node = nodes.get(instance.id)
        if block_of(pool):
            return node is not None and snapshot.outside_pool_block(node)
        if snapshot.now - idle_since[instance.id] < snapshot.settings.limits.idle_node_minutes * MINUTE:
            return False
        if node and node.ready and (units := node.units) and (snapshot.is_schedulable(node) or node.retiring_since):
            # Use the actual allocatable, or a node with a failed GPU would block its replacement in a full pool.
            needed = any(fits(row, units.get(row.gpu_type, 0)) and matches(node.labels, row) for row in demand)
            return node.name in stuck or not needed
        return not (demand and launch_stage(instance, node, snapshot))

    removed = []
    for group in snapshot.groups.values():
        if (surplus := group.desired - group.min_size) > 0:
            pool, units = group.pool, units_of(group.pool)
            fitting = (row for row in waiting if fits(row, units.get(row.gpu_type, 0)))
            demand = [row for row in fitting if row.spot or pool.market is not Market.SPOT]
            idle = [i.id for i in group.instances if i.in_service and i.id in idle_since and removable(pool, i, demand)]
            removed += sorted(idle, key=lambda each: (idle_since[each], each))[:surplus]
    return removed
