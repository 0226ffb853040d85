"""CI runner pods alongside reservations: admission, the cap, scaling and races."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from gpufleet.lambdas.clients.kubernetes import KubernetesError
from gpufleet.spec.pool_operations import OperationKind
from gpufleet.spec.settings import Maintenance, Market

from .harness.ci import CiWorld, admit_reconciler
from .harness.machines import NODES
from .harness.world import RECONCILER, pool, settings_for
from .test_idle_nodes import empty_nodes_after
from .test_pool_operations import ended, request_operation


@pytest.fixture(scope="module")
def real_cluster(real_kubernetes):
    admit_reconciler(real_kubernetes()(None))
    return real_kubernetes


@pytest.fixture
def ci(aws, request):
    made = []

    def make(*pools, **settings):
        real = request.node.get_closest_marker("tools") and request.getfixturevalue("real_cluster")()
        made.append(CiWorld(settings_for(*pools, runners=True, **settings), real))
        if settings.get("warm"):
            made[-1].settle()
        return made[-1]

    yield make
    assert [call for world in made for call in world.forbidden] == []


def test_a_job_takes_the_fullest_node_of_its_own_pool_and_counts_in_availability(ci):
    world = ci(pool("new", 2, "h100"), pool("old", 1, "h100"))
    world.reserve(gpu_count=4, node_labels={"gpufleet/pool": "old"})
    jobs = [world.job(2, "new"), world.job(4, "new"), world.job(4, "new")]
    world.settle()
    assert world.where(*jobs) == "new-001 new-001 new-002"
    assert world.availability()["available_gpus"] == 24 - 4 - 10

    world.bind(jobs[2], "Succeeded")
    world.settle()
    assert world.availability()["available_gpus"] == 24 - 4 - 6


def test_waiting_jobs_grow_a_pool_from_zero_within_their_cap_and_keep_their_nodes(ci):
    world = ci(pool("h100", (0, 6), market=Market.SPOT))
    jobs = [world.job(4, percent=25) for _ in range(5)]
    world.settle()
    world.settle()
    assert world.machines.desired == {"h100": 2}

    world.boot()
    assert world.where(*jobs) == "h100-001 h100-001 h100-002 - -"
    for job in jobs[:3]:
        world.bind(job)
    world.wait(hours=1)
    assert [each["protected"] for each in world.machines.instances.values()] == [True, True]

    for job in jobs[2:]:
        world.finish(job)
    world.settle()
    world.wait(minutes=26)
    assert world.machines.desired == {"h100": 1}
    assert [name for name, _ in world.machines.terminated] == ["h100-002"]


def test_the_cap_is_shared_by_a_pools_sets_and_nothing_overtakes_a_job_that_waits_for_it(ci):
    world = ci(pool("h100", 2))
    first, large, small = world.job(1, percent=50), world.job(8, percent=50), world.job(1, percent=50)
    world.settle()
    assert world.where(first, large, small) == "h100-001 - -"
    world.finish(first)
    world.settle()
    assert world.where(large, small) == "h100-001 -"
    assert world.status(world.reserve(gpu_count=8)) == "active"


def test_a_user_goes_before_an_older_job_and_is_told_when_ci_must_end(ci):
    world = ci(pool("h100", 1))
    running, older = world.job(4, hours=2), world.job(8)
    world.settle()
    world.bind(running)
    person = world.reserve(gpu_count=8)
    assert world.row(person)["estimated_wait_minutes"] == 120

    world.finish(running)
    world.settle()
    assert (world.status(person), world.where(older)) == ("active", "-")


def test_a_job_overtakes_a_waiting_user_only_if_it_delays_nobody(ci):
    world = ci(pool("h100", 1))
    world.reserve("ann", gpu_count=4, duration_hours=3)
    world.reserve("bob", gpu_count=8)
    long, short = world.job(hours=6), world.job(hours=2)
    world.settle()
    assert world.where(long, short) == "- h100-001"


def test_capacity_held_for_a_user_grows_the_pool_once(ci):
    world = ci(pool("h100", (1, 4)))
    world.reserve("ann", gpu_count=4)
    bob, job = world.reserve("bob", gpu_count=8), world.job()
    world.settle()
    assert world.machines.desired == {"h100": 2}
    world.boot()
    assert (world.status(bob), world.where(job)) == ("active", "h100-001")


def test_small_jobs_do_not_starve_a_large_one(ci):
    world = ci(pool("h100", 2))
    world.reserve(gpu_count=8, duration_hours=24)
    first, large = world.job(), world.job(8)
    world.settle()
    world.bind(first)
    passes = world.job()
    world.settle()
    world.bind(passes)
    world.wait(minutes=31)
    waits = world.job()
    world.settle()
    assert world.where(large, passes, waits) == "- h100-002 -"


def test_no_job_starts_on_a_type_in_maintenance_or_a_block_that_it_would_outlast(ci):
    block = pool("h100", (0, 1), market=Market.CAPACITY_BLOCK, reservation_id="cr-1")
    world = ci(block, pool("t4", (0, 1)), maintenance={"t4": Maintenance("New drivers")})
    world.machines.blocks["cr-1"] = ("active", world.time + 4 * 3600)
    jobs = [world.job(8, hours=6), world.job(8, hours=3), world.job(pool="t4")]
    world.settle()
    world.boot()
    assert world.where(*jobs) == "- h100-001 -"
    assert world.machines.desired["t4"] == 0


@pytest.mark.parametrize("cause", ["cordon", "no room", "no image"])
def test_a_job_that_cannot_start_gives_its_gpus_back_and_a_running_one_stays(ci, cause):
    world = ci(pool("h100", 1))
    stuck, running = world.job(), world.job()
    world.settle()
    world.bind(running)
    if cause == "cordon":
        world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"spec": {"unschedulable": True}})
    else:
        if cause == "no image":
            world.bind(stuck, "Pending")
        world.wait(minutes=29 if cause == "no image" else 2)
        assert world.promised() == {"h100-001": 2}
    world.wait(minutes=2)
    assert [name for name, pod in world.jobs().items() if "deletionTimestamp" not in pod["metadata"]] == [running]


def test_an_elastic_node_whose_runner_does_not_start_is_reported_as_empty(ci):
    world = ci(pool("t4", (0, 1)))
    job = world.job()
    world.settle()
    world.boot()
    world.bind(job, "Pending")
    assert [empty_nodes_after(world, minutes) for minutes in (5, 5, 19)] == [0, 1, 1]


@pytest.mark.parametrize(("kind", "then"), [(OperationKind.DRAIN, "-"), (OperationKind.ROLL, "t4-002")])
def test_a_drain_or_roll_waits_for_a_job_and_sends_no_other_to_its_node(ci, kind, then):
    world = ci(pool("t4", (0, 2)))
    running = world.job()
    world.settle()
    world.boot()
    world.bind(running)
    request_operation(world, kind, "t4")
    later = world.job()
    world.wait(hours=1)
    world.boot()
    assert (world.where(later), ended(world)) == (then, [])
    world.finish(running)
    world.wait(minutes=1)
    assert ended(world) == ["t4-001"]


def test_a_pass_reads_kubernetes_three_times_and_a_region_without_runners_twice(ci):
    world = ci(pool("h100", 20))
    for _ in range(20):
        world.job(8)
    for deployed, lists in ((True, ["nodes", "pods", "runners"]), (False, ["nodes", "pods"])):
        world.settings, world.calls = replace(world.settings, runners=deployed), []
        world.tick()
        calls = [call.name.split() for call in world.calls if call.service == "kubernetes"]
        assert [resource for verb, resource in calls if verb in ("list", "get")] == lists


def kubernetes_calls(world):
    """Returns the 1-based positions of a pass's Kubernetes calls among all its calls."""
    world.calls = []
    world.tick()
    return [index for index, call in enumerate(world.calls, 1) if call.service == "kubernetes"]


@pytest.mark.parametrize("failure", ["fail", "lose", "die"])
def test_a_failure_at_any_call_assigns_no_gpu_twice_and_loses_no_job(ci, failure):
    def scene():
        world = ci(pool("t4", 1), warm={"t4": 2})
        world.job(4)
        return world

    for call in kubernetes_calls(scene()):
        world = scene()
        world.inject(RECONCILER, call, failure)
        with suppress(KubernetesError):  # A pass fails if it cannot read the cluster.
            world.tick()
        assert world.clear_injection(RECONCILER)
        world.promised()
        world.wait(minutes=1)
        assert (world.where(*world.jobs()), world.promised()) == ("t4-001", {"t4-001": 4})


@pytest.mark.tools
def test_a_claim_inside_the_admission_of_a_job_that_needs_its_pod(ci):
    def scene():
        world = ci(pool("t4", 1), warm={"t4": 1})
        world.job(4)
        return world

    outcomes = set()
    for call in kubernetes_calls(scene()):
        world, replies = scene(), []
        world.inject(RECONCILER, call, lambda w=world, r=replies: r.append(w.post(w.request(gpu_type="t4"))))
        world.tick()
        world.settle()
        outcomes.add((replies[0]["claimed"], world.where(*world.jobs()), world.promised()["t4-001"] == 4))
    assert outcomes == {(True, "-", False), (False, "t4-001", True)}


@pytest.mark.tools
def test_a_pod_that_changes_under_a_pass_is_neither_admitted_nor_deleted_by_it(ci):
    def tick_with(meddle, before):
        send = world._call_kubernetes

        def meddling(function, method, *request):
            if method == before:
                meddle()
            return send(function, method, *request)

        world._call_kubernetes = meddling
        assert [run.errors for run in world.tick()] == [[]]
        world._call_kubernetes = send

    world = ci(pool("t4", 1))
    job = world.job(1)
    tick_with(lambda: (world.finish(job), world.job(4, name=job)), before="PATCH")
    assert world.where(job) == "-"

    world.settle()
    world.time += 4 * 60
    tick_with(lambda: world.bind(job), before="DELETE")
    assert world.promised() == {"t4-001": 4}


def test_random_work_never_exceeds_the_cap_or_a_nodes_gpus(ci):
    world, chance = ci(pool("t4", (1, 3)), warm={"t4": 2}), random.Random(8)
    ran, people = set(), []
    for step in range(20):
        world.job(chance.choice((1, 2, 4)), percent=50)
        if step % 4 == 0:
            people.append(world.reserve(f"user{step}", "t4", chance.choice((1, 2, 4)), 0.5))
        world.time += 120
        world.boot()
        admitted = {name: pod for name, pod in world.jobs().items() if world.where(name) != "-"}
        limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in admitted.values()]
        assert sum(int(each["nvidia.com/gpu"]) for each in limits) <= 6 and world.promised()
        for name in admitted:
            if name not in ran:
                world.bind(name)
                ran.add(name)
            elif chance.random() < 0.6:
                world.finish(name)
    assert len(ran) >= 8 and "queued" not in world.status(*people[:-2])
