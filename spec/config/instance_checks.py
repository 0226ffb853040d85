"""Checks the instance types that a stack names or describes, and finds the nearest one to suggest."""

import math
import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from .. import catalogue
from ..catalogue import INSTANCES, Instance
from ..data import rows
from ..ec2_types import Unsupported
from ..regions import REGIONS
from .errors import KeyPath, Problem
from .layout import PoolLayout
from .models import FleetConfig

Found = tuple[Problem, tuple[KeyPath, ...]]
_SERVICE_VCPUS, _SERVICE_MEMORY_GIB = 4, 16


def unknown(fleet: FleetConfig) -> Iterator[Found]:
    """Yields a problem, with the keys that it depends on, for each name that is neither in the table nor described."""
    known = fleet.instances
    for path, name, machine_types in _named(fleet):
        if name in known:
            continue
        usable = [each for each in known.values() if any(catalogue.MACHINE_TYPES[t].fits(each) for t in machine_types)]
        hint = nearest(name, (each for each in usable if "pools" in path or not too_small(each)), str(path[1]))
        if reason := _unsupported(name):
            text = f"{name} {reason.value}; use {hint}"
            text += ", or describe it under instanceTypes" if reason is Unsupported.FAMILY else ""
        else:
            text = (
                f"{name} is not in gpufleet's table; did you mean {hint}? If it is new, describe it under instanceTypes"
            )
        yield Problem(path, text), (("instanceTypes", name), (*path[:-1], "type"))


def _named(fleet: FleetConfig) -> Iterator[tuple[KeyPath, str, tuple[str, ...]]]:
    """Yields each use of an instance type: its key, its name, and the machine types that would do there."""
    for region, config in fleet.regions.items():
        for key, pool in config.pools.items():
            for name in pool.instance_types:
                yield ("regions", region, "pools", key, "instanceType"), name, (pool.type,)
        if system := config.system_pool.instance_type:
            yield ("regions", region, "systemPool", "instanceType"), system, ("cpu-x86",)
        if builder := config.build_cache and config.build_cache.instance_type:
            yield ("regions", region, "buildCache", "instanceType"), builder, ("cpu-x86", "cpu-arm")


def _unsupported(name: str) -> Unsupported | None:
    return next((Unsupported[row["reason"]] for row in rows("unsupported") if row["name"] == name), None)


def descriptions(fleet: FleetConfig) -> Iterator[Found]:
    for name, described in fleet.instance_types.items():
        base = ("instanceTypes", name)
        if (reason := _unsupported(name)) and reason is not Unsupported.FAMILY:
            yield Problem(base, f"{reason.value}, and describing it does not help; remove it"), ()
        for key, text in _contradictions(described.instance(name)):
            yield Problem((*base, key), text), (base,)


def _contradictions(instance: Instance) -> Iterator[tuple[str, str]]:
    if instance.gpu and not instance.gpus:
        yield "gpus", "is required with gpu; give the number of whole GPUs"
    if instance.gpus and not instance.gpu:
        yield "gpu", f"is required with gpus; use one of {', '.join(catalogue.GPUS)}"
    if instance.gpu and instance.arch != catalogue.X86_64:
        yield "arch", f"{instance.arch} cannot have a gpu, since its AMI has no driver; use an x86_64 type"
    if instance.efa_devices > instance.network_cards:
        yield "efaDevices", f"{instance.efa_devices} is more than networkCards, and a card has one at most; correct one"


def too_small(instance: Instance) -> str | None:
    """Says why an instance type cannot hold the system pods or a project's build, if it cannot."""
    small = instance.vcpus < _SERVICE_VCPUS or instance.memory_gib < _SERVICE_MEMORY_GIB
    return f"has less than the {_SERVICE_VCPUS} vCPUs and {_SERVICE_MEMORY_GIB} GiB that are needed" if small else None


def unlike(pool: PoolLayout) -> Iterator[str]:
    """Explains why one launch template cannot serve all of a pool's instance types, which are of its machine type."""
    first = pool.instance
    with_efa = next((each for each in pool.instances if each.gpu and each.efa_devices), None)
    for other in pool.instances[1:]:
        if (first.gpu, first.gpus) != (other.gpu, other.gpus):
            yield f"{first.name} has {_gpus(first)} and {other.name} has {_gpus(other)}"
        elif bool(first.nvme_gb) != bool(other.nvme_gb):
            has, lacks = (first, other) if first.nvme_gb else (other, first)
            yield f"{has.name} has local NVMe disks and {lacks.name} has none"
        elif with_efa and other.efa_devices and with_efa.efa_cards != other.efa_cards:
            yield f"{with_efa.name} has {_efa(with_efa)} and {other.name} has {_efa(other)}"


def _gpus(instance: Instance) -> str:
    return f"{instance.gpus} x {instance.gpu.name}" if instance.gpu else "no GPU"


def _efa(instance: Instance) -> str:
    return f"EFA on {instance.efa_devices} of {instance.network_cards} network cards"


def nearest(wanted: Instance | str, candidates: Iterable[Instance], region: str) -> str:
    """Returns the candidate that is most like an instance type or, if only its name is known, most like that."""
    name = wanted if isinstance(wanted, str) else wanted.name
    family, _, size = name.partition(".")
    multiple = re.fullmatch(r"(?:metal-)?([1-9][0-9]*)xl.*", size)
    vcpus = 4 * int(multiple[1]) if multiple else 4 if size.startswith("x") else 96 if size.startswith("met") else 2

    def distance(each: Instance) -> tuple[float, ...]:
        own_family, _, own_size = each.name.partition(".")
        kinship = (own_family[0] != family[0], -SequenceMatcher(None, family, own_family).ratio())
        absent = not REGIONS[region].zones_offering(each.name)
        if isinstance(wanted, str):
            return own_family != family, absent, *kinship, _apart(each.vcpus, vcpus), own_size != size
        sizes = _apart(each.vcpus, wanted.vcpus) + _apart(each.memory_gib, wanted.memory_gib)
        return absent, abs(each.gpus - wanted.gpus), sizes, *kinship

    return min(candidates, key=distance).name


def _apart(one: int, other: int) -> float:
    return abs(math.log(one / other))


def needs_stock_driver(instance: Instance) -> bool:
    """Whether an AMI with a replaced driver would load the wrong module: it chooses by the families in the table."""
    family = f"{instance.name.partition('.')[0]}."
    proprietary = bool(instance.gpu and not instance.gpu.open_module)
    return proprietary and not any(name.startswith(family) for name in INSTANCES)
