"""Pairs each Auto Scaling group in a set of resources with its launch template."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...spec.names import POOL_TAG, SPARE_TAG
from ...spec.settings import Market
from .resource import UNKNOWN, Resource, as_int, as_list, dig

GROUP = "aws:autoscaling/group:Group"
TEMPLATE = "aws:ec2/launchTemplate:LaunchTemplate"
_SUBNET = "aws:ec2/subnet:Subnet"


@dataclass(frozen=True)
class NodeGroup:
    resource: Resource
    template: dict[str, Any]
    """The launch template's inputs; empty if the template is not among the resources."""
    zones: tuple[str, ...]

    @property
    def pool(self) -> str | None:
        """The pool's name, or None for a group that users cannot reserve."""
        return self._tag(POOL_TAG)

    @property
    def spare_node_hours(self) -> float:
        """What `spare` adds to the minimum size in a week."""
        return float(self._tag(SPARE_TAG) or 0)

    def _tag(self, key: str) -> str | None:
        tags = as_list(self.resource.inputs.get("tags"))
        return next((dig(tag, "value") for tag in tags if dig(tag, "key") == key), None)

    @property
    def name(self) -> str:
        return self.pool or self.resource.name.rpartition(f"{self.resource.location}-")[2]

    @property
    def min_size(self) -> int:
        return as_int(self.resource.inputs.get("minSize"))

    @property
    def max_size(self) -> int:
        return as_int(self.resource.inputs.get("maxSize"))

    @property
    def size(self) -> str:
        return str(self.max_size) if self.min_size == self.max_size else f"{self.min_size}-{self.max_size}"

    @property
    def instance_type(self) -> str:
        given = self.template.get("instanceType")
        return given if isinstance(given, str) and given != UNKNOWN else "unknown"

    @property
    def reservation(self) -> str | None:
        path = ("capacityReservationSpecification", "capacityReservationTarget", "capacityReservationId")
        return str(found) if (found := dig(self.template, *path)) else None

    @property
    def market(self) -> Market:
        bought = dig(self.template, "instanceMarketOptions", "marketType")
        if bought in (Market.SPOT.value, Market.CAPACITY_BLOCK.value):
            return Market(bought)
        return Market.RESERVATION if self.reservation else Market.ON_DEMAND

    @property
    def disks(self) -> list[dict[str, Any]]:
        return [disk for each in as_list(self.template.get("blockDeviceMappings")) if (disk := dig(each, "ebs"))]

    @property
    def disk_gib(self) -> int:
        return sum(as_int(dig(disk, "volumeSize")) for disk in self.disks)


def node_groups(resources: Iterable[Resource]) -> dict[str, NodeGroup]:
    """Returns the groups by URN. They are matched by dependency, because a preview does not know new ids."""
    by_urn = {resource.urn: resource for resource in resources}
    groups = {}
    for urn, resource in by_urn.items():
        if resource.type == GROUP:
            needs = [by_urn[each] for each in resource.depends_on if each in by_urn]
            templates = [each for each in needs if each.type == TEMPLATE]
            template = max(templates, key=lambda each: each.parent == resource.parent, default=None)
            used = as_list(resource.inputs.get("vpcZoneIdentifiers"))
            subnets = [each for each in needs if each.type == _SUBNET and (not each.id or each.id in used)]
            zones = {str(each.inputs.get("availabilityZoneId")) for each in subnets}
            groups[urn] = NodeGroup(resource, template.inputs if template else {}, tuple(sorted(zones)))
    return groups
