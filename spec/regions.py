"""The commercial AWS regions that have EKS, their zones, and which instance types each zone offers.

Zones are identified by id (use2-az1), since a zone's name (us-east-2a) differs between accounts. The CSV files write
a set of zones as the last digits of their ids.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Network

from .data import rows

NO_CONTROL_PLANE_ZONES = frozenset({"use1-az3", "usw1-az2", "cac1-az3"})


@dataclass(frozen=True)
class Region:
    name: str
    zones: tuple[str, ...]
    """The zones that every account has and that support an EKS control plane."""
    all_zones: tuple[str, ...]
    cidr: IPv4Network
    """The default CIDR range of the region's VPC. Defaults never overlap, so that the VPCs can be peered."""
    function_urls: bool
    build_region: str
    """Where the region's images are built: the region itself or, if it has no CodeBuild, one nearby."""

    @property
    def offerings(self) -> Mapping[str, str]:
        """The digits of the zones that offer each instance type. Empty for a region that is newer than the table."""
        return _offerings().get(self.name, {})

    @property
    def zone_prefix(self) -> str:
        return self.zones[0].rstrip("0123456789")

    def zones_offering(self, instance_type: str) -> tuple[str, ...]:
        """Returns the zones that offer an instance type, or all zones if the table has no data."""
        digits = self.offerings.get(instance_type)
        return self.all_zones if digits is None else tuple(self.zone_prefix + digit for digit in digits)

    def first_offered(self, instance_types: Iterable[str]) -> str | None:
        return next((name for name in instance_types if self.zones_offering(name)), None)


@cache
def _offerings() -> dict[str, dict[str, str]]:
    table = {row.pop("name"): row for row in rows("offerings")}
    return {region: {name: row[region] for name, row in table.items()} for region in next(iter(table.values()))}


def _region(row: Mapping[str, str]) -> Region:
    def ids(digits: str) -> tuple[str, ...]:
        return tuple(f"{row['zone_prefix']}-az{digit}" for digit in sorted(digits))

    return Region(
        name=row["name"],
        zones=ids(row["zones"]),
        all_zones=ids(row["zones"] + row["restricted_zones"]),
        cidr=IPv4Network(row["cidr"]),
        function_urls=row["function_urls"] == "yes",
        build_region=row["build_region"],
    )


REGIONS = {row["name"]: _region(row) for row in rows("regions")}
