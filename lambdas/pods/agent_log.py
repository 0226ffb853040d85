"""Reads what a pod's agent has logged. The user has root in the pod, so none of it is trusted."""

import json
from dataclasses import dataclass

from ...spec import podstate
from ..clients.kubernetes import Object
from .cluster import Cluster
from .objects import Pod

_MAX_BYTES = 2 << 20
_MAX_TOPICS = 20
_MAX_KILLS = 10**6


@dataclass(frozen=True)
class Report:
    ok: bool
    message: str
    kills: int = 0


def last(cluster: Cluster, pod: Pod | str, event: str) -> Object | None:
    """Returns the newest entry for that event in the log's tail."""
    return last_of_each(cluster, pod, event).get(event)


def last_of_each(cluster: Cluster, pod: Pod | str, *events: str) -> dict[str, Object]:
    """Like `last`, for several events with one read."""
    found: dict[str, Object] = {}
    for line in reversed((cluster.log(pod, podstate.STATUS_WITHIN_LINES, _MAX_BYTES) or "").split("\n")):
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(entry, dict) and entry.get("event") in events:
            found.setdefault(entry["event"], entry)
            if len(found) == len(events):
                break
    return found


def reports(cluster: Cluster, pod: Pod | str) -> dict[str, Report]:
    """Returns the agent's latest reports, by topic."""
    logged = (last(cluster, pod, podstate.STATUS_EVENT) or {}).get("reports")
    found = {}
    for topic, report in list(logged.items() if isinstance(logged, dict) else ())[:_MAX_TOPICS]:
        match report:
            case {"ok": bool(ok), "message": str(message)}:
                kills = report.get("kills")
                text = "".join(character if character.isprintable() else " " for character in message[:300])
                found[topic] = Report(ok, text, kills if type(kills) is int and 0 < kills < _MAX_KILLS else 0)
    return found
