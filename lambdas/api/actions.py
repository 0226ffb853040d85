"""An owner's actions on a reservation. Each only writes rows, and the reconciler applies the change to the pod."""

import re
from dataclasses import replace

from ..clients.github import GitHubError
from ..context import Context
from ..reservations import extension, request
from ..reservations.record import LIVE, STARTED, Reservation, Status, damage_of
from ..reservations.request import Message, Rejected, quoted
from ..reservations.store import SHORT_ID
from . import access
from .identity import Caller

_PREFIX = re.compile(r"[0-9a-f-]{1,36}")
_MAX_ADDED_USERS = 10
_INHERITED_MESSAGE = "This reservation began before the move to gpufleet, and can only be extended or cancelled."


def find(context: Context, caller: Caller, message: Message, finished_too: bool = False) -> Reservation:
    """Finds a reservation by its id, or by a prefix that is unique among the user's (for an admin, anyone's)."""
    user_id, prefix = caller.acting_as(message), _id_prefix(message)
    if request.UUID.fullmatch(prefix):
        found = [row for row in [context.store.get(prefix)] if row and (row.user_id == user_id or caller.is_admin())]
    else:
        found = _starting_with(context, prefix, context.store.ids_of(user_id), finished_too)
        if not found and len(prefix) >= SHORT_ID and caller.is_admin():
            found = _starting_with(context, prefix, set().union(*map(context.store.ids_in, LIVE)), finished_too)
    if len(found) != 1:
        raise Rejected(f"{'Several' if found else 'None'} of {user_id}'s reservations match {prefix}.")
    return found[0]


def _id_prefix(message: Message) -> str:
    prefix = message.get("reservation_id")
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix.strip().lower()):
        raise Rejected(f"{quoted(prefix)} is not a reservation id.")
    return prefix.strip().lower()


def _starting_with(context: Context, prefix: str, ids: set[str], finished_too: bool) -> list[Reservation]:
    rows = map(Reservation.from_item, context.store.get_items([each for each in ids if each.startswith(prefix)]))
    return [row for row in rows if finished_too or row.status in LIVE]


def cancel(context: Context, caller: Caller, message: Message) -> list[str]:
    # Record it first: a request that this message overtook then either sees the record or is found below.
    context.store.record_cancellation(caller.acting_as(message), _id_prefix(message))
    # Include finished rows, or a redelivered message could match its prefix to another reservation.
    row = find(context, caller, message, finished_too=True)
    if row.status in LIVE:
        by = "its owner" if caller.name == row.user_id else caller.name
        context.store.save(row, row.ended(Status.CANCELLED, f"Cancelled by {by}.", context.now()))
    return [row.reservation_id]


def extend(context: Context, caller: Caller, message: Message, message_id: str) -> list[str]:
    row = find(context, caller, message)
    if message_id in (row.extensions or ()):
        return [row.reservation_id]
    group = [row]
    if row.is_multinode:
        others = context.store.get_items(context.store.ids_in_group(row) - {row.reservation_id})
        group += map(Reservation.from_item, others)
    try:
        hours = request.number(message, "extension_hours" if "extension_hours" in message else "extend_hours")
        if len(group) != (row.total_nodes or 1):
            raise Rejected("The group is not complete.")
        changes = [(member, _extended(context, member, hours, message_id)) for member in group]
    except Rejected as rejection:
        if row.status not in STARTED:
            raise
        context.store.save(row, replace(row, extension_error=str(rejection), error_at=context.now()))
    else:
        context.store.save_all(changes, ["expires_at", "extensions"])
    return [row.reservation_id]


def _extended(context: Context, row: Reservation, hours: float, message_id: str) -> Reservation:
    if row.status not in STARTED:
        raise Rejected(f"A reservation that is {row.status} cannot be extended.")
    _require_readable(row)
    passed = context.store.get(row.yields_to) if row.yields_to else None
    return extension.extended(row, hours, message_id, context.settings, context.now(), passed)


def _require_readable(row: Reservation) -> None:
    if row.damaged:
        raise Rejected(f"{damage_of(row)} Until an admin repairs it, the reservation can only be cancelled.")


def add_user(context: Context, caller: Caller, message: Message) -> list[str]:
    row = find(context, caller, message)
    if row.status not in STARTED:
        raise Rejected(f"A reservation that is {row.status} takes no more users.")
    try:
        _require_readable(row)
        login = request.login(message.get("github_username"))
        users = tuple(dict.fromkeys((*(row.secondary_users or ()), login)))
        if row.status is not Status.ACTIVE:
            raise Rejected("Users can be added once the reservation is active.")
        if row.inherited:
            raise Rejected(_INHERITED_MESSAGE)
        if len(users) > _MAX_ADDED_USERS:
            raise Rejected(f"At most {_MAX_ADDED_USERS} users can be added.")
        keys = {**(row.github_keys or {}), login: access.keys_of(context, login)}
        added = f"Added {login}"
        new = replace(row, secondary_users=users, github_keys=keys, add_user_error=None, current_detailed_status=added)
    except (Rejected, GitHubError) as error:
        new = replace(row, add_user_error=str(error), error_at=context.now())
    context.store.save(row, new, ["secondary_users"])
    return [row.reservation_id]


def set_jupyter(context: Context, caller: Caller, message: Message, enabled: bool) -> list[str]:
    row = find(context, caller, message)
    if row.status not in LIVE:
        raise Rejected(f"The reservation is {row.status}.")
    refused = replace(row, jupyter_error=_INHERITED_MESSAGE, current_detailed_status=_INHERITED_MESSAGE)
    context.store.save(row, refused if row.inherited else replace(row, jupyter_enabled=enabled))
    return [row.reservation_id]
