"""Decides everything that one pass does to the pools. The reconciler and the simulator only carry it out."""

from dataclasses import dataclass

from . import faults, idle_nodes, launch_history, pool_operations
from .admission import Wait
from .capacity import Capacity
from .growth import Growth, grow
from .snapshot import Snapshot


@dataclass(frozen=True)
class Scaling:
    growth: Growth
    busy: set[str]
    """The instances to protect from scale-in."""
    removals: dict[str, bool]
    """The instances to terminate after resizing, each with whether Auto Scaling should replace it."""


def plan_scaling(snapshot: Snapshot, capacity: Capacity, waits: list[Wait]) -> Scaling:
    """Takes the capacity and waits that admission left, and updates `snapshot.persisted`."""
    busy = idle_nodes.busy_instances(snapshot)
    snapshot.persisted.idle_since = idle_nodes.idle_since(snapshot, busy)
    launch_history.update(snapshot)
    growth = grow(snapshot, capacity, waits)
    removals = dict.fromkeys(idle_nodes.shrink(snapshot, capacity, waits, growth.kept), False)
    removals |= pool_operations.instances_to_remove(snapshot, busy, removals)
    if snapshot.settings.monitoring.replace_faulty_nodes:
        removals |= faults.instances_to_remove(snapshot, busy, removals)
    # These were counted against the old size, so a pool that is resized keeps them until the next pass.
    resized = {each.id for name in growth.sizes for each in snapshot.groups[name].instances}
    return Scaling(growth, busy, {each: replace for each, replace in removals.items() if each not in resized})
