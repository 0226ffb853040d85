"""Queries a region's Prometheus through the API server's proxy."""

from collections import Counter

from ...spec import monitoring, names
from ..clients.kubernetes import KubernetesError, Transport
from ..clients.outages import Unavailable

_QUERY = f"/api/v1/namespaces/{monitoring.NAMESPACE}/services/{monitoring.PROMETHEUS_SERVICE}/proxy/api/v1/query"
# The alerts of components/monitoring/rules.yaml that the control plane acts on.
ALERTS = 'ALERTS{alertstate="firing",finding!=""}'
_BUSY = f'gpufleet:gpu_busy:ratio{{namespace="{names.DEV_NAMESPACE}"}}'
# A GPU that only holds memory, or is polled by nvidia-smi, stays below this.
_IDLE_BELOW = 0.01
_MIN_COVERAGE = 0.95


class NoData(Exception):
    """Prometheus did not respond, or its result may be incomplete."""


def idle_gpus(send: Transport, seconds: int) -> Counter[str]:
    """Counts each pod's GPUs or slices that are known to have been idle for that long."""
    return Counter(labels["pod"] for labels in series(send, idle_query(seconds)))


def idle_query(seconds: int) -> str:
    samples = seconds / monitoring.SAMPLE_SECONDS * _MIN_COVERAGE
    past = f"{_BUSY}[{seconds}s]"
    return f"{_BUSY} and max_over_time({past}) < {_IDLE_BELOW} and count_over_time({past}) >= {samples:g}"


def series(send: Transport, query: str) -> list[dict[str, str]]:
    try:
        reply = send("GET", _QUERY, {"query": query, "timeout": "4s"})
        if reply.get("warnings"):
            raise NoData(str(reply["warnings"]))
        return [each["metric"] for each in reply["data"]["result"]]
    except (KubernetesError, Unavailable, AttributeError, KeyError, TypeError, ValueError) as error:
        raise NoData(str(error)) from error
