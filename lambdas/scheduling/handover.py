"""The GPUs of ending pods that admission does not count as free yet, but will before a new node could join."""

from collections import Counter

from ...spec import names, podstate
from ..pods.objects import Pod, finishes_in_time
from ..reservations.record import Reservation
from ..times import MINUTE
from .capacity import MAX_HANDOVER, Capacity, NodeCapacity, units_held
from .snapshot import Snapshot
from .timeouts import TYPICAL_NODE_START

# Most pods have nothing to save, and stop within seconds however long they may take.
_QUICK_STOP = MINUTE


class Handover:
    def __init__(self, snapshot: Snapshot, capacity: Capacity) -> None:
        self._now = snapshot.now
        self._units: Counter[tuple[str, str]] = Counter()
        self._hosts: dict[str, list[NodeCapacity]] = {}
        allowed = snapshot.settings.limits.grace_seconds + podstate.WRAP_UP_SECONDS
        if allowed > MAX_HANDOVER and (pods := [pod for pod in snapshot.pods.values() if self._soon(pod, allowed)]):
            for gpu_type in capacity:
                for pod in pods:
                    self._units[pod.node or "", gpu_type] += units_held(pod, gpu_type)
                self._hosts[gpu_type] = [host for host in capacity[gpu_type] if self._units[host.node.name, gpu_type]]

    def _soon(self, pod: Pod, allowed: float) -> bool:
        if pod.state != names.OWNED_POD or pod.finished or (deadline := pod.stop_deadline) is None:
            return False
        left = deadline - self._now
        return left > MAX_HANDOVER and (left <= MAX_HANDOVER + TYPICAL_NODE_START or allowed - left < _QUICK_STOP)

    def free(self, host: NodeCapacity, gpu_type: str) -> int:
        return host.free + self._units[host.node.name, gpu_type]

    def take(self, host: NodeCapacity, row: Reservation) -> None:
        self._units[host.node.name, row.gpu_type] -= row.units

    def serves(self, row: Reservation) -> bool:
        """Sets aside room for a single-node request, if there is any."""
        for host in self._hosts.get(row.gpu_type, ()):
            usable = host.suits(row) and finishes_in_time(host.usable_until, self._now, row.seconds)
            unheld = host.held_for == row.reservation_id or self._now + row.seconds <= host.held_from
            if usable and unheld and self.free(host, row.gpu_type) >= row.units:
                self.take(host, row)
                return True
        return False
