"""The SQS handler: validates and records users' requests, and wakes the reconciler."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from botocore.exceptions import BotoCoreError, ClientError

from ..api import actions, disk_actions, identity, intake, verify
from ..clients.dynamo import Conflict
from ..context import FOLLOW_UP, Context, deployed
from ..reservations.request import Message, Rejected, quoted
from .telemetry import logger

# From this receive on, a GitHub error fails the request, since its user is waiting.
_LAST_ATTEMPT = 4
_RETRY_SECONDS = (2, 10, 30)
_CONFLICT_ATTEMPTS = 5


@logger.inject_lambda_context
def handle(event: dict[str, Any], _invocation: Any) -> Mapping[str, Any]:
    return consume(deployed(), event)


def consume(context: Context, event: dict[str, Any]) -> Mapping[str, Any]:
    # A batch holds one message, so by default every retry would count as a failure of the function.
    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    return process_partial_response(event, partial(_receive, context), processor)


def _receive(context: Context, record: SQSRecord) -> None:
    """Acknowledges a rejected message. After any other error, SQS delivers the message again."""
    try:
        _process(context, record)
    except Rejected as refusal:
        logger.warning("Refused message %s: %s", record.message_id, refusal)
    except Exception:
        logger.exception("Message %s will be tried again", record.message_id)
        _retry_sooner(context, record)
        raise


def _process(context: Context, record: SQSRecord) -> None:
    try:
        message = json.loads(record.body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise Rejected("The body is not a JSON object.")
    if message.get("action") == FOLLOW_UP:
        # Unauthenticated, since it only requests a pass, and needs a token that users cannot read.
        if isinstance(after := message.get("after"), str) and after.isalnum() and message.get("hop") in range(100):
            context.wake(after=after[:32], hop=int(message["hop"]))
        return
    sender = record.attributes.sender_id
    caller = verify.caller_of(context, sender, message) or identity.of_sender(context, sender, message)
    for _ in range(_CONFLICT_ATTEMPTS):
        with suppress(Conflict):
            context.wake(ids=_dispatch(context, caller, message, record))
            return
    raise Conflict


def _dispatch(context: Context, caller: identity.Caller, message: Message, record: SQSRecord) -> list[str]:
    if "action" not in message and "type" not in message:
        return intake.reserve(
            context, caller, message, int(record.attributes.approximate_receive_count) >= _LAST_ATTEMPT
        )
    match kind := message.get("action", message.get("type")):
        case "cancellation":
            return actions.cancel(context, caller, message)
        case "extend_reservation" | "extend":
            return actions.extend(context, caller, message, record.message_id)
        case "add_user":
            return actions.add_user(context, caller, message)
        case "enable_jupyter" | "disable_jupyter":
            return actions.set_jupyter(context, caller, message, kind == "enable_jupyter")
        case "create_disk" | "clone_disk" | "delete_disk" | "clear_disk_lock":
            return disk_actions.act(context, caller, kind, message)
    raise Rejected(f"Unknown action {quoted(kind)}.")


def _retry_sooner(context: Context, record: SQSRecord) -> None:
    """Shortens the visibility timeout, because a user is waiting."""
    receives = min(int(record.attributes.approximate_receive_count), len(_RETRY_SECONDS))
    with suppress(BotoCoreError, ClientError):
        context.aws["sqs"].change_message_visibility(
            QueueUrl=context.settings.queue_url,
            ReceiptHandle=record.receipt_handle,
            VisibilityTimeout=_RETRY_SECONDS[receives - 1],
        )
