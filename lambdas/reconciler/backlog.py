"""After an outage, lets the queue deliver the requests that were sent in time before any deadline is enforced."""

from ...spec import podstate
from ..reservations.record import WAITING, Status
from ..scheduling.snapshot import Snapshot, complete
from ..times import MINUTE
from .reconcile_pass import ReconcilePass

# Passes run every minute, so a longer gap means that at least one could not.
_OUTAGE = 110
# A message whose handler timed out is hidden for three minutes.
_REDELIVERY = 4 * MINUTE
_COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


def observe(run: ReconcilePass) -> None:
    """Sets `snapshot.requests_delayed`. It asks SQS only soon after an outage, and only if a deadline has come."""
    snapshot, state = run.snapshot, run.snapshot.persisted
    if snapshot.now - state.endings_checked_at > _OUTAGE:
        state.recovered_at = snapshot.now
    if snapshot.now - state.recovered_at < _REDELIVERY and _deadline_due(snapshot):
        snapshot.requests_delayed = True  # Unless SQS says otherwise.
        run.attempt("read the queue's length", lambda: _read_queue(run))


def _deadline_due(snapshot: Snapshot) -> bool:
    active = (row for row in snapshot.rows.values() if row.status is Status.ACTIVE)
    overdue = any(snapshot.now >= row.expiry(snapshot.now) + podstate.OVERTIME_SECONDS for row in active)
    return overdue or any(group[0].status in WAITING and not complete(group) for group in snapshot.by_group())


def _read_queue(run: ReconcilePass) -> None:
    reply = run.context.aws["sqs"].get_queue_attributes(
        QueueUrl=run.snapshot.settings.queue_url, AttributeNames=_COUNTS
    )
    run.snapshot.requests_delayed = any(int(reply["Attributes"][name]) for name in _COUNTS)
