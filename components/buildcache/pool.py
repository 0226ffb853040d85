"""The node pool for builds."""

import pulumi

from ...spec import buildcache, names
from ...spec.config.build_layout import BuildLayout
from ..region.node_config import NodeConfig
from ..region.pools import NodeContext, _Nodes

# Enough for two concurrent builds, each with a source tree, temporary files and a local ccache.
_DISK_GIB = 600
# At gp3's default of 125 MiB/s, restoring a tree would take longer than most builds.
_DISK_SPEED = {"iops": 8000, "throughput": 1000}


class BuildPool(_Nodes, token="gpufleet:index:BuildPool"):
    """The build node's Auto Scaling group. The node has no GpuType label, so it gets no reservations."""

    def __init__(
        self,
        name: str,
        context: NodeContext,
        builds: BuildLayout,
        ami: pulumi.Output[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__(name, context, {"Name": context.site.names.group(buildcache.POOL)}, opts)
        assert builds.builder
        node = NodeConfig(builds.builder, {names.NODE_TYPE_LABEL: buildcache.BUILD_NODE}, buildcache.BUILD_TAINT)
        # The build node must not consume an open Capacity Reservation that a pool uses.
        no_reservation = {"capacity_reservation_preference": "none"}
        template = self._template(node, ami, _DISK_GIB, _DISK_SPEED, capacity_reservation_specification=no_reservation)
        subnets, tags = self._subnets(builds.zones), self._vcpus_tag([builds.builder])
        self.group = self._group(template, subnets, int(builds.config.pinned), 1, own_tags=tags)
        self.register_outputs({"groupName": self.group.name})
