"""Measures the control plane's cost, as call counts and ratios. Exits 1 if a figure misses its target.

    python benchmarks/control_plane.py

It runs the real handlers in the tests' harness. The last figure starts a real Kubernetes API server.
"""

import json
import logging
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpufleet.lambdas import archive
from gpufleet.lambdas.reservations.record import Reservation, Status
from gpufleet.lambdas.scheduling import admission, availability, idle_nodes, lifecycle, warm
from gpufleet.lambdas.scheduling.capacity import capacity
from gpufleet.lambdas.scheduling.growth import grow
from gpufleet.lambdas.scheduling.supply import Supply
from gpufleet.spec import tables
from gpufleet.spec.settings import Members

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "lambdas"))
from harness import runtime
from harness.apiserver import api_server
from harness.world import TOKEN_SECRET, World, key_of, mocked_aws, pool, settings_for

Figure = tuple[str, float, float]
"""A label, the measurement and its upper limit."""
LATENCY = {"dynamodb": 0.01, "kubernetes": 0.03}
"""Seconds for a call. Any other service takes 0.05."""


def claim_depth() -> Iterator[Figure]:
    """Delays each call by ten times its modelled latency, to drown the noise. CPU time counts in full."""
    for label, members in (("Warm claim", None), ("With members", Members("acme", token_secret=TOKEN_SECRET))):
        world = World(settings_for(pool("h100", 1), warm={"h100": 1}, members=members), threads=True)
        world.github["/api/v3/orgs/acme/members/ann"] = (204, "")
        world.keep_warm()
        world.settle()
        world.post(world.request())
        world.settle()
        spans = delay_calls(world)
        began, cpu = time.monotonic(), time.process_time()
        assert world.post(world.request())["claimed"]
        cpu = time.process_time() - cpu
        modelled = (time.monotonic() - began - cpu) / 10 + cpu
        depth, reached = 0, 0.0
        for ended, began in sorted(spans):
            if began >= reached:
                depth, reached = depth + 1, ended
        yield f"{label}: remote calls in series ({len(spans)} in all)", depth, 4
        yield f"{label}: modelled milliseconds, with {cpu * 1000:.0f} of CPU time", modelled * 1000, 125


def delay_calls(world: World) -> list[tuple[float, float]]:
    """Returns the list that gets each call's end and start."""
    spans, remote = [], world._remote

    def delayed(function, service, *call):
        began = time.monotonic()
        time.sleep(10 * LATENCY.get(service, 0.05))
        try:
            return remote(function, service, *call)
        finally:
            spans.append((time.monotonic(), began))

    world._remote = delayed
    return spans


def first_claim() -> Iterator[Figure]:
    """Runs the deployed archive in a new process each time, with real clients whose calls get canned replies."""
    world = World(settings_for(pool("h100", 1), warm={"h100": 1}))
    world.settle()
    code = Path(__file__).with_name("claim_instance.py").read_text(encoding="utf-8")
    given = {"POD": json.dumps(*world.warm().values()), "REQUEST": json.dumps(world.request()), "KEY": key_of("ann")}
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch), {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        runtime.unpack(archive.build(world.settings), folder)
        runtime.run(folder, "import boto3", **cache)

        def medians(**more: str) -> list[float]:
            runs = [json.loads(runtime.run(folder, code, "-B", **cache, **given, **more)) for _ in range(9)]
            return [statistics.median(each) * 1000 for each in zip(*runs, strict=True)]

        (cold, _), (first, later) = medians(), medians(SCHEDULED="1")
    times = f"{first:.1f} ms of CPU time; a later claim {later:.1f}, a new instance's {cold:.0f}"
    label = f"The share of a cold start that a kept instance's first claim still pays ({times})"
    yield label, (first - later) / (cold - later), 0.05


def put(world: World, row: Reservation) -> None:
    world.db.put_item(TableName=world.settings.names.table(tables.RESERVATIONS.name), Item=row.to_item())


def waiting(world: World, number: int, gpus: int, hours: float = 8, age: float = 0) -> Reservation:
    row = Reservation(
        f"{number:08x}", f"user{number % 97}", Status.QUEUED, world.time - age, "h100", gpus, hours, "octo"
    )
    return replace(row, github_keys={"octo": ("ssh-ed25519 AAAA",)}, keys_fetched_at=world.time)


def full_region(nodes: int) -> World:
    others = [pool(f"other-{number}", (0, 2), "a100") for number in range(29)]
    world = World(settings_for(pool("h100", nodes), *others))
    for number in range(nodes):
        put(world, waiting(world, number, 8, hours=1 + number % 23))
    world.settle()
    assert len(world.owned()) == nodes
    return world


def calls_of_a_tick(world: World) -> list:
    world.time += 60
    world.calls.clear()
    assert [each.errors for each in world.tick()] == [[]]
    return list(world.calls)


def queue_tick() -> Iterator[Figure]:
    for nodes in (10, 500):
        world = full_region(nodes)
        for number in range(10):
            put(world, waiting(world, nodes + number, 8))
        calls = sum(call.service == "kubernetes" for call in calls_of_a_tick(world))
        yield f"Tick with {nodes} nodes and 10 waiting: Kubernetes calls", calls, 4
    yield from decision_time(world)


def decision_time(world: World) -> Iterator[Figure]:
    """Times every decision of a pass, on a snapshot that a real pass read."""
    snapshot = world.tick()[-1].snapshot
    rng = random.Random(0)
    queue = [
        waiting(world, 10_000 + n, rng.choice((1, 2, 4, 8)), rng.uniform(1, 24), rng.uniform(0, 7200))
        for n in range(2000)
    ]
    queued = {row.reservation_id: row for row in queue}
    running = {key: row for key, row in snapshot.rows.items() if row.status is Status.ACTIVE}
    cases = {"all busy": replace(snapshot, rows=running | queued), "all free": replace(snapshot, rows=queued, pods={})}
    for name, case in cases.items():
        seconds = []
        for _ in range(3):
            began = time.process_time()
            for group in case.by_group():
                lifecycle.end_reason(group[0], case)
                lifecycle.group_end_reason(group, case.now)
            remaining = capacity(case)
            plan = admission.admit(case, remaining)
            grow(case, remaining, plan.waits)
            idle_nodes.busy_instances(case)
            idle_nodes.shrink(case, plan.waits)
            warm.removals(case, capacity(case))
            warm.additions(case, capacity(case))
            availability.rows(case, capacity(case), Supply(case))
            seconds.append(time.process_time() - began)
        label = f"Deciding for 500 nodes, {name}, and 2,000 waiting ({len(plan.starts)} start): seconds"
        yield label, statistics.median(seconds), 1


def idle_tick() -> Iterator[Figure]:
    world = full_region(10)
    costs = []
    for finished in (0, 100_000):
        for number in range(finished):
            put(world, replace(waiting(world, 1000 + number, 1), status=Status.EXPIRED, github_keys=None))
        world.items_read = 0
        costs.append((len(calls_of_a_tick(world)), world.items_read))
    for what, before, after in zip(("calls", "items read"), *costs, strict=True):
        label = f"Idle tick: {what} with 100,000 finished rows ({after}) over those with none ({before})"
        yield label, after / before, 1


def import_cost() -> Iterator[Figure]:
    """As on Lambda: boto3 has its bytecode, and the archive is compiled at every cold start."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch), {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        runtime.unpack(archive.build(settings_for(pool("h100", 1))), folder)
        runtime.run(folder, "import boto3, concurrent.futures.thread, csv, dataclasses, fractions, ipaddress", **cache)

        def seconds(module: str) -> float:
            code = f"import time; began = time.process_time(); import {module}; print(time.process_time() - began)"
            return float(runtime.run(folder, code, "-B", **cache))

        pairs = [(seconds("gpufleet.lambdas.handlers.url"), seconds("boto3")) for _ in range(15)]
    ours, theirs = (statistics.median(each) for each in zip(*pairs, strict=True))
    label = f"Importing the claim handler ({ours * 1000:.0f} ms) over boto3 alone ({theirs * 1000:.0f} ms)"
    yield label, ours / theirs, 1.5


def contention() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch, api_server(Path(scratch)) as fresh:
        world = World(settings_for(pool("h100", 3), warm={"h100": 20}), fresh(), threads=True)
        world.settle()
        barrier = threading.Barrier(50)

        def claim(message: dict) -> dict:
            barrier.wait()
            return world.post(message)

        with ThreadPoolExecutor(50) as threads:
            replies = list(threads.map(claim, [world.request(f"user{number}") for number in range(50)]))
        won = {reply["reservation"]["pod_name"] for reply in replies if reply["claimed"]}
        missed = sum("warm pod" in reply.get("reason", "") for reply in replies)
        wrong = abs(len(won) - 20) + abs(missed - 30) + abs(len(world.rows()) - 20) + len(won ^ world.owned().keys())
    yield f"50 claims at once on 20 warm pods ({len(won)} winners, {missed} clean misses): wrong outcomes", wrong, 0


def main() -> int:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.disable(logging.WARNING)
    missed = False
    with mocked_aws():
        for benchmark in (claim_depth, first_claim, queue_tick, idle_tick, import_cost, contention):
            for label, value, limit in benchmark():
                missed |= value > limit
                print(f"{value:6.3g}  {'MISSES' if value > limit else 'within'} {limit:<4g} {label}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
