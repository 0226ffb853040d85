"""Placement groups, which moto lacks, and Auto Scaling's validation."""

import uuid
from collections import defaultdict
from copy import deepcopy

from .calls import Call, find, handles, require
from .moto_api import Json

_INVALID = "ValidationError"
_MAX_TAGS = 50
_DISTRIBUTION = "AvailabilityZoneDistribution"
_MIXED = "MixedInstancesPolicy"
_BEST_EFFORT = {"CapacityDistributionStrategy": "balanced-best-effort"}


class Groups:
    def __init__(self) -> None:
        self._placements: dict[str, dict[str, Json]] = defaultdict(dict)

    def _placement(self, call: Call, name: str) -> Json:
        message = f"The placement group '{name}' is unknown."
        return find(self._placements[call.region], name, message, "InvalidPlacementGroup.Unknown")

    @handles("ec2", "CreatePlacementGroup")
    def create_placement(self, call: Call) -> Json:
        name, groups = call["GroupName"], self._placements[call.region]
        require(name not in groups, "InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists.")
        groups[name] = {
            **call.params,
            "State": "available",
            "GroupId": f"pg-{uuid.uuid4().hex[:17]}",
            "GroupArn": call.arn(f"placement-group/{name}"),
        }
        tags = {tag["Key"]: tag["Value"] for wanted in call.get("TagSpecifications", []) for tag in wanted["Tags"]}
        call.backend("ec2").tags[groups[name]["GroupId"]].update(tags)
        return {"PlacementGroup": groups[name]}

    @handles("ec2", "DescribePlacementGroups")
    def placements(self, call: Call) -> Json:
        groups = [self._placement(call, name) for name in call.get("GroupNames") or self._placements[call.region]]
        for group in groups:
            tags = call.backend("ec2").tags[group["GroupId"]]
            group["Tags"] = [{"Key": key, "Value": value} for key, value in tags.items()]
        return {"PlacementGroups": groups}

    @handles("ec2", "CreateTags", "DeleteTags")
    def tag(self, call: Call) -> Json:
        if not all(each.startswith("pg-") for each in call["Resources"]):
            return call.forward()
        for group in call["Resources"]:
            tags = call.backend("ec2").tags[group]
            for tag in call["Tags"]:
                if call.operation == "CreateTags":
                    tags[tag["Key"]] = tag["Value"]
                else:
                    tags.pop(tag["Key"], None)
        return {}

    @handles("ec2", "DeletePlacementGroup")
    def delete_placement(self, call: Call) -> Json:
        call.backend("ec2").tags.pop(self._placement(call, call["GroupName"])["GroupId"], None)
        del self._placements[call.region][call["GroupName"]]
        return {}

    @handles("autoscaling", "CreateAutoScalingGroup", "UpdateAutoScalingGroup", "SetDesiredCapacity")
    def resize(self, call: Call) -> Json:
        group = call.backend("autoscaling").autoscaling_groups.get(call["AutoScalingGroupName"])
        if call.operation == "CreateAutoScalingGroup":
            require(not group, "AlreadyExists", "AutoScalingGroup by this name already exists")
            require(len(call.get("Tags", [])) <= _MAX_TAGS, "LimitExceeded", f"A group takes {_MAX_TAGS} tags.")
            low, high = call["MinSize"], call["MaxSize"]
        else:
            require(group, _INVALID, f"AutoScalingGroup name not found: {call['AutoScalingGroupName']}")
            low, high = call.get("MinSize", group.min_size), call.get("MaxSize", group.max_size)
        desired = call.get("DesiredCapacity", low)
        require(low <= desired <= high, _INVALID, f"Desired capacity:{desired} must be between {low} and {high}")
        if policy := call.get(_MIXED):
            _check_mixed(call, policy)
        # moto drops the policy of a group whose update leaves it out.
        unchanged = call.operation == "UpdateAutoScalingGroup" and not call.pick(_MIXED, "LaunchTemplate")
        kept = deepcopy(group.mixed_instances_policy) if unchanged else None
        if kept:
            kept["LaunchTemplate"]["LaunchTemplateSpecification"].pop("LaunchTemplateName", None)
        result = call.forward(**{_MIXED: kept} if kept else {})
        group = call.backend("autoscaling").autoscaling_groups[call["AutoScalingGroupName"]]
        group.zone_distribution = call.get(_DISTRIBUTION) or getattr(group, "zone_distribution", _BEST_EFFORT)
        return result

    @handles("autoscaling", "DescribeAutoScalingGroups")
    def describe(self, call: Call) -> Json:
        """Adds the zone distribution, which the sandbox's launches do not follow, and zone ids. moto has neither."""
        result, groups = call.forward(), call.backend("autoscaling").autoscaling_groups
        for each in result["AutoScalingGroups"]:
            each[_DISTRIBUTION] = getattr(groups[each["AutoScalingGroupName"]], "zone_distribution", _BEST_EFFORT)
            if each.get(_MIXED):
                each.pop("LaunchTemplate", None)
            for instance in each.get("Instances", ()):
                zone = call.backend("ec2").get_zone_by_name(instance["AvailabilityZone"])
                instance["AvailabilityZoneId"] = zone.zone_id
        return result

    @handles("autoscaling", "SetInstanceProtection")
    def protect(self, call: Call) -> Json:
        """Scales in once an instance loses its protection, as AWS does. moto checks only when the size is set."""
        result = call.forward()
        group = call.backend("autoscaling").autoscaling_groups[call["AutoScalingGroupName"]]
        if len(group.active_instances()) > group.desired_capacity:
            group.set_desired_capacity(group.desired_capacity)
        return result


def _check_mixed(call: Call, policy: Json) -> None:
    require(not call.get("LaunchTemplate"), _INVALID, f"A request takes either LaunchTemplate or {_MIXED}.")
    named, ec2 = policy["LaunchTemplate"]["LaunchTemplateSpecification"], call.backend("ec2")
    by_id = named.get("LaunchTemplateId")
    template = ec2.get_launch_template(by_id) if by_id else ec2.get_launch_template_by_name(named["LaunchTemplateName"])
    market = template.get_version(named.get("Version") or "$Default").data.get("InstanceMarketOptions", {})
    message = "You cannot use a launch template that is set to request Spot Instances with a mixed instances policy."
    require(market.get("MarketType") != "spot", _INVALID, message)
