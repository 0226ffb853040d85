"""Instance types by name, in lists, and as a stack describes them."""

import pytest

from gpufleet.spec import catalogue, names
from gpufleet.spec.config import advice
from gpufleet.spec.config.errors import ConfigError
from gpufleet.spec.config.layout import resolve_region
from gpufleet.spec.config.parse import parse, parse_region, to_settings
from gpufleet.spec.config.region_settings import region_settings
from gpufleet.spec.node_labels import boot_labels, guaranteed_labels, may_have
from gpufleet.spec.prices import shipped
from gpufleet.spec.settings import Settings

REGION = "us-east-2"
POOL = f"regions.{REGION}.pools.a"
NEW = {"gpu": "L4", "gpus": 2, "vcpus": 24, "memoryGib": 96, "nvmeGb": 900, "maxPods": 234}
RESERVED = {"zone": "use2-az1", "reservation": {"id": "cr-0aaaaaaaaaaaaaaa1"}}


def stack(kind, instance=None, new=None, region=REGION, keys=None, **pool):
    pools = {"a": {"type": kind, "size": 1, "instanceType": instance, **pool}}
    return {"regions": {region: {"pools": pools, **(keys or {})}}, "instanceTypes": new or {}}


def described(**changes):
    return stack("l4", "g9.6xlarge", {"g9.6xlarge": NEW | changes})


def settings_of(config, region=REGION):
    return Settings.from_json(region_settings(parse(config), region, shipped()).to_json())


@pytest.mark.parametrize(
    ("kind", "instances"),
    [
        ("t4", "g4dn.4xlarge g4dn.metal"),
        ("a10g", "g5.4xlarge g5.8xlarge g5.48xlarge"),
        ("l4", "g6.4xlarge gr6.8xlarge"),
        ("h100", "p5.4xlarge"),
        ("cpu-x86", "c5.large c5.24xlarge r5.12xlarge r7i.8xlarge m7i-flex.8xlarge i4i.2xlarge"),
        ("cpu-arm", "t4g.2xlarge m7g.metal r7g.12xlarge m8g.4xlarge"),
    ],
)
def test_any_size_of_a_known_family_makes_a_pool(kind, instances):
    for name in instances.split():
        assert resolve_region(parse(stack(kind, name)), REGION).pools[0].zones


KEY = f"{POOL}.instanceType"
MISTAKES = {
    "another GPU": (stack("l4", "g5.8xlarge"), KEY, "use g6.8xlarge, or set type: a10g"),
    "another GPU, many": (stack("t4", "g5.48xlarge"), KEY, "use g4dn.metal"),
    "another architecture": (stack("cpu-x86", "r7g.4xlarge"), KEY, "use r", ".4xlarge, or set type: cpu-arm"),
    "a slip in the size": (stack("a10g", "g5.8xlarg"), KEY, "did you mean g5.8xlarge?"),
    "a size that is not made": (stack("a10g", "g5.9xlarge"), KEY, "did you mean g5.8xlarge?"),
    "a newer family": (stack("l4", "g9.4xlarge"), KEY, "did you mean g6.4xlarge?", "under instanceTypes"),
    "a fraction of a GPU": (stack("l4", "g6f.2xlarge"), KEY, "fraction of a GPU", "use g6.2xlarge"),
    "a GPU on arm64": (stack("t4", "g5g.4xlarge"), KEY, "no driver", "use g4dn.4xlarge"),
    "an unknown GPU": (stack("rtxpro6000", "g7.4xlarge"), KEY, "does not know", "use g7e.4xlarge"),
    "a tiny size": (stack("cpu-x86", "t3.micro"), KEY, "too small", "use t3."),
    "not offered": (stack("h200", "p5e.48xlarge", region="us-east-1"), "regions.us-east-1", "p5en.48xlarge"),
    "MIG on one GPU": (stack("h100", "p5.4xlarge", mig={"gpus": 1}), f"{POOL}.mig", "node of 8 GPUs"),
    "small system nodes": (stack("t4", keys={"systemPool": {"instanceType": "m7i.large"}}), "regions", "m7i.xlarge"),
    "unknown system nodes": (stack("t4", keys={"systemPool": {"instanceType": "m7i.xlarg"}}), "regions", "m7i.xlarge"),
    "other GPU counts": (stack("l4", ["g6.4xlarge", "g6.12xlarge"]), KEY, "1 x L4", "4 x L4"),
    "other GPU memory": (stack("a100", ["p4d.24xlarge", "p4de.24xlarge"], assumeOffered=True), KEY, "40GB", "80GB"),
    "other network cards": (stack("h200", ["p5e.48xlarge", "p5en.48xlarge"]), KEY, "32 of 32", "16 of 16"),
    "NVMe on one": (stack("cpu-x86", ["c6i.2xlarge", "c6id.2xlarge"]), KEY, "c6id.2xlarge has local NVMe"),
    "another GPU in a list": (stack("l4", ["g6.4xlarge", "g5.4xlarge"]), KEY, "g5.4xlarge is not of type l4"),
    "a slip in a list": (stack("l4", ["g6.4xlarge", "g6.8xlarg"]), KEY, "did you mean g6.8xlarge?"),
    "a reserved list": (stack("l4", ["g6.4xlarge", "g6.8xlarge"], **RESERVED), KEY, "holds one type"),
    "a repeat": (stack("l4", ["g6.4xlarge", "G6.4xlarge "]), KEY, "twice"),
    "an empty list": (stack("l4", []), KEY, "1 to 10"),
    "a list without brackets": (stack("l4", "g6.4xlarge, g6.8xlarge"), KEY, "[one, two]"),
    "one not offered": (
        stack("cpu-x86", ["m7i.xlarge", "m8azn.xlarge"], region="af-south-1"),
        "regions.af-south-1.pools.a.instanceType",
        "m8azn.xlarge is not offered",
        "off the list",
    ),
    "a described GPU unknown": (described(gpu="L5"), "instanceTypes.g9.6xlarge.gpu", "L5", "L4"),
    "no count": (described(gpus=0), "instanceTypes.g9.6xlarge.gpus", "required"),
    "no memory": (described(memoryGib=None), "instanceTypes.g9.6xlarge.memoryGib", "required"),
    "more EFA than cards": (described(efaDevices=2), "instanceTypes.g9.6xlarge.efaDevices", "networkCards"),
    "a described fraction": (stack("l4", "g6f.large", {"g6f.large": NEW}), "instanceTypes.g6f.large", "fraction"),
    "an old GPU's driver": (
        stack("v100", "p3.8xlarge", {"p3.8xlarge": NEW | {"gpu": "V100"}}, driver="580.65.06", cuda=12),
        f"{POOL}.driver",
        "use ami",
    ),
    "a zone newer than the table": (stack("t4", zone="use2-az4"), f"{POOL}.zone", "gpufleet's table", "assumeOffered"),
    "an assumed foreign zone": (stack("t4", zone="usw2-az4", assumeOffered=True), f"{POOL}.zone", "not in us-east-2"),
    "a Local Zone": (stack("t4", zone="use1-bos1-az1"), f"{POOL}.zone", "is a Local Zone"),
    "a zone with no subnet": (stack("t4", zone="use2-az10", assumeOffered=True), f"{POOL}.zone", "az1 to az7"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_one_mistake_gives_one_error_with_a_way_forward(case):
    config, path, *words = MISTAKES[case]
    with pytest.raises(ConfigError) as caught:
        parse(config)
    (message,) = map(str, caught.value.problems)
    assert message.startswith(path)
    assert all(word in message for word in words), message


def test_an_assumed_zone_gets_a_subnet_and_only_its_own_pool():
    config = stack("t4", zone="use2-az4", assumeOffered=True)
    config["regions"][REGION]["pools"]["b"] = {"type": "l4", "size": 1}
    layout = resolve_region(parse(config), REGION)
    assert "use2-az4" in layout.zones
    assert ["use2-az4" in pool.zones for pool in layout.pools] == [True, False]


def test_a_list_spans_the_zones_of_all_its_types_and_prices_each():
    (pool,) = settings_of(stack("cpu-arm", ["c6g.8xlarge", "c7g.8xlarge"], region="af-south-1"), "af-south-1").pools
    assert pool.zones == ("afs1-az1", "afs1-az2", "afs1-az3")
    assert [(each.name, each.zones, each.usd_per_hour) for each in pool.choices] == [
        ("c6g.8xlarge", pool.zones[1:], 1.4592),
        ("c7g.8xlarge", pool.zones, 1.5504),
    ]


def test_a_second_type_takes_no_zone_from_an_assumed_one():
    def zones(*instances):
        config = parse(stack("cpu-arm", instances, region="af-south-1", assumeOffered=True))
        return resolve_region(config, "af-south-1").pools[0].zones

    assert len(zones("c6g.8xlarge")) == 2
    assert len(zones("c9g.8xlarge")) == len(zones("c9g.8xlarge", "c6g.8xlarge")) == 3


def test_a_list_promises_only_what_every_type_has():
    config = stack("l4", ["g6.8xlarge", "g6.4xlarge"])
    (pool,) = settings_of(config).pools
    label = "node.kubernetes.io/instance-type"
    assert {label, names.EFA_LABEL}.isdisjoint(guaranteed_labels(pool, REGION) | boot_labels(pool))
    assert [may_have(pool, REGION, {label: name}) for name in ("g6.4xlarge", "g6.xlarge")] == [True, False]
    assert any("g6.4xlarge has no EFA" in text for text in advice.warnings(parse(config)))


def test_a_description_belongs_to_its_stack_alone():
    first, second = settings_of(described()), settings_of(described(gpus=4))
    assert [each.instance("g9.6xlarge").gpus for each in (first, second)] == [2, 4]
    assert (first.pools[0].instance.gpu, first.pools[0].choices[0].usd_per_hour) == (catalogue.GPUS["L4"], None)
    with pytest.raises(ConfigError, match="not in gpufleet's table"):
        parse(stack("l4", "g9.6xlarge"))


def test_a_description_outlasts_its_pool_and_a_table_that_gains_the_type():
    settings = settings_of(stack("l4", "g6.4xlarge", {"g9.6xlarge": NEW, "g6.4xlarge": NEW}))
    assert (settings.instance("g9.6xlarge").vcpus, settings.pools[0].instance.vcpus) == (24, 24)


def test_typed_arguments_take_lists_and_descriptions():
    new = {"gpu": "L4", "gpus": 1, "vcpus": 24, "memory_gib": 96, "nvme_gb": 900, "max_pods": 234}
    pools = {"a": {"type": "l4", "size": 1, "instance_type": ("g9.6xlarge", "g6.4xlarge")}}
    config = parse_region({"region": REGION, "pools": pools, "instance_types": {"g9.6xlarge": new}})
    assert resolve_region(parse(to_settings(config)), REGION).pools[0].instance_names == ("g9.6xlarge", "g6.4xlarge")


def test_a_gpu_that_comes_in_two_sizes_is_not_taken_for_another():
    with pytest.raises(ConfigError, match="did you mean A100/80GB"):
        parse(described(gpu="A100"))
