"""Computes a node's resources from EC2's description of its instance type, independently of gpufleet's catalogue."""

import re
from collections import Counter
from fractions import Fraction

from ...spec import names
from .api import Json
from .user_data import NodeConfig

_MIB, _GIB = 2**20, 2**30
_UNITS: dict[str, Fraction | int] = {
    "m": Fraction(1, 1000),
    "": 1,
    **{unit: 1000**power for power, unit in enumerate("kMGT", 1)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGT", 1)},
}
_DEFAULT_ROOT_GIB = 20


def quantity(text: object) -> Fraction:
    found = re.fullmatch(r"([\d.]+)(\D*)", str(text))
    if not found or found[2] not in _UNITS:
        raise ValueError(f"{text!r} is not a Kubernetes quantity")
    return Fraction(found[1]) * _UNITS[found[2]]


def resources(instance_type: Json, template: Json, boot: NodeConfig) -> tuple[dict[str, str], dict[str, str]]:
    """Returns a node's capacity and allocatable resources, without the GPUs that the GPU operator adds later."""
    cores, memory = instance_type["VCpuInfo"]["DefaultVCpus"], instance_type["MemoryInfo"]["SizeInMiB"] * _MIB
    disk, huge_pages = _disk_bytes(instance_type, template, boot), boot.huge_pages * 2 * _MIB
    default_pods = _default_max_pods(instance_type["NetworkInfo"])

    nodeadm = {"cpu": f"{reserved_millicores(cores)}m", "memory": f"{11 * default_pods + 255}Mi"}
    kube = {**nodeadm, "ephemeral-storage": "1Gi", **boot.kubelet.get("kubeReserved", {})}
    system = boot.kubelet.get("systemReserved", {})
    eviction = {"memory.available": "100Mi", "nodefs.available": "10%", **boot.kubelet.get("evictionHard", {})}

    def remaining(resource: str, total: int, threshold: str = "0") -> Fraction:
        margin = total * Fraction(threshold[:-1]) / 100 if threshold.endswith("%") else quantity(threshold)
        return max(Fraction(0), total - quantity(kube[resource]) - quantity(system.get(resource, 0)) - margin)

    shared = {"pods": str(boot.kubelet.get("maxPods", default_pods)), "hugepages-2Mi": f"{huge_pages // _MIB}Mi"}
    interfaces = template.get("NetworkInterfaces", [])
    if devices := sum(interface.get("InterfaceType") in ("efa", "efa-only") for interface in interfaces):
        shared[names.EFA_RESOURCE] = str(devices)
    capacity = {"cpu": str(cores), "memory": f"{memory // 1024}Ki", "ephemeral-storage": f"{disk // 1024}Ki"}
    allocatable = {
        "cpu": f"{int(remaining('cpu', cores) * 1000)}m",
        "memory": f"{remaining('memory', memory - huge_pages, eviction['memory.available']) // 1024}Ki",
        "ephemeral-storage": str(int(remaining("ephemeral-storage", disk, eviction["nodefs.available"]))),
    }
    return {**capacity, **shared}, {**allocatable, **shared}


def gpu_count(instance_type: Json) -> int:
    return sum(
        gpu["Count"] for gpu in instance_type.get("GpuInfo", {}).get("Gpus", []) if gpu["Manufacturer"] == "NVIDIA"
    )


def gpu_resources(gpus: int, layout: list[Json]) -> dict[str, str]:
    """Returns what NVIDIA's device plugin advertises for a mig-parted layout under the `mixed` strategy."""
    advertised = Counter({names.GPU_RESOURCE: gpus})
    for group in layout:
        if group["mig-enabled"]:
            count = gpus if group["devices"] == "all" else sum(index < gpus for index in group["devices"])
            advertised[names.GPU_RESOURCE] -= count
            advertised.update({f"nvidia.com/mig-{name}": each * count for name, each in group["mig-devices"].items()})
    return {name: str(count) for name, count in advertised.items()}


def _default_max_pods(network: Json) -> int:
    card = network["NetworkCards"][network.get("DefaultNetworkCardIndex", 0)]
    return int(card["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2)


def reserved_millicores(cores: int) -> int:
    """6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest."""
    return int(sum((60, 10, 5, 5)[:cores]) + 2.5 * max(0, cores - 4))


def _disk_bytes(instance_type: Json, template: Json, boot: NodeConfig) -> int:
    if boot.uses_instance_store and "InstanceStorageInfo" in instance_type:
        return int(instance_type["InstanceStorageInfo"]["TotalSizeInGB"] * 10**9)
    sizes = (disk.get("Ebs", {}).get("VolumeSize") for disk in template.get("BlockDeviceMappings", []))
    return int(next(filter(None, sizes), _DEFAULT_ROOT_GIB) * _GIB)
