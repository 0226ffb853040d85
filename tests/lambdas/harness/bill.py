"""Follows the elastic instances from outside the product: which are empty, and which were launched for nothing."""

from collections import Counter

from gpufleet.lambdas.times import MINUTE
from gpufleet.spec import spare
from gpufleet.spec.monitoring import Metric

from .machines import desired_of, target_of

# Long enough to retry a termination, and to resume calls to a service that was timing out.
RECOVERY = 3 * MINUTE


class Bill:
    def __init__(self, world):
        self._world = world
        self._limit = (world.settings.limits.idle_node_minutes + 35) * MINUTE
        self._empty_since, self._starts = {}, set()
        self._sound_since = self._sound_until = None
        self._overdue, self._alarmed = [], False
        self.launches = {}
        """By instance id: the pool that it took above `min`, and when. It is dropped once the instance has had work."""
        self._seen = set()

    def before_pass(self):
        self._began, self._listed = self._world.time, set(self._world.machines.instances)
        self._note_launches()  # The pass may terminate them.

    def _note_launches(self):
        elastic = {k: v for k, v in self._world.machines.instances.items() if v["pool"].min_size < v["pool"].max_size}
        sizes = Counter(each["pool"] for each in elastic.values())
        new = {key: each["pool"] for key, each in elastic.items() if key not in self._seen}
        # A faulty node of the minimum is replaced as often as it takes, which adds nothing to the bill.
        self.launches |= {key: (pool, self._began) for key, pool in new.items() if sizes[pool] > pool.min_size}
        self._seen |= elastic.keys()
        return elastic

    def after_pass(self, metrics, disturbed):
        """`metrics` is empty if the function failed or was killed, which has alarms of its own."""
        world, began = self._world, self._began
        finished = bool(metrics and metrics[Metric.PASSES])
        sound = finished and not (disturbed or metrics[Metric.ERRORS] or world.silent or world.down)
        self._sound_since, self._sound_until = (self._sound_since or began, began) if sound else (None, None)
        starts = {(key, row.get("node_name"), row.get("failed_starts")) for key, row in world.rows().items()}
        used = {node for _, node, _ in starts - self._starts}
        used |= {row.get("node_name") for row in world.rows().values() if row["status"] in ("preparing", "active")}
        used |= {target_of(pod) for pod in world.machines.pods() if desired_of(pod)}
        self._starts = starts

        elastic = self._note_launches()
        for key, each in elastic.items():
            if each["node"]["metadata"]["name"] in used:
                self._empty_since.pop(key, None)
                self.launches.pop(key, None)
            elif key in self._listed and (sound or (finished and each["joined"])):
                self._empty_since.setdefault(key, world.time)
        self._overdue = self._beyond_min_and_spare(elastic, used, began) if finished else []
        self._alarmed = finished and metrics.get(Metric.EMPTY_NODES)

    def _beyond_min_and_spare(self, elastic, used, now):
        busy = Counter(each["pool"] for each in elastic.values() if each["node"]["metadata"]["name"] in used)
        since = self._empty_since
        old = Counter(each["pool"] for key, each in elastic.items() if now - since.get(key, now) > self._limit)
        return [
            pool.name
            for pool, count in old.items()
            if count > max(pool.min_size - busy[pool], spare.wanted(pool.spare, now))
        ]

    def no_node_stays_empty(self):
        """Beyond the limit, a node is gone if the calls work, and is reported if they do not."""
        if self._sound_since and self._sound_until - self._sound_since >= RECOVERY:
            assert not self._overdue, "empty beyond the limit"
        assert not self._overdue or self._alarmed, "empty beyond the limit, with no alarm"

    def empty_instances(self):
        return self._empty_since.keys() & self._world.machines.instances.keys()

    def wasted_attempts(self, since):
        """By pool: the number of times that it has launched instances that never had work."""
        return Counter(pool for pool, at in set(self.launches.values()) if at >= since)
