"""Times are epoch seconds in the code, and ISO 8601 in rows and pods."""

from datetime import UTC, datetime

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR


def iso(moment: float) -> str:
    """Formats as UTC ending in +00:00, the only form that every part of the client parses correctly."""
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def epoch(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def epoch_or_none(text: object) -> float | None:
    """Parses a stored time. Returns None for anything that is not a plausible one."""
    try:
        moment = epoch(text) if isinstance(text, str) else -1
    except ValueError:
        return None
    return moment if 0 <= moment < 10**10 else None


def format_utc(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")
