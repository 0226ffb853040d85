import gzip
import json
from collections import defaultdict
from ipaddress import IPv4Network
from itertools import combinations
from pathlib import Path

import boto3
import moto
import pytest

from gpufleet.spec import catalogue, ec2_types, mig, pins, subnets
from gpufleet.spec.quotas import vcpu_quota
from gpufleet.spec.regions import NO_CONTROL_PLANE_ZONES, REGIONS

MOTO = Path(moto.__file__).parent / "ec2/resources"


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


@pytest.fixture(scope="module")
def described():
    return read(MOTO / "instance_types.json.gz")


def table(*lines):
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def test_the_tables_are_generated_from_ec2s_data(described, golden):
    """`--update-golden` takes in the types of a newer moto."""
    reasons = {name: ec2_types.unsupported(facts) for name, facts in sorted(described.items())}
    usable = [ec2_types.instance_from(described[name]) for name, reason in reasons.items() if not reason]
    spelt = [
        vars(each)
        | {"gpu": each.gpu.name if each.gpu else "", "capacity_blocks": "yes" if each.capacity_blocks else "no"}
        for each in usable
    ]
    golden("spec/data/instances.csv", table(spelt[0], *(row.values() for row in spelt)))
    refused = [(name, reason.name) for name, reason in reasons.items() if reason]
    golden("spec/data/unsupported.csv", table(("name", "reason"), *refused))

    digits = {}
    for path in sorted((MOTO / "instance_type_offerings/availability-zone-id").iterdir()):
        if (region := path.name.partition(".")[0]) in REGIONS:
            digits[region] = defaultdict(set)
            for offering in read(path):
                assert offering["Location"] in REGIONS[region].all_zones
                digits[region][offering["InstanceType"]].add(offering["Location"][-1])
    offered = [(each.name, *("".join(sorted(zones[each.name])) for zones in digits.values())) for each in usable]
    golden("spec/data/offerings.csv", table(("name", *digits), *offered))


@pytest.mark.parametrize(
    ("name", "gpu", "gpus", "vcpus", "memory_gib", "nvme_gb", "efa_cards", "max_pods"),
    [
        ("p6-b300.48xlarge", "B300", 8, 192, 4096, 30400, range(1, 17), 198),
        ("p4de.24xlarge", "A100/80GB", 8, 96, 1152, 8000, range(4), 737),
        ("g7e.2xlarge", "RTX PRO 6000", 1, 8, 64, 1900, range(0), 254),
        ("g5.8xlarge", "A10G", 1, 32, 128, 900, range(1), 234),
        ("g4dn.metal", "T4", 8, 96, 384, 1800, range(1), 737),
        ("c5n.large", None, 0, 2, 5, 0, range(0), 29),
    ],
)
def test_ec2s_description_is_read_rightly(name, gpu, gpus, vcpus, memory_gib, nvme_gb, efa_cards, max_pods):
    found = catalogue.INSTANCES[name]
    assert (found.gpu and found.gpu.name, found.gpus, found.vcpus, found.memory_gib) == (gpu, gpus, vcpus, memory_gib)
    assert (found.nvme_gb, found.efa_cards, found.max_pods) == (nvme_gb, efa_cards, max_pods)


def test_a_template_asks_for_efa_only_on_cards_that_support_it(described):
    for instance in catalogue.INSTANCES.values():
        cards = described[instance.name]["NetworkInfo"]["NetworkCards"]
        assert all("efa-only" in cards[index]["InterfaceTypes"] for index in instance.efa_cards), instance.name


def test_every_instance_type_counts_against_a_known_quota():
    assert all(map(vcpu_quota, catalogue.INSTANCES))


def test_a_machine_types_defaults_are_of_that_type():
    for machine in catalogue.MACHINE_TYPES.values():
        assert set(machine.instance_types) <= set(machine.allowed_instance_types)


def test_every_type_of_the_client_can_be_served():
    whole = {
        "a100": 8,
        "h100": 8,
        "h200": 8,
        "b200": 8,
        "b300": 8,
        "t4": 4,
        "l4": 4,
        "a10g": 4,
        "rtxpro6000": 4,
        "t4-small": 1,
    }
    for name, gpus in {**whole, "cpu-x86": 0, "cpu-arm": 0, "cpu-spot": 0}.items():
        assert {catalogue.INSTANCES[each].gpus for each in catalogue.MACHINE_TYPES[name].instance_types} == {gpus}
    h100, b200 = catalogue.INSTANCES["p5.48xlarge"], catalogue.INSTANCES["p6-b200.48xlarge"]
    assert catalogue.units_per_node("h100", h100, 8) == {"h100-mig-1g": 16, "h100-mig-2g": 8, "h100-mig-3g": 8}
    assert catalogue.units_per_node("b200", b200, 2) == {
        "b200": 6,
        "b200-mig-1g": 4,
        "b200-mig-2g": 2,
        "b200-mig-3g": 2,
    }


def test_gpus_are_only_where_the_ami_has_a_driver():
    assert {instance.arch for instance in catalogue.INSTANCES.values() if instance.gpu} == {catalogue.X86_64}


def test_every_instance_type_can_be_named_by_some_pool():
    allowed = {name for machine in catalogue.MACHINE_TYPES.values() for name in machine.allowed_instance_types}
    assert allowed == set(catalogue.INSTANCES)


def test_mig_layouts_use_profiles_that_the_gpu_has_and_that_fit_it():
    layouts = mig.layouts()["mig-configs"]
    for parent in ("h100", "b200"):
        for split in range(1, 9):
            groups = layouts[mig.layout_name(parent, split)]
            assert sorted(index for group in groups for index in group["devices"]) == list(range(8))
            (sliced,) = [group for group in groups if group["mig-enabled"]]
            assert len(sliced["devices"]) == split
            assert set(sliced["mig-devices"]) <= set(catalogue.MACHINE_TYPES[parent].gpu.mig_profiles)
            assert sum(int(profile[0]) * count for profile, count in sliced["mig-devices"].items()) == 7


def test_the_regions_are_those_with_eks_and_each_can_get_its_images():
    session = boto3.Session()
    assert set(REGIONS) == set(session.get_available_regions("eks"))
    assert {region.build_region for region in REGIONS.values()} <= set(session.get_available_regions("codebuild"))


def test_default_zones_can_hold_a_control_plane():
    for region in REGIONS.values():
        assert len(region.zones) >= 2
        assert not NO_CONTROL_PLANE_ZONES & set(region.zones)


def test_default_ranges_never_overlap():
    assert not any(one.cidr.overlaps(other.cidr) for one, other in combinations(REGIONS.values(), 2))


@pytest.mark.parametrize("cidr", ["10.0.0.0/16", "172.20.0.0/16", "192.168.4.0/22", "100.64.16.0/20"])
def test_subnets_are_disjoint_and_large_enough_for_aws(cidr):
    vpc = IPv4Network(cidr)
    parts = [
        cut(vpc, zone)
        for zone in REGIONS["us-east-1"].all_zones
        for cut in (subnets.private_subnet, subnets.public_subnet)
    ]
    assert all(part.subnet_of(vpc) and part.prefixlen <= 28 for part in parts)
    assert not any(one.overlaps(other) for one, other in combinations(parts, 2))
    assert not subnets.service_range(vpc).overlaps(vpc)


def test_kube_proxy_matches_its_cluster():
    assert all(version.startswith(f"v{minor}.") for minor, version in pins.ADDONS["kube-proxy"].items())
