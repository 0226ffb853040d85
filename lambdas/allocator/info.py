"""The response of /info."""

from collections.abc import Iterable
from typing import Any

from ..times import DAY
from .host import Host, Job

_IDLE_HOST_TTL = 7 * DAY


def describe(hosts: Iterable[Host], platform: str | None, now: float) -> dict[str, Any]:
    def wanted(host: Host) -> bool:
        times = [when for name, when in host.platforms.items() if platform in (None, name)]
        return bool(times) and bool(host.jobs or max(times) > now - _IDLE_HOST_TTL)

    return {"platform": platform, "hosts": [_host(host, now) for host in hosts if wanted(host)]}


def as_text(description: dict[str, Any]) -> str:
    lines = []
    for host in description["hosts"]:
        free = sum(gpu["job"] is None for gpu in host["gpus"])
        names = _sanitize(", ".join(host["platforms"]))
        lines.append(f"{names}: {free} of {len(host['gpus'])} GPUs not leased, {len(host['waiting'])} waiting")
        for gpu in host["gpus"]:
            holder = _job_line(gpu["job"]) if gpu["job"] else "not leased"
            fault = f", faulty: {_sanitize(gpu['fault'])}" if "fault" in gpu else ""
            lines.append(f"  GPU {gpu['index']} {gpu['uuid']}: {holder}{fault}")
        lines += [f"  {place}. waits: {_job_line(job)}" for place, job in enumerate(host["waiting"], 1)]
    platform = description["platform"]
    return "\n".join(lines) or f"No host{f' of platform {_sanitize(platform)}' if platform else ''} has asked for GPUs."


def _host(host: Host, now: float) -> dict[str, Any]:
    holders = {uuid: _job(job, now) for job in host.jobs.values() for uuid in job.holds}
    gpus = [
        {"index": gpu.get("index", 0), "uuid": uuid, "name": gpu.get("name", ""), "job": holders.get(uuid)}
        | ({"fault": gpu["fault"]} if "fault" in gpu else {})
        for uuid, gpu in host.gpus.items()
    ]
    return {
        "platforms": sorted(host.platforms),
        "gpus": sorted(gpus, key=lambda gpu: gpu["index"]),
        "waiting": [_job(job, now) for job in host.jobs.values() if not job.holds],
    }


def _job(job: Job, now: float) -> dict[str, Any]:
    times = {"seconds": int(now - job.since), "lapsesInSeconds": int(job.until - now)}
    return {"jobId": job.job_id, "test": job.test, "count": job.count, **times}


def _job_line(job: dict[str, Any]) -> str:
    return f"job {job['jobId']} ({_sanitize(job['test'])}), count {job['count']}, for {job['seconds']} s"


def _sanitize(text: str) -> str:
    """Makes another job's text safe to print in a CI log, where it could otherwise act as a workflow command."""
    return "".join(c if c.isprintable() else "?" for c in text).replace("::", ": :").replace("##[", "## [")
