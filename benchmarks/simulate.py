"""Measures `gpufleet simulate` on a trace of H100 requests, and on ten times the requests and nodes.

Run: venv/bin/python benchmarks/simulate.py [TRACE]. It exits 1 if a figure misses its target.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufleet.ops.simulate.engine import simulate
from gpufleet.ops.simulate.inputs import Options, Request
from gpufleet.ops.trace import example, reader, writer
from gpufleet.spec.config.parse import parse

REGION = "us-east-2"
OPTIONS = Options(start=1_799_020_800)
MAX_SECONDS, MAX_MEGABYTES, MAX_RATIO = 20, 500, 15


def burst_stack(scale: int = 1) -> dict[str, Any]:
    """One reserved node and up to four on demand, times `scale`."""
    pool = {"type": "h100", "zone": "use2-az1"}
    reserved = pool | {"size": scale, "reservation": {"id": "cr-0aaaaaaaaaaaaaaa1", "count": scale}}
    return {"regions": {REGION: {"pools": {"reserved": reserved, "burst": pool | {"size": {"max": 4 * scale}}}}}}


def generated(seed: int = 0) -> list[Request]:
    """Two weeks of mostly short, small jobs."""
    users = [f"user{number}" for number in range(40)]
    return example.generate([example.Demand(REGION, "h100", users, 230, {1: 90, 2: 5, 4: 3, 8: 2}, 0.5)], 14, seed)


def given_or_generated() -> Sequence[Request]:
    return reader.read(Path(sys.argv[1])).requests if sys.argv[1:] else generated()


def delayed(requests: Sequence[Request], seed: int) -> list[Request]:
    """Delays each request by up to half an hour, which keeps the busy days but changes every placement."""
    chance = random.Random(seed)
    return [replace(each, time=each.time + chance.randrange(1800)) for each in requests]


def measure(folder: Path, requests: Sequence[Request], scale: int) -> tuple[float, float, float]:
    """Returns the command's CPU seconds and peak megabytes, and the CPU seconds of the engine alone."""
    stack, trace = folder / "Pulumi.burst.yaml", folder / "trace.csv"
    stack.write_text(json.dumps({"config": burst_stack(scale)}))
    trace.write_text(writer.write(requests))
    command = [str(Path(sys.executable).with_name("gpufleet")), "simulate", str(stack), str(trace), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        found = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    config, began = parse(burst_stack(scale)), time.process_time()
    simulate(config, requests, OPTIONS)
    engine, seconds, megabytes = time.process_time() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(
        f"{found['requests']:8} {5 * scale:6} {seconds:10.1f} {megabytes:5.0f} {engine:9.1f}"
        f" {found['elasticNodeHours']:19.1f} {found['waitMinutes']['mean']:10.2f}"
    )
    return seconds, megabytes, engine


def main() -> None:
    requests = given_or_generated()
    tenfold = sorted((each for seed in range(10) for each in delayed(requests, seed)), key=lambda each: each.time)
    print("requests  nodes  command s    MB  engine s  elastic node-hours  mean wait")
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes, engine = measure(Path(folder), requests, 1)
        large_seconds, _, large_engine = measure(Path(folder), tenfold, 10)
    ratios = large_seconds / seconds, large_engine / engine
    print("Ten times the size takes {:.1f} times as long, and the engine alone {:.1f} times.".format(*ratios))
    sys.exit(seconds > MAX_SECONDS or megabytes > MAX_MEGABYTES or ratios[0] > MAX_RATIO)


if __name__ == "__main__":
    main()
