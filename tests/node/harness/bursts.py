"""Many claims, or many changes, on one node at once. The tests and a benchmark share these."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpufleet.lambdas.pods.objects import Pod
from gpufleet.spec import names, podstate

from .waiting import until

# The slices of one node, which is how a node comes to have many pods.
_SLICES = ("b200-mig-1g",) * 16 + ("b200-mig-2g",) * 8 + ("b200-mig-3g",) * 8
# Less than the 60 s after which the kubelet mends a lost write by itself.
_CONFIRMATION_TIMEOUT = 50


def keep_warm(fleet, count):
    """Waits for that many warm pods on the node of the pool b200-mig."""
    fleet.configure(warm_pool=(wanted := dict(Counter(_SLICES[:count]))))
    for name, number in wanted.items():
        fleet.wait_for_warm(name, number)


def claim_and_run(fleet, count):
    """Returns each reservation, and the seconds from its claim to the output of its first and only `ssh`."""
    users = [f"user{number}" for number in range(count)]
    for user in users:
        fleet.laptop(user)
    barrier = threading.Barrier(count)

    def one(user, gpu_type):
        barrier.wait()
        began = time.monotonic()
        reservation = fleet.claim(user, gpu_type, wait=False)
        assert reservation.ssh("echo $GPU_DEV_USER_ID") == user
        return reservation, time.monotonic() - began

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(one, users, _SLICES))


def extend_together(fleet, reservations):
    """Has one pass change all their pods. Returns the seconds until each change was confirmed."""
    with fleet.paused():
        for each in reservations:
            each.extend(0.05)
        rows = fleet.rows()
        began = time.monotonic()
    waiting, seconds = {each.id: rows[each.id]["expires_at"] for each in reservations}, []

    def all_confirmed():
        for pod in map(Pod.from_object, fleet.find_pods(names.DEV_NAMESPACE)):
            wanted = waiting.get(pod.reservation_id)
            if (
                wanted
                and podstate.DesiredState.from_json(pod.desired).expires_at == wanted
                and not pod.unconfirmed_since
            ):
                del waiting[pod.reservation_id]
                seconds.append(time.monotonic() - began)
        return not waiting

    until(all_confirmed, waiting, _CONFIRMATION_TIMEOUT)
    return seconds
