"""The geometry of a time chart. Its SVG is stretched to any width, so the labels are HTML, placed by percentages."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from ...lambdas.times import DAY, HOUR, MINUTE

COLUMNS = 500
HEIGHT = 200

Points = Sequence[tuple[float, float]]
"""Times in order, each with a value."""

_TIME_STEPS = (*(n * MINUTE for n in (5, 15, 30)), *(n * HOUR for n in (1, 2, 3, 6, 12)), *(n * DAY for n in (1, 2)))
_MAX_TIME_TICKS = 9


def peaks(steps: Points, seconds: float) -> list[float]:
    """The highest value in each column, however briefly it held. A value holds until the next point."""
    columns = [0.0] * COLUMNS
    for (start, value), (end, _) in pairwise([*steps, (seconds, 0)]):
        first = min(int(start / seconds * COLUMNS), COLUMNS - 1)
        for index in range(first, min(max(first + 1, math.ceil(end / seconds * COLUMNS)), COLUMNS)):
            columns[index] = max(columns[index], value)
    return columns


def means(steps: Points, seconds: float) -> list[float]:
    """The mean of each column, weighted by time."""
    columns = [0.0] * COLUMNS
    for (start, value), (end, _) in pairwise([*steps, (seconds, 0)]):
        left, right = start / seconds * COLUMNS, end / seconds * COLUMNS
        for index in range(int(left), min(math.ceil(right), COLUMNS)):
            columns[index] += value * (min(right, index + 1) - max(left, index))
    return columns


def interpolated(points: Points, seconds: float) -> list[float]:
    """The value at each column's end, of a quantity that changes linearly between the points."""
    columns: list[float] = []
    for (start, low), (end, high) in pairwise(points):
        while len(columns) < COLUMNS and (time := (len(columns) + 1) * seconds / COLUMNS) < end:
            columns.append(low + (high - low) * (time - start) / (end - start))
    return columns + [points[-1][1]] * (COLUMNS - len(columns))


def running_total(changes: Iterable[tuple[float, float]]) -> Points:
    """Adds up changes. Those at the same time count as one, so that a handover is no peak."""
    total, steps = 0.0, {0.0: 0.0}
    for time, change in sorted(changes):
        total += change
        steps[time] = max(0, round(total, 6))
    return list(steps.items())


@dataclass(frozen=True)
class Series:
    label: str
    style: str
    """Its CSS classes: `area` or `line`, and a colour."""
    columns: Sequence[float]
    stepped: bool = True

    def path(self, top: float) -> str:
        heights = [f"{HEIGHT * (1 - value / top):.1f}" for value in self.columns]
        if self.stepped:
            changes = (f"H{x}V{y}" for x, (last, y) in enumerate(pairwise(heights), 1) if y != last)
            outline = f"M0 {heights[0]}{''.join(changes)}H{COLUMNS}"
        else:
            outline = f"M0 {HEIGHT}L{' '.join(f'{x} {y}' for x, y in enumerate(heights, 1))}"
        return f"{outline}V{HEIGHT}H0Z" if "area" in self.style else outline


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    series: Sequence[Series]
    unit: str = ""
    at_least: float = 1
    """Lets two charts share a scale."""

    @property
    def levels(self) -> list[float]:
        """The values of the grid lines: round numbers from 0 to just above the highest value."""
        highest = max(1, self.at_least, *(max(each.columns) for each in self.series))
        power = 10 ** max(0, math.floor(math.log10(highest / 4)))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5 >= highest)
        return [step * index for index in range(math.ceil(highest / step) + 1)]

    def label(self, level: float) -> str:
        size, suffix = (1e6, "M") if self.levels[1] >= 1e6 else (1e3, "k") if self.levels[1] >= 1e3 else (1, "")
        return f"{self.unit}{level / size:,.0f}{suffix if level else ''}"


def time_ticks(start: float, seconds: float, dated: bool) -> list[tuple[float, str]]:
    """Round times in UTC, each as a percentage of the width and a label."""
    weeks = math.ceil(seconds / _MAX_TIME_TICKS / (7 * DAY)) * 7 * DAY
    step = next((each for each in _TIME_STEPS if seconds / each <= _MAX_TIME_TICKS), weeks)
    grid = min(step, DAY)
    ticks = []
    for time in range(math.ceil(start / grid) * grid, int(start + 0.96 * seconds), step):
        moment = datetime.fromtimestamp(time, UTC)
        day = f"{moment:%b} {moment.day}" if dated else f"Day {(time - start) // DAY + 1:.0f}"
        ticks.append((100 * (time - start) / seconds, f"{moment:%H:%M}" if time % DAY else day))
    return ticks
