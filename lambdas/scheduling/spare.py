"""Decides which empty instances are a pool's spare nodes."""

from collections.abc import Collection

from ...spec import spare
from ...spec.settings import PoolSettings
from ..clients.pools import Group
from .snapshot import Snapshot


def wanted(snapshot: Snapshot, pool: PoolSettings) -> int:
    """Returns how many empty nodes the pool should have now. None is kept while nobody could use it."""
    if not pool.spare or snapshot.drained(pool.name) or pool.machine_type in snapshot.settings.maintenance:
        return 0
    return spare.wanted(pool.spare, snapshot.now)


def instances(snapshot: Snapshot, group: Group, starting: Collection[str], taken: Collection[str]) -> list[str]:
    """Returns up to `wanted` empty instances that are usable or `starting`, and not `taken` by waiting work.

    Those that `min` keeps count too. The longest idle go first, so a node that was just freed gets its usual idle time.
    """
    if not (count := wanted(snapshot, group.pool)):
        return []
    nodes, since = snapshot.nodes_by_instance(), snapshot.persisted.idle_since
    stuck = {pod.node for pod in snapshot.pods.values() if not pod.finished and snapshot.stuck_terminating(pod)}

    def usable(instance: str) -> bool:
        node = nodes.get(instance)
        return (
            node is not None
            and node.name not in stuck
            and snapshot.is_initialized(node)
            and snapshot.is_schedulable(node)
        )

    empty = [each.id for each in group.instances if each.id in since and each.id not in taken]
    found = [each for each in empty if each in starting or usable(each)]
    return sorted(found, key=lambda each: (each in starting, since[each], each))[:count]
