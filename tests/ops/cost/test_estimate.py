import json
from datetime import date

import pytest

from gpufleet.ops.cost.estimate import estimate
from gpufleet.ops.plan.resource import UNKNOWN, Resource
from gpufleet.spec.catalogue import INSTANCES
from gpufleet.spec.config import price_table
from gpufleet.spec.config.errors import ConfigError
from gpufleet.spec.data import rows
from gpufleet.spec.prices import EVERY_REGION, UNITS, Prices, shipped
from gpufleet.spec.regions import REGIONS


@pytest.fixture(scope="module")
def cost(prod):
    return estimate(prod.resources, shipped())


def line(cost, region, start):
    (found,) = [each for each in cost.within(region).lines if each.charge.label.startswith(start)]
    return found


def lone(type_, region="us-east-1", **inputs):
    return estimate([Resource("urn", type_, "name", None, region, inputs)], shipped())


def test_the_dev_example_costs_the_sum_of_its_parts_as_the_readme_says(dev, root):
    cost = estimate(dev.resources, shipped())
    # us-west-1. The gateway's load balancer has an address in each of two zones, and the NAT gateway has one.
    gpu_node, system_node, eks, nat, balancer, address = 4.694, 0.2352, 0.10, 0.048, 0.0252, 0.005
    hourly = gpu_node + 2 * system_node + eks + nat + balancer + 3 * address
    monthly = hourly * 730 + (200 + 2 * 50 + 50) * 0.096  # The disks of the nodes, and of Prometheus.
    # Seven alarms, and one that adds the errors of four functions and of the passes.
    monthly += (7 + 5) * 0.10
    assert cost.at_rest == cost.at_full
    assert cost.at_rest.to_json() == {"usd": round(monthly, 2), "unknown": False, "prepaid": False, "ceiling": False}
    assert f"${monthly / 730:.2f} an hour" in (root / "README.md").read_text()


@pytest.mark.parametrize("region", ["us-east-1", "us-west-2"])
def test_a_spot_only_region_rests_under_500_dollars(cost, region):
    rest = cost.within(region).at_rest
    assert 0 < rest.usd < 500
    assert not (rest.unknown or rest.prepaid or rest.ceiling)


def test_prod_is_priced_but_for_the_type_that_aws_lists_no_price_for(cost):
    assert cost.at_full.unknown == {"us-east-2 p5e.48xlarge": 3}
    assert str(line(cost, "us-east-2", "h200-p5e:").at_rest) == "unknown"
    assert str(line(cost, "us-east-2", "h100-block:").at_full) == "prepaid"
    assert str(cost.at_rest).endswith(" + unknown + prepaid")


def test_the_features_that_prod_leaves_off_are_priced_too(extras):
    assert not estimate(extras.resources, shipped()).at_full.unknown


def test_elastic_pools_rest_at_their_minimum_and_spot_is_a_ceiling(cost):
    t4, spot = line(cost, "us-east-2", "t4:"), line(cost, "us-west-2", "h100:")
    assert (t4.at_rest.usd, t4.at_full.usd) == pytest.approx((3.912 * 730, 4 * 3.912 * 730))
    assert (str(spot.at_rest), str(spot.at_full)) == ("$0", "up to $80,358")


def test_no_price_is_borrowed_from_another_region(prod):
    virginia = Prices(shipped().date, {"us-east-1": shipped().usd["us-east-1"]})
    assert str(estimate(prod.resources, virginia).within("us-west-2").at_full) == "unknown"


@pytest.mark.parametrize(
    ("type_", "inputs", "shown"),
    [
        ("aws:eks/cluster:Cluster", {"version": "1.36"}, "$73"),
        ("aws:eks/cluster:Cluster", {"version": "1.33"}, "$438"),
        ("aws:lb/loadBalancer:LoadBalancer", {"loadBalancerType": "network", "subnets": [UNKNOWN] * 3}, "$27"),
        (
            "aws:lb/loadBalancer:LoadBalancer",
            {"loadBalancerType": "network", "subnets": ["a"], "internal": True},
            "$16",
        ),
        ("aws:ec2/vpcEndpoint:VpcEndpoint", {"subnetIds": ["a", "b"]}, "$15"),
        ("aws:secretsmanager/secret:Secret", {}, "$0.40"),
        ("aws:kms/key:Key", {}, "$1.00"),
        ("aws:iam/role:Role", {}, "$0"),
        ("aws:rds/instance:Instance", {}, "unknown"),
    ],
)
def test_a_resource_is_priced_or_free_or_unknown(type_, inputs, shown):
    assert str(lone(type_, **inputs).at_rest) == shown


def test_the_table_names_only_what_a_plan_can_ask_for():
    unsupported = {row["name"] for row in rows("unsupported")}
    assert set(shipped().usd) <= {*REGIONS, EVERY_REGION}
    assert {item for items in shipped().usd.values() for item in items} <= {*INSTANCES, *UNITS, *unsupported}
    assert shipped().of("us-east-1", "p5.48xlarge") == 55.04


def test_a_project_uses_its_own_table_and_is_told_if_that_is_damaged(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: gpus")
    (tmp_path / "stacks").mkdir()
    assert price_table.load(tmp_path / "stacks") == shipped()
    own = tmp_path / "gpufleet-prices.json"
    own.write_text(json.dumps({"date": "2027-01-02", "usd": {"us-east-1": {"eks": 1}}}), encoding="utf-8-sig")
    assert price_table.load(tmp_path / "stacks") == Prices(date(2027, 1, 2), {"us-east-1": {"eks": 1}})
    own.write_text(json.dumps({"date": "2027-01-02", "usd": {"us-east-1": {"eks": "0,1"}}}))
    with pytest.raises(ConfigError, match=r'usd\.us-east-1\.eks is "0,1"'):
        price_table.load(tmp_path)
