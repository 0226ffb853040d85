"""Reads an Auto Scaling group, as DescribeAutoScalingGroups returns it."""

from typing import Any


def launch_template(group: dict[str, Any]) -> tuple[str, str]:
    """Returns the id and version of the template of a group, or of one of its instances. Both are "" if it has none."""
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("LaunchTemplateSpecification")
    found = mixed or group.get("LaunchTemplate", {})
    return found.get("LaunchTemplateId", ""), found.get("Version", "")


def remaining_instances(group: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns those that are not terminating. One on standby is included, since it can still be running work."""
    return [each for each in group["Instances"] if not each["LifecycleState"].startswith("Terminat")]


def active_instances(group: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns those that count towards the desired capacity."""
    return [each for each in group["Instances"] if each["LifecycleState"].startswith(("Pending", "InService"))]
