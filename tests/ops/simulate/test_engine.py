import random
from dataclasses import replace

import pytest

from gpufleet.lambdas.times import HOUR, MINUTE, epoch
from gpufleet.ops.simulate.engine import replay, settings_of, simulate
from gpufleet.ops.simulate.inputs import Options, Request, SimulationError
from gpufleet.ops.simulate.results import Fate
from gpufleet.spec.config.parse import parse
from gpufleet.spec.prices import shipped

MONDAY = epoch("2027-01-04T00:00")
EAST, WEST = "us-east-2", "us-west-2"
P5, G6 = (shipped().of(EAST, name) for name in ("p5.48xlarge", "g6.12xlarge"))
H100 = {"type": "h100", "zone": "use2-az1"}
RESERVED = H100 | {"size": 1, "reservation": {"id": "cr-0aaaaaaaaaaaaaaa1"}}
BURST = H100 | {"size": {"max": 4}}


def stack(limits=None, warm=None, **pools):
    return parse({"regions": {EAST: {"pools": pools, "warmPool": warm or {}}}, "limits": limits or {}})


def block(ends):
    return H100 | {"size": 1, "capacityBlock": {"id": "cr-0bbbbbbbbbbbbbbb1", "ends": ends}}


def ask(minute, gpus=1, hours=1, type="h100", user="ann", region=EAST, **more):
    return Request(minute * MINUTE, user, region, type, gpus, hours, **{"used_hours": hours} | more)


def run(config, *requests, **options):
    return simulate(config, requests, Options(MONDAY, **options))


def waits(result):
    return [each.wait_minutes for each in result.outcomes]


def pools_used(result):
    return [" ".join(node.rpartition("-")[0] for node in each.nodes) for each in result.outcomes]


def test_an_elastic_node_is_billed_from_its_launch_until_it_has_idled():
    result = run(stack(reserved=RESERVED, burst=BURST), ask(0, 8, 2), ask(10, 2, 1, user="bob"), boot_minutes=7)

    assert (waits(result), pools_used(result)) == ([0, 7], ["reserved", "burst"])
    assert (result.elastic_node_hours, result.elastic_usd) == pytest.approx((92 / 60, 92 / 60 * P5))
    assert (result.least_node_hours, result.least_usd, result.fixed_usd) == pytest.approx((1, P5, 2 * P5))
    assert (result.gpu_hours, result.available_gpu_hours) == pytest.approx((18, 16 + 8 * 85 / 60))
    assert [(s.time / MINUTE, s.gpus_in_use, s.gpus, s.waiting, s.elastic_nodes) for s in result.samples] == [
        (0, 8, 8, 0, 0),
        (10, 8, 8, 1, 1),
        (17, 10, 16, 0, 1),
        (77, 8, 16, 0, 1),
        (102, 8, 8, 0, 0),
        (120, 0, 8, 0, 0),
    ]
    assert (result.waits_by_user["bob"].mean, result.waits_by_size["h100", 8].max, result.waits.p90) == (7, 0, 7)


def test_min_nodes_are_not_elastic_and_a_reservation_is_billed_while_it_is_empty():
    config = stack(h100=H100 | {"size": {"min": 1, "max": 2}}, reserved=RESERVED | {"size": {"max": 2}})
    result = run(config, ask(0, 8), ask(0, 8))

    assert [(each.fixed_node_hours, each.elastic_node_hours) for each in result.pools] == [(1.5, 0), (3, 0)]


def test_regions_are_separate_and_one_that_the_stack_lacks_sends_to_the_primary():
    pools = {"pools": {"h100": {"type": "h100", "size": 1}}}
    config = parse({"primaryRegion": WEST, "regions": {EAST: pools, WEST: pools}})
    result = run(config, ask(20, 8, region="eu-west-1"), ask(0, 8), ask(0, 8, 2, region=WEST), ask(30, 8))

    assert (waits(result), result.redirected) == ([100, 0, 0, 30], {("eu-west-1", WEST): 1})


def test_groups_slices_and_cpu_nodes_are_served_and_counted_in_gpus():
    config = stack(burst=BURST, split=H100 | {"size": 1, "mig": {"gpus": 1}}, cpu={"type": "cpu-x86", "size": 1})
    slices = [ask(0, type="h100-mig-3g"), ask(0, type="h100-mig-3g")]
    result = run(config, ask(0, 24), *slices, ask(0, 0, type="cpu-x86"), ask(0, 1, type="cpu-x86"))

    assert (waits(result), pools_used(result)[0]) == ([5, 0, 60, 0, 60], "burst burst burst")
    assert result.gpu_hours == pytest.approx(24 + 6 / 7)


def test_intake_refuses_and_the_users_cap_holds():
    config = stack({"maxGpusPerUser": 8}, h100=H100 | {"size": 2})
    result = run(config, ask(0, type="b200"), ask(0, 12), ask(0, hours=25), ask(0, 16), ask(0, 8), ask(0, 8))

    assert waits(result) == [None, None, None, None, 0, 60]
    causes = ("No 'b200'", "not 12", "not 25 hours", "at most 8 GPUs")
    for (fate, reason), cause in zip(result.problems, causes, strict=True):
        assert fate is Fate.REFUSED and cause in reason


def test_users_expire_extend_within_the_limit_and_stop_waiting():
    config = stack({"maxHours": 2, "maxTotalHours": 2}, h100=H100 | {"size": 1})
    extended, too_long = (ask(0, 8, used_hours=None, extra_hours=hours) for hours in (1, 2))
    result = run(config, extended, ask(0, 8, max_wait_hours=1), too_long)

    assert [(each.fate, each.wait_minutes, each.gpu_hours) for each in result.outcomes] == [
        (Fate.FINISHED, 0, 16),
        (Fate.WITHDRAWN, None, 0),
        (Fate.FINISHED, 122, 8),
    ]


def test_a_block_serves_only_what_ends_in_time_and_is_billed_until_its_end():
    config = stack(block=block("2027-01-04T03:00:00Z"), burst=BURST)
    result = run(config, ask(0, 8, 2), ask(130, 8, 2))

    assert (pools_used(result), result.pools[0].fixed_node_hours) == (["block", "burst"], 3)
    assert result.least_node_hours == pytest.approx(75 / 60)


def test_spare_nodes_follow_the_traces_calendar():
    spare = [{"nodes": 1, "days": "mon", "hours": "08:00-10:00"}]
    result = run(stack(burst=BURST | {"spare": spare}), ask(8 * 60), ask(32 * 60))

    assert waits(result) == [0, 5]


def test_a_shortage_moves_growth_on_and_a_request_that_cannot_start_ends_the_run():
    config = stack(a=BURST, b=BURST)
    assert pools_used(run(config, ask(0, 8), ask(0, 8), sold_out={"a": 1})) == ["a", "b"]

    result = run(stack(h100=H100 | {"size": 1}), ask(0), sold_out={"p5.48xlarge": 0})
    assert (result.outcomes[0].fate, round(result.seconds / HOUR), result.fixed_usd) == (Fate.TIMED_OUT, 48, 0)
    with pytest.raises(SimulationError, match="c cannot be sold out"):
        run(config, sold_out={"c": 0})


def test_a_node_that_never_joins_is_billed_and_serves_nobody():
    result = run(stack(burst=BURST), ask(0, max_wait_hours=0.2), never_join=1)

    assert (waits(result), result.available_gpu_hours) == ([None], 0)
    assert result.elastic_node_hours >= 0.2


def test_spot_interruptions_end_work_and_follow_the_seed():
    config = stack(l4={"type": "l4", "spot": True, "size": {"max": 1}})
    first, again, other = (run(config, ask(0, 4, 8, "l4"), spot_interruptions=1, seed=seed) for seed in (1, 1, 2))

    assert (first.outcomes[0].fate, first.least_usd) == (Fate.INTERRUPTED, pytest.approx(first.gpu_hours / 4 * G6))
    assert first == again != other
    assert run(config, ask(0, 4, 8, "l4", spot=False)).outcomes[0].reason.startswith("Add --spot")


def test_the_bound_takes_the_cheapest_machines_that_would_hold_the_work():
    large = {"type": "t4", "size": {"max": 1}}
    config = stack(large=large, small=large | {"instanceType": "g4dn.2xlarge"})
    result = run(config, ask(0, 1, 1, "t4"), ask(200, 4, 1, "t4"))

    small_usd, large_usd = (shipped().of(EAST, name) for name in ("g4dn.2xlarge", "g4dn.12xlarge"))
    assert (result.least_node_hours, result.least_usd) == pytest.approx((2, small_usd + min(large_usd, 4 * small_usd)))


def test_an_empty_trace_costs_nothing():
    result = run(stack(burst=BURST))

    assert (result.waits.started, result.seconds, result.elastic_usd) == (0, 0, 0)


@pytest.mark.parametrize("warm", [{}, {"h100": 2}])
def test_a_standing_queue_needs_no_pass_each_minute(warm):
    stack_settings, steps = settings_of(stack(warm=warm, reserved=RESERVED, burst=BURST), shipped()), []
    requests = [ask(0, 4, 1.5), ask(1, 8, 0.1), ask(50, 1, 0.1)]
    case = stack_settings, requests, Options(MONDAY, sold_out={"burst": 0})
    result = replay(*case, progress=lambda _seconds, waiting: steps.append(waiting))

    assert (waits(result), max(steps)) == ([0, 89, 0], 1)
    assert len(steps) < 20
    assert result == replay(*case, skip=False)


def random_case(chance):
    window = {"nodes": 1, "hours": "00:50-01:40"}
    offered = {
        "reserved": RESERVED,
        "block": block("2027-01-04T01:50:00Z"),
        "burst": H100 | {"size": {"min": chance.randrange(2), "max": 3}, "spare": chance.choice([[], [window]])},
        "zones": {"type": "h100", "size": {"max": 3}},
        "split": H100 | {"size": {"max": 1}, "mig": {"gpus": 2}},
        "spot": {"type": "h100", "spot": True, "size": {"max": 2}},
    }
    pools = dict(chance.sample(sorted(offered.items()), 4))
    config = stack({"idleNodeMinutes": 10}, {"h100": 2} if "reserved" in pools else {}, **pools)
    requests = [
        replace(
            ask(chance.uniform(0, 120), gpus, chance.choice([0.2, 0.5, 1]), name),
            used_hours=chance.choice([None, chance.random() / 2]),
            extra_hours=chance.choice([0, 0, 0.3]),
            max_wait_hours=1,
            spot=chance.random() < 0.3,
        )
        for name, gpus in chance.choices([("h100-mig-3g", 1), *(("h100", n) for n in (1, 1, 2, 4, 8, 16))], k=12)
    ]
    sold_out = chance.choice([{}, {"use2-az1": 1}])
    options = Options(MONDAY, 4.5, sold_out, chance.choice([0, 0.3]), 1, chance.randrange(100))
    return settings_of(config, shipped()), requests, options


@pytest.mark.parametrize("seed", range(4))
def test_skipping_passes_changes_nothing_and_no_bill_is_below_the_bound(seed):
    case = random_case(random.Random(seed))
    result = replay(*case)

    assert result == replay(*case, skip=False)
    assert result.least_usd <= result.elastic_usd == pytest.approx(result.samples[-1].elastic_usd)
    assert result.least_node_hours <= result.elastic_node_hours
