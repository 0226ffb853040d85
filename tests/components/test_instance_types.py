"""Pools that list instance types or use a described one: their resources, quotas, cost and reports."""

from dataclasses import replace
from datetime import date

import pytest

from gpufleet.ops.cost.estimate import estimate
from gpufleet.ops.plan.groups import GROUP, node_groups
from gpufleet.ops.quotas import vcpus
from gpufleet.ops.report import offline
from gpufleet.ops.report.changes import Op
from gpufleet.ops.report.report import build
from gpufleet.ops.report.text import plain
from gpufleet.spec import quotas
from gpufleet.spec.names import SPARE_TAG
from gpufleet.spec.prices import Prices, shipped

REGION = "us-east-2"
NEW = {"gpu": "A10G", "gpus": 1, "vcpus": 40, "memoryGib": 160, "nvmeGb": 900, "efaDevices": 1, "maxPods": 100}


def stack(**pools):
    pools = {name: {"size": {"max": 2}, **pool} for name, pool in pools.items()}
    region = {"pools": pools, "buildCache": {"preset": "pytorch", "instanceType": "m99.16xlarge"}}
    described = {"g9.10xlarge": NEW, "m99.16xlarge": {"vcpus": 64, "memoryGib": 256, "maxPods": 737}}
    return {"regions": {REGION: region}, "instanceTypes": described}


@pytest.fixture(scope="module")
def single(planned):
    l4, t4 = {"type": "l4", "instanceType": "g6.4xlarge"}, {"type": "t4-small", "instanceType": ["g4dn.2xlarge"]}
    return planned(stack(l4=l4, t4=t4, new={"type": "a10g"}))


@pytest.fixture(scope="module")
def listed(planned):
    return planned(
        stack(
            l4={"type": "l4", "instanceType": ["g6.4xlarge", "g6.8xlarge", "g6.2xlarge"]},
            t4={"type": "t4-small", "instanceType": ["g4dn.2xlarge", "g4dn.xlarge"], "spot": True},
            new={"type": "a10g", "instanceType": "g9.10xlarge"},
        )
    )


def group(plan, name):
    return next(each for each in node_groups(plan.resources).values() if each.pool == name)


def test_a_list_is_tried_in_order_in_one_market_and_one_type_needs_no_policy(single, listed):
    assert not any(each.mixed for each in node_groups(single.resources).values())
    for name, on_demand, strategy in (("l4", 100, "onDemand"), ("t4", 0, "spot")):
        found = group(listed, name)
        distribution = found.mixed["instancesDistribution"]
        assert distribution["onDemandPercentageAboveBaseCapacity"] == on_demand
        assert distribution[f"{strategy}AllocationStrategy"].endswith("prioritized")
        assert "instanceMarketOptions" not in found.template
        assert "launchTemplate" not in found.resource.inputs
    assert group(listed, "l4").instance_types == ("g6.4xlarge", "g6.8xlarge", "g6.2xlarge")


def test_one_template_suits_the_least_of_the_list(listed):
    template = listed.one("LaunchTemplate", "pool-l4")
    assert [each["interfaceType"] for each in template.inputs["networkInterfaces"]] == ["interface"]
    assert listed.user_data(template)[0]["kubelet"]["config"]["maxPods"] == 58


def test_a_described_type_gets_efa_and_its_plugin(single, listed):
    interfaces = group(listed, "new").template["networkInterfaces"]
    assert [each["interfaceType"] for each in interfaces] == ["interface", "efa-only"]
    before, after = (plan.one("Release", "efa-k8s-device-plugin").inputs["values"] for plan in (single, listed))
    assert "supportedInstanceLabels" not in before
    assert after["supportedInstanceLabels"] == {"keys": ["gpufleet/efa"], "values": ["true"]}


def test_quotas_count_the_largest_type_of_a_list_and_a_described_one(listed):
    needed = vcpus(REGION, listed.resources)
    assert (needed[quotas.VCPUS["G", False]], needed[quotas.VCPUS["G", True]]) == (2 * 32 + 2 * 40, 2 * 8)
    # The build node, two system nodes and an AMI builder.
    assert needed[quotas.vcpu_quota("m99.16xlarge")] == 64 + 3 * 4


def test_a_list_costs_its_dearest_type_or_is_unknown(listed):
    def full_cost(usd):
        cost = estimate(listed.resources, Prices(date(2027, 1, 1), {REGION: usd}))
        return next(str(line.at_full) for line in cost.lines if line.charge.label.startswith("l4:"))

    assert full_cost({"g6.4xlarge": 1, "g6.8xlarge": 2, "g6.2xlarge": 0.5}) == "up to $2,920"
    assert full_cost({"g6.4xlarge": 1, "g6.8xlarge": 2}) == "unknown"


def test_turning_a_type_into_a_list_is_a_danger_only_with_a_change_of_market(single, listed):
    comparison = offline.compare("test", "", single.resources, listed.resources)
    assert {each.op for each in comparison.changes if each.resource.type.endswith(":Group")} == {Op.UPDATE}
    result = build(comparison, shipped())
    assert [plain(each.text) for each in result.dangers] == [
        "us-east-2/t4 lists instance types and goes from on-demand to spot: Auto Scaling replaces its running nodes."
    ]
    lines = {plain(line).split()[0]: plain(line) for line in result.regions[0].lines}
    assert "g6.4xlarge or g6.8xlarge or g6.2xlarge in place of g6.4xlarge, on new nodes only" in lines["l4"]
    assert "new nodes only" not in lines["t4"]


def test_a_new_ami_reaches_a_group_with_a_list(listed):
    template = listed.one("LaunchTemplate", "pool-l4")
    after = [replace(r, inputs=r.inputs | {"imageId": "ami-new"}) if r is template else r for r in listed.resources]
    result = build(offline.compare("test", "", listed.resources, after), shipped())
    assert [plain(line) for line in result.regions[0].lines] == ["l4 gets a new AMI, on new nodes only"]


def test_a_move_to_a_type_with_no_price_is_not_a_saving(single):
    before = [replace(r, inputs=r.inputs | {"minSize": 2}) if r.type == GROUP else r for r in single.resources]
    template = single.one("LaunchTemplate", "pool-new")
    after = [replace(r, inputs=r.inputs | {"instanceType": "g5.24xlarge"}) if r is template else r for r in before]
    for old, new in ((before, after), (after, before)):
        result = build(offline.compare("test", "", old, new), shipped())
        assert result.headline.endswith("; an unknown change in cost at rest")
        assert [row[-1] for row in result.costs] == ["unknown", "unknown"]


def test_more_spare_hours_with_no_price_never_look_free(single):
    def spare(hours):
        found = group(single, "l4").resource
        tags = [*found.inputs["tags"], {"key": SPARE_TAG, "value": hours, "propagateAtLaunch": False}]
        return [replace(r, inputs=r.inputs | {"tags": tags}) if r is found else r for r in single.resources]

    result = build(offline.compare("test", "", spare("55"), spare("110")), shipped())
    assert result.headline.endswith("+ unknown a month at rest")
