"""A real kubelet overlooks about one in four of the changes that a node's pods get together."""

import time
from collections.abc import Callable
from itertools import cycle

from .api import Json

_TOGETHER_SECONDS = 0.3


class LostWrites:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._latest: dict[str, tuple[str, float]] = {}
        self._turns = cycle((True, False, False, False))

    def loses(self, pod: Json) -> bool:
        """Notes that the pod has changed, and returns whether its kubelet overlooks that."""
        node, uid, now = pod["spec"]["nodeName"], pod["metadata"]["uid"], self._clock()
        other, changed_at = self._latest.get(node, (uid, now))
        self._latest[node] = uid, now
        return other != uid and now - changed_at < _TOGETHER_SECONDS and next(self._turns)
