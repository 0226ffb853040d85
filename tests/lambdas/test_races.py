"""Concurrent operations. Most tests run one in the middle of the other, at each remote call in turn."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from .harness.machines import PODS, desired_of
from .harness.world import RECONCILER, REQUESTS, URL, key_of, pool


def concurrently(calls):
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def test_simultaneous_claims_get_different_pods_or_a_clean_miss(any_region):
    world = any_region(pool("h100", 1), warm={"h100": 5}, threads=True)
    messages = [world.request(f"user{n}") for n in range(12)]

    replies = concurrently([lambda message=message: world.post(message) for message in messages])

    winners = {r["reservation"]["pod_name"]: m for m, r in zip(messages, replies, strict=True) if r["claimed"]}
    assert sum(reply["claimed"] for reply in replies) == len(winners) == 5
    assert {name: desired_of(pod).keys for name, pod in world.owned().items()} == {
        name: (key_of(message["user_id"]),) for name, message in winners.items()
    }
    assert {key: row["status"] for key, row in world.rows().items()} == {
        message["reservation_id"]: "active" for message in winners.values()
    }


@pytest.mark.tools
def test_a_claim_inside_a_pass_that_deletes_the_warm_pod(real_region):
    outcomes = set()
    for call in itertools.count(1):
        world = real_region(pool("h100", 1), warm={"h100": 1})
        claiming, replies = world.settings, []

        def claim(world=world, claiming=claiming, replies=replies):
            world.settings = claiming
            replies.append(world.post(world.request()))

        world.settings = replace(claiming, warm_pool={})
        world.inject(RECONCILER, call, claim)
        world.tick()
        if not world.clear_injection(RECONCILER):
            break
        outcomes.add(replies[0]["claimed"])
        assert (len(world.owned()), len(world.warm())) == (replies[0]["claimed"], 0)
        assert [row["status"] for row in world.rows().values()] == ["active"] * replies[0]["claimed"]
    assert outcomes == {True, False}


def test_a_removal_inside_a_claim(any_region):
    outcomes = set()
    for call in itertools.count(1):
        world = any_region(pool("h100", 1), warm={"h100": 1})

        def remove(world=world):
            world.settings = replace(world.settings, warm_pool={})
            world.tick()

        world.inject(URL, call, remove)
        claimed = world.post(world.request())["claimed"]
        if not world.clear_injection(URL):
            break
        outcomes.add(claimed)
        # Not even a terminating pod may have been given the keys.
        assert len([pod for pod in world.machines.pods() if desired_of(pod)]) == len(world.owned()) == claimed
        assert len(world.rows()) == claimed
    assert outcomes == {True, False}


def test_a_status_write_does_not_cost_a_claim_its_pod(any_region):
    world = any_region(pool("h100", 1), warm={"h100": 1})
    (name,) = world.warm()
    world.inject(URL, 4, lambda: world.machines.set_status(name, message="moved"))

    assert world.post(world.request())["claimed"]
    assert world.kubernetes("GET", f"{PODS}/{name}", {})["status"]["message"] == "moved"


def test_a_pod_that_is_not_ready_is_never_handed_out(any_region):
    world = any_region(pool("h100", 1), warm={"h100": 1}, settle=False)
    world.tick()
    world.machines.run_pods(ready=False)

    assert not world.post(world.request())["claimed"]
    assert (len(world.warm()), world.rows()) == (1, {})


def test_simultaneous_refills_stop_at_the_target(any_region):
    world = any_region(pool("h100", 2), warm={"h100": 3}, threads=True, settle=False)

    concurrently([world.tick] * 6)

    assert len(world.warm()) == 3
    assert sum(call.name == "create pods" for call in world.calls) == 3


@pytest.mark.tools
def test_a_refill_inside_a_refill(real_region):
    for call in itertools.count(1):
        world = real_region(pool("h100", 1), warm={"h100": 2}, settle=False)
        world.inject(RECONCILER, call, world.tick)
        world.tick()
        if not world.clear_injection(RECONCILER):
            break
        assert sum(made.name == "create pods" for made in world.calls) == len(world.warm()) == 2


def test_of_two_requests_for_the_last_gpus_one_starts(any_region):
    world = any_region(pool("h100", 1), threads=True)
    messages = [world.request(user, gpu_count=8) for user in ("ann", "bob")]

    concurrently([lambda message=message: (world.send(message), world.tick()) for message in messages])
    world.settle()

    assert sorted(row["status"] for row in world.rows().values()) == ["active", "queued"]
    assert sum(call.name == "create pods" for call in world.calls) == 1


@pytest.mark.tools
@pytest.mark.parametrize("gpus", [1, 8])
def test_a_claim_inside_an_admission_that_wants_the_same_warm_pod(real_region, gpus):
    outcomes = set()
    for call in itertools.count(8):
        world, replies = real_region(pool("h100", 1), warm={"h100": 1}), []
        (pod,) = world.warm()
        queued = world.request("bob", gpu_count=gpus)
        world.send(queued)
        world.inject(RECONCILER, call, lambda world=world, replies=replies: replies.append(world.post(world.request())))
        world.run_wakes()
        if not world.clear_injection(RECONCILER):
            break
        world.settle()
        claimed = replies[0]["claimed"]
        outcomes.add(claimed)
        assert world.status(queued["reservation_id"]) == ("queued" if claimed and gpus == 8 else "active")
        assert not claimed or desired_of(world.owned()[pod]).keys == (key_of("ann"),)
        assert len(world.owned()) == sum(row["status"] == "active" for row in world.rows().values())
    assert outcomes == {True, False}


@pytest.mark.tools
def test_a_cancellation_inside_a_start_leaves_no_pod(real_region):
    for call in itertools.count(8):
        world = real_region(pool("h100", 1))
        message = world.request()
        world.send(message)
        world.inject(RECONCILER, call, lambda world=world, message=message: world.cancel(message["reservation_id"]))
        world.run_wakes()
        if not world.clear_injection(RECONCILER):
            break
        assert (world.status(message["reservation_id"]), world.owned()) == ("cancelled", {})


@pytest.mark.tools
def test_an_extension_that_races_the_expiry_is_kept_or_refused(real_region):
    outcomes = set()
    for inner, outer in ((RECONCILER, REQUESTS), (REQUESTS, RECONCILER)):
        for call in itertools.count(1 if outer == REQUESTS else 8):
            world = real_region(pool("h100", 1))
            key = world.reserve()
            deadline = world.row(key)["expires_at"]
            world.time += 2.1 * 3600
            does = {RECONCILER: world.tick, REQUESTS: partial(world.act, key, type="extend", extend_hours=1)}
            world.inject(outer, call, does[inner])
            does[outer]()
            if not world.clear_injection(outer):
                break
            world.settle()
            outcomes.add((world.row(key)["expires_at"] != deadline, world.status(key), len(world.owned())))
    assert outcomes == {(True, "active", 1), (False, "expired", 0)}
