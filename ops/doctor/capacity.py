"""Checks that each pool's instances are available where the config says."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ...awsclient.calls import ignoring
from ...spec.catalogue import Instance
from ...spec.config.advice import WARNING_PERIOD
from ...spec.config.build_layout import resolve_builds
from ...spec.config.errors import show
from ...spec.config.instance_types import description_of
from ...spec.config.layout import PoolLayout, resolve_region
from ...spec.config.models import CapacityBlock
from ...spec.ec2_types import Unsupported, instance_from, unsupported
from ...spec.names import Names
from ...spec.pool_operations import OperationKind, operations_in
from ..pool_operations import read_lease
from .findings import CheckContext, Finding, failure, ok, run_check, warning

_PENDING_STATES = ("assessing", "delayed", "payment-pending", "pending", "scheduled")


def account_plan(ctx: CheckContext) -> Iterator[Finding]:
    """An account on the Free plan can launch only a few small instance types, whatever its quotas say."""
    if ctx.region != ctx.config.primary:
        return
    plan = None
    # Accounts from before July 2025 have no plan.
    with ignoring("ResourceNotFound"):
        plan = ctx.client("freetier", "us-east-1").get_account_plan_state()["accountPlanType"]
    fix = "upgrade it to the paid plan, in the console's Billing pages"
    yield (
        failure("the account is on the Free plan", fix) if plan == "FREE" else ok("the account is not on the Free plan")
    )


def offerings(ctx: CheckContext) -> Iterator[Finding]:
    layout = resolve_region(ctx.config, ctx.region)
    wanted = [
        (f"pool {pool.name}", name, layout.zones_of(pool, name))
        for pool in layout.pools
        for name in pool.instance_names
    ]
    wanted.append(("systemPool", layout.system_instance.name, layout.system_zones))
    if (builds := resolve_builds(ctx.config, layout)) and builds.builder:
        wanted.append(("buildCache", builds.builder.name, builds.zones))
    types = [{"Name": "instance-type", "Values": sorted({kind for _, kind, _ in wanted})}]
    offered = defaultdict(set)
    query = {"LocationType": "availability-zone-id", "Filters": types}
    for each in ctx.all("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings", **query):
        offered[each["InstanceType"]].add(each["Location"])
    for what, kind, zones in wanted:
        if missing := sorted(set(zones) - offered[kind]):
            others = " or ".join(sorted(offered[kind]))
            fix = f"use the zone {others}" if others else "use another type or region"
            report = failure if len(missing) == len(zones) else warning
            yield report(f"{what}: {kind} is not offered in {', '.join(missing)}", fix)
        else:
            yield ok(f"{what}: {kind} is offered in {', '.join(zones)}")


def described_types(ctx: CheckContext) -> Iterator[Finding]:
    """Compares the stack's descriptions with EC2's. A region describes only the types that it offers."""
    layout = resolve_region(ctx.config, ctx.region)
    builds = resolve_builds(ctx.config, layout)
    used = [layout.system_instance, builds and builds.builder, *(i for pool in layout.pools for i in pool.instances)]
    for name, instance in sorted({each.name: each for each in used if each}.items()):
        if name in ctx.config.instance_types:
            yield from run_check(name, _described_type, ctx, instance)


def _described_type(ctx: CheckContext, instance: Instance) -> Iterator[Finding]:
    what, found = f"instanceTypes.{instance.name}", []
    with ignoring("InvalidInstanceType"):
        found = ctx["ec2"].describe_instance_types(InstanceTypes=[instance.name])["InstanceTypes"]
    if not found:
        yield failure(f"{what}: EC2 has no such type in {ctx.region}", "correct the name, or use another region")
        return
    if (reason := unsupported(found[0])) and reason is not Unsupported.FAMILY:
        yield failure(f"{what} {reason.value}", "use another type")
        return
    ours, actual = description_of(instance), description_of(instance_from(found[0]))
    if wrong := {key: value for key, value in actual.items() if ours[key] != value}:
        fix = ", ".join(f"{key}: {show(value)}" for key, value in wrong.items())
        yield failure(f"{what} differs from EC2's description in {', '.join(wrong)}", f"set {fix}")
    else:
        yield ok(f"{what} is as EC2 describes it")


def reservations(ctx: CheckContext) -> Iterator[Finding]:
    pools_by_id = defaultdict(list)
    for pool in resolve_region(ctx.config, ctx.region).pools:
        if pool.config.capacity:
            pools_by_id[pool.config.capacity.id].append(pool)
    for key, pools in pools_by_id.items():
        yield from run_check(key, _reservation, ctx, key, pools)


def _reservation(ctx: CheckContext, key: str, pools: list[PoolLayout]) -> Iterator[Finding]:
    what = f"{key} (pool {', '.join(pool.name for pool in pools)})"
    found = []
    with ignoring("InvalidCapacityReservationId"):
        found = ctx["ec2"].describe_capacity_reservations(CapacityReservationIds=[key])["CapacityReservations"]
    if not found:
        yield failure(f"{what} does not exist in {ctx.region}", "correct the id or, if it has ended, remove the pool")
        return
    declared = [pool.config.capacity for pool in pools if pool.config.capacity]
    findings = [*_state_findings(ctx, found[0], declared), *_mismatches(found[0], pools, declared)]
    yield from (Finding(each.verdict, f"{what} {each.text}", each.fix) for each in findings)
    if not findings:
        yield ok(f"{what} is {found[0]['State']}, and is what the config says")


def _state_findings(ctx: CheckContext, actual: dict[str, Any], declared: list[CapacityBlock]) -> Iterator[Finding]:
    state, ends = actual["State"], actual.get("EndDate")
    if state != "active" and state not in _PENDING_STATES:
        yield failure(f"is {state}, so its pool can start no node", "give the id of a live one, or remove the pool")
        return
    if state != "active":
        starts = actual.get("StartDate") if state == "scheduled" else None
        until = f" until {starts:%Y-%m-%d %H:%M} UTC" if starts else ""
        yield warning(f"is {state}{until}", "wait: its pool has no node before it is active")
    if ends and ends < ctx.now + WARNING_PERIOD:
        yield warning(f"ends on {ends:%Y-%m-%d at %H:%M} UTC", "extend it, or give the pool a new id by then")
    # A date without a time in the config means the start of that day.
    if any(each.ends and not (ends and timedelta(0) <= ends - each.ends < timedelta(days=1)) for each in declared):
        text, fix = (f"ends {ends:%Y-%m-%dT%H:%M:%SZ}", "set ends to that") if ends else ("has no end", "remove ends")
        yield warning(f"{text}, which is not what the config says", fix)


def _mismatches(actual: dict[str, Any], pools: list[PoolLayout], declared: list[CapacityBlock]) -> Iterator[Finding]:
    """Compares a reservation with its pools. Validation ensures that they agree on its kind, type and zone."""
    pool, block = pools[0], actual.get("ReservationType") == "capacity-block"
    if block != bool(pool.config.capacity_block):
        kind, key = ("a Capacity Block", "capacityBlock") if block else ("not a Capacity Block", "reservation")
        yield failure(f"is {kind}", f"put its id under {key}")
    if (kind := actual["InstanceType"]) != pool.instance.name:
        yield failure(f"is for {kind}, not {pool.instance.name}", "correct type or instanceType, or the id")
    if (zone := actual["AvailabilityZoneId"]) != pool.zones[0]:
        yield failure(f"is in {zone}, not {pool.zones[0]}", f"set zone: {zone}")
    if actual.get("InstancePlatform", "Linux/UNIX") != "Linux/UNIX":
        yield failure(f"is for {actual['InstancePlatform']}", "use one for Linux/UNIX")
    group = actual.get("PlacementGroupArn", "").partition("placement-group/")[2]
    if group and pool.config.reservation and pool.config.reservation.placement_group != group:
        yield failure(f"is in the placement group {group}", f"set reservation.placementGroup: {group}")
    # A reservation that has not started reports no instances yet.
    if actual["State"] == "active":
        count, wanted = actual["TotalInstanceCount"], sum(pool.max_size for pool in pools)
        if wanted > count:
            yield failure(f"holds {count} instances, not {wanted}", f"lower size to {count} in all")
        elif wanted < count:
            fix = "raise size, unless others use the rest"
            yield warning(f"holds {count} instances, and the pools use {wanted}", fix)
        if any(each.count not in (None, count) for each in declared):
            yield warning(f"holds {count} instances, which is not the config's count", f"set count: {count}")


def drains(ctx: CheckContext) -> Iterator[Finding]:
    """Warns about drained pools, because a drain lasts until it is undone and is easily forgotten."""
    with ignoring("ResourceNotFoundException"):
        for operation in operations_in(read_lease(ctx["dynamodb"], Names(ctx.config.prefix))):
            if operation.kind is OperationKind.DRAIN:
                undo = f"gpufleet drain STACK {ctx.region}/{operation.pool} --undo"
                yield warning(f"pool {operation.pool} is drained, and accepts no work", undo)
