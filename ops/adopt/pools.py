"""Imports each node group as a pool with its current size and zone. A group that cannot be one is left running."""

import json
from typing import Any

from ...spec import catalogue
from ...spec.config.errors import ConfigError
from ...spec.config.parse import parse
from . import groups
from .groups import NodeGroup, UnsupportedGroup
from .import_plan import ImportPlan, Outcome
from .state import AdoptionError, TerraformResource

# gpu-dev's default warm pool sizes.
_WARM = {"cpu-x86": 5, "cpu-arm": 5, "h100": 1, "b200": 1, **dict.fromkeys(catalogue.SLICES, 2)}


def adopt_pools(plan: ImportPlan, network: dict[str, Any]) -> dict[str, Any]:
    """Imports the node groups, and returns the region's `pools`. `network` is its `cidr` and `vpc`."""
    adopted: dict[str, NodeGroup] = {}
    for group in plan.all("aws_autoscaling_group", "gpu_dev_nodes"):
        try:
            name, found = _pool_name(plan, group), groups.describe(plan, group)
            _validate(plan, network, adopted | {name: found})
        except AdoptionError as error:
            _leave(plan, group, str(error))
        else:
            adopted[name] = found
            _import(plan, name, found)
    if not adopted:
        plan.problems += ["no node group can become a pool", *plan.notes]
    return {name: found.pool for name, found in adopted.items()}


def _pool_name(plan: ImportPlan, group: TerraformResource) -> str:
    """A pool's name decides its group's, and a new name would replace the group."""
    start = plan.names.group("")
    name: str = group["name"].removeprefix(start)
    if group["name"] != start + name.lower():
        raise UnsupportedGroup(f"its name is not {start} and a name in lower case")
    return name


def _validate(plan: ImportPlan, network: dict[str, Any], found: dict[str, NodeGroup]) -> None:
    """Applies the stack file's own rules to the last of the pools, since the others have passed them."""
    *_, last = found.values()
    if (zone := last.pool.get("zone")) and zone not in network["vpc"]["privateSubnets"]:
        raise UnsupportedGroup(f"its zone, {zone}, has no private subnet for new nodes")
    try:
        parse({"regions": {plan.region: {**network, "pools": {name: each.pool for name, each in found.items()}}}})
    except ConfigError as error:
        if problems := [each.text for each in error.problems if each.path[2:3] == ("pools",)]:
            raise UnsupportedGroup(f"as a pool, {problems[0]}") from None


def _leave(plan: ImportPlan, group: TerraformResource, reason: str) -> None:
    plan.decide(group, Outcome.LEFT, reason)
    if template := groups.template_of(plan, group):
        plan.decide(template, Outcome.LEFT, "a group that is left behind launches from it")
    plan.notes.append(f"{group.address} is not adopted: {reason}. Its nodes keep running, and nothing resizes it")


def _import(plan: ImportPlan, name: str, found: NodeGroup) -> None:
    group, template, pool = found.group, found.template, found.pool
    plan.import_as(group, f"group/pool-{name}", group["name"], f"as the pool {name}, with its nodes")
    plan.import_as(template, f"launchtemplate/pool-{name}", template["id"], "its new version is for new nodes", "name")
    plan.notes += [f"{group.address}: {note}" for note in found.notes]
    placement = plan.find("aws_placement_group", "name", found.placement)
    suits = "zone" in pool and pool.keys().isdisjoint(("reservation", "capacityBlock"))
    # A placement group that several pools share is imported only for the first of them.
    if placement and suits and placement.get("strategy") == "cluster" and placement.address not in plan.decisions:
        plan.import_as(placement, f"placementgroup/pool-{name}", placement["name"], "nodes are in it", "name")
        pool["clusterPlacement"] = True


def warm_targets(plan: ImportPlan) -> dict[str, int]:
    """Reads WARM_POOL_TARGETS. No other Lambda environment variable is read."""
    processor = plan.one("aws_lambda_function", "reservation_processor")
    given = processor.get("environment", "variables", "WARM_POOL_TARGETS")
    try:
        return {name: int(count) for name, count in json.loads(given).items()} if given else _WARM
    except (AttributeError, TypeError, ValueError):
        plan.notes.append("WARM_POOL_TARGETS is not a mapping of types to numbers, so no warmPool was written")
        return {}
