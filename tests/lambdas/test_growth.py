"""Which pool grows, where, and when it stops trying."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from gpufleet.lambdas.clients.pools import LaunchFailure
from gpufleet.lambdas.scheduling import launch_history
from gpufleet.lambdas.scheduling.snapshot import Snapshot
from gpufleet.lambdas.times import HOUR, MINUTE
from gpufleet.ops.simulate.engine import replay
from gpufleet.ops.simulate.inputs import Options, Request
from gpufleet.spec import names
from gpufleet.spec.catalogue import INSTANCES
from gpufleet.spec.settings import Choice, Limits, Market
from gpufleet.spec.spare import Window

from .harness.machines import NODES, REGION, aws_error
from .harness.world import pool, settings_for

A, B = ZONES = ("use2-az1", "use2-az2")
P5, P5E, P5EN = "p5.48xlarge", "p5e.48xlarge", "p5en.48xlarge"


def priced(name, size, machine_type, prices, zones=(A,), **more):
    listed = tuple(Choice(INSTANCES[each], zones, price) for each, price in prices.items())
    return replace(pool(name, size, machine_type, zones=zones, listed=listed, **more), instance_type=listed[0].name)


def ask(gpus, hours=2, minute=0, gpu_type="h100", **more):
    return Request(minute * MINUTE, "ann", REGION, gpu_type, gpus, hours, **more)


def simulated(pools, requests, **options):
    return replay([settings_for(*pools)], requests, Options(1_800_000_000, **options))


def launched(result):
    return {each.pool: each.launches for each in result.pools if each.launches}


def node_hours(result):
    return sum(each.elastic_node_hours for each in result.pools)


def minutes_waited(result):
    return [
        None if each.started is None else round((each.started - each.request.time) / 60) for each in result.outcomes
    ]


def ask_for_group(world, nodes, **more):
    messages = world.group(nodes, **more)
    for message in messages:
        world.send(message)
    world.settle()
    return [message["reservation_id"] for message in messages]


def line(world, key):
    return world.row(key)["current_detailed_status"]


def trouble(world):
    (run,) = world.tick()
    return [launch_history.trouble(run.snapshot, each) for each in world.settings.pools]


@pytest.mark.parametrize(
    ("small_price", "requests", "expected"),
    [
        (1.32, [(1, 2)], {"small": 1}),
        (1.32, [(1, 2)] * 3, {"small": 3}),
        (1.32, [(1, 2)] * 4, {"big": 1}),
        (1.32, [(1, 2)] * 5, {"big": 1, "small": 1}),
        (0.80, [(1, 2)] * 4, {"small": 4}),
        (1.32, [(1, 24), (1, 1), (1, 1), (1, 1)], {"small": 4}),
        (0.80, [(1, 2), (2, 2)], {"big": 1}),
        (0.80, [(1, 2), (2, 2), (2, 2)], {"big": 1, "small": 1}),
        (None, [(1, 2)], {"small": 1}),
    ],
)
def test_the_pools_that_grow_are_the_cheapest_for_the_whole_queue(small_price, requests, expected):
    big = priced("big", (0, 4), "l4", {"g6.12xlarge": 4.60})
    small = priced("small", (0, 8), "l4", {"g6.4xlarge": small_price})

    assert launched(simulated([big, small], [ask(*each, gpu_type="l4") for each in requests])) == expected


def test_a_reservation_is_filled_before_a_cheaper_machine_is_bought():
    reserved = priced("reserved", (0, 1), "l4", {"g6.12xlarge": 4.60}, market=Market.RESERVATION, reservation_id="cr-1")
    cheap = priced("cheap", (0, 8), "l4", {"g6.4xlarge": 1.32})

    assert launched(simulated([cheap, reserved], [ask(1, gpu_type="l4")])) == {"reserved": 1}


@pytest.mark.parametrize(("spot", "expected"), [(True, "spot"), (False, "on-demand")])
def test_spot_is_bought_where_it_is_cheaper_and_allowed(region, spot, expected):
    world = region(
        *(priced(each.value, (0, 1), "h100", {P5: 55.04}, market=each) for each in (Market.ON_DEMAND, Market.SPOT))
    )
    world.reserve(spot=spot)

    assert [name for name, size in world.machines.desired.items() if size] == [expected]


def test_a_shortage_is_shared_by_type_zone_and_market_and_then_forgotten():
    first = pool("first", (0, 1), "h200")
    others = {
        "same": pool("same", (0, 1), "h200"),
        "zone": pool("zone", (0, 1), "h200", zones=(B,)),
        "zones": pool("zones", (0, 1), "h200", zones=ZONES),
        "spot": pool("spot", (0, 1), "h200", Market.SPOT),
        "reserved": pool("reserved", (0, 1), "h200", Market.RESERVATION, reservation_id="cr-1"),
        "listed": priced("listed", (0, 1), "h200", {P5E: None, P5EN: None}),
    }
    snapshot = Snapshot(settings_for(first, *others.values()), HOUR, {}, {}, {})

    def short():
        launch_history.update(snapshot, ())
        return [name for name, each in others.items() if launch_history.last_failure(snapshot, each)]

    launch_history.record_failure(snapshot, first, LaunchFailure(HOUR, "A quota is too low."))
    assert short() == []
    launch_history.record_failure(snapshot, first, LaunchFailure(HOUR, "Sold out.", (A,)))
    assert (short(), launch_history.next_type(snapshot, others["listed"])) == (["same"], P5EN)
    snapshot.now += 10 * MINUTE
    assert (short(), launch_history.next_type(snapshot, others["listed"])) == ([], P5E)


def test_a_pool_that_shares_a_shortage_is_not_asked(region):
    world = region(pool("a", (0, 1), "h100"), pool("b", (0, 1), "h100"), pool("c", (0, 1), "h100", zones=(B,)))
    world.machines.stock[P5, A] = 0
    world.reserve()
    world.boot()

    assert world.machines.desired == {"a": 0, "b": 0, "c": 1}


def test_a_partial_group_is_let_go_and_tried_again_later(region):
    world = region(pool("h100", (0, 4)))
    world.machines.stock[P5, A] = 3
    ids = ask_for_group(world, 4)
    world.boot()
    assert len(world.machines.instances) == 3

    world.wait(minutes=6)
    assert (world.machines.instances, world.machines.desired) == ({}, {"h100": 0})
    assert line(world, ids[0]).startswith("Not all 4 h100 machines could be started in one zone. Trying again at 20")
    world.machines.stock = {}
    world.wait(minutes=29)
    assert "Only part of a group of 4" in trouble(world)[0]
    assert world.machines.desired == {"h100": 0}

    world.wait(minutes=2)
    world.boot()
    assert world.status(*ids) == "active active active active"


@pytest.mark.parametrize(("zones", "groups"), [([(A,)], 3), ([(A,), (B,)], 1), ([ZONES], 1)])
def test_groups_that_aws_cannot_complete_cost_little(zones, groups):
    pools = [pool(f"p{index}", (0, 4), "h100", zones=each) for index, each in enumerate(zones)]
    stock = {zone: 3 for each in zones for zone in each}
    result = simulated(pools, [ask(32, max_wait_hours=12)] * groups, sold_out=stock)

    assert minutes_waited(result) == [None] * groups
    # Five or six tries in each zone, with three nodes for six minutes. Keeping them would cost 36 a zone.
    assert 1 < node_hours(result) / len(stock) < 2.5


def test_smaller_work_starts_while_a_large_group_is_paused():
    requests = [ask(32, max_wait_hours=1), ask(16, minute=10), ask(1, minute=10)]

    assert minutes_waited(simulated([pool("h100", (0, 4))], requests, sold_out={A: 3})) == [None, 5, 5]


def test_a_later_request_does_not_take_a_node_of_a_group_that_is_starting(region):
    world = region(pool("h100", (0, 2)), warm={"h100": 1})
    ids = ask_for_group(world, 2)
    world.machines.launch()
    first = next(iter(world.machines.instances.values()))
    first["joined"] = True
    world.kubernetes("POST", NODES, {}, first["node"])
    world.settle()
    small = world.reserve("bob", duration_hours=24)
    assert (world.status(small), world.warm()) == ("queued", {})

    world.boot()
    assert world.status(*ids, small) == "active active queued"


def test_one_instance_that_never_joins_is_replaced_while_its_group_keeps_the_others(region):
    world = region(pool("h100", (0, 2)))
    ids = ask_for_group(world, 2)
    world.machines.launch()
    good = next(iter(world.machines.instances.values()))
    good["joined"] = True
    world.settle()
    world.time += 5 * MINUTE
    world.kubernetes("POST", NODES, {}, good["node"])
    for minutes in (19, 2, 1):
        world.wait(minutes=minutes)
    world.boot()

    assert sorted(world.row(key).get("node_name", "") for key in ids) == ["h100-001", "h100-003"]


def test_a_paid_for_node_is_not_held_for_a_group_whose_other_node_is_sold_out():
    pools = pool("fixed", 1, "h100"), pool("burst", (0, 1), "h100")
    result = simulated(pools, [ask(16, max_wait_hours=1), ask(1, minute=3)], sold_out={"burst": 0})

    assert minutes_waited(result) == [None, 0]


def test_no_node_is_launched_only_to_be_held_for_a_starving_group():
    requests = [ask(8, 4), ask(8, 4), ask(24, 1, minute=10), ask(1, 12, minute=60), ask(1, 0.5, minute=60)]
    result = simulated([pool("h100", (0, 4))], requests)

    # The group starts when the first two have ended and had their grace, and the long request after it.
    assert minutes_waited(result)[2:] == [242, 187, 5]
    assert launched(result)["h100"] <= 5


def test_a_multi_zone_pool_serves_a_group_in_the_zone_that_has_it(region):
    world = region(pool("h100", (0, 2), zones=ZONES))
    world.machines.stock[P5, A] = 0
    ids = ask_for_group(world, 2)
    world.settle()
    world.boot()

    assert world.status(*ids) == "active active"
    assert [each["zone"] for each in world.machines.instances.values()] == [B, B]


def test_a_launch_in_a_zone_is_not_repeated_or_undone_before_its_instances_are_listed(region):
    world = region(pool("h100", (0, 4), zones=ZONES))
    ids = ask_for_group(world, 2)
    unlisted, world.machines.instances = world.machines.instances, {}
    world.wait(seconds=5)
    assert (len(unlisted), world.machines.instances, world.machines.desired) == (2, {}, {"h100": 2})

    world.machines.instances = unlisted
    world.boot()
    assert world.status(*ids) == "active active"


def test_a_refused_launch_in_a_zone_is_shown_and_tried_once_a_minute(region, monkeypatch):
    world = region(pool("h100", (0, 2), zones=ZONES))
    monkeypatch.setattr(world.machines, "_launch_instances", Mock(side_effect=aws_error("AccessDenied")))
    messages = world.group(2)
    for message in messages:
        world.send(message)
    errors = []
    for seconds in (0, 5, 5, 55):
        world.time += seconds
        errors.append(len(world.tick()[0].errors))

    assert errors == [1, 0, 0, 1]
    assert "Still trying. AWS says: An error occurred" in line(world, messages[0]["reservation_id"])


@pytest.mark.parametrize(("first_in_stock", "expected"), [(9, P5E), (1, P5EN)])
def test_a_group_from_a_list_of_types_gets_one_type(region, first_in_stock, expected):
    world = region(priced("h200", (0, 3), "h200", {P5E: None, P5EN: None}))
    world.machines.stock[P5E, A] = first_in_stock
    ids = ask_for_group(world, 2, gpu_type="h200")
    world.boot()
    world.boot()

    assert [world.row(key).get("instance_type") for key in ids] == [expected] * 2


@pytest.mark.parametrize("requests", [[8, 8, 8, 8], [32]], ids=["singles", "group"])
def test_instances_that_never_join_are_launched_ever_more_rarely(requests):
    result = simulated([pool("h100", (0, 4))], [ask(gpus, max_wait_hours=12) for gpus in requests], never_join=1)

    # Four at first, and then one after each pause: of 0, 15, 30, 60, 120 and 240 minutes.
    assert 8 <= launched(result)["h100"] <= 10
    assert node_hours(result) < 5  # Not 48.


@pytest.mark.parametrize("fault", ["never joins", "lacks a GPU", "is tainted"])
def test_a_pool_whose_nodes_are_useless_pauses_says_so_and_recovers(region, fault):
    world = region(pool("h100", (0, 4)))
    ids = [world.reserve(user, gpu_count=8) for user in ("ann", "bob")]
    for _ in range(2):
        world.machines.launch()
        for node in (each["node"] for each in world.machines.instances.values()):
            if fault == "lacks a GPU":
                node["status"]["allocatable"][names.GPU_RESOURCE] = "7"
            elif fault == "is tainted":
                node["spec"]["taints"].append({"key": "broken", "effect": "NoSchedule"})
        world.settle() if fault == "never joins" else world.boot()
        world.time += 26 * MINUTE if fault == "never joins" else MINUTE
        world.tick()
    assert line(world, ids[0]).startswith("New h100 machines have failed to start. Trying again at 20")
    assert "did not become usable nodes" in trouble(world)[0]
    assert len(world.machines.instances) + len(world.machines.terminated) == 3

    world.wait(minutes=26)
    world.boot()
    world.boot()
    assert (world.status(*ids), trouble(world)) == ("active active", [None])


@pytest.mark.parametrize(("grace", "saves", "nodes"), [(1800, False, 1), (500, True, 1), (1800, True, 2)])
def test_no_node_is_launched_for_gpus_that_an_ended_reservation_frees_sooner(region, grace, saves, nodes):
    world = region(pool("h100", (0, 2)), limits=Limits(grace_seconds=grace))
    first = world.reserve(gpu_count=8)
    world.boot()
    (pod,) = world.owned()
    world.machines.saving.add(pod)
    world.cancel(first)
    second = world.reserve(gpu_count=8)
    assert (world.status(second), world.machines.desired) == ("queued", {"h100": 1})

    if not saves:
        world.machines.remove(pod)
    world.wait(seconds=90)
    assert world.machines.desired == {"h100": nodes}


@pytest.mark.parametrize("zones", [(A,), ZONES])
def test_a_group_that_needs_busy_nodes_and_new_ones_is_not_overtaken_for_ever(zones):
    # Two nodes, each of which would always have a request from the stream.
    stream = [ask(4, 2, minute=minute) for minute in (0, 0, 0, *range(50, 400, 40))]
    result = simulated([pool("h100", (0, 4), zones=zones)], [*stream[:3], ask(32, 1, minute=10), *stream[3:]])

    assert minutes_waited(result)[3] < 130
    assert launched(result)["h100"] <= 6


def test_spare_nodes_in_other_zones_make_room_for_a_group(region):
    world = region(pool("h100", (0, 3), zones=ZONES, spare=(Window(2),)))
    world.settle()
    world.boot()
    ids = ask_for_group(world, 3)
    world.wait(minutes=1)
    world.boot()

    assert (world.status(*ids), len(world.machines.terminated)) == ("active active active", 1)


def test_a_spare_node_is_not_replaced_until_it_has_left_its_group(region, monkeypatch):
    world = region(pool("h100", (0, 3), zones=ZONES, spare=(Window(2),)))
    world.settle()
    world.boot()
    monkeypatch.setattr(world.machines, "terminate", Mock())
    ask_for_group(world, 3)
    world.wait(seconds=5)

    assert world.machines.desired == {"h100": 1}


@pytest.mark.parametrize("refused", [False, True])
def test_spare_nodes_are_not_displaced_again_and_again_for_a_group_that_cannot_launch(region, monkeypatch, refused):
    world = region(pool("h100", (0, 3), zones=ZONES, spare=(Window(2),)))
    world.settle()
    world.boot()
    if refused:
        monkeypatch.setattr(world.machines, "_launch_instances", Mock(side_effect=aws_error("AccessDenied")))
    else:
        world.machines.stock = {(P5, zone): 1 for zone in ZONES}
    ask_for_group(world, 3)
    for _ in range(60):
        world.time += MINUTE
        world.tick()
        world.machines.launch()
        world.machines.join()

    assert len(world.machines.terminated) <= 4
    assert len(world.machines.instances) == 2


def test_a_group_whose_launches_are_refused_leaves_the_pool_to_others(region, monkeypatch):
    world = region(pool("h100", (0, 2), zones=ZONES))
    monkeypatch.setattr(world.machines, "_launch_instances", Mock(side_effect=aws_error("AccessDenied")))
    small = world.request("bob")
    for message in (*world.group(2), small):
        world.time += 1
        world.send(message)
    for _ in range(4):
        world.time += MINUTE
        world.tick()
        world.machines.launch()
    world.machines.join()
    world.tick()

    assert world.status(small["reservation_id"]) == "preparing"


def test_a_launch_counts_as_failing_however_rarely_auto_scaling_retries_it(region):
    world = region(pool("h100", (0, 1)))
    world.machines.stock[P5, A] = 0
    key = world.reserve()
    world.boot()
    for _ in range(3):
        world.wait(minutes=8)

    assert "do not have sufficient" in trouble(world)[0]
    world.cancel(key)
    world.wait(minutes=1)
    world.wait(minutes=10)
    key = world.reserve()
    assert (trouble(world), "AWS says" in line(world, key)) == ([None], False)


def test_a_group_is_not_refused_for_a_node_in_another_zone_that_is_above_the_minimum():
    result = simulated([pool("h100", (1, 3), zones=ZONES)], [ask(8, 1), ask(8, 1), ask(24, minute=10)])

    assert 50 < (minutes_waited(result)[2] or 0) < 70


def test_busy_nodes_are_not_held_again_for_a_group_that_aws_could_not_complete():
    stream = [ask(1, 2, minute=minute) for minute in range(15, 400, 40)]
    result = simulated([pool("h100", (0, 4))], [ask(32, max_wait_hours=7), *stream], sold_out={A: 3})

    assert minutes_waited(result)[2:] == [0] * 9
