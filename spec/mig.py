"""MIG layouts, in the format of NVIDIA's mig-parted."""

from typing import Any

from .catalogue import MACHINE_TYPES, slices_of

NO_MIG = "all-disabled"
NODE_GPUS = 8
"""The layouts name each GPU by its index, so they suit only nodes with this many."""


def layout_name(machine_type: str, split_gpus: int) -> str:
    return f"{machine_type}-split-{split_gpus}" if split_gpus else NO_MIG


def layouts() -> dict[str, Any]:
    """Returns every layout that a pool can request.

    The set does not depend on the config, so editing a pool never removes or changes a running node's layout.
    """
    configs: dict[str, list[dict[str, Any]]] = {NO_MIG: [{"devices": "all", "mig-enabled": False}]}
    for machine in MACHINE_TYPES.values():
        if parts := {part.profile: part.per_gpu for part in slices_of(machine.name)}:
            for whole in range(NODE_GPUS):
                kept = [{"devices": list(range(whole)), "mig-enabled": False}] if whole else []
                split = {"devices": list(range(whole, NODE_GPUS)), "mig-enabled": True, "mig-devices": dict(parts)}
                configs[layout_name(machine.name, NODE_GPUS - whole)] = [*kept, split]
    return {"version": "v1", "mig-configs": configs}
