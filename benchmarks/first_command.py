"""Measures a warm claim and later changes on a real kubelet. Exits 1 if a figure misses its target.

Run as root: venv/bin/python benchmarks/first_command.py

The handlers, the API server, the kubelet, the gateway, the agent and OpenSSH are real. All of them, and every user's
`ssh`, share this machine's cores, and no network is measured.
"""

import logging
import os
import random
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from gpufleet.lambdas.pods.objects import Pod
from gpufleet.spec import names

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.node.harness import bursts
from tests.node.harness.fleet import Fleet, start
from tests.node.harness.waiting import until

BURST, BURSTS, TOGETHER, WRITES = 30, 3, 8, 200


def settle(fleet: Fleet, count: int) -> None:
    """Waits until that many pods are warm, and none is starting or ending."""

    def quiet() -> bool:
        pods = [Pod.from_object(pod) for pod in fleet.find_pods(names.DEV_NAMESPACE)]
        return all(pod.ready and not pod.deletion_timestamp and not pod.unconfirmed_since for pod in pods)

    bursts.keep_warm(fleet, count)
    until(lambda: fleet.tick() and quiet(), every=1, timeout=600)
    # The kubelet works on a one-second beat, and for two beats after a pod turns ready a change can miss one.
    time.sleep(random.uniform(3, 4))


def claims(fleet: Fleet, count: int, rounds: int) -> list[float]:
    seconds = []
    for _ in range(rounds):
        settle(fleet, count)
        with fleet.restored():
            seconds += [taken for _, taken in bursts.claim_and_run(fleet, count)]
    return seconds


def show(label: str, seconds: list[float]) -> None:
    p99 = statistics.quantiles(seconds, n=100, method="inclusive")[-1]
    print(f"{label:48} {len(seconds):5} {statistics.median(seconds):7.2f} {p99:7.2f} {max(seconds):7.2f}", flush=True)


def main() -> int:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.disable(logging.WARNING)
    with ExitStack() as cleanup:
        fleet = start(cleanup)
        fleet.launch("b200-mig")
        print(f"{'Seconds':48} {'count':>5} {'median':>7} {'p99':>7} {'max':>7}")
        show("From a claim to its first command, alone", alone := claims(fleet, 1, 30))

        settle(fleet, TOGETHER)
        with fleet.restored():
            held = [reservation for reservation, _ in bursts.claim_and_run(fleet, TOGETHER)]
            settle(fleet, 0)
            writes = [taken for _ in range(WRITES // TOGETHER) for taken in bursts.extend_together(fleet, held)]
        show(f"From a change to its confirmation, {TOGETHER} at a time", writes)

        show(f"From a claim to its first command, {BURST} at once", claims(fleet, BURST, BURSTS))
    return int(statistics.median(alone) >= 1 or max(writes) > 5)


if __name__ == "__main__":
    sys.exit(main())
