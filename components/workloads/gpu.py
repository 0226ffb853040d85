"""The charts that make GPUs, EFA devices and spot notices visible to Kubernetes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pulumi
import pulumi_kubernetes as k8s
import yaml

from ...spec import mig, names, pins
from ...spec.config.layout import PoolLayout
from ...spec.settings import Market
from ..base import Component
from ..region.eks import EksCluster
from .charts import chart_source
from .namespaces import create_namespace

OPERATOR_NAMESPACE = "gpu-operator"
MIG_LAYOUTS = "mig-layouts"
_DCGM_METRICS = Path(__file__).with_name("dcgm-metrics.csv")


class GpuSupport(Component, token="gpufleet:index:GpuSupport"):
    """The GPU charts. Each selects its nodes by label."""

    def __init__(
        self,
        name: str,
        cluster: EksCluster,
        pools: Sequence[PoolLayout],
        dns: pulumi.Resource,
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__(name, opts)
        self._name, self._cluster = name, cluster
        namespace = create_namespace(name, OPERATOR_NAMESPACE, "privileged", cluster.k8s_options(self))
        # A separate ConfigMap, since the operator reverts edits to its default one.
        layouts = k8s.core.v1.ConfigMap(
            name,
            metadata={"name": MIG_LAYOUTS, "namespace": OPERATOR_NAMESPACE},
            data={"config.yaml": yaml.safe_dump(mig.layouts(), default_flow_style=None)},
            opts=cluster.k8s_options(self, namespace),
        )
        operator = {
            # The AMI already has the driver and the container toolkit.
            "driver": {"enabled": False},
            "toolkit": {"enabled": False},
            # The default strategy crashes the device plugin if slices differ in size or share a node with whole GPUs.
            "mig": {"strategy": "mixed"},
            "migManager": {"config": {"name": MIG_LAYOUTS, "default": mig.NO_MIG}},
            "dcgmExporter": {
                # Prometheus discovers the exporters without a ServiceMonitor. A label keeps them off profiling nodes.
                "serviceMonitor": {"enabled": False},
                "config": {"name": "dcgm-metrics", "create": True, "data": _DCGM_METRICS.read_text("utf-8")},
            },
        }
        # The chart's hooks run as pods, so it is installed after the system pool.
        self._release(pins.GPU_OPERATOR, OPERATOR_NAMESPACE, operator, layouts, dns)
        efa: dict[str, Any] = {
            "nodeSelector": {names.EFA_LABEL: "true"},
            "tolerations": [
                {"key": taint, "operator": "Exists", "effect": "NoSchedule"}
                for taint in (names.GPU_TAINT, names.CPU_TAINT)
            ],
        }
        if any(
            pool.instance.efa_devices and not pins.EFA_PLUGIN_TYPES.issuperset(pool.instance_names) for pool in pools
        ):
            efa["supportedInstanceLabels"] = {"keys": [names.EFA_LABEL], "values": ["true"]}
        self._release(pins.EFA_PLUGIN, "kube-system", efa)
        # The handler only cordons and taints the node, so that users get the full two minutes to save their work.
        notices = {
            "daemonsetNodeSelector": {names.MARKET_LABEL: Market.SPOT.value},
            "enableSpotInterruptionDraining": True,
            "cordonOnly": True,
            "taintNode": True,
            "emitKubernetesEvents": True,
        }
        self._release(pins.TERMINATION_HANDLER, "kube-system", notices)
        self.register_outputs({})

    def _release(self, chart: pins.Chart, namespace: str, values: Mapping[str, Any], *after: pulumi.Resource) -> None:
        k8s.helm.v3.Release(
            f"{self._name}-{chart.name}",
            name=chart.name,
            namespace=namespace,
            **chart_source(chart, self._cluster.site.config.chart_mirror),
            values=values,
            # The charts' DaemonSets run on GPU nodes, which may never launch.
            skip_await=True,
            opts=self._cluster.k8s_options(self, *after),
        )
