"""A node's boot configuration: its labels and taints, and nodeadm's user data."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from ...images.ami.component import boot_script, driver_gate
from ...spec import names, podstate
from ...spec.catalogue import Instance
from ...spec.config.layout import PoolLayout, RegionLayout
from ...spec.config.region_settings import pool_settings
from ...spec.node_labels import boot_labels

_BOUNDARY = "gpufleet-part"
_MAX_PODS = 110
# nodeadm's three thresholds, which cover only the kubelet's disk, and the same again for containerd's.
_EVICTION_THRESHOLDS = {
    "memory.available": "100Mi",
    **{f"{disk}.available": f"{podstate.EVICTION_FREE_PERCENT}%" for disk in ("nodefs", "imagefs")},
    **{f"{disk}.inodesFree": "5%" for disk in ("nodefs", "imagefs")},
}


@dataclass(frozen=True)
class NodeConfig:
    instance: Instance
    labels: Mapping[str, str]
    taint: str | None = None
    efa: bool = False
    driver: str | None = None

    @property
    def max_pods(self) -> int:
        # An EFA device on the first card displaces a network interface that would hold pod addresses.
        shared_card = self.efa and 0 in self.instance.efa_cards
        return min(_MAX_PODS, self.instance.max_pods // 2 if shared_card else self.instance.max_pods)

    def user_data(self, cluster: Mapping[str, str]) -> str:
        """Base64 of the MIME document. `cluster` is the section of that name in nodeadm's NodeConfig."""
        flags = ["--node-labels=" + ",".join(f"{key}={value}" for key, value in sorted(self.labels.items()))]
        flags += [f"--register-with-taints={self.taint}=true:NoSchedule"] if self.taint else []
        # By default an OOM kill ends every process in the container, including shells and editors.
        kubelet: dict[str, Any] = {"maxPods": self.max_pods, "singleProcessOOMKill": True}
        spec: dict[str, Any] = {"cluster": dict(cluster), "kubelet": {"config": kubelet, "flags": flags}}
        if self.instance.nvme_gb:
            # containerd's store stays on EBS, or each boot would copy the pre-pulled image from a cold snapshot.
            spec["instance"] = {"localStorage": {"strategy": "RAID0", "disabledMounts": ["Containerd"]}}
            kubelet["evictionHard"] = _EVICTION_THRESHOLDS
        config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
        parts = {"application/node.eks.aws": yaml.safe_dump(config), "text/x-shellscript": boot_script(self.efa)}
        if self.instance.gpu:
            parts["text/cloud-config"] = driver_gate(self.driver, self.instance.gpu.nvswitch)
        body = "".join(f"--{_BOUNDARY}\nContent-Type: {kind}\n\n{text}\n" for kind, text in parts.items())
        message = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{_BOUNDARY}"\n\n{body}--{_BOUNDARY}--\n'
        return base64.b64encode(message.encode()).decode()


def system_node(instance: Instance) -> NodeConfig:
    return NodeConfig(instance, {names.NODE_TYPE_LABEL: names.SYSTEM_NODE})


def pool_node(layout: RegionLayout, pool: PoolLayout) -> NodeConfig:
    labels = boot_labels(pool_settings(layout, pool))
    taint = names.GPU_TAINT if pool.instance.gpu else names.CPU_TAINT
    return NodeConfig(pool.instance, labels, taint, pool.instance.efa_devices > 0, pool.driver)
