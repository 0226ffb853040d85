"""One host's leases and queue, as pure logic with no clock and no store."""

from dataclasses import dataclass, field
from typing import Any

from ...spec.allocator import Rules
from .protocol import ApiError, Request

# This many jobs fit in one DynamoDB item, even with names of the maximum length.
MAX_JOBS = 300
# A finished job's GPU memory takes a moment to be freed. For this long, a busy GPU counts as about to be free.
_DRAINING_SECONDS = 60


@dataclass
class Job:
    job_id: int
    test: str
    count: int
    sees: list[str]
    """The UUIDs that it could use. A container may see only some of the host's."""
    since: float
    until: float
    holds: dict[str, int] = field(default_factory=dict)
    """Its GPUs' indexes, by UUID. Empty while it waits."""

    @property
    def ids(self) -> list[int]:
        return sorted(self.holds.values())


@dataclass
class Host:
    gpus: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By UUID: `index`, `name`, its `fault` if it has one, and when it was last `freed`."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By key, in order of arrival."""
    platforms: dict[str, float] = field(default_factory=dict)
    """The platform names that jobs have given for this host, and when each was last used."""

    def to_dict(self) -> dict[str, Any]:
        return {"gpus": self.gpus, "platforms": self.platforms, "jobs": {k: vars(job) for k, job in self.jobs.items()}}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Host":
        return cls(data["gpus"], {key: Job(**job) for key, job in data["jobs"].items()}, data["platforms"])

    def merge(self, other: "Host") -> None:
        """Merges another record into this one, once an inventory shows that both describe the same machine."""
        self.gpus |= other.gpus
        self.platforms |= other.platforms
        for key, job in other.jobs.items():
            # If both have a job with this key, the second keeps its GPUs until its lease expires.
            self.jobs[f"{key}-{min(job.holds or job.sees, default='')}" if key in self.jobs else key] = job
        self.jobs = dict(sorted(self.jobs.items(), key=lambda entry: entry[1].since))

    def expire(self, now: float) -> None:
        for key, job in list(self.jobs.items()):
            if job.until <= now:
                self.release(key, job.until)

    def release(self, key: str, now: float) -> list[int]:
        job = self.jobs.pop(key)
        for uuid in job.holds:
            self.gpus[uuid]["freed"] = now
        return job.ids

    def allocate(self, request: Request, rules: Rules, now: float) -> tuple[list[int], bool]:
        """Returns the job's GPU indexes (none while it waits), and whether the host needs to be saved."""
        job = self.jobs.get(request.key)
        if job and job.holds:
            return self._repeat_allocation(job, request, rules, now), True
        # A waiter's entry lasts 1.5 times its timeout, so that most of its polls need no write.
        changed = not job or job.until < now + rules.waiter_seconds or job.count != request.count
        job = job or self._enqueue(request, now)
        sound = [gpu.uuid for gpu in request.gpus if not gpu.fault]
        changed |= job.sees != sound
        for gpu in request.gpus:
            self.gpus[gpu.uuid].pop("fault", None)
            self.gpus[gpu.uuid] |= {"fault": gpu.fault} if gpu.fault else {}
        job.count, job.sees, job.until = request.count, sound, now + rules.waiter_seconds * 1.5
        offered = self._available_to(job, request, rules, now)
        if len(offered) < job.count:
            return [], changed
        job.holds = {gpu.uuid: gpu.index for gpu in request.gpus if gpu.uuid in offered[: job.count]}
        job.since = now
        return self.renew(request, rules, now), True

    def renew(self, request: Request, rules: Rules, now: float) -> list[int]:
        job = self.jobs[request.key]
        job.until = now + (request.lease_seconds or rules.lease_minutes * 60)
        return job.ids

    def _repeat_allocation(self, job: Job, request: Request, rules: Rules, now: float) -> list[int]:
        if job.count != request.count:
            raise ApiError(409, f"is {request.count}, but this job holds {job.count}; release those first", "job.count")
        if not job.holds.keys() <= set(request.uuids):
            raise ApiError(409, "lacks a GPU that this job holds; release it first", "gpu")
        return self.renew(request, rules, now)

    def _enqueue(self, request: Request, now: float) -> Job:
        if len(self.jobs) >= MAX_JOBS:
            raise QueueFull
        platform = request.server[0]
        self.platforms.pop(platform, None)
        self.platforms = dict([*self.platforms.items(), (platform, now)][-16:])
        for gpu in request.gpus:
            self.gpus[gpu.uuid] |= {"index": gpu.index, "name": gpu.name[:60]}
        self.jobs[request.key] = Job(request.job_id, request.test[:100], request.count, request.uuids, now, now)
        return self.jobs[request.key]

    def _available_to(self, job: Job, request: Request, rules: Rules, now: float) -> list[str]:
        """The free GPUs that remain after each earlier waiter has set aside as many as it needs."""
        leased = {uuid for each in self.jobs.values() for uuid in each.holds}
        busy = {gpu.uuid for gpu in request.gpus if gpu.used_mib > rules.busy_mib or gpu.percent > rules.busy_percent}
        foreign = {uuid for uuid in busy - leased if self.gpus[uuid].get("freed", 0) + _DRAINING_SECONDS < now}
        taken = leased | busy
        for earlier in self.jobs.values():
            if earlier is job or taken.issuperset(job.sees):
                break
            # A waiter that no release could satisfy keeps its place, but blocks nobody.
            if not earlier.holds and len(set(earlier.sees) - foreign) >= earlier.count:
                taken.update([uuid for uuid in earlier.sees if uuid not in taken][: earlier.count])
        return [uuid for uuid in job.sees if uuid not in taken]


class QueueFull(Exception):
    """The job cannot join the queue yet, and tries again at its next poll."""
