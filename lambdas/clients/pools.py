"""The AWS side of the node pools: Auto Scaling groups, capacity blocks and spot prices."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from botocore.exceptions import ClientError

from ...spec.autoscaling import active_instances
from ...spec.settings import PoolSettings, Settings
from .aws import Aws, error_code, paged

_NAMES_PER_CALL = 50
_MAX_LAUNCH = 100
MAX_MESSAGE = 200
# EC2's codes for a shortage, and its messages, since a scaling activity often has no code.
_SOLD_OUT = re.compile(
    "InsufficientInstanceCapacity|UnfulfillableCapacity|ReservationCapacityExceeded"
    "|do not have sufficient .* capacity|no Spot capacity available"
)


@dataclass(frozen=True)
class Instance:
    id: str
    in_service: bool
    protected: bool
    instance_type: str = ""
    zone: str = ""
    """The zone's id, if Auto Scaling gave it."""


@dataclass(frozen=True)
class Group:
    pool: PoolSettings
    desired: int
    min_size: int
    max_size: int
    instances: tuple[Instance, ...]
    """The instances that are pending or in service."""

    @property
    def missing(self) -> int:
        return max(0, self.desired - len(self.instances))


@dataclass(frozen=True)
class Launch:
    """Instances to launch in one zone of a pool. Each that starts raises the desired capacity. None is retried."""

    pool: PoolSettings
    zone: str
    count: int


@dataclass(frozen=True)
class LaunchFailure:
    at: float
    message: str
    sold_out: tuple[str, ...] = ()
    """The zones where AWS has none of the pool's instance types. A quota or a bad template names no zone."""


@dataclass(frozen=True)
class Block:
    state: str
    ends: float | None

    @property
    def active(self) -> bool:
        return self.state == "active"


def read_block(ec2: Any, block_id: str) -> Block | None:
    try:
        reply = ec2.describe_capacity_reservations(CapacityReservationIds=[block_id])
    except ClientError as error:
        if error_code(error) == "InvalidCapacityReservationId.NotFound":
            return None
        raise
    found = reply["CapacityReservations"][0]
    return Block(found["State"], found["EndDate"].timestamp() if "EndDate" in found else None)


class Pools:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws = aws
        self._settings = settings

    def groups(self) -> dict[str, Group]:
        pools = {self._name(pool): pool for pool in self._settings.pools}
        groups = {}
        for names in _chunks(list(pools)):
            query = {"AutoScalingGroupNames": names}
            for found in paged(self._aws["autoscaling"], "describe_auto_scaling_groups", "AutoScalingGroups", **query):
                instances = tuple(map(_instance, active_instances(found)))
                pool = pools[found["AutoScalingGroupName"]]
                groups[pool.name] = Group(pool, found["DesiredCapacity"], found["MinSize"], found["MaxSize"], instances)
        return groups

    def block(self, block_id: str) -> Block | None:
        return read_block(self._aws["ec2"], block_id)

    def failed_launch(self, pool: PoolSettings) -> LaunchFailure | None:
        """Returns the group's latest activity, if it failed."""
        reply = self._aws["autoscaling"].describe_scaling_activities(
            AutoScalingGroupName=self._name(pool), MaxRecords=2 * len(pool.zones)
        )
        if not (failed := list(takewhile(_failed, reply["Activities"]))):
            return None
        # Auto Scaling tries one zone after another, and names each in a way that differs by account.
        short = takewhile(lambda activity: _SOLD_OUT.search(activity.get("StatusMessage", "")), failed)
        tried = {json.loads(activity.get("Details") or "{}").get("Availability Zone") for activity in short}
        at, message = failed[0]["StartTime"].timestamp(), failed[0].get("StatusMessage", "")[:MAX_MESSAGE]
        return LaunchFailure(at, message, pool.zones if len(tried) >= len(pool.zones) else ())

    def spot_prices(self, instance_types: Sequence[str], now: float) -> dict[str, float]:
        """Returns each instance type's hourly price in dollars, in its cheapest zone."""
        start = datetime.fromtimestamp(now, UTC)
        query = {"InstanceTypes": instance_types, "ProductDescriptions": ["Linux/UNIX"], "StartTime": start}
        prices: dict[str, float] = {}
        for entry in paged(self._aws["ec2"], "describe_spot_price_history", "SpotPriceHistory", **query):
            price = float(entry["SpotPrice"])
            prices[entry["InstanceType"]] = min(price, prices.get(entry["InstanceType"], price))
        return prices

    def resize(self, pool: PoolSettings, desired: int) -> None:
        self._aws["autoscaling"].set_desired_capacity(AutoScalingGroupName=self._name(pool), DesiredCapacity=desired)

    def launch(self, launch: Launch, now: float) -> LaunchFailure | None:
        """Returns the failure if fewer started than were asked for. An error may be for a type that was skipped."""
        reply = self._aws["autoscaling"].launch_instances(
            AutoScalingGroupName=self._name(launch.pool),
            RequestedCapacity=min(launch.count, _MAX_LAUNCH),
            AvailabilityZoneIds=[launch.zone],
            RetryStrategy="none",
            ClientToken=uuid.uuid4().hex,
        )
        started = sum(len(each["InstanceIds"]) for each in reply.get("Instances", ()))
        errors = [f"{each.get('ErrorCode')} - {each.get('ErrorMessage')}" for each in reply.get("Errors", ())]
        if started >= launch.count or not errors:
            return None
        # A zone that does not offer one of the types says Unsupported, which is no reason to avoid the other zones.
        sold_out = next(filter(_SOLD_OUT.search, errors), None)
        return LaunchFailure(now, (sold_out or errors[0])[:MAX_MESSAGE], (launch.zone,) if sold_out else ())

    def protect(self, pool: PoolSettings, ids: Sequence[str], protected: bool) -> None:
        for chunk in _chunks(ids):
            self._aws["autoscaling"].set_instance_protection(
                AutoScalingGroupName=self._name(pool), InstanceIds=chunk, ProtectedFromScaleIn=protected
            )

    def remove(self, instance_id: str, replace: bool = False) -> None:
        self._aws["autoscaling"].terminate_instance_in_auto_scaling_group(
            InstanceId=instance_id, ShouldDecrementDesiredCapacity=not replace
        )

    def _name(self, pool: PoolSettings) -> str:
        return self._settings.names.group(pool.name)


def _instance(found: dict[str, Any]) -> Instance:
    in_service, zone = found["LifecycleState"] == "InService", found.get("AvailabilityZoneId", "")
    return Instance(found["InstanceId"], in_service, found["ProtectedFromScaleIn"], found.get("InstanceType", ""), zone)


def _failed(activity: dict[str, Any]) -> bool:
    return activity["StatusCode"] in ("Failed", "Cancelled")


def _chunks(names: Sequence[str]) -> list[Sequence[str]]:
    return [names[start : start + _NAMES_PER_CALL] for start in range(0, len(names), _NAMES_PER_CALL)]
