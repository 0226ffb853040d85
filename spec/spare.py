"""When an elastic pool keeps empty nodes ready, and how many."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache

DAY_MINUTES = 24 * 60
WEEK_HOURS = 7 * 24
EVERY_DAY = tuple(range(7))
DEFAULT_TIME_ZONE = "UTC"
# Nodes are requested this long before a window opens, so that they are ready when it does.
LEAD_MINUTES = 10

# Prices use a fixed week in which no clock changes, so that a plan is the same on any day.
_TYPICAL_WEEK = datetime(2026, 1, 12, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Window:
    """A weekly period by the local clock, which it follows through daylight saving time."""

    nodes: int
    days: tuple[int, ...] = EVERY_DAY
    """The days on which it opens. Monday is 0."""
    start: int = 0
    """Minutes after midnight."""
    end: int = DAY_MINUTES
    """Minutes after the same midnight, so more than a day if it closes on the next."""
    time_zone: str = DEFAULT_TIME_ZONE

    @property
    def always(self) -> bool:
        return self.days == EVERY_DAY and self.end - self.start == DAY_MINUTES

    def is_open(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, _zone(self.time_zone))
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if minute < self.start:
            day, minute = (day - 1) % 7, minute + DAY_MINUTES
        return day in self.days and minute < self.end


def wanted(windows: Sequence[Window], now: float) -> int:
    """Returns how many empty nodes to keep now. Where windows overlap, the largest applies."""
    ahead = range(0, LEAD_MINUTES * 60 + 1, 60)
    return max((each.nodes for each in windows if any(each.is_open(now + seconds) for seconds in ahead)), default=0)


def weekly_node_hours(windows: Sequence[Window], min_size: int) -> float:
    """Returns what an unused pool runs in a week, beyond its minimum size."""
    minutes = range(WEEK_HOURS * 60 if windows else 0)
    return sum(max(0, wanted(windows, _TYPICAL_WEEK + 60 * minute) - min_size) for minute in minutes) / 60


@cache
def _zone(name: str) -> tzinfo:
    if name == DEFAULT_TIME_ZONE:
        return UTC
    # Imported here because the claim function loads this module with the settings, and needs no time zone.
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)
