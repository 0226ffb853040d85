"""The `spare` setting of a pool, with its days, hours and time zones as people write them."""

import re
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

from pydantic import model_validator

from ..spare import DAY_MINUTES, DEFAULT_TIME_ZONE, Window
from . import values as v
from .errors import show
from .model import Model

MAX_WINDOWS = 20

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_SETS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
_DASH = re.compile(r"\s*[-\N{EN DASH}\N{EM DASH}]\s*|\s+to\s+")
_TIME = re.compile(r"([0-9]{1,2})(?:[:.]?([0-5][0-9]))?\s*(am|pm)?")
# In the database, but without the daylight saving time that people mean by them.
_MISLEADING_ZONES = ("EST", "MST")


def _as_text(value: object) -> str:
    return _DASH.sub("-", str(value).strip().lower())


def _days(value: object) -> tuple[int, ...]:
    written = ",".join(map(_as_text, value if isinstance(value, list | tuple) else [value]))
    days: set[int] = set()
    for part in re.split(r"[,\s]+", written.strip(", ")):
        ends = [_day(word) for word in _DAY_SETS.get(part, part).split("-")]
        if len(ends) > 2 or -1 in ends:
            raise ValueError(f"{show(value)} is not days of the week; write mon-fri, or a list such as [mon, wed, sat]")
        days.update((ends[0] + offset) % 7 for offset in range((ends[-1] - ends[0]) % 7 + 1))
    return tuple(sorted(days))


def _day(word: str) -> int:
    return next((number for number, name in enumerate(_DAYS) if len(word) >= 3 and name.startswith(word)), -1)


def _days_text(value: object) -> str:
    return ",".join(_DAYS[day][:3] for day in _days(value))


def _hours(value: object) -> tuple[int, int]:
    first, _, last = _as_text(value).partition("-")
    start, end = _minutes(first), _minutes(last)
    if start is None or end is None or start == DAY_MINUTES:
        raise ValueError(f'{show(value)} is not a range of hours such as "08:00-19:00"')
    if start == end:
        raise ValueError(f"{show(value)} ends when it starts; for whole days, remove hours")
    # Read by the 24-hour clock, 9-5 and 1-5pm would be billed for half a day too many.
    twelve_hour = [text.endswith("m") for text in (first, last)]
    if twelve_hour[0] != twelve_hour[1] or (end < start < 13 * 60 and not (any(twelve_hour) or last.startswith("0"))):
        raise ValueError(f'{show(value)} can be read in two ways; use the 24-hour clock, as in "09:00-17:00"')
    return start, end if end > start else end + DAY_MINUTES


def _minutes(text: str) -> int | None:
    if not (found := _TIME.fullmatch(text)):
        return None
    hour, minute = int(found[1]), int(found[2] or 0)
    if found[3]:
        return (hour % 12 + 12 * (found[3] == "pm")) * 60 + minute if 1 <= hour <= 12 else None
    return hour * 60 + minute if hour * 60 + minute <= DAY_MINUTES else None


def _hours_text(value: object) -> str:
    start, end = _hours(value)
    return "-".join(f"{each // 60:02}:{each % 60:02}" for each in (start, end - DAY_MINUTES * (end > DAY_MINUTES)))


@cache
def _time_zones() -> dict[str, str]:
    """By lower-case name. They come from the package that the Lambda archive copies, never from this machine."""
    listed = files("tzdata").joinpath("zones").read_text().split()
    return {name.lower(): name for name in listed if name not in _MISLEADING_ZONES}


def _time_zone(value: object) -> str:
    zones, written = _time_zones(), str(value).strip().lower().replace(" ", "_")
    if written in zones:
        return zones[written]
    close = [key for key in zones if key.endswith(f"/{written}")] or get_close_matches(written, zones, 1, 0.85)
    fix = f"did you mean {zones[close[0]]}?" if close else "give a place, such as America/New_York or Europe/Berlin"
    raise ValueError(f"{show(value)} is not a time zone; {fix}")


class Spare(Model):
    """Empty nodes that an elastic pool keeps ready, always or at certain times. A number alone means always."""

    nodes: v.Nodes
    """The number of empty nodes. Each that is used is replaced, up to the pool's maximum size."""
    days: Annotated[str, v.Parsed(_days_text, type=["string", "array"])] = "mon-sun"
    """The days on which the period starts, such as `mon-fri` or `[mon, wed]`."""
    hours: Annotated[str, v.Parsed(_hours_text)] = "00:00-24:00"
    """The period of each day, such as `"08:00-19:00"`. It may run past midnight, as `"22:00-06:00"` does."""
    time_zone: Annotated[str, v.Parsed(_time_zone)] = DEFAULT_TIME_ZONE
    """The IANA time zone of `days` and `hours`, such as `America/New_York`."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, spare: Any) -> Any:
        if isinstance(spare, dict | Spare):
            return spare
        try:
            return {"nodes": v.integer(0, v.MAX_NODES).parse(spare)}
        except ValueError as error:
            raise ValueError(f"{error}; give a number of nodes, or {{nodes: 2, days: mon-fri}}") from None

    def __str__(self) -> str:
        if self.window.always:
            return f"{self.nodes} always"
        return f"{self.nodes} on {self.days}, {self.hours} {self.time_zone}"

    @property
    def window(self) -> Window:
        return Window(self.nodes, _days(self.days), *_hours(self.hours), self.time_zone)
