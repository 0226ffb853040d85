"""Checks a region's vCPU quotas at the start of an update, instead of once its cluster exists."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi.dynamic import Resource

from ...awsclient.quotas import applied_quota
from ...awsclient.session import OperationError, session
from ...spec.config.layout import RegionLayout
from ...spec.quotas import VCPUS, vcpu_quota
from ...spec.settings import Market
from ..base import Site
from ..dynamic import Step
from .system_nodes import count_running, quota_fix


class QuotaCheckProvider(Step):
    """Fails if the system pool cannot start. For other pools it only warns, since no update waits for their nodes."""

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        aws, region = session(inputs), inputs["region"]
        for quota in VCPUS.values():
            if quota.code in inputs["poolQuotas"] and applied_quota(aws, quota) == 0:
                pulumi.log.warn(
                    f'"{quota.name}" is 0 in {region}, so its pools can start no node. '
                    "Raise it with `gpufleet doctor STACK --request-quotas`."
                )
        system = vcpu_quota(inputs["instanceType"])
        limit = applied_quota(aws, system) if system else None
        if not system or limit is None or limit >= inputs["vcpus"] + inputs["builderVcpus"]:
            return {}
        running = count_running(aws.client("autoscaling"), inputs["group"])
        builders = 0 if running else inputs["builderVcpus"]  # Only the first update is sure to bake.
        if running < inputs["size"] and limit < inputs["vcpus"] + builders:
            needs = f"{inputs['vcpus']:g} vCPUs" + (f", the AMI builders {builders:g}" if builders else "")
            raise OperationError(
                f"The system pool in {region} needs {needs}, and the account's quota is {limit}.\n{quota_fix(system)}"
            )
        return {}


class QuotaCheck(Resource, module="gpufleet", name="QuotaCheck"):
    def __init__(
        self, name: str, site: Site, layout: RegionLayout, builder_vcpus: int, opts: pulumi.ResourceOptions
    ) -> None:
        instance, size = layout.system_instance, layout.config.system_pool.size
        # Reserved capacity has passed the quota already, or has a quota of its own.
        unreserved = (pool for pool in layout.pools if pool.config.market in (Market.ON_DEMAND, Market.SPOT))
        quotas = filter(
            None, (vcpu_quota(name, pool.config.spot) for pool in unreserved for name in pool.instance_names)
        )
        inputs = {
            **site.access,
            "group": site.names.system_group,
            "size": size,
            "instanceType": instance.name,
            "vcpus": instance.vcpus * size,
            "builderVcpus": builder_vcpus,
            "poolQuotas": sorted({quota.code for quota in quotas}),
        }
        super().__init__(QuotaCheckProvider(), name, inputs, opts)
