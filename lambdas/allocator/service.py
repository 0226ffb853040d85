"""Loads a request's host, applies the request, and saves the result, retrying on a conflict.

Requests do not name their host, so a host is a set of GPUs that have been listed together. One GPU's item (the root)
holds the host, and the others point to it. Each GPU is thus in one host, and a lease takes a single write.
A release lists no GPUs, so an item for each job records the hosts that it has asked.
"""

import random
import time
from collections.abc import Callable, Iterator

from ...spec.allocator import Rules
from ..times import DAY
from .host import Host, QueueFull
from .protocol import ApiError, Request
from .store import Store, Transaction, WriteConflict, unpack

GPU, JOB = "gpu", "job"
# A DynamoDB transaction takes at most 100 items: one for each GPU, and one for the job.
_MAX_GPUS_PER_HOST = 96
_JOB_TTL = 30 * DAY
_RETRY_TIMEOUT_SECONDS = 4


class Ambiguous(Exception):
    """Jobs on several hosts have this name, and the request could be from more than one of them."""


class Allocator:
    """Each method returns GPU indexes, possibly none. `address` is the caller's IP address."""

    def __init__(self, store: Store, rules: Rules, clock: Callable[[], float] = time.time) -> None:
        self._store, self._rules, self.clock = store, rules, clock

    def get(self, request: Request, address: str) -> list[int]:
        def change(transaction: Transaction, now: float) -> list[int]:
            root, host, grown = _find_or_merge(transaction, request.uuids)
            host.expire(now)
            if request.key not in host.jobs:
                _record_location(transaction, request, root, address, now)
            ids, changed = host.allocate(request, self._rules, now)
            if changed or grown:
                transaction.put((GPU, root), host.to_dict())
            return ids

        try:
            return self._retry_on_conflict(change) if request.gpus else []
        except (WriteConflict, QueueFull):
            return []

    def release(self, request: Request, address: str) -> list[int]:
        """Frees the job's GPUs, or removes a waiting job from the queue."""
        return self._for_job(request, address, lambda host, now: host.release(request.key, now))

    def renew(self, request: Request, address: str) -> list[int]:
        """Extends a lease. Unlike `get`, it never creates one, so a late renewal does no harm."""

        def extend(host: Host, now: float) -> list[int]:
            return host.renew(request, self._rules, now) if host.jobs[request.key].holds else []

        return self._for_job(request, address, extend)

    def hosts(self) -> Iterator[Host]:
        for data in map(unpack, self._store.values(GPU)):
            if "in" not in data:
                host = Host.from_dict(data)
                host.expire(self.clock())
                yield host

    def _for_job(self, request: Request, address: str, act: Callable[[Host, float], list[int]]) -> list[int]:
        def change(transaction: Transaction, now: float) -> list[int]:
            uuid = min(request.uuids) if request.gpus else _location_of(transaction, request, address)
            if not (uuid and (found := _find(transaction, uuid))):
                return []
            root, host = found
            host.expire(now)
            if request.key not in host.jobs:
                return []
            ids = act(host, now)
            transaction.put((GPU, root), host.to_dict())
            return ids

        return self._retry_on_conflict(change)

    def _retry_on_conflict(self, change: Callable[[Transaction, float], list[int]]) -> list[int]:
        deadline, pause = time.monotonic() + _RETRY_TIMEOUT_SECONDS, 0.01
        while True:
            transaction = Transaction(self._store)
            try:
                ids = change(transaction, self.clock())
                transaction.commit()
                return ids
            except WriteConflict:
                if time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.5)


def _find(transaction: Transaction, uuid: str) -> tuple[str, Host] | None:
    """Returns the root UUID and the host of a GPU. Pointers lead only to smaller UUIDs, so they cannot loop."""
    while (data := transaction.get((GPU, uuid))) and "in" in data:
        uuid = data["in"]
    return (uuid, Host.from_dict(data)) if data else None


def _find_or_merge(transaction: Transaction, uuids: list[str]) -> tuple[str, Host, bool]:
    """Returns the root UUID and the host of these GPUs, and whether it was created, extended or merged."""
    found = _find(transaction, min(uuids))
    if found and found[1].gpus.keys() >= set(uuids):
        return *found, False
    parts = dict(filter(None, (_find(transaction, uuid) for uuid in uuids)))
    host = Host()
    for part in parts.values():
        host.merge(part)
    host.gpus = {uuid: {} for uuid in uuids} | host.gpus
    if len(host.gpus) > _MAX_GPUS_PER_HOST:
        raise ApiError(400, f"would make one host of {len(host.gpus)} GPUs; do two hosts report the same UUID?", "gpu")
    root = min(host.gpus)
    for uuid in {*uuids, *parts} - {root}:
        transaction.put((GPU, uuid), {"in": root})
    return root, host, True


def _record_location(transaction: Transaction, request: Request, root: str, address: str, now: float) -> None:
    """Records the job's host. Others stay while a same-named job runs there, so a repeated release cannot hit it."""
    locations: dict[str, str] = transaction.get((JOB, request.key)) or {}
    others = (found[1] for uuid in locations if uuid != root and (found := _find(transaction, uuid)))
    if not any(request.key in host.jobs and host.jobs[request.key].until > now for host in others):
        locations = {}
    transaction.put((JOB, request.key), locations | {root: address}, int(now + _JOB_TTL))


def _location_of(transaction: Transaction, request: Request, address: str) -> str | None:
    locations: dict[str, str] = transaction.get((JOB, request.key)) or {}
    if len(locations) <= 1:
        return next(iter(locations), None)
    own = [uuid for uuid, asked_from in locations.items() if asked_from == address]
    if len(own) != 1:
        raise Ambiguous
    return own[0]
