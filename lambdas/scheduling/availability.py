"""The rows of the availability table."""

from collections import Counter, defaultdict
from typing import Any

from ...spec import catalogue, gateway
from ...spec.settings import Market
from ..reservations.record import WAITING, escaped
from ..reservations.request import offered_types, units_of
from .capacity import UNKNOWN, Capacity, NodeCapacity
from .snapshot import Snapshot

_SIZES = (1, 2, 4, 8)
_GROUP_SIZES = range(2, 7)
_LARGEST_ADVERTISED_GROUP = 4


def rows(snapshot: Snapshot, capacity: Capacity) -> dict[str, dict[str, Any]]:
    queued = Counter(row.gpu_type for row in snapshot.rows.values() if row.status in WAITING and not row.node_index)
    types = offered_types(snapshot.settings)
    return {name: _row(name, capacity.get(name, []), queued[name], snapshot) for name in types}


def _row(gpu_type: str, hosts: list[NodeCapacity], queued: int, snapshot: Snapshot) -> dict[str, Any]:
    pools = [pool for pool in snapshot.settings.pools if gpu_type in units_of(pool)]
    groups = [snapshot.groups[pool.name] for pool in pools if pool.name in snapshot.groups]
    per_node = max(units_of(pool)[gpu_type] for pool in pools)
    machine = catalogue.node_type(gpu_type)
    zones = defaultdict(list)
    if gpu_type == machine.name and machine.gpu and machine.gpu.nvswitch:
        for host in hosts:
            if host.total == per_node:
                zones[host.node.zone].append(host)
    empty_nodes = max((sum(h.free == per_node and not h.held_for for h in zone) for zone in zones.values()), default=0)
    one_node = max((host.free for host in hosts if not host.held_for), default=0)
    maintenance = snapshot.settings.maintenance.get(gpu_type) or snapshot.settings.maintenance.get(machine.name)
    row = {
        "gpu_type": gpu_type,
        "total_gpus": sum(host.total for host in hosts),
        "available_gpus": sum(host.free for host in hosts),
        "max_reservable": max(one_node, per_node * min(empty_nodes, _LARGEST_ADVERTISED_GROUP)),
        "full_nodes_available": sum(host.free == host.total for host in hosts),
        "size_etas": _etas(hosts, list(zones.values()), per_node, snapshot.now),
        "gpus_per_instance": per_node if machine.gpu else 0,
        "running_instances": len(hosts),
        "desired_capacity": sum(group.desired for group in groups),
        "instance_type": pools[0].instance_type,
        "warm_pods": sum(pod.ready for host in hosts for pod in host.warm),
        "queued": queued,
        "maintenance": maintenance is not None,
    }
    if address := snapshot.settings.gateway_host:
        row[gateway.ROUTE_ATTRIBUTE] = gateway.route(address, snapshot.settings.gateway_port)
    if maintenance:
        row["maintenance_reason"] = escaped(maintenance.reason)
    if spot := next((pool.instance_type for pool in pools if pool.market is Market.SPOT), None):
        price = snapshot.persisted.spot_prices.get(spot)
        signal = {"spot_price": f"{price:.5f}".rstrip("0").rstrip(".")} if price else {"spot_signal": "No spot data"}
        row |= {"instance_type": spot, "spot_info": {"instance_type": spot, **signal}}
    return row


def _etas(hosts: list[NodeCapacity], zones: list[list[NodeCapacity]], per_node: int, now: float) -> dict[str, int]:
    """Returns when each size fits. One that fits now gets the current minute, so that the row rarely changes."""
    etas = {size: min((h.releases[size - 1] for h in hosts if h.total >= size), default=UNKNOWN) for size in _SIZES}
    free_at = [sorted(host.releases[-1] for host in zone) for zone in zones]
    for nodes in _GROUP_SIZES:
        if reachable := [times[nodes - 1] for times in free_at if len(times) >= nodes]:
            etas[nodes * per_node] = min(reachable)
    return {str(size): int(eta if eta > now else now // 60 * 60) for size, eta in etas.items() if eta < UNKNOWN}
