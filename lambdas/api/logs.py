"""The output of `gpu-dev debug --logs`: a reservation's status history, and the Lambda log lines about it."""

import json
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from ...spec import names
from ..clients.dynamo import decode
from ..context import Context
from ..reservations.record import Reservation
from ..times import MINUTE, iso

_FUNCTIONS = (names.CLAIM_FUNCTION, names.REQUESTS_FUNCTION, names.RECONCILER_FUNCTION)
_MAX_LINES = 300
_SEARCH_TIMEOUT = 8


def read(context: Context, row: Reservation) -> dict[str, Any]:
    """Returns the log lines, or the status history if the search fails or finds none."""
    lines = list(decode({"L": row.stored.get("status_history", {}).get("L", [])}))
    deadline = context.now() + _SEARCH_TIMEOUT
    try:
        found = context.in_parallel([partial(_search, context, name, row, deadline) for name in _FUNCTIONS])
    except (BotoCoreError, ClientError) as error:
        return {"lines": lines, "error": f"Could not search the logs: {type(error).__name__}"}
    logged = [line for each in found for line in each]
    return {"lines": sorted(logged, key=lambda line: line["timestamp"]) or lines}


def _search(context: Context, function: str, row: Reservation, deadline: float) -> list[dict[str, str]]:
    paginator = context.aws["logs"].get_paginator("filter_log_events")
    pages = paginator.paginate(
        logGroupName=f"/aws/lambda/{context.settings.names.function(function)}",
        # Use the id from the row, never the text that the user typed.
        filterPattern=json.dumps(row.reservation_id),
        startTime=int((row.created_at - MINUTE) * 1000),
        endTime=int(((row.reservation_ended or context.now()) + 10 * MINUTE) * 1000),
    )
    events: list[dict[str, Any]] = []
    for page in pages:
        events += page["events"]
        if len(events) >= _MAX_LINES or context.now() > deadline:
            break
    return [{"timestamp": iso(e["timestamp"] / 1000), "message": _text(e["message"])} for e in events[:_MAX_LINES]]


def _text(line: str) -> str:
    try:
        return str(json.loads(line)["message"])
    except (KeyError, TypeError, ValueError):
        return line.strip()[:1000]
