"""The DynamoDB lock that lets one pass run at a time, without losing the wake-ups that arrive meanwhile.

A lease lasts until its holder's Lambda timeout, so two holders cannot overlap however slow one is.
"""

import json
import uuid
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from typing import Any

from botocore.exceptions import ClientError

from ...spec import tables
from ...spec.pool_operations import LEASE_KEY, Operations, notes_in, operations_in
from ...spec.stored import mismatched
from ..clients.aws import error_code
from ..clients.dynamo import Conflict, Item, conditionally, encode
from ..context import Context
from ..scheduling.snapshot import PersistedState

# Covers calls still in flight when the holder timed out, and clock skew.
_MARGIN = 5
# No Lambda runs for longer, so no holder wrote a later time.
_MAX_SECONDS = 1000
_TYPES = {"asked": "N", "hints": "SS"}


@dataclass(frozen=True)
class Lease:
    token: str
    request_count: int
    hints: frozenset[str]
    """The ids of reservations that may not be indexed yet, and of interrupted spot instances."""
    persisted: PersistedState
    operations: Operations
    malformed: tuple[str, ...] = ()
    """The item's attributes that could not be read. The release drops all but the operations."""


def request_pass(context: Context, hints: Collection[str], after: str | None) -> bool:
    """Records that a pass is needed. Returns False for a follow-up to pass `after` if a later pass has started."""
    values: Item = {":one": encode(1)}
    extra: Item = {}
    if hints:
        values[":hints"] = {"SS": sorted(hints)}
    if after:
        values[":after"] = encode(after)
        extra = {"ConditionExpression": "holder = :after"}
    try:
        _update(context, "ADD asked :one" + (", hints :hints" if hints else ""), values, **extra)
    except Conflict:
        return False
    except ClientError as error:
        # DynamoDB cannot add to an attribute of another type. The pass reports it, and its release removes it.
        if error_code(error) != "ValidationException":
            raise
    return True


def acquire(context: Context, timeout_at: float) -> Lease | None:
    token, now = uuid.uuid4().hex, context.now()
    times = {":until": timeout_at + _MARGIN, ":now": now, ":latest": max(now, timeout_at) + _MAX_SECONDS}
    try:
        item = _update(
            context,
            "SET holder = :holder, held_until = :until",
            encode({":holder": token, ":number": "N", **times})["M"],
            # `holder = :holder` lets botocore retry a write whose response was lost.
            ConditionExpression="NOT attribute_type(held_until, :number) OR held_until < :now OR held_until > :latest"
            " OR holder = :holder",
        )
    except Conflict:
        return None
    stored, operations = notes_in(item), operations_in(item)
    known = {each.name: stored[each.name] for each in fields(PersistedState) if stored and each.name in stored}
    lost = mismatched(PersistedState, known)
    malformed = [name for name, kind in _TYPES.items() if name in item and kind not in item[name]]
    malformed += ["notes"] if stored is None else [f"notes.{name}" for name in lost]
    malformed += [operation.key for operation in operations if not operation.given_at]
    persisted = PersistedState(**{name: value for name, value in known.items() if name not in lost})
    hints = frozenset(item.get("hints", {}).get("SS", ()))
    return Lease(token, _request_count(item), hints, persisted, operations, tuple(malformed))


def release(context: Context, lease: Lease) -> bool:
    """Saves the persisted state and releases the lease. Returns whether another pass was requested meanwhile."""
    values: Item = {":holder": encode(lease.token), ":notes": encode(json.dumps(asdict(lease.persisted)))}
    expression = "SET notes = :notes REMOVE " + ", ".join(["held_until", *_TYPES.keys() & lease.malformed])
    if lease.hints:
        values[":hints"] = {"SS": sorted(lease.hints)}
        expression += " DELETE hints :hints"
    item = _update(context, expression, values, ConditionExpression="holder = :holder")
    return _request_count(item) != lease.request_count


def _request_count(item: Item) -> int:
    return int(float(item.get("asked", {}).get("N", 0)))


def _update(context: Context, expression: str, values: Item, **extra: Any) -> Item:
    reply = conditionally(
        context.aws["dynamodb"].update_item,
        TableName=context.settings.names.table(tables.CONTROL.name),
        Key=LEASE_KEY,
        UpdateExpression=expression,
        ExpressionAttributeValues=values,
        ReturnValues="ALL_NEW",
        **extra,
    )
    return dict(reply["Attributes"])
