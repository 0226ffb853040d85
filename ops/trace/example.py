"""Generates a made-up workload: working days, a few heavy users, and many short jobs beside some long ones."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...lambdas.times import DAY, HOUR
from ..simulate.inputs import Request

_HOURS = (1, 2, 4, 8, 12, 24)
_WEEKEND_SHARE = 0.2


@dataclass(frozen=True)
class Demand:
    """What a team asks of one machine type."""

    region: str
    type: str
    users: Sequence[str]
    """The busiest first."""
    per_day: float
    """Requests on a working day, on average."""
    sizes: Mapping[int, float]
    """How often each number of GPUs is asked for, relative to the others."""
    median_hours: float = 1.5


_PRETRAINING, _EVALS, _KERNELS = ("ann", "bob", "cy", "dee"), ("eli", "fay", "gus"), ("hal", "ida", "jo")
PROD = (
    Demand("us-east-2", "h100", _PRETRAINING, 34, {1: 5, 2: 3, 4: 4, 8: 5, 16: 2}, median_hours=3),
    Demand("us-east-2", "b200", _KERNELS, 16, {1: 5, 2: 2, 4: 2, 8: 2}, median_hours=2),
    Demand("us-east-2", "a100", _EVALS, 10, {1: 4, 2: 2, 4: 2, 8: 1}),
    Demand("us-east-2", "l4", _EVALS + _KERNELS, 16, {1: 8, 2: 1, 4: 1}, median_hours=1),
    Demand("us-east-1", "h100", _PRETRAINING, 3, {4: 1, 8: 2}),
)
"""The demand behind stacks/prod.trace.csv, which is a week of it."""


def generate(demands: Sequence[Demand], days: int, seed: int = 0) -> list[Request]:
    """Returns requests in order of time, from a Monday's midnight. The same arguments give the same requests."""
    chance = random.Random(seed)
    requests = [_request(each, time, chance) for each in demands for time in _arrivals(each.per_day, days, chance)]
    return sorted(requests, key=lambda request: request.time)


def _arrivals(per_day: float, days: int, chance: random.Random) -> Iterator[int]:
    """A Poisson process, thinned by a rate that peaks at 14:00 and is nil at 02:00."""
    time = 0.0
    while (time := time + chance.expovariate(2 * per_day / DAY)) < days * DAY:
        rate = (1 + math.cos(2 * math.pi * (time - 14 * HOUR) / DAY)) / 2
        if chance.random() < rate * (_WEEKEND_SHARE if time // DAY % 7 >= 5 else 1):
            yield int(time)


def _request(demand: Demand, time: int, chance: random.Random) -> Request:
    (user,) = chance.choices(demand.users, [1 / rank for rank in range(1, len(demand.users) + 1)])
    (gpus,) = chance.choices(list(demand.sizes), list(demand.sizes.values()))
    needed = max(0.1, round(chance.lognormvariate(math.log(demand.median_hours), 1), 2))
    hours = next((each for each in _HOURS if each >= needed), _HOURS[-1])
    return Request(time, user, demand.region, demand.type, gpus, hours, needed if needed < hours else None)
