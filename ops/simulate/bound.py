"""A lower bound on the elastic bill: the nodes that the running work needs at each moment, if it could move freely.

It assumes no boot time, no idle time and no limit on a pool's size, so no placement of the same work can go below it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...lambdas.reservations.request import units_of
from ...lambdas.times import HOUR
from ...spec import catalogue
from ...spec.settings import PoolSettings, Settings
from .bill import paid_nodes
from .cloud import end_of
from .results import Outcome


class Bound(NamedTuple):
    node_hours: float
    usd: float
    unpriced: set[tuple[str, str]]
    """By region and instance type."""


def least(settings: Settings, outcomes: Iterable[Outcome], start: float) -> Bound:
    """Returns a region's least elastic node-hours and dollars."""
    changes: dict[str, dict[float, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for each in outcomes:
        if each.started is not None:
            name, units = each.request.type, max(1, each.request.gpus)
            by_time = changes[catalogue.node_type(name).name]
            by_time[start + each.started][name] += units
            by_time[start + each.ended][name] -= units
    node_hours = usd = 0.0
    unpriced: set[str] = set()
    for machine_type, by_time in changes.items():
        pools = [pool for pool in settings.pools if pool.machine_type == machine_type]
        supplies = {name: _Supply(name, pools) for pool in pools for name in units_of(pool)}
        used: Counter[str] = Counter()
        for first, last in pairwise(sorted({*by_time, *filter(math.isfinite, map(end_of, pools))})):
            used.update(by_time[first])
            # One node can serve whole GPUs and slices at once, so their needs do not add up.
            needs = [supplies[name].needed(units, first) for name, units in used.items()]
            node_hours += max((nodes for nodes, _ in needs), default=0) * (last - first) / HOUR
            usd += max((price for _, price in needs), default=0) * (last - first) / HOUR
        unpriced.update(name for supply in supplies.values() for name in supply.unpriced)
    return Bound(node_hours, usd, {(settings.region, name) for name in unpriced})


class _Supply:
    """The pools' units of one type."""

    def __init__(self, name: str, pools: Sequence[PoolSettings]) -> None:
        self._pools = [(pool, units) for pool in pools if (units := units_of(pool).get(name))]
        self._offers = [
            (units, choice)
            for pool, units in self._pools
            if paid_nodes(pool, math.inf) < pool.max_size
            for choice in pool.choices
        ]
        self._cheapest = [0.0]
        """By number of units: the hourly price of the cheapest nodes that have as many."""
        self.unpriced: set[str] = set()
        """The instance types with no price, once any elastic node has been needed."""

    def needed(self, units: int, moment: float) -> tuple[int, float]:
        """Returns the fewest elastic nodes, and the lowest hourly price, at which that many units can be in use."""
        missing = units - sum(paid_nodes(pool, moment) * size for pool, size in self._pools)
        if missing <= 0:
            return 0, 0
        for count in range(len(self._cheapest), missing + 1):
            self.unpriced = {choice.name for _, choice in self._offers if choice.usd_per_hour is None}
            prices = ((each.usd_per_hour or 0) + self._cheapest[max(0, count - size)] for size, each in self._offers)
            self._cheapest.append(min(prices))
        return math.ceil(missing / max(size for size, _ in self._offers)), self._cheapest[missing]
