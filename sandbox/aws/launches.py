"""Auto Scaling's launches. One that EC2 refuses becomes a failed activity, and is tried again."""

import json
import re
import threading
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from moto.autoscaling.models import FakeAutoScalingGroup
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import MetadataOptions

from .calls import Call, Handler, Hooks, find, handles, require
from .moto_api import Json
from .quotas import ON_DEMAND_VCPUS, SPOT_VCPUS, Quota, Quotas
from .service_roles import AUTO_SCALING, ServiceLinkedRoles

RETRY_SECONDS = 5.0
_KEPT_ACTIVITIES = 100
_VCPU_LIMIT = (
    "You have requested more vCPU capacity than your current vCPU limit of {limit:g} allows for the instance bucket "
    "that the specified instance type belongs to. Please visit http://aws.amazon.com/contact-us/ec2-request to request "
    "an adjustment to this limit."
)
_SOLD_OUT = "We currently do not have sufficient {} capacity in the Availability Zone you requested ({})."
_INVALID = "ValidationError"
_Refusal = tuple[str, str]
"""EC2's error code and message."""
_moto_launch = FakeAutoScalingGroup.replace_autoscaling_group_instances


def _launch_through_backend(group: Any, count: int, tags: dict[str, str]) -> None:
    """moto launches from deep inside many operations. Accounts that the sandbox does not serve have no `launch`."""
    getattr(group.autoscaling_backend, "launch", _moto_launch)(group, count, tags)


setattr(FakeAutoScalingGroup, "replace_autoscaling_group_instances", _launch_through_backend)  # noqa: B010


class _Narrowed:
    """A group with one type and one subnet. moto would launch the template's type, in the group's first subnet."""

    def __init__(self, group: Any, instance_type: str, subnet: Any) -> None:
        self._group, self.instance_type = group, instance_type
        self.vpc_zone_identifier, self.availability_zones = subnet.id, [subnet.availability_zone]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


class Launches:
    """Intercepts the operations that can launch instances."""

    def __init__(self, quotas: Quotas, roles: ServiceLinkedRoles, hooks: Hooks) -> None:
        self._quotas, self._roles, self._hooks = quotas, roles, hooks
        self._activities: dict[tuple[str, str], list[Json]] = defaultdict(list)
        self._retries: dict[tuple[str, str], threading.Timer] = {}
        self.sold_out: set[tuple[str, str]] = set()
        """The instance types that EC2 has none of, each with a zone id."""

    def stop(self) -> None:
        for timer in self._retries.copy().values():
            timer.cancel()

    @handles("autoscaling", "CreateAutoScalingGroup")
    def create(self, call: Call, proceed: Handler) -> Json:
        call.backend("autoscaling").launch = partial(self._launch, call)
        return proceed(call)

    @handles("autoscaling", "DeleteAutoScalingGroup")
    def delete(self, call: Call, proceed: Handler) -> Json:
        result = proceed(call)
        self._activities.pop((call.region, call["AutoScalingGroupName"]), None)
        return result

    @handles("autoscaling", "DescribeScalingActivities")
    def activities(self, call: Call, proceed: Handler) -> Json:
        newest_first = self._activities[call.region, call.get("AutoScalingGroupName")]
        return {"Activities": newest_first[: call.get("MaxRecords")]}

    @handles("autoscaling", "LaunchInstances")
    def launch_instances(self, call: Call, proceed: Handler) -> Json:
        """Launches at once in one zone, as many as EC2 has. The desired capacity grows by those that start."""
        name, count, zones = call["AutoScalingGroupName"], call["RequestedCapacity"], call.get("AvailabilityZoneIds")
        group = find(call.backend("autoscaling").autoscaling_groups, name, f"Group {name} not found", _INVALID)
        subnets = [each for each in _subnets(group) if not zones or each.availability_zone_id in zones]
        require(len(subnets) == 1, _INVALID, "Specify one Availability Zone of the group.")
        require(group.desired_capacity + count <= group.max_size, _INVALID, "The group would exceed its maximum size.")
        require(call.get("RetryStrategy", "none") == "none", _INVALID, "The sandbox does not retry this operation.")
        place, started, errors = {"AvailabilityZoneId": subnets[0].availability_zone_id}, [], []
        for _ in range(count):
            instance, refusals = self._launch_one(call, group, subnets[0], group.get_propagated_tags())
            errors += [{**place, "ErrorCode": code, "ErrorMessage": text} for code, text in refusals]
            if instance is None:
                break
            group.desired_capacity += 1
            started.append({**place, "InstanceType": instance.instance_type, "InstanceIds": [instance.id]})
        return {
            "AutoScalingGroupName": name,
            "ClientToken": call["ClientToken"],
            "Instances": started,
            "Errors": errors,
        }

    def _launch(self, call: Call, group: Any, count: int, tags: dict[str, str]) -> None:
        """Uses the first zone that works, where AWS would start with the emptiest."""
        for _ in range(count):
            for subnet in _subnets(group):
                instance, refusals = self._launch_one(call, group, subnet, tags)
                if instance:
                    break
                details = json.dumps({"Subnet ID": subnet.id, "Availability Zone": subnet.availability_zone})
                message = f"{refusals[0][1]} Launching EC2 instance failed."
                self._record(call, group, "Failed", StatusMessage=message, Details=details)
            else:
                self._retry_later(call, group.name)
                return

    def _launch_one(self, call: Call, group: Any, subnet: Any, tags: dict[str, str]) -> tuple[Any, list[_Refusal]]:
        """Tries the group's instance types in order. Returns the instance, if any, and why the others were refused."""
        template, policy = group.ec2_launch_template, group.mixed_instances_policy or {}
        version = template.get_version(group.launch_template_version) if template else None
        market = version.data.get("InstanceMarketOptions", {}).get("MarketType") if version else None
        if policy and not int(policy["InstancesDistribution"].get("OnDemandPercentageAboveBaseCapacity", 100)):
            market = "spot"
        overrides = [each["InstanceType"] for each in policy.get("LaunchTemplate", {}).get("Overrides", ())]
        refusals = []
        for instance_type in overrides or [group.instance_type]:
            if refusal := self._refusal(call, instance_type, market, subnet):
                refusals.append(refusal)
                continue
            _moto_launch(cast(Any, _Narrowed(group, instance_type, subnet)), 1, tags)
            instance = group.instance_states[-1].instance
            instance.autoscaling_group = group
            # moto uses the template's default version, never spot, and none of its metadata options.
            instance.lifecycle = market
            if version:
                call.backend("ec2").tags[instance.id]["aws:ec2launchtemplate:version"] = str(version.number)
                instance.metadata_options = MetadataOptions(version.data.get("MetadataOptions"))
            self._record(call, group, "Successful", Description=f"Launching a new EC2 instance: {instance.id}")
            return instance, refusals
        return None, refusals

    def _refusal(self, call: Call, instance_type: str, market: str | None, subnet: Any) -> _Refusal | None:
        if not self._roles.assume(AUTO_SCALING):
            return "AuthFailure", "Authentication Failure."
        if (instance_type, subnet.availability_zone_id) in self.sold_out:
            return "InsufficientInstanceCapacity", _SOLD_OUT.format(instance_type, subnet.availability_zone)
        if quota := _quota(instance_type, market):
            running = (each for each in call.backend("ec2").all_instances() if each.state in ("pending", "running"))
            used = [each.instance_type for each in running if _quota(each.instance_type, each.lifecycle) == quota]
            limit = self._quotas.value(call.region, quota.code)
            if sum(map(_vcpus, [*used, instance_type])) > limit:
                if market == "spot":
                    return "MaxSpotInstanceCountExceeded", "Max spot instance count exceeded."
                return "VcpuLimitExceeded", _VCPU_LIMIT.format(limit=limit)
        return None

    def _record(self, call: Call, group: Any, status: str, **details: str) -> None:
        now, activities = datetime.now(UTC), self._activities[call.region, group.name]
        activity = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": group.name,
            "Description": "Launching a new EC2 instance.",
            "Cause": "An instance was started in response to a difference between desired and actual capacity.",
            "StartTime": now,
            "EndTime": now,
            "StatusCode": status,
            "Progress": 100,
        }
        activities[:] = [activity | details, *activities][:_KEPT_ACTIVITIES]

    def _retry_later(self, call: Call, name: str) -> None:
        if (call.region, name) not in self._retries:
            timer = self._retries[call.region, name] = threading.Timer(RETRY_SECONDS, self._retry, (call, name))
            timer.daemon = True
            timer.start()

    def _retry(self, call: Call, name: str) -> None:
        with call.moto.lock:
            del self._retries[call.region, name]
            backend = call.backend("autoscaling")
            if group := backend.autoscaling_groups.get(name):
                backend.set_desired_capacity(name, group.desired_capacity)
                backend.update_attached_target_groups(name)
                self._hooks.changed(call.region, "autoscaling", "SetDesiredCapacity")


def _subnets(group: Any) -> list[Any]:
    ec2 = group.ec2_backend
    if group.vpc_zone_identifier:
        return [ec2.get_subnet(each) for each in group.vpc_zone_identifier.split(",")]
    return [ec2.get_default_subnets()[zone] for zone in group.availability_zones]


def _quota(instance_type: str, market: str | None) -> Quota | None:
    """Capacity Blocks count against no vCPU quota, and the sandbox has none for the rarer families."""
    series = re.split(r"\d", instance_type)[0]
    family = {"p": "p", "g": "g", "gr": "g", "vt": "g"}.get(series, "standard" if series in "acdhimrtz" else "")
    if market == "capacity-block":
        return None
    return (SPOT_VCPUS if market == "spot" else ON_DEMAND_VCPUS).get(family)


def _vcpus(instance_type: str) -> int:
    return int(INSTANCE_TYPES.get(instance_type, {}).get("VCpuInfo", {}).get("DefaultVCpus", 0))
