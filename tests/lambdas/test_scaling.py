import itertools
from dataclasses import replace

import pytest

from gpufleet.lambdas.times import HOUR, iso
from gpufleet.spec import names
from gpufleet.spec.settings import Market

from .harness.machines import NODES
from .harness.world import RECONCILER, pool


def spot(name="h100", max_size=3, **more):
    return pool(name, (0, max_size), market=Market.SPOT, **more)


def line(world, key):
    return world.row(key)["current_detailed_status"]


def protected(world):
    return [each["node"]["metadata"]["name"] for each in world.machines.instances.values() if each["protected"]]


def test_a_spot_pool_goes_from_zero_to_a_pod_and_back(region):
    world = region(spot())
    key = world.reserve(spot=True)
    assert line(world, key) == "Spot instance requested (p5.48xlarge)"
    world.machines.launch()
    world.settle()
    assert line(world, key) == "Node joining"

    (instance,) = world.machines.instances.values()
    status, instance["node"]["status"] = instance["node"]["status"], {}
    world.boot()
    assert "initializing" in line(world, key)
    world.kubernetes("PATCH", f"{NODES}/h100-001/status", {}, {"status": status})
    world.settle()
    assert (world.status(key), world.machines.desired, protected(world)) == ("active", {"h100": 1}, ["h100-001"])

    world.cancel(key)
    world.settle()
    world.wait(minutes=24)
    assert (len(world.machines.instances), protected(world)) == (1, [])
    world.wait(minutes=2)
    assert (world.machines.instances, world.machines.desired) == ({}, {"h100": 0})


def test_a_pool_grows_by_what_the_queue_needs_up_to_the_bound_and_cancels_unneeded_launches(region):
    world = region(pool("h100", (0, 3)))
    ids, sizes = [], []
    for count in (4, 2, 2, 1, 8, 8):
        ids.append(world.reserve(gpu_count=count))
        sizes.append(world.machines.desired["h100"])
    assert sizes == [1, 1, 1, 2, 3, 3]

    for key in ids[3:]:
        world.cancel(key)
    world.settle()
    world.boot()
    assert (world.status(*ids[:3]), len(world.machines.instances)) == ("active active active", 1)


def test_only_idle_nodes_go_and_never_below_the_minimum(region):
    world = region(pool("h100", (2, 4)), warm={"h100": 1})
    ids = [world.reserve(gpu_count=8, duration_hours=8) for _ in range(4)]
    world.boot()
    for key in ids[:3]:
        world.cancel(key)
    world.settle()
    world.wait(minutes=26)
    world.wait(minutes=26)

    assert (world.status(ids[3]), world.machines.desired, len(world.machines.instances)) == ("active", {"h100": 2}, 2)
    assert len(world.warm()) == 1


def test_a_sold_out_pool_is_named_and_another_is_tried(region):
    world = region(spot("a", machine_type="h100"), spot("b", machine_type="h100", zones=("use2-az2",)))
    world.machines.sold_out = {"a", "b"}
    key = world.reserve(spot=True)
    for expected in ({"a": 0, "b": 1}, {"a": 1, "b": 0}):
        world.time += 60
        world.boot()
        assert world.machines.desired == expected
    assert "none could start in use2-az1" in line(world, key)

    world.machines.sold_out = set()
    world.boot()
    assert world.status(key) == "active"


def test_an_instance_that_never_joins_is_replaced(region):
    world = region(spot(max_size=1))
    key = world.reserve(spot=True)
    world.machines.launch()
    world.settle()
    world.wait(minutes=26)
    world.wait(minutes=1)
    world.boot()

    assert (world.status(key), world.row(key)["node_name"]) == ("active", "h100-002")


def test_a_group_grows_one_zone_and_is_refused_where_no_zone_can_hold_it(region):
    world = region(pool("h100", (1, 2)), pool("b200", 2, zones=("use2-az1", "use2-az2")))
    messages = [*world.group(2), *world.group(2, gpu_type="b200")]
    for message in messages:
        world.send(message)
    world.settle()
    world.boot()

    assert world.status(*(message["reservation_id"] for message in messages)) == "active active failed failed"
    assert world.machines.desired == {"h100": 2, "b200": 2}


def h200_pools(p5e, p5en):
    return pool("p5e", p5e, "h200"), replace(pool("p5en", p5en, "h200"), instance_type="p5en.48xlarge")


def h200_group(world, nodes):
    messages = world.group(nodes, gpu_type="h200")
    for message in messages:
        world.send(message)
    world.settle()
    return [message["reservation_id"] for message in messages]


@pytest.mark.parametrize("p5e", [1, (0, 1)])
def test_a_group_starts_and_scales_up_on_one_instance_type(region, p5e):
    world = region(*h200_pools(p5e, (1, 2)))
    ids = h200_group(world, 2)
    assert (world.status(*ids), world.machines.desired) == ("queued queued", {"p5e": int(p5e == 1), "p5en": 2})

    world.boot()
    assert [world.row(key)["instance_type"] for key in ids] == ["p5en.48xlarge"] * 2


def test_a_group_that_needs_two_instance_types_is_refused(region):
    world = region(*h200_pools(1, 1))
    ids = h200_group(world, 2)

    assert world.status(*ids) == "failed failed"
    assert "No zone can have 2 h200 machines of one instance type." in world.row(ids[0])["failure_reason"]


def test_a_group_that_waits_for_one_instance_type_is_told_so(region):
    world = region(*h200_pools(1, 2))
    world.reserve("bob", gpu_type="h200", node_labels={names.POOL_LABEL: "p5en"})

    status = world.row(h200_group(world, 2)[0])["current_detailed_status"]
    assert "Waiting for 2 whole h200 machines of one model in one zone" in status


def test_a_group_is_not_refused_while_a_new_node_has_no_zone_yet(region):
    world = region(pool("h100", 2))
    world.reserve(gpu_count=8)
    no_zone = {names.ZONE_ID_LABEL: None, "topology.kubernetes.io/zone": None}
    joining = {"metadata": {"labels": no_zone}, "status": {"conditions": []}}
    world.kubernetes("PATCH", f"{NODES}/h100-002", {}, joining)
    messages = world.group(2)
    for message in messages:
        world.send(message)
    world.settle()

    assert world.status(*(message["reservation_id"] for message in messages)) == "queued queued"


@pytest.mark.parametrize("kubelet", ["dead", "alive"])
def test_a_pod_that_never_finishes_stopping_does_not_keep_its_node_for_ever(region, kubelet):
    world = region(pool("h100", (0, 1)))
    first = world.reserve(gpu_count=8)
    world.boot()
    if kubelet == "dead":
        world.kubernetes("PATCH", f"{NODES}/h100-001/status", {}, {"status": {"conditions": []}})
    world.machines.saving.update(world.owned())
    world.cancel(first)
    world.settle()
    world.time += 5 * 60
    second = world.request(gpu_count=8)
    world.send(second)
    world.tick()
    assert protected(world) == ["h100-001"]

    for _ in range(2):
        world.time += 26 * 60
        world.tick()
    assert [name for name, _ in world.machines.terminated] == ["h100-001"]
    world.settle()
    world.boot()
    assert world.status(second["reservation_id"]) == "active"


def test_an_idle_node_with_a_failed_gpu_is_not_kept_for_a_request_that_needs_them_all(region):
    world = region(pool("h100", (0, 1)))
    key = world.reserve(gpu_count=8)
    world.machines.launch()
    (instance,) = world.machines.instances.values()
    instance["node"]["status"]["allocatable"][names.GPU_RESOURCE] = "7"
    world.boot()
    world.wait(minutes=26)
    world.wait(minutes=1)
    world.boot()

    assert (world.status(key), world.row(key).get("node_name")) == ("active", "h100-002")


def test_spot_work_outlives_its_nodes_absence_from_the_list(region):
    world = region(spot())
    key = world.reserve(spot=True)
    world.boot()
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"metadata": {"labels": {names.NODE_TYPE_LABEL: None}}})
    world.wait(minutes=30)
    world.wait(minutes=30)

    assert (world.status(key), len(world.owned()), protected(world)) == ("active", 1, ["h100-001"])


def idle_node(region, **more):
    world = region(pool("h100", (0, 1)), **more)
    key = world.reserve()
    world.boot()
    world.cancel(key)
    world.settle()
    world.time += 26 * 60
    return world


@pytest.mark.tools
def test_a_request_during_a_scale_down_keeps_or_regains_a_node(real_region):
    nodes = set()
    for call in itertools.count(1):
        world = idle_node(real_region)
        message = world.request()
        world.inject(RECONCILER, call, lambda world=world, message=message: world.send(message))
        world.tick()
        if not world.clear_injection(RECONCILER):
            break
        world.time -= 26 * 60  # A real API server stamps new pods with the real time.
        world.settle()
        world.boot()
        assert world.status(message["reservation_id"]) == "active"
        nodes.add(world.row(message["reservation_id"])["node_name"])
    assert nodes == {"h100-001", "h100-002"}


@pytest.mark.tools
def test_a_claim_during_a_scale_down_never_loses_its_node(real_region):
    outcomes = set()
    for call in itertools.count(7):
        world, replies = idle_node(real_region, warm={"h100": 1}), []
        world.inject(RECONCILER, call, lambda world=world, replies=replies: replies.append(world.post(world.request())))
        world.tick()
        if not world.clear_injection(RECONCILER):
            break
        outcomes.add(replies[0]["claimed"])
        assert len(world.machines.instances) == len(world.owned()) == replies[0]["claimed"]
    assert outcomes == {True, False}


def test_a_node_left_cordoned_by_a_killed_pass_is_uncordoned_for_a_request(region):
    world = idle_node(region)
    world.inject(RECONCILER, 12, "die")
    world.tick()
    assert world.calls[-1].name == "patch nodes"
    world.time += 60

    key = world.reserve()
    world.wait(seconds=1)
    assert (world.status(key), world.row(key)["node_name"]) == ("active", "h100-001")


@pytest.mark.parametrize("notice", ["taint", "cordon", "event"])
def test_a_spot_interruption_fails_with_the_reason_and_its_node_takes_no_more_work(region, notice):
    world = region(spot(max_size=2))
    key = world.reserve(spot=True)
    world.boot()
    instance = world.machines.instance_of("h100-001")
    taint = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": iso(world.time - 2)}
    taints = {"taint": [taint], "cordon": [taint, cordon], "event": []}[notice]
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"spec": {"taints": taints}})
    world.tick({"detail": {"instance-id": instance}} if notice == "event" else {})
    assert world.desired(key).ending.deadline == int(world.time) + {"taint": 30, "cordon": 88, "event": 90}[notice]
    assert world.status(world.reserve(spot=True)) == "queued"

    world.machines.terminate(instance)
    world.settle()
    assert "preempted" in world.row(key)["failure_reason"]
    assert world.machines.desired == {"h100": 1}


def test_a_capacity_block_is_followed_from_its_start_to_its_end(region):
    world = region(pool("h100", (0, 2), market=Market.CAPACITY_BLOCK, reservation_id="cr-1"))
    end = world.time + 6 * HOUR
    world.machines.blocks["cr-1"] = ("scheduled", end)
    key, too_long = world.reserve(duration_hours=5), world.reserve(duration_hours=5.5)
    assert (world.status(key, too_long), world.machines.desired) == ("queued failed", {"h100": 0})
    assert "capacity block is usable only until" in line(world, too_long)

    world.machines.blocks["cr-1"] = ("active", end)
    world.settle()
    world.boot()
    world.wait(hours=1)
    assert (world.status(key), len(world.machines.instances)) == ("active", 2)
    world.act(key, type="extend", extend_hours=1)
    assert "capacity block" in world.row(key)["extension_error"]

    world.machines.blocks["cr-1"] = ("active", world.time + HOUR)
    world.wait(minutes=1)
    assert "capacity block is ending" in world.desired(key).warning
    world.wait(minutes=20)
    world.boot()
    assert (world.status(key), world.machines.instances) == ("expired", {})
    assert "capacity block is ending" in world.row(key)["failure_reason"]


def test_work_too_long_for_a_block_goes_to_another_pool_even_if_ec2_is_down(region):
    ends = iso(1_800_000_000 + 3 * HOUR)
    world = region(pool("a", 1, "h100", Market.CAPACITY_BLOCK, reservation_id="cr-1", ends=ends), pool("b", 1, "h100"))
    world.down.add("ec2")
    messages = [world.request(gpu_count=8, duration_hours=hours) for hours in (4, 2)]
    for message in messages:
        world.send(message)
        world.run_wakes()

    assert [world.row(message["reservation_id"])["node_name"] for message in messages] == ["b-002", "a-001"]


def block_pool(block):
    return pool("h100", (0, 2), market=Market.CAPACITY_BLOCK, reservation_id=block)


def edit(world, edited):
    world.settings = replace(world.settings, pools=(edited,))
    world.machines.edit(edited)


def test_nodes_end_with_their_own_block_after_the_pool_names_the_next(region):
    world = region(block_pool("cr-old"))
    world.machines.blocks = {
        "cr-old": ("active", world.time + 5 * HOUR),
        "cr-new": ("scheduled", world.time + 99 * HOUR),
    }
    running = world.reserve(duration_hours=4)
    world.boot()
    edit(world, block_pool("cr-new"))

    short, long = world.reserve(duration_hours=1), world.reserve(duration_hours=8)
    world.act(running, type="extend", extend_hours=2)
    assert (world.status(short, long), len(world.machines.instances)) == ("active queued", 2)
    assert "capacity block" in world.row(running)["extension_error"]

    world.machines.blocks["cr-new"] = ("active", world.time + 99 * HOUR)
    world.settle()
    world.settle()
    world.boot()
    assert (world.status(running, long), world.row(long)["node_name"]) == ("active active", "h100-003")
    assert [name for name, _ in world.machines.terminated] == ["h100-002"]


def test_on_demand_nodes_make_way_for_a_block_without_ending_with_it(region):
    world = region(pool("h100", 2))
    key = world.reserve(duration_hours=8)
    world.machines.blocks["cr-1"] = ("active", world.time + 3 * HOUR)
    edit(world, block_pool("cr-1"))
    world.settle()
    world.settle()
    world.boot()
    assert world.row(world.reserve())["node_name"] == "h100-003"

    world.wait(hours=4)
    world.settle()
    world.boot()
    assert (world.status(key), protected(world), len(world.machines.instances)) == ("active", ["h100-001"], 1)
