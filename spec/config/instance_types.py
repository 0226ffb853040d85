"""Instance types in a stack file: their names, and the description of one that is newer than gpufleet's table."""

from typing import Annotated, Any

from .. import catalogue
from ..catalogue import ARM64, MIN_MEMORY_GIB, MIN_VCPUS, X86_64, Instance
from . import values as v
from .errors import show
from .model import Model

MAX_LISTED = 10
MAX_DESCRIBED = 50

_PATTERN = r"[a-z][a-z0-9-]{0,23}\.[a-z0-9][a-z0-9-]{0,23}"
_NAME = v.matching(_PATTERN, "an instance type such as g6.4xlarge")


def _one_or_more(value: object) -> object:
    if isinstance(value, str) and "," in value:
        raise ValueError(f"{show(value)} is not a list; write it as [one, two]")
    if not isinstance(value, list | tuple):
        return _NAME.parse(value)
    if not 1 <= len(value) <= MAX_LISTED:
        raise ValueError(f"has {len(value)} entries; give 1 to {MAX_LISTED}")
    names = tuple(map(_NAME.parse, value))
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"lists {repeated} twice; keep one")
    return names


_TEXT = {"type": "string", "pattern": f"^{_PATTERN}$"}
_LIST = {"type": "array", "items": _TEXT, "minItems": 1, "maxItems": MAX_LISTED, "uniqueItems": True}

InstanceTypeName = Annotated[str, _NAME]
InstanceTypeNames = Annotated[
    str | tuple[str, ...], v.Parsed(_one_or_more, type=["string", "array"], anyOf=[_TEXT, _LIST])
]


class InstanceType(Model):
    """An instance type that gpufleet's table lacks, as `aws ec2 describe-instance-types` shows it. `gpufleet doctor`
    compares the two."""

    gpu: Annotated[str, v.one_of(catalogue.GPUS, "a GPU that gpufleet knows")] | None = None
    """The model of its GPUs. Default: none."""
    gpus: Annotated[int, v.integer(0, 64)] = 0
    """The number of GPUs."""
    arch: Annotated[str, v.one_of((X86_64, ARM64), "an architecture")] = X86_64
    """The processor's architecture."""
    vcpus: Annotated[int, v.integer(MIN_VCPUS, 4096)]
    """The default number of vCPUs."""
    memory_gib: Annotated[int, v.integer(MIN_MEMORY_GIB, 65_536)]
    """The memory in GiB, rounded down."""
    nvme_gb: Annotated[int, v.integer(0, 1_000_000)] = 0
    """The total size of its NVMe instance store, in GB."""
    network_cards: Annotated[int, v.integer(1, 64)] = 1
    """The number of network cards."""
    efa_devices: Annotated[int, v.integer(0, 64)] = 0
    """The maximum number of EFA interfaces."""
    max_pods: Annotated[int, v.integer(12, 10_000)]
    """The VPC CNI's limit: the first card's interfaces, times one less than the IPv4 addresses of each, plus 2."""
    capacity_blocks: v.Flag = False
    """Whether AWS sells Capacity Blocks of it."""

    def instance(self, name: str) -> Instance:
        gpu = catalogue.GPUS[self.gpu] if self.gpu else None
        return Instance(name=name, gpu=gpu, **self.model_dump(exclude={"gpu"}))


def description_of(instance: Instance) -> dict[str, Any]:
    """Returns the keys that describe an instance type in a stack file."""
    facts = vars(instance) | {"gpu": instance.gpu.name if instance.gpu else None}
    return {str(field.alias): facts[name] for name, field in InstanceType.model_fields.items()}
