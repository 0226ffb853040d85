"""Imports the VPC. A subnet's zone and routes say what it is, because gpu-dev named its subnets by list position."""

from typing import Any

from .import_plan import ImportPlan
from .state import TerraformResource

_REASON = "the network stays as it is"
# By Terraform type: the resource kind in the stack, then its immutable fields.
_NETWORK_TYPES = {
    "aws_vpc": ("vpc", "cidr_block"),
    "aws_internet_gateway": ("internetgateway", "vpc_id"),
    "aws_subnet": ("subnet", "vpc_id", "cidr_block", "availability_zone_id"),
    "aws_eip": ("eip",),
    "aws_nat_gateway": ("natgateway", "allocation_id", "subnet_id"),
    "aws_route_table": ("routetable", "vpc_id"),
    "aws_route_table_association": ("routetableassociation", "subnet_id", "route_table_id"),
}


def adopt_network(plan: ImportPlan) -> dict[str, Any]:
    """Imports the network, and returns the region's `cidr` and `vpc` settings."""
    vpc = plan.one("aws_vpc", "gpu_dev_vpc")
    for kind, (kept_as, *fields) in _NETWORK_TYPES.items():
        for entry in (each for each in plan.all(kind) if each.name.startswith("gpu_dev_") or each.name == "nat"):
            by_both = kind == "aws_route_table_association"
            import_id = f"{entry['subnet_id']}/{entry['route_table_id']}" if by_both else entry["id"]
            plan.import_extra(entry, kept_as, import_id, _REASON, *fields)
    groups = {
        "eks_control_plane_sg": "gpu-dev's nodes reach the control plane through it",
        "efs_sg": "users' own file systems are behind it",
    }
    for entry in plan.all("aws_security_group", *groups):
        plan.import_extra(entry, "securitygroup", entry["id"], groups[entry.name], "name", "description", "vpc_id")

    def by_zone(public: bool) -> dict[str, str]:
        own = (entry for entry in plan.all("aws_subnet") if entry.name.startswith("gpu_dev_"))
        found = (entry for entry in own if _is_public(plan, entry) == public)
        return dict(sorted((entry["availability_zone_id"], entry["id"]) for entry in found))

    return {
        "cidr": vpc["cidr_block"],
        "vpc": {
            "id": vpc["id"],
            "privateSubnets": by_zone(public=False),
            "publicSubnets": by_zone(public=True),
            "egressAddresses": [entry["public_ip"] for entry in plan.all("aws_eip", "nat")],
        },
    }


def _is_public(plan: ImportPlan, subnet: TerraformResource) -> bool:
    """Whether its default route leads to an internet gateway. Its address decides only if the state has no route."""
    association = plan.find("aws_route_table_association", "subnet_id", subnet["id"])
    table = association and plan.find("aws_route_table", "id", association["route_table_id"])
    for route in (table and table.get("route")) or ():
        if route.get("cidr_block") == "0.0.0.0/0":
            return str(route.get("gateway_id")).startswith("igw-")
    return "private" not in subnet.name


def zone_of(plan: ImportPlan, subnet_id: str) -> str | None:
    subnet = plan.find("aws_subnet", "id", subnet_id)
    return subnet["availability_zone_id"] if subnet else None
