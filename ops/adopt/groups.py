"""Describes a node group as a pool, from what Auto Scaling launches. A name or tag never decides what the nodes are."""

import base64
import binascii
import re
from dataclasses import dataclass, field
from typing import Any

from ...spec import catalogue, mig, names
from ...spec.adoption import MIG_LAYOUTS
from ...spec.regions import REGIONS
from .import_plan import ImportPlan
from .network import zone_of
from .state import AdoptionError, TerraformResource

_MIXED = ("mixed_instances_policy", "launch_template")
_RESERVATION = ("capacity_reservation_specification", "capacity_reservation_target")


class UnsupportedGroup(AdoptionError):
    """No pool can stand for the group. The message says why."""


@dataclass
class NodeGroup:
    group: TerraformResource
    template: TerraformResource
    pool: dict[str, Any] = field(default_factory=dict)
    """Its settings in the stack file."""
    notes: list[str] = field(default_factory=list)
    """How the pool differs from the group."""

    @property
    def placement(self) -> str | None:
        return self.group.get("placement_group") or self.template.get("placement", "group_name") or None


def describe(plan: ImportPlan, group: TerraformResource) -> NodeGroup:
    """Raises AdoptionError if the group cannot become a pool."""
    found = NodeGroup(group, _own_template(plan, group))
    if "Launch" in (group.get("suspended_processes") or ()):
        raise UnsupportedGroup("its launches are suspended, and a pool would resume them")
    zones = {zone_of(plan, subnet) for subnet in group["vpc_zone_identifier"]}
    if None in zones:
        raise UnsupportedGroup("it uses a subnet that is not in this state")
    min_size, max_size = group["min_size"], group["max_size"]
    choices = _instance_types(found)
    known = [each for each in choices if each in catalogue.INSTANCES] or choices
    offered = [each for each in known if not zones.isdisjoint(REGIONS[plan.region].zones_offering(each))]
    instance_type = (offered or known)[0]
    if len(choices) > 1:
        found.notes.append(f"it mixes {' and '.join(choices)}; its nodes stay, and new ones are {instance_type}")
    machine_type = _machine_type(found, known, instance_type)
    found.pool = {
        "type": machine_type,
        "size": max_size if min_size == max_size else {"min": min_size, "max": max_size},
        "instanceType": instance_type,
        **({"zone": next(iter(zones))} if len(zones) == 1 else {}),
        **({} if offered else {"assumeOffered": True}),
        **_market(found, instance_type),
        **_slices(found.template, machine_type),
    }
    if group.get("mixed_instances_policy"):
        found.notes.append("its mixed instances policy is removed, so leave it out of a rollback while it has nodes")
    return found


def _reference(group: TerraformResource) -> tuple[str | None, ...]:
    """Returns the id, name and version of the group's launch template."""
    if group.get("launch_template"):
        return tuple(group.get("launch_template", key) for key in ("id", "name", "version"))
    keys = ("launch_template_id", "launch_template_name", "version")
    return tuple(group.get(*_MIXED, "launch_template_specification", key) for key in keys)


def template_of(plan: ImportPlan, group: TerraformResource) -> TerraformResource | None:
    identifier, name, _ = _reference(group)
    key, value = ("id", identifier) if identifier else ("name", name)
    return plan.find("aws_launch_template", key, value) if value else None


def _own_template(plan: ImportPlan, group: TerraformResource) -> TerraformResource:
    if (template := template_of(plan, group)) is None:
        raise UnsupportedGroup("its launch template is not in this state")
    if any(other is not group and template_of(plan, other) is template for other in plan.all(group.type)):
        raise UnsupportedGroup("it shares its launch template with another group, and each pool rewrites its own")
    version, latest = _reference(group)[2] or "$Default", template.get("latest_version")
    used = {"$Latest": latest, "$Default": template.get("default_version")}.get(version, version)
    if latest and str(used) != str(latest):
        raise UnsupportedGroup("it launches an older version of its template than the one that the state describes")
    return template


def _instance_types(found: NodeGroup) -> list[str]:
    """A mixed instances policy's overrides replace the template's instance type."""
    overrides = found.group.get(*_MIXED, "override") or ()
    if any(str(each.get("weighted_capacity") or 1) != "1" for each in overrides):
        raise UnsupportedGroup("its size counts weighted units, and a pool's counts nodes")
    if any(each.get("launch_template_specification") for each in overrides):
        raise UnsupportedGroup("it has a launch template for each instance type, and a pool has one")
    types = [each.get("instance_type") for each in overrides] or [found.template.get("instance_type")]
    if not all(types):
        raise UnsupportedGroup("it names no instance type")
    return list(dict.fromkeys(types))


def _machine_type(found: NodeGroup, choices: list[str], instance_type: str) -> str:
    """The hardware decides. The nodes' label, then the tag, only choose between types with the same hardware."""
    fitting = [each for each in catalogue.MACHINE_TYPES.values() if set(choices) <= set(each.allowed_instance_types)]
    if not fitting:
        raise UnsupportedGroup(f"gpufleet has no machine type for {' and '.join(choices)}")
    fitting.sort(key=lambda each: instance_type not in each.instance_types)
    possible = [each.name for each in fitting]
    labels = sorted(_label_values(found.template, names.GPU_TYPE_LABEL))
    tags = [tag["value"] for tag in found.group.get("tag") or () if tag["key"] == names.GPU_TYPE_LABEL]
    chosen = next(each for each in (*labels, *tags, *possible) if each in possible)
    if chosen not in labels and (wrong := [each for each in labels if each in catalogue.MACHINE_TYPES]):
        found.notes.append(f"its nodes are {chosen}, but are labelled and reserved as {wrong[0]} until you roll them")
    return chosen


def _market(found: NodeGroup, instance_type: str) -> dict[str, Any]:
    market = found.template.get("instance_market_options", "market_type")
    target = found.template.get(*_RESERVATION, "capacity_reservation_id")
    if found.template.get(*_RESERVATION, "capacity_reservation_resource_group_arn"):
        raise UnsupportedGroup("it launches into a resource group of reservations, and a pool takes one reservation")
    if target and market == "capacity-block" and catalogue.INSTANCES[instance_type].capacity_blocks:
        return {"capacityBlock": {"id": target}}
    if target:
        if market == "capacity-block":
            found.notes.append(f"AWS sells no blocks of {instance_type}, so {target} is taken for a reservation")
        return {"reservation": {"id": target, **({"placementGroup": found.placement} if found.placement else {})}}
    if market == "capacity-block":
        raise UnsupportedGroup("it asks for a Capacity Block but names none, and a pool would launch on demand")
    distribution = ("mixed_instances_policy", "instances_distribution")
    base = found.group.get(*distribution, "on_demand_base_capacity") or 0
    share = found.group.get(*distribution, "on_demand_percentage_above_base_capacity")
    if market == "spot" or (share, base) == (0, 0):
        return {"spot": True}
    if share not in (None, 100) and base < found.group["max_size"]:
        raise UnsupportedGroup("it mixes spot and on-demand instances, and a pool has one or the other")
    return {}


def _slices(template: TerraformResource, machine_type: str) -> dict[str, Any]:
    layouts = _label_values(template, names.MIG_LABEL) - {mig.NO_MIG}
    for (machine, gpus), layout in MIG_LAYOUTS.items():
        if (machine, {layout}) == (machine_type, layouts):
            return {"mig": {"gpus": gpus}}
    if layouts:
        raise UnsupportedGroup(f"its user data sets a MIG layout that gpufleet does not have for {machine_type}")
    return {}


def _label_values(template: TerraformResource, label: str) -> set[str]:
    """Returns the values that the user data gives a node label, outside comments."""
    try:
        script = base64.b64decode(template.get("user_data") or "").decode(errors="replace")
    except binascii.Error:
        return set()
    code = re.sub(r"(?m)^\s*#.*", "", script)
    return set(re.findall(rf"(?<![\w./-]){re.escape(label)}=([\w.-]+)", code))
