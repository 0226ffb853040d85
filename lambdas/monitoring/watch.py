"""Checks each minute what a pass does not read: Prometheus alerts, and the expiry of reserved capacity.

A GPU fault is stored as a node annotation, which passes read without an extra call and which outlasts the alert.
"""

import logging
from functools import partial
from http import HTTPStatus

from ...spec.monitoring import FAULT_ANNOTATION, Metric
from ...spec.settings import Market, PoolSettings
from ..clients.kubernetes import KubernetesError
from ..context import Context
from ..times import HOUR, epoch, format_utc
from . import prometheus
from .findings import Findings

_LOST = ("cancelled", "cancelling", "failed", "payment-failed", "unsupported")
_log = logging.getLogger(__name__)


def watch(context: Context) -> tuple[Findings, bool]:
    """Returns the findings, and whether a node has a new fault that a pass should act on now."""
    findings, new_fault = _read_alerts(context) if context.settings.monitoring.prometheus else ({}, False)
    reserved = {pool.reservation_id: pool for pool in context.settings.pools if pool.reservation_id and pool.max_size}
    notices = context.in_parallel([partial(_expiry_notice, context, pool) for pool in reserved.values()])
    # While a reservation cannot be read, a lack of notices is left out, so that the alarm keeps its state.
    if any(notices) or None not in notices:
        findings[Metric.ENDING_CAPACITY] = list(filter(None, notices))
    return findings, new_fault


def _read_alerts(context: Context) -> tuple[Findings, bool]:
    try:
        alerts = prometheus.series(context.send, prometheus.ALERTS)
    except prometheus.NoData as error:
        # The other metrics are left out, so that their alarms keep their state.
        return {Metric.BLIND_SPOTS: [f"Prometheus does not answer: {error}"]}, False
    findings = {
        metric: sorted(f"{a['alertname']} {a.get('node', '')}".strip() for a in alerts if a["finding"] == metric)
        for metric in (Metric.BLIND_SPOTS, Metric.STALE_PREBUILD)
    }
    faults: dict[str, set[str]] = {}
    for alert in alerts:
        if alert["finding"] == Metric.FAULTY_NODES:
            faults.setdefault(alert.get("node", ""), set()).add(f"GPU {alert.get('gpu', '?')}: {alert.get('fault')}")
    new = [node.name for node in context.cluster.nodes() if node.name in faults and not node.fault] if faults else []
    annotated = [_annotate_fault(context, node, ", ".join(sorted(faults[node])[:3])) for node in new]
    return findings, any(annotated)


def _annotate_fault(context: Context, node: str, fault: str) -> bool:
    try:
        context.send("PATCH", f"/api/v1/nodes/{node}", {}, {"metadata": {"annotations": {FAULT_ANNOTATION: fault}}})
    except KubernetesError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def _expiry_notice(context: Context, pool: PoolSettings) -> str | None:
    """Uses the end date from EC2 or, failing that, from the stack file.

    Returns "" if all is well, and None if that is not known.
    An ended reservation's instances run on at the on-demand price, so it is reported while EC2 lists it.
    """
    ends, state, read = epoch(pool.ends) if pool.ends else None, None, True
    try:
        known = context.pools.block(pool.reservation_id or "")
        ends, state = (known.ends if known else None) or ends, known.state if known else None
    except Exception:
        _log.warning("Could not read %s", pool.reservation_id, exc_info=True)
        read = False
    if state in _LOST or (state == "expired" and pool.market is Market.RESERVATION):
        return f"{pool.reservation_id} of the pool {pool.name} is {state}, so the pool can launch no node"
    if ends and 0 < ends - context.now() <= context.settings.monitoring.capacity_notice_hours * HOUR:
        return f"{pool.reservation_id} of the pool {pool.name} ends at {format_utc(ends)}"
    return "" if read else None
