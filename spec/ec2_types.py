"""Reads an entry of EC2's DescribeInstanceTypes: the hardware that it describes, and whether a pool can use it."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from .catalogue import ARM64, GPUS, MIN_MEMORY_GIB, MIN_VCPUS, X86_64, Instance

# General purpose, compute, memory, storage and burstable families: those under the Standard vCPU quota.
_CPU_FAMILY = re.compile(r"([cmrtz]|i[ms]?)\d")


class Unsupported(Enum):
    """Why a type is not in the table. Each value completes a sentence that starts with the type's name."""

    FRACTION = "has a fraction of a GPU, which needs NVIDIA's GRID driver"
    ARM_GPU = "has a GPU on arm64, where the AMI has no driver"
    UNKNOWN_GPU = "has a GPU that gpufleet does not know"
    SMALL = f"is too small for a dev pod, which needs a node of {MIN_VCPUS} vCPUs and {MIN_MEMORY_GIB} GiB"
    FAMILY = "is of an old or specialised family, which gpufleet's table leaves out"


def unsupported(facts: Mapping[str, Any]) -> Unsupported | None:
    instance, gpu = instance_from(facts), _gpu(facts)
    if gpu and not instance.gpus:
        return Unsupported.FRACTION
    if gpu and instance.arch == ARM64:
        return Unsupported.ARM_GPU
    if gpu and not instance.gpu:
        return Unsupported.UNKNOWN_GPU
    if instance.vcpus < MIN_VCPUS or instance.memory_gib < MIN_MEMORY_GIB:
        return Unsupported.SMALL
    # Only Nitro machines require ENA. EC2's CurrentGeneration is no guide: moto's copy has it false for g5 and m6i.
    nitro = facts["NetworkInfo"]["EnaSupport"] == "required"
    return None if nitro and (gpu or _CPU_FAMILY.match(instance.name)) else Unsupported.FAMILY


def instance_from(facts: Mapping[str, Any]) -> Instance:
    network, gpu, storage = facts["NetworkInfo"], _gpu(facts), facts.get("InstanceStorageInfo", {})
    model, memory = gpu.get("Name", "").replace(" Server", ""), gpu.get("MemoryInfo", {}).get("SizeInMiB", 0)
    interfaces = network["NetworkCards"][0]["MaximumNetworkInterfaces"]
    return Instance(
        name=facts["InstanceType"],
        arch=ARM64 if ARM64 in facts["ProcessorInfo"]["SupportedArchitectures"] else X86_64,
        gpu=GPUS.get(f"{model}/{memory // 1024}GB") or GPUS.get(model),
        gpus=gpu.get("Count", 0),
        vcpus=facts["VCpuInfo"]["DefaultVCpus"],
        memory_gib=facts["MemoryInfo"]["SizeInMiB"] // 1024,
        nvme_gb=storage["TotalSizeInGB"] if storage.get("NvmeSupport", "unsupported") != "unsupported" else 0,
        network_cards=network["MaximumNetworkCards"],
        efa_devices=network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        # The VPC CNI's limit: it uses only the first card, and two pods are on the host's network.
        max_pods=interfaces * (network["Ipv4AddressesPerInterface"] - 1) + 2,
        capacity_blocks="capacity-block" in facts["SupportedUsageClasses"],
    )


def _gpu(facts: Mapping[str, Any]) -> dict[str, Any]:
    return dict(facts["GpuInfo"]["Gpus"][0]) if "GpuInfo" in facts else {}
