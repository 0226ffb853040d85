"""Remembers which launches failed, so that growth tries something else."""

from ...spec.settings import PoolSettings
from ..clients.pools import LaunchFailure
from ..times import MINUTE
from .snapshot import Snapshot

_FAILURE_TTL = 10 * MINUTE


def record_failure(snapshot: Snapshot, pool: PoolSettings, failure: LaunchFailure) -> None:
    snapshot.persisted.failed_launches[pool.name] = (failure.at, failure.message)


def trouble(snapshot: Snapshot, pool: PoolSettings) -> str | None:
    """Returns why the pool's launches are failing or paused, for the operator."""
    failure = snapshot.persisted.failed_launches.get(pool.name)
    return f"AWS says: {failure[1]}" if failure else None


def update(snapshot: Snapshot) -> None:
    state = snapshot.persisted
    state.failed_launches = {k: v for k, v in state.failed_launches.items() if snapshot.now - v[0] < _FAILURE_TTL}
