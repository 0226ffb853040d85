"""The Function URL: a direct claim, or a reservation's log. A schedule keeps one instance warm."""

import base64
import json
import logging
from typing import Any

from ..api import identity, verify
from ..api.claim import claim, keep_warm
from ..context import Context, deployed
from ..reservations.request import Message, Rejected, quoted
from ..times import iso

logging.getLogger("gpufleet").setLevel(logging.INFO)
_log = logging.getLogger(__name__)


def handle(event: dict[str, Any], _invocation: Any) -> dict[str, Any]:
    return respond(deployed(), event)


def respond(context: Context, event: dict[str, Any]) -> dict[str, Any]:
    if event.get("source") == "aws.events":
        _keep_warm(context)
        return {}
    arn = ((event.get("requestContext", {}).get("authorizer") or {}).get("iam") or {}).get("userArn")
    if not arn:
        return _reply(403, {"error": "The request is not signed."})
    try:
        body = event.get("body") or ""
        message = json.loads(base64.b64decode(body) if event.get("isBase64Encoded") else body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        return _reply(400, {"error": "The body must be a JSON object."})
    try:
        caller = verify.caller_of(context, arn, message) or identity.of_url(context, arn)
    except Rejected as refusal:
        return _reply(403, {"error": str(refusal)})
    if message.get("action") == "get_logs":
        return _reply(200, _logs(context, caller, message))
    if "action" in message or "type" in message:
        return _reply(400, {"error": f"Unknown action {quoted(message.get('action', message.get('type')))}."})
    return _reply(200, _claim(context, caller, message))


def _keep_warm(context: Context) -> None:
    """Never fails, since Lambda would retry it, and the reconciler already reports a service that is down."""
    try:
        keep_warm(context)
    except Exception:
        _log.warning("Could not prepare for a claim", exc_info=True)


def _claim(context: Context, caller: identity.Caller, message: Message) -> dict[str, Any]:
    """After a miss the client falls back to the queue, which serves the request or explains why it cannot."""
    try:
        row = claim(context, caller, message)
    except Rejected as refusal:
        _log.info("Claim %s missed: %s", quoted(message.get("reservation_id")), refusal)
        return {"claimed": False, "reason": str(refusal)}
    except Exception:
        _log.exception("Claim %s failed", quoted(message.get("reservation_id")))
        context.wake()
        return {"claimed": False, "reason": "The claim failed."}
    shown = {"reservation_id": row.reservation_id, "ssh_command": row.ssh_command, "pod_name": row.pod_name}
    shown |= {"fqdn": row.fqdn} if row.fqdn else {}
    return {"claimed": True, "reservation": shown | {"expires_at": iso(row.expiry(context.now()))}}


def _logs(context: Context, caller: identity.Caller, message: Message) -> dict[str, Any]:
    from ..api import actions, logs  # Imported here to keep them out of a claim's cold start.

    try:
        return logs.read(context, actions.find(context, caller, message, finished_too=True))
    except Rejected as refusal:
        return {"lines": [], "error": str(refusal)}


def _reply(status: int, body: dict[str, Any]) -> dict[str, Any]:
    return {"statusCode": status, "headers": {"Content-Type": "application/json"}, "body": json.dumps(body)}
