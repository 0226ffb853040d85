"""Decides what to build. It runs on the system pool, so no build node starts unless there is work for it.

Its only state is the Jobs, the store and the queue, so a restart neither repeats nor loses work.
"""

from contextlib import suppress
from itertools import takewhile

from ...spec.buildcache import HOURLY, ON_DEMAND, Project
from .build_queue import HEARTBEAT, Queue, Request
from .git import NoSuchRef
from .jobs import Job, Jobs
from .mirrors import Mirrors
from .programs import BuildCacheError, log
from .store import Store

_HOUR = 3600
_RECHECK_SECONDS = 300
_MAX_DAILY_ATTEMPTS = 2
# A busy branch has a new commit every hour, so without this limit a broken recipe would keep the node forever.
_MAX_DAILY_FAILED_SECONDS = 4 * _HOUR
# `gpu-dev repro` gives up after 20 minutes; a request made by hand may wait for longer.
_REQUEST_SECONDS = 6 * _HOUR


class Dispatcher:
    def __init__(self, project: Project, store: Store, mirrors: Mirrors, queue: Queue, jobs: Jobs) -> None:
        self._project, self._store, self._mirrors, self._queue, self._jobs = project, store, mirrors, queue, jobs
        self._checked_at = 0.0
        self._commits: dict[Request, str] = {}
        self._logged: set[str] = set()

    def step(self, now: float) -> None:
        jobs, requests = self._jobs.all(), self._queue.requests()
        self._commits = {request: commit for request, commit in self._commits.items() if request in requests}
        self._copy_logs(jobs)
        try:
            self._hourly([job for job in jobs if job.kind == HOURLY], now)
        except BuildCacheError as failure:
            log(f"No hourly build was started: {failure}")
        free = not any(job.kind == ON_DEMAND and not job.outcome for job in jobs)
        for request in requests:
            if self._serve(request, jobs, free, now):
                free = False
        # If the heartbeat is stale, `gpu-dev repro` builds in its own pod.
        self._queue.write(HEARTBEAT, "")

    def _hourly(self, jobs: list[Job], now: float) -> None:
        if any(not job.outcome or now - job.created_at < _HOUR for job in jobs):
            return
        # A look before the first clone has finished would put off the first build until the next look.
        if now - self._checked_at < _RECHECK_SECONDS or self._mirrors.main not in self._mirrors.ready():
            return
        self._checked_at = now
        streak = list(takewhile(lambda job: (job.outcome, job.recipe) == ("Failed", self._project.recipe), jobs[::-1]))
        if len(streak) >= _MAX_DAILY_ATTEMPTS and sum(job.seconds for job in streak) >= _MAX_DAILY_FAILED_SECONDS:
            raise BuildCacheError(
                f"the last {len(streak)} failed; to try again today, change buildCache or delete their Jobs"
            )
        wanted = (self._mirrors.resolve(self._project.branch), self._project.recipe)
        built = [(entry.commit, entry.recipe) for entry in self._store.entries(HOURLY)[:1]]
        failures = sum(job.outcome == "Failed" and (job.commit, job.recipe) == wanted for job in jobs)
        if wanted not in built and failures < _MAX_DAILY_ATTEMPTS:
            # The old build directory may have caused the failure.
            clean = bool(jobs) and jobs[-1].outcome == "Failed"
            # The name makes Kubernetes reject a second Job in the same hour, whoever creates it.
            self._jobs.start(f"{HOURLY}-{int(now // _HOUR)}", HOURLY, wanted[0], clean)
            log(f"Building {self._project.branch} at {wanted[0]}")

    def _serve(self, request: Request, jobs: list[Job], free: bool, now: float) -> bool:
        """Handles one request, and returns whether it started a build."""
        try:
            commit = self._commit(request)
        except BuildCacheError as failure:
            return self._reject(request, str(failure))
        own = [job for job in jobs if job.commit == commit]
        if self._store.link_for_repro(request.name, commit):
            self._queue.close(request)
        elif any(not job.outcome for job in own):
            pass
        elif tried := [job for job in own if job.created_at >= int(request.created_at)]:
            self._reject(request, "the build failed", self._jobs.log(tried[-1]))
        elif now - request.created_at > _REQUEST_SECONDS:
            self._reject(request, "it waited too long for the builder")
        elif free:
            self._jobs.start(f"{ON_DEMAND}-{commit[:12]}-{int(now)}", ON_DEMAND, commit)
            log(f"Building {commit} on demand")
            return True
        return False

    def _commit(self, request: Request) -> str:
        """Resolves a request's commit. Its ref is only used to fetch, since it may have moved after the request."""
        if request not in self._commits:
            with suppress(NoSuchRef):
                self._mirrors.resolve(request.ref)
            self._commits[request] = self._mirrors.resolve(request.name)
        return self._commits[request]

    def _reject(self, request: Request, reason: str, build_log: str = "") -> bool:
        self._queue.write(f"{request.name}.log", f"{build_log}error: {reason}\n")
        self._queue.close(request)
        return False

    def _copy_logs(self, jobs: list[Job]) -> None:
        """Copies build logs to the queue: a builder cannot write there, and its pod's log is lost with its node."""
        self._logged &= {job.name for job in jobs}
        for job in jobs:
            if job.name not in self._logged and (text := self._jobs.log(job)):
                names = {request.name for request, commit in self._commits.items() if commit == job.commit}
                for name in {job.commit, *names}:
                    self._queue.write(f"{name}.log", text)
            if job.outcome:
                self._logged.add(job.name)
