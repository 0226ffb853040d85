"""Divides a VPC's range into subnets. They depend only on the zone's id, so adding a zone changes no other subnet."""

from ipaddress import IPv4Network

LARGEST_VPC = 16
SMALLEST_VPC = 22
MAX_ZONE_NUMBER = 7
# AWS reserves five addresses in each subnet. The rest are for the control plane, EFS, Lambda and load balancers.
RESERVED_ADDRESSES = 32


def _slot(zone: str) -> int:
    return int(zone.rpartition("az")[2]) - 1


def _eighths(network: IPv4Network) -> list[IPv4Network]:
    return list(network.subnets(prefixlen_diff=3))


def private_subnet(vpc: IPv4Network, zone: str) -> IPv4Network:
    """One of the first seven eighths of the VPC."""
    return _eighths(vpc)[:-1][_slot(zone)]


def public_subnet(vpc: IPv4Network, zone: str) -> IPv4Network:
    """An eighth of the last eighth: public subnets hold only NAT gateways and load balancers."""
    return _eighths(_eighths(vpc)[-1])[_slot(zone)]


def service_range(vpc: IPv4Network) -> IPv4Network:
    """Returns the CIDR range for Kubernetes Services, choosing between EKS's two defaults as EKS does."""
    return IPv4Network("172.20.0.0/16" if vpc.subnet_of(IPv4Network("10.0.0.0/8")) else "10.100.0.0/16")


# The VPC CNI's MINIMUM_IP_TARGET and WARM_IP_TARGET.
MINIMUM_NODE_ADDRESSES = 16
SPARE_NODE_ADDRESSES = 4


def node_addresses(dev_pods: int) -> int:
    """Counts the IP addresses that a full node uses: for dev pods, DaemonSets, spares and its own interfaces."""
    return dev_pods + MINIMUM_NODE_ADDRESSES + SPARE_NODE_ADDRESSES
