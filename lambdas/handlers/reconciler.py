"""The reconciler: started every minute, by the other functions, and by AWS's notices about spot instances."""

import gc
import math
from typing import Any

from aws_lambda_powertools.metrics import MetricUnit

from ...spec.monitoring import WATCH, Metric
from ..context import Context, deployed
from ..manifest import REBALANCE_EVENT
from ..monitoring.findings import Findings, figures, findings
from ..monitoring.watch import watch
from ..reconciler.breaker import CircuitBreaker
from ..reconciler.guarded import guarded
from ..reconciler.hardware import AT_RISK
from ..reconciler.loop import reconcile
from ..reconciler.reconcile_pass import ReconcilePass
from .telemetry import logger, metrics

# A pass keeps what it reads until it ends. By default the collector walks all that again and again, which takes a
# sixth of a large pass's CPU time.
gc.set_threshold(30_000)


@logger.inject_lambda_context
@metrics.log_metrics
def handle(event: dict[str, Any], invocation: Any) -> None:
    context = deployed()
    measured = measure(context, event, invocation.get_remaining_time_in_millis() / 1000)
    metrics.add_dimension("deployment", context.settings.prefix)
    for name, value in measured.items():
        metrics.add_metric(name.value, MetricUnit.Count, value)


def measure(context: Context, event: dict[str, Any], seconds_left: float) -> dict[Metric, int]:
    """Runs the monitoring check or reconcile passes, as the event requires, and returns the metrics."""
    timeout_at = context.now() + seconds_left
    breaker = CircuitBreaker({}, context.now, math.inf)
    watched, needs_pass = watch(guarded(context, breaker, {})) if event.get(WATCH) else ({}, True)
    counts = _count(watched, log=True)
    if breaker.unavailable:
        counts[Metric.ERRORS] = len(breaker.unavailable)
    if needs_pass:
        passes = run(context, event, timeout_at - context.now())
        errors = counts.get(Metric.ERRORS, 0) + sum(len(each.errors) for each in passes)
        counts |= {Metric.PASSES: len(passes), Metric.ERRORS: errors}
        if passes:
            counts |= figures(passes[-1].snapshot) | _count(findings(passes[-1].snapshot), log="after" not in event)
    return counts


def run(context: Context, event: dict[str, Any], seconds_left: float) -> list[ReconcilePass]:
    hints = list(event.get("ids", ()))
    if instance := event.get("detail", {}).get("instance-id"):
        # The two minutes run from the event's own time, however late it arrives.
        interruption = f"{instance}@{event.get('time', '')}"
        hints.append(AT_RISK + instance if event.get("detail-type") == REBALANCE_EVENT else interruption)
    return reconcile(context, context.now() + seconds_left, hints, event.get("after"), event.get("hop", 0))


def _count(found: Findings, log: bool) -> dict[Metric, int]:
    """Counts the findings and logs their names, because an alarm shows only the count."""
    for metric, names in found.items():
        if names and log:
            logger.warning("%s: %s", metric.value, "; ".join(names))
    return {metric: len(names) for metric, names in found.items()}
