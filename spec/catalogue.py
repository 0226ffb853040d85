"""The catalogue of GPUs, instance types, and the machine types that users request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from . import names
from .data import rows

X86_64 = "x86_64"
ARM64 = "arm64"
# The smallest node that has room for a dev pod beside the kubelet and the DaemonSets.
MIN_VCPUS = 2
MIN_MEMORY_GIB = 4


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str
    nvswitch: bool = False
    mig_profiles: tuple[str, ...] = ()
    open_module: bool = True
    """Whether the EKS AMI loads the open kernel module for this GPU, rather than the proprietary one."""
    min_driver: str = "0"
    """The oldest supported driver. Set only if it is newer than the oldest driver that can be baked."""
    last_branch: int | None = None
    last_cuda: int | None = None


@dataclass(frozen=True)
class Instance:
    name: str
    arch: str
    gpu: Gpu | None
    gpus: int
    vcpus: int
    memory_gib: int
    nvme_gb: int
    network_cards: int
    efa_devices: int
    max_pods: int
    capacity_blocks: bool

    @property
    def efa_cards(self) -> range:
        """The indexes of the network cards that support EFA. If one card does not, it is the first."""
        return range(self.network_cards - self.efa_devices, self.network_cards)


def least_of(instances: Sequence[Instance]) -> Instance:
    """Returns the hardware that each of these like machines has at least, under the first's name."""
    least = {
        key: min(getattr(each, key) for each in instances) for key in ("vcpus", "memory_gib", "nvme_gb", "max_pods")
    }
    same_efa = all(each.efa_cards == instances[0].efa_cards for each in instances)
    return replace(instances[0], **least, efa_devices=instances[0].efa_devices if same_efa else 0)


@dataclass(frozen=True)
class MachineType:
    """What a pool provides and a user reserves: whole GPUs or, for a CPU type, a node."""

    name: str
    instance_types: tuple[str, ...]
    """In order of preference: a pool uses the first that its region offers."""
    client_max: int | None
    """The most GPUs per node that the gpu-dev client can request, or None if it does not know the type."""
    gpu: Gpu | None = None
    arch: str = X86_64

    def fits(self, instance: Instance) -> bool:
        """Whether a pool of this type may use an instance type: it has the same GPU model and architecture."""
        return (_model(instance.gpu), instance.arch) == (_model(self.gpu), self.arch)

    @property
    def allowed_instance_types(self) -> list[str]:
        """Those in the table that fit."""
        return [each.name for each in INSTANCES.values() if self.fits(each)]


@dataclass(frozen=True)
class Slice:
    """A MIG type: part of one GPU, on the nodes of its parent type."""

    name: str
    parent: str
    profile: str
    per_gpu: int
    client_max: int

    @property
    def resource(self) -> str:
        return f"nvidia.com/mig-{self.profile}"

    @property
    def sevenths(self) -> int:
        """The slice's share of a GPU's compute, in sevenths."""
        return int(self.profile.partition("g")[0])


_H100_PROFILES = ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb")
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu(
            "B300",
            "10.3",
            True,
            ("1g.34gb", "1g.67gb", "2g.67gb", "3g.135gb", "4g.135gb", "7g.269gb"),
            min_driver="580.82.07",
        ),
        Gpu("B200", "10.0", True, ("1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb")),
        Gpu("H200", "9.0", True, ("1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb")),
        Gpu("H100", "9.0", True, _H100_PROFILES),
        Gpu("A100/80GB", "8.0", True, _H100_PROFILES),
        Gpu("A100/40GB", "8.0", True, ("1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb")),
        Gpu("RTX PRO 6000", "12.0", False, ("1g.24gb", "2g.48gb", "4g.96gb"), min_driver="575.51.03"),
        Gpu("L40S", "8.9"),
        Gpu("L4", "8.9"),
        Gpu("A10G", "8.6", open_module=False),
        Gpu("T4", "7.5", open_module=False),
        Gpu("V100", "7.0", open_module=False, last_branch=580, last_cuda=12),
    )
}


def _model(gpu: Gpu | None) -> str | None:
    return gpu.name.partition("/")[0] if gpu else None


class _Table(Mapping[str, Instance]):
    """Reads its file on first use. The Lambdas' settings hold their pools' types, so a cold start does not wait."""

    @cached_property
    def _instances(self) -> dict[str, Instance]:
        return {row["name"]: _instance(row) for row in rows("instances")}

    def __getitem__(self, name: str) -> Instance:
        return self._instances[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._instances)

    def __len__(self) -> int:
        return len(self._instances)


def _instance(row: Mapping[str, str]) -> Instance:
    return Instance(
        name=row["name"],
        arch=row["arch"],
        gpu=GPUS[row["gpu"]] if row["gpu"] else None,
        gpus=int(row["gpus"]),
        vcpus=int(row["vcpus"]),
        memory_gib=int(row["memory_gib"]),
        nvme_gb=int(row["nvme_gb"]),
        network_cards=int(row["network_cards"]),
        efa_devices=int(row["efa_devices"]),
        max_pods=int(row["max_pods"]),
        capacity_blocks=row["capacity_blocks"] == "yes",
    )


INSTANCES: Mapping[str, Instance] = _Table()
"""The instance types that gpufleet ships. A stack may describe more: see `FleetConfig.instances`."""

MACHINE_TYPES = {
    machine.name: machine
    for machine in (
        MachineType("b300", ("p6-b300.48xlarge",), 8, GPUS["B300"]),
        MachineType("b200", ("p6-b200.48xlarge",), 8, GPUS["B200"]),
        MachineType("h200", ("p5e.48xlarge", "p5en.48xlarge"), 8, GPUS["H200"]),
        MachineType("h100", ("p5.48xlarge",), 8, GPUS["H100"]),
        MachineType("a100", ("p4d.24xlarge", "p4de.24xlarge"), 8, GPUS["A100/40GB"]),
        MachineType("rtxpro6000", ("g7e.24xlarge",), 4, GPUS["RTX PRO 6000"]),
        MachineType("l40s", ("g6e.12xlarge",), None, GPUS["L40S"]),
        MachineType("l4", ("g6.12xlarge",), 4, GPUS["L4"]),
        MachineType("a10g", ("g5.12xlarge",), 4, GPUS["A10G"]),
        MachineType("t4", ("g4dn.12xlarge",), 4, GPUS["T4"]),
        MachineType("t4-small", ("g4dn.2xlarge",), 1, GPUS["T4"]),
        MachineType("v100", ("p3dn.24xlarge",), None, GPUS["V100"]),
        MachineType("cpu-x86", ("c7i.8xlarge", "c6i.8xlarge"), 0),
        MachineType("cpu-arm", ("c7g.8xlarge", "c6g.8xlarge"), 0, arch=ARM64),
        MachineType("cpu-spot", ("c6id.2xlarge", "c7i.2xlarge", "m6i.xlarge"), 0),
    )
}

SLICES = {
    part.name: part
    for part in (
        Slice("h100-mig-1g", "h100", "1g.10gb", 2, 16),
        Slice("h100-mig-2g", "h100", "2g.20gb", 1, 8),
        Slice("h100-mig-3g", "h100", "3g.40gb", 1, 8),
        Slice("b200-mig-1g", "b200", "1g.23gb", 2, 4),
        Slice("b200-mig-2g", "b200", "2g.45gb", 1, 2),
        Slice("b200-mig-3g", "b200", "3g.90gb", 1, 2),
    )
}

# Instance types for the system pool and the AMI builders, in order of preference.
UTILITY_INSTANCE_TYPES = {X86_64: ("m7i.xlarge", "m6i.xlarge"), ARM64: ("m6g.xlarge",)}


def slices_of(machine_type: str) -> list[Slice]:
    """Returns the MIG slices into which a GPU of this machine type is partitioned."""
    return [part for part in SLICES.values() if part.parent == machine_type]


def node_type(reservable: str) -> MachineType:
    """The type of the nodes that serve a machine type or a slice."""
    return MACHINE_TYPES[SLICES[reservable].parent if reservable in SLICES else reservable]


def resource_of(reservable: str) -> str | None:
    """The Kubernetes resource that counts a type's units; None for a CPU type."""
    if reservable in SLICES:
        return SLICES[reservable].resource
    return names.GPU_RESOURCE if MACHINE_TYPES[reservable].gpu else None


def units_per_node(machine_type: str, instance: Instance, mig_gpus: int) -> dict[str, int]:
    """Counts what one node offers, by type. A partitioned GPU counts only as slices, and a CPU node as one unit."""
    units = {part.name: part.per_gpu * mig_gpus for part in slices_of(machine_type)}
    units[machine_type] = instance.gpus - mig_gpus if instance.gpu else 1
    return {name: count for name, count in units.items() if count > 0}
