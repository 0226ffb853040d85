"""EC2's scheduled events and status checks."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .aws import paged

# The other two checks concern users' own volumes and applications, and Auto Scaling does not act on them either.
_CHECKS = {"SystemStatus": "system", "InstanceStatus": "instance", "PerformanceStatus": "performance"}
# EC2 lists an event for up to a week after it is over, and says so only in its description.
_OVER = ("[Completed]", "[Canceled]")


@dataclass
class InstanceStatuses:
    events: dict[str, tuple[float, str]] = field(default_factory=dict)
    """By instance id: the earliest start and the code of its next event."""
    failed_checks: dict[str, str] = field(default_factory=dict)


def read_statuses(ec2: Any, instances: Collection[str], now: float) -> InstanceStatuses:
    """Lists the whole region, since a call takes only 100 ids, and fails if any of them is gone."""
    found = InstanceStatuses()
    for status in paged(ec2, "describe_instance_status", "InstanceStatuses", MaxResults=1000):
        if (instance := status["InstanceId"]) not in instances:
            continue
        if events := [(e["NotBefore"].timestamp(), e["Code"]) for e in status.get("Events", ()) if _pending(e, now)]:
            found.events[instance] = min(events)
        if failed := [name for key, name in _CHECKS.items() if status.get(key, {}).get("Status") == "impaired"]:
            found.failed_checks[instance] = failed[0]
    return found


def _pending(event: dict[str, Any], now: float) -> bool:
    """The description can lag by an hour, so an event whose window has closed is over too."""
    closed = "NotAfter" in event and event["NotAfter"].timestamp() < now
    return "NotBefore" in event and not (closed or event.get("Description", "").startswith(_OVER))
