"""Ranks nodes by what more work on them would add to the bill."""

from collections import defaultdict
from functools import cached_property
from itertools import chain

from ...spec import names
from ...spec.settings import Market
from .capacity import Capacity, NodeCapacity
from .snapshot import Snapshot

_PREPAID = (Market.RESERVATION, Market.CAPACITY_BLOCK)


class NodeCosts:
    """Follows `capacity` as work is placed on it."""

    def __init__(self, snapshot: Snapshot, capacity: Capacity) -> None:
        self._snapshot = snapshot
        self._capacity = capacity

    def is_elastic(self, host: NodeCapacity) -> bool:
        """Whether the node's bill would stop once it had emptied."""
        return host.node.name in self._elastic

    def busy_until(self, host: NodeCapacity) -> float:
        """When the node's last reservation expires, of whichever type, or now if it has none."""
        return max(self._snapshot.now, *[each.releases[-1] for each in self._by_node[host.node.name]])

    def added_seconds(self, host: NodeCapacity, end: float) -> float:
        """How much longer the node is billed if it takes work that lasts until `end`."""
        return max(0, end - self.busy_until(host)) if self.is_elastic(host) else 0

    @cached_property
    def _by_node(self) -> dict[str, list[NodeCapacity]]:
        by_node = defaultdict(list)
        for host in chain(*self._capacity.values()):
            by_node[host.node.name].append(host)
        return by_node

    @cached_property
    def _elastic(self) -> set[str]:
        """A pool's `min` is not particular nodes. It is taken to be those that would be the last to empty."""
        minimums = {pool.name: pool.min_size for pool in self._snapshot.settings.pools if pool.min_size < pool.max_size}
        by_pool = defaultdict(list)
        for host, *_ in self._by_node.values():
            if host.node.pool in minimums and host.node.labels.get(names.MARKET_LABEL) not in _PREPAID:
                by_pool[host.node.pool].append(host)
        elastic = set()
        for pool, hosts in by_pool.items():
            if minimums[pool]:
                hosts.sort(key=self.busy_until, reverse=True)
            elastic.update([host.node.name for host in hosts[minimums[pool] :]])
        return elastic
