"""Adds up what was in use, waiting and billed over time."""

from collections import defaultdict
from collections.abc import Iterable

from ...lambdas.times import HOUR
from .bill import Period
from .cloud import Machine
from .results import Outcome, Sample

_IN_USE, _GPUS, _WAITING, _NODES, _USD_AN_HOUR = _SERIES = range(5)


def samples(
    outcomes: Iterable[Outcome], machines: Iterable[Machine], periods: Iterable[Period], start: float, end: float
) -> list[Sample]:
    length = end - start
    steps: dict[float, list[float]] = defaultdict(lambda: [0.0] * len(_SERIES))

    def add(series: int, amount: float, first: float, last: float) -> None:
        if amount and first < min(last, length):
            steps[first][series] += amount
            if last <= length:
                steps[last][series] -= amount

    for each in outcomes:
        # Through the epoch and back, as the other times came, or rounding would show a wait that there was not.
        arrived = start + each.request.time - start
        add(_WAITING, 1, arrived, each.ended if each.started is None else each.started)
        if each.started is not None:
            add(_IN_USE, each.gpus, each.started, each.ended)
    for machine in machines:
        add(_GPUS, machine.choice.instance.gpus, machine.joins - start, machine.ends - start)
    for period in periods:
        add(_NODES, len(period.elastic), period.start - start, period.end - start)
        add(_USD_AN_HOUR, sum(period.elastic), period.start - start, period.end - start)

    found, levels, usd, previous = [], [0.0] * len(_SERIES), 0.0, 0.0
    for time in sorted({0.0, length, *steps}):
        usd += round(levels[_USD_AN_HOUR], 6) * (time - previous) / HOUR
        levels, previous = [level + step for level, step in zip(levels, steps[time], strict=True)], time
        in_use = abs(round(levels[_IN_USE], 6))
        found.append(Sample(time, in_use, levels[_GPUS], round(levels[_WAITING]), round(levels[_NODES]), usd))
    return found
