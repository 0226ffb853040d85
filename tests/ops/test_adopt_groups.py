"""Node groups of odd shapes, in states with only the fields that `adopt` reads. tests/e2e has one that tofu wrote."""

import base64
import json

import pytest
import yaml
from typer.testing import CliRunner

from gpufleet.cli.main import app
from gpufleet.ops.adopt.stack import adopt
from gpufleet.ops.adopt.state import AdoptionError

P, ROLE, BLOCK = "pytorch-gpu-dev", "arn:aws:iam::123456789012:role/any", "cr-0123456789abcdef0"
SUBNETS = [f"subnet-{number:017x}" for number in range(4)]
ZONES = {
    "us-east-2": ("use2-az1", "use2-az3"),
    "us-east-1": ("use1-az4", "use1-az6"),
    "us-west-1": ("usw1-az1", "usw1-az3"),
}


def entry(kind, label, index=None, **values):
    instance = {"attributes": values, **({"index_key": index} if index else {})}
    return {"mode": "managed", "type": f"aws_{kind}", "name": label, "instances": [instance]}


def backend(region):
    """Everything but the node groups."""
    yield entry("vpc", "gpu_dev_vpc", id="vpc-0000000a", cidr_block="10.0.0.0/16")
    for number, label in enumerate(("subnet", "subnet_secondary", "private_subnet", "private_subnet_secondary")):
        place = {"cidr_block": f"10.0.{16 * number}.0/20", "availability_zone_id": ZONES[region][number % 2]}
        yield entry("subnet", f"gpu_dev_{label}", id=SUBNETS[number], vpc_id="vpc-0000000a", **place)
    cluster = {"name": f"{P}-cluster", "arn": f"arn:aws:eks:{region}:123456789012:cluster/c", "version": "1.34"}
    cluster["kubernetes_network_config"] = [{"ip_family": "ipv4", "service_ipv4_cidr": "172.20.0.0/16"}]
    yield entry("eks_cluster", "gpu_dev_cluster", role_arn=ROLE, vpc_config=[{"subnet_ids": SUBNETS}], **cluster)
    yield from (entry("iam_role", each, name=each, arn=ROLE) for each in ("eks_cluster_role", "eks_node_role"))
    yield entry("iam_instance_profile", "eks_node_instance_profile", name="nodes")
    yield entry("security_group", "gpu_dev_sg", id="sg-0000000a", name="nodes", description="nodes")
    for label, name, keys in (
        ("gpu_reservations", "reservations", {"hash_key": "reservation_id"}),
        ("disks", "disks", {"hash_key": "user_id", "range_key": "disk_name"}),
        ("gpu_availability", "gpu-availability", {"hash_key": "gpu_type"}),
    ):
        yield entry("dynamodb_table", label, name=f"{P}-{name}", attribute=[{"type": "S"}], **keys)
    for end in ("queue", "dlq"):
        yield entry("sqs_queue", f"gpu_reservation_{end}", name=f"{P}-reservation-{end}", id=f"https://sqs/{end}")
    files = {"creation_token": f"{P}-ccache-shared", "encrypted": True, "performance_mode": "generalPurpose"}
    yield entry("efs_file_system", "ccache_shared", id="fs-0000000a", **files)
    for label in ("reservation_processor", "reservation_expiry", "availability_updater"):
        name = f"{P}-{label.replace('_', '-')}"
        yield entry("lambda_function", label, function_name=name, arn=name, role=ROLE, package_type="Zip")


def group(key, instance="g4dn.12xlarge", tag=None, labels="", mixed=None, share=None, template=(), **more):
    """A group and its template. `mixed` are its policy's overrides, and `share` its on-demand base and percentage."""
    script = base64.b64encode(f"#!/bin/sh\n# GpuType=l4\njoin --node-labels=NodeType=gpu,{labels}\n".encode()).decode()
    values = {"id": f"lt-{key}", "name": key, "instance_type": instance, "user_data": script, "latest_version": 3}
    launch = {"launch_template": [{"id": f"lt-{key}", "version": "$Latest"}]}
    if mixed is not None:
        overrides = [each if isinstance(each, dict) else {"instance_type": each} for each in mixed]
        reference = [{"launch_template_id": f"lt-{key}", "version": "$Latest"}]
        policy = {"launch_template": [{"launch_template_specification": reference, "override": overrides}]}
        keys = ("on_demand_base_capacity", "on_demand_percentage_above_base_capacity")
        policy["instances_distribution"] = [dict(zip(keys, share or (0, 100), strict=True))]
        launch = {"launch_template": [], "mixed_instances_policy": [policy]}
    usual = {"name": f"{P}-gpu-nodes-{key}", "min_size": 2, "max_size": 2, "vpc_zone_identifier": SUBNETS[3:]}
    usual["tag"] = [{"key": "GpuType", "value": tag}] if tag else []
    return [
        entry("launch_template", "gpu_dev_launch_template", key, **values | dict(template)),
        entry("autoscaling_group", "gpu_dev_nodes", key, **usual | launch | more),
    ]


def reserved(market="capacity-block", **target):
    specification = [{"capacity_reservation_target": [target]}] if target else []
    return {"instance_market_options": [{"market_type": market}], "capacity_reservation_specification": specification}


@pytest.fixture
def state(tmp_path):
    def write(*groups, region="us-east-2"):
        resources = [*backend(region), *(each for found in groups for each in found)]
        (path := tmp_path / region).write_text(json.dumps({"version": 4, "lineage": "x", "resources": resources}))
        return path

    return write


H200 = ["p5e.48xlarge", "p5en.48xlarge"]
IN_BLOCK = reserved(capacity_reservation_id=BLOCK)


@pytest.mark.parametrize(
    ("shape", "pool", "note"),
    [
        ({"instance": "", "mixed": H200}, {"type": "h200", "instanceType": H200[0]}, "new ones are p5e.48xlarge"),
        ({"instance": "p5.48xlarge", "tag": "h100", "mixed": H200[1:]}, {"type": "h200"}, "policy is removed"),
        ({"mixed": ["g4dx.12xlarge", "g4dn.12xlarge"]}, {"instanceType": "g4dn.12xlarge"}, "mixes g4dx.12xlarge and"),
        ({"mixed": [], "share": (0, 0)}, {"type": "t4", "spot": True}, "policy is removed"),
        ({"mixed": [], "share": (2, 0)}, {"spot": None}, "policy is removed"),
        ({"tag": "t4-az2", "labels": "GpuType=t4-az2"}, {"type": "t4"}, None),
        ({"instance": "g4dn.2xlarge"}, {"type": "t4-small"}, None),
        ({"instance": "g4dn.2xlarge", "tag": "t4-small", "labels": "GpuType=t4"}, {"type": "t4"}, None),
        ({"instance": "c7i.4xlarge", "tag": "cpu-spot"}, {"type": "cpu-spot"}, None),
        ({"instance": "c7g.4xlarge", "tag": "cpu-x86"}, {"type": "cpu-arm"}, None),
        ({"instance": H200[1], "tag": "h100", "labels": "GpuType=h100"}, {"type": "h200"}, "reserved as h100 until"),
        ({"instance": "p5.48xlarge", "template": IN_BLOCK}, {"capacityBlock": {"id": BLOCK}}, None),
        ({"template": IN_BLOCK}, {"reservation": {"id": BLOCK}, "capacityBlock": None}, "sells no blocks"),
        ({"launch_template": [{"name": "odd", "version": "3"}]}, {"type": "t4"}, None),
    ],
)
def test_a_pool_is_what_its_group_launches_whatever_its_name_and_tags_say(state, shape, pool, note):
    found = adopt([state(group("odd", **shape))])
    made, notes = found.settings["regions"]["us-east-2"]["pools"]["odd"], " ".join(found.plans[0].notes)

    assert ({key: made.get(key) for key in pool}, made["size"]) == (pool, 2)
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ({"instance": "trn2.48xlarge", "tag": "h100"}, "no machine type for trn2.48xlarge"),
        ({"mixed": ["p5.48xlarge", *H200]}, "no machine type for p5.48xlarge and p5e"),
        ({"mixed": [{"instance_requirements": [{}]}]}, "names no instance type"),
        ({"mixed": [{"instance_type": H200[0], "weighted_capacity": "8"}]}, "weighted units"),
        ({"mixed": [{"instance_type": H200[0], "launch_template_specification": [{}]}]}, "template for each"),
        ({"mixed": H200, "share": (1, 0)}, "mixes spot and on-demand"),
        ({"template": reserved()}, "would launch on demand"),
        ({"template": reserved(None, capacity_reservation_resource_group_arn="arn")}, "resource group"),
        ({"template": IN_BLOCK, "vpc_zone_identifier": SUBNETS}, "as a pool, is required with a reservation"),
        ({"instance": "p5.48xlarge", "labels": "nvidia.com/mig.config=hunter2"}, "MIG layout"),
        ({"launch_template": [{"id": "lt-odd", "version": "2"}]}, "older version"),
        ({"launch_template": [], "launch_configuration": "old"}, "template is not in this state"),
        ({"vpc_zone_identifier": ["subnet-0000000f"]}, "subnet that is not in this state"),
        ({"vpc_zone_identifier": []}, "has no vpc_zone_identifier"),
        ({"suspended_processes": ["Launch"]}, "launches are suspended"),
        ({"name": "theirs"}, "its name is not"),
        ({"name": f"{P}-gpu-nodes-{'x' * 41}"}, "up to 40 letters"),
        ({"max_size": 1000}, "1000"),
    ],
)
def test_a_group_that_no_pool_can_stand_for_is_left_running_and_the_rest_is_adopted(state, tmp_path, shape, reason):
    path, stack = state(group("a"), group("odd", **shape), group("z")), tmp_path / "Pulumi.new.yaml"
    done = CliRunner().invoke(app, ["adopt", str(path), "--stack", str(stack)])
    assert done.exit_code == 0, done.output
    region = yaml.safe_load(stack.read_text())["config"]["gpufleet:regions"]["us-east-2"]

    assert (list(region["pools"]), "odd" in json.dumps(region)) == (["a", "z"], False)
    assert reason in done.output.partition('gpu_dev_nodes["odd"] is not adopted: ')[2]
    assert "hunter2" not in done.output


def test_groups_that_share_a_template_are_left_and_a_region_needs_one_pool(state):
    both = group("a"), group("b", launch_template=[{"id": "lt-a", "version": "$Latest"}])
    with pytest.raises(AdoptionError, match=r'(?s)no node group can.*"a"].*shares its launch.*"b"].*shares its launch'):
        adopt([state(*both)])


def test_routes_decide_which_subnets_are_public(state):
    routes = []
    for name, subnets, target in (("a", SUBNETS[2:], {"gateway_id": "igw-1"}), ("b", SUBNETS[:2], {"gateway_id": ""})):
        table = {"id": f"rtb-{name}", "vpc_id": "vpc-0000000a", "route": [{"cidr_block": "0.0.0.0/0", **target}]}
        routes.append(entry("route_table", f"gpu_dev_{name}", **table))
        for each in subnets:
            routes.append(
                entry("route_table_association", "gpu_dev_rta", each, subnet_id=each, route_table_id=table["id"])
            )
    vpc = adopt([state(group("t4"), routes)]).settings["regions"]["us-east-2"]["vpc"]

    assert [list(vpc[kind].values()) for kind in ("privateSubnets", "publicSubnets")] == [SUBNETS[:2], SUBNETS[2:]]


def test_a_reserved_a_spot_and_a_staging_workspace_become_one_stack_that_imports_every_group(state, planned):
    spot = {"template": reserved("spot"), "min_size": 0, "vpc_zone_identifier": SUBNETS[2:]}
    paths = [
        state(group("h200-a", "", "h200", mixed=H200), group("h100-cr1", "p5.48xlarge", template=IN_BLOCK)),
        state(group("b300", "p6-b300.48xlarge", **spot), group("cpu-spot", "c6id.2xlarge", **spot), region="us-east-1"),
        state(group("t4-az2", tag="t4-az2"), group("cpu-arm", "c7g.4xlarge"), region="us-west-1"),
    ]
    groups = planned(adopt(paths).settings).all("group:Group")

    sizes = {each.inputs["name"].partition("gpu-nodes-")[2]: each.inputs["maxSize"] for each in groups}
    assert sizes == dict.fromkeys(("h200-a", "h100-cr1", "b300", "cpu-spot", "t4-az2", "cpu-arm", ""), 2)
