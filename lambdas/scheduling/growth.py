"""Decides which pools to grow, and by how much, for the requests that wait."""

from collections import Counter
from dataclasses import dataclass, field

from ...spec.node_labels import guaranteed_labels
from ...spec.settings import Market, PoolSettings
from ..clients.pools import Group, Instance, Launch
from ..pods.objects import Node, finishes_in_time
from ..reservations.record import Reservation
from ..reservations.request import pools_for, units_of
from .admission import Wait
from .capacity import Capacity, matches, wants_profiling
from .snapshot import Snapshot, block_of
from .timeouts import NODE_START_TIMEOUT

_MARKET_PREFERENCE = (Market.CAPACITY_BLOCK, Market.RESERVATION, Market.ON_DEMAND, Market.SPOT)


@dataclass
class Growth:
    sizes: dict[str, int] = field(default_factory=dict)
    """The new desired capacity of each pool that changes."""
    launches: list[Launch] = field(default_factory=list)
    """Made after the sizes are set."""
    kept: set[str] = field(default_factory=set)
    """The instances, idle or still starting, on which waiting work will start soon."""
    progress: dict[str, str] = field(default_factory=dict)
    """The launch stage for each request that a new node will serve, by the id of its first row."""
    refusals: list[tuple[list[Reservation], str]] = field(default_factory=list)


@dataclass
class _PendingNode:
    """A node that is launching, or is about to be requested."""

    pool: PoolSettings
    free: dict[str, int]
    stage: str
    instance_id: str = ""


def grow(snapshot: Snapshot, capacity: Capacity, waits: list[Wait]) -> Growth:
    planner, growth = _Planner(snapshot, capacity), Growth()
    for wait in waits:
        row = wait.group[0]
        if not wait.needs_capacity:
            continue
        if pending := planner.plan_group(wait.group) if len(wait.group) > 1 else planner.plan_single(row):
            growth.progress[row.reservation_id] = pending.stage
        elif len(wait.group) > 1 and not planner.fits_in_one_zone(wait.group):
            wanted = f"{len(wait.group)} {row.gpu_type} machines of one instance type"
            reason = f"No zone can have {wanted}. An admin can give the pool one zone, or more nodes."
            growth.refusals.append((wait.group, reason))
    for name, group in snapshot.groups.items():
        size = _size(group, planner.requested[name], snapshot)
        if group.min_size < group.max_size and size != group.desired:
            growth.sizes[name] = size
    growth.kept = planner.kept - {""}
    return growth


def _size(group: Group, requested: int, snapshot: Snapshot) -> int:
    running = len(group.instances)
    if group.pool.market is Market.CAPACITY_BLOCK:
        until = snapshot.usable_until(group.pool)
        if until and snapshot.now >= until:
            return group.min_size
        # A block is prepaid, so all of it runs. Whatever its reported state, running instances are left alone.
        active = snapshot.active_blocks.get(block_of(group.pool) or "")
        return group.desired if active is None else group.max_size if active else min(group.desired, running)
    # With no demand this only cancels launches that have not happened, so it terminates no instance.
    return max(group.min_size, running + requested if requested else min(group.desired, running))


class _Planner:
    def __init__(self, snapshot: Snapshot, capacity: Capacity) -> None:
        self._snapshot = snapshot
        self._capacity = capacity
        self.kept: set[str] = set()
        self.requested: Counter[str] = Counter()
        nodes = snapshot.nodes_by_instance()
        self._pending = [
            _PendingNode(group.pool, dict(units_of(group.pool)), stage, instance.id)
            for group in snapshot.groups.values()
            for instance in group.instances
            if (stage := launch_stage(instance, nodes.get(instance.id), snapshot))
        ]

    def plan_single(self, row: Reservation) -> _PendingNode | None:
        pools = self._pools(row)
        found = next(iter(self._pending_that_fit(row, pools)), None)
        if found is None and (pool := next((pool for pool in pools if self._headroom(pool)), None)):
            found = self._request_node(pool)
        if found:
            found.free[row.gpu_type] -= row.units
            self.kept.add(found.instance_id)
        return found

    def plan_group(self, group: list[Reservation]) -> _PendingNode | None:
        """Uses only single-zone pools, because Auto Scaling spreads any other pool's launches over its zones."""
        row = group[0]
        pools = [pool for pool in self._pools(row) if len(pool.zones) == 1]
        for place in dict.fromkeys((pool.zones[0], pool.instance_type) for pool in pools):
            local = [pool for pool in pools if (pool.zones[0], pool.instance_type) == place]
            idle = [
                host.node.instance_id
                for host in self._capacity.get(row.gpu_type, ())
                if host.free == host.total == row.units
                and (host.node.zone, host.node.instance_type) == place
                and host.suits(row)
                and finishes_in_time(host.usable_until, self._snapshot.now, row.seconds)
                and host.node.instance_id not in self.kept
            ][: len(group) - 1]
            pending = self._pending_that_fit(row, local)[: len(group) - len(idle)]
            missing = len(group) - len(idle) - len(pending)
            slots = [pool for pool in local for _ in range(self._headroom(pool))]
            if missing <= len(slots):
                self.kept.update(idle, (node.instance_id for node in pending))
                pending += [self._request_node(pool) for pool in slots[:missing]]
                for node in pending:
                    node.free[row.gpu_type] = 0
                return pending[-1]
        return None

    def fits_in_one_zone(self, group: list[Reservation]) -> bool:
        """Whether one zone could ever have enough nodes of one instance type."""
        max_size: Counter[tuple[str, str]] = Counter()
        for pool in pools_for(group[0], self._snapshot.settings):
            # A node gets its zone label shortly after it joins.
            nodes = [node for node in self._snapshot.nodes.values() if node.pool == pool.name and node.zone]
            found = self._snapshot.groups.get(pool.name)
            unplaced = pool.max_size if len(pool.zones) == 1 or found is None else found.desired
            # A node from before the pool's instance type changed counts as either, since it may be replaced.
            max_size.update(
                (node.zone, kind) for node in nodes for kind in {node.instance_type, pool.instance_type} if kind
            )
            max_size.update({(zone, pool.instance_type): max(0, unplaced - len(nodes)) for zone in pool.zones})
        return max(max_size.values(), default=0) >= len(group)

    def _pools(self, row: Reservation) -> list[PoolSettings]:
        """Returns the eligible pools, best first. Pools with a recent launch failure come last."""
        snapshot = self._snapshot
        return sorted(
            (
                pool
                for pool in pools_for(row, snapshot.settings)
                if not snapshot.drained(pool.name)
                if matches(guaranteed_labels(pool, snapshot.settings.region), row)
                and finishes_in_time(snapshot.usable_until(pool), snapshot.now, row.seconds)
            ),
            key=lambda pool: (
                snapshot.persisted.failed_launches.get(pool.name, (0, ""))[0],
                pool.profiling != wants_profiling(row),
                pool.min_size < pool.max_size,
                _MARKET_PREFERENCE.index(pool.market),
                pool.name,
            ),
        )

    def _pending_that_fit(self, row: Reservation, pools: list[PoolSettings]) -> list[_PendingNode]:
        usable, gpu_type, units = {pool.name for pool in pools}, row.gpu_type, row.units
        return [node for node in self._pending if node.pool.name in usable and node.free[gpu_type] >= units]

    def _headroom(self, pool: PoolSettings) -> int:
        return max(0, headroom(self._snapshot, pool) - self.requested[pool.name])

    def _request_node(self, pool: PoolSettings) -> _PendingNode:
        self.requested[pool.name] += 1
        stage = f"{'Spot instance' if pool.market is Market.SPOT else 'Instance'} requested ({pool.instance_type})"
        if failure := self._snapshot.persisted.failed_launches.get(pool.name):
            stage += f", but none could start in {', '.join(pool.zones)}. Still trying. AWS says: {failure[1]}"
        self._pending.append(_PendingNode(pool, dict(units_of(pool)), stage))
        return self._pending[-1]


def headroom(snapshot: Snapshot, pool: PoolSettings) -> int:
    """Returns how many more instances the pool may be asked for now."""
    group, block = snapshot.groups.get(pool.name), block_of(pool)
    if group is None or snapshot.drained(pool.name) or (block and not snapshot.active_blocks.get(block)):
        return 0
    return max(0, group.max_size - len(group.instances))


def launch_stage(instance: Instance, node: Node | None, snapshot: Snapshot) -> str | None:
    """Returns None once the node is usable or has failed. The client maps each text's last word to a step number."""
    if node is None:
        waited = snapshot.now - snapshot.persisted.idle_since.get(instance.id, snapshot.now)
        return None if waited > NODE_START_TIMEOUT else "Node joining" if instance.in_service else "Instance launching"
    if snapshot.is_initialized(node) or node.retiring_since or snapshot.interrupted(node):
        return None
    return "Drivers installing, node initializing" if snapshot.now - node.created_at < NODE_START_TIMEOUT else None
