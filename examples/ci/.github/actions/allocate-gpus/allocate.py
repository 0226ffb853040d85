"""Leases GPUs from the allocator for this job, renews the lease, and releases it. Needs Python 3.8."""

from __future__ import annotations

import argparse
import http.client
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

NONE = "-1"
COLUMNS = {
    "index": "index",
    "uuid": "uuid",
    "util": "utilization.gpu",
    "memUsed": "memory.used",
    "memFree": "memory.free",
    "memTotal": "memory.total",
    "driver": "driver_version",
    "serial": "serial",
    "displayActive": "display_active",
    "displayMode": "display_mode",
    "temperature": "temperature.gpu",
    "pstate": "pstate",
    "recoveryAction": "gpu_recovery_action",
    "name": "name",
}
INVALID_ARGUMENT = 2
# Both in polls, which are 5 s apart: the lease is ten minutes, and is renewed every minute.
LEASE, RENEWAL = 120, 12
MAX_FAILURES = 60
# GitHub ends any job after five days.
MAX_RENEWALS = 5 * 24 * 60


class ActionError(Exception):
    """An error whose message never contains the secret URL."""


def setting(name: str) -> str:
    if not os.environ.get(name, "").strip():
        raise ActionError(f"{name} is empty")
    return os.environ[name].strip()


def inventory(columns: dict[str, str] = COLUMNS) -> list[dict[str, Any]]:
    """Returns the GPUs that nvidia-smi lists, even if it fails because it has lost another."""
    command = ["nvidia-smi", f"--query-gpu={','.join(columns.values())}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ActionError(f"nvidia-smi did not run: {error}") from None
    if done.returncode == INVALID_ARGUMENT and "recoveryAction" in columns:  # An older driver.
        return inventory({name: field for name, field in columns.items() if name != "recoveryAction"})
    rows = [line.split(", ", len(columns) - 1) for line in done.stdout.splitlines() if re.match(r"\d+, ", line)]
    if not rows:
        raise ActionError(f"nvidia-smi lists no GPUs: {' '.join((done.stdout + done.stderr).split())}")
    return [{name: int(cell) if cell.isdigit() else cell for name, cell in zip(columns, row)} for row in rows]  # noqa: B905


def inventory_if_any() -> list[dict[str, Any]]:
    """Returns no GPUs if nvidia-smi fails, since only a new lease needs the inventory."""
    try:
        return inventory()
    except ActionError:
        return []


def is_worker(pid: int) -> bool:
    """Whether `pid` is the GitHub runner's process for one job, which is not visible from a container."""
    try:
        return Path(f"/proc/{pid}/comm").read_bytes() == b"Runner.Worker\n"
    except OSError:
        return False


class Client:
    def __init__(self, poll_seconds: float) -> None:
        self.poll_seconds, self.warning = poll_seconds, ""
        self.url = setting("ALLOCATOR_URL").rstrip("/")
        if not re.fullmatch(r"https?://[!-~]+", self.url):
            raise ActionError("the url must start with http:// or https://, and have no spaces")
        name = os.environ.get("ALLOCATOR_PLATFORM", "").strip() or platform.node()
        self.server = {"platform": name, "arch": platform.machine(), "system": platform.system()}
        # The jobs of a matrix share a run and a name, but a runner has one job at a time.
        test = f"{setting('GITHUB_JOB')} on {setting('RUNNER_NAME')}, attempt {setting('GITHUB_RUN_ATTEMPT')}"
        self.job = {"jobId": int(setting("GITHUB_RUN_ID")), "test": test[-256:]}

    def call(self, path: str, gpus: list[dict[str, Any]], **job: Any) -> str | None:
        """Returns the GPU ids in the response, or None after a retryable error."""
        job = {**self.job, "leaseSeconds": max(1, round(LEASE * self.poll_seconds)), **job}
        body = json.dumps({"server": self.server, "job": job, "gpu": gpus}).encode()
        request = urllib.request.Request(f"{self.url}/{path}", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                answer = json.load(response)
            ids = answer["gpuIds"]
        except urllib.error.HTTPError as error:
            if error.code < 500 and error.code not in (408, 429):
                reason = " ".join(error.read(500).decode(errors="replace").split())
                raise ActionError(f"the allocator refused, with {error.code}: {reason}") from None
            return None
        except (OSError, http.client.HTTPException):
            return None
        except (ValueError, KeyError, TypeError):
            ids = None
        if not isinstance(ids, str) or not re.fullmatch(r"-1|[0-9]+(,[0-9]+)*", ids):
            raise ActionError("the url does not answer as an allocator does")
        warning = " ".join(str(answer.get("warning", "")).split())
        if warning and warning != self.warning:
            print(f"::warning::{warning}", flush=True)
        self.warning = warning
        return ids

    def get(self, count: int) -> tuple[str, str]:
        """Returns the GPUs' indexes, and the value for CUDA_VISIBLE_DEVICES."""
        failures, announced = 0, False
        while failures < MAX_FAILURES:
            gpus = inventory()
            ids = self.call("get", gpus, count=count, exclusive=True, timestamp=int(time.time() * 1000))
            if ids and ids != NONE:
                # CUDA may skip a faulty or lost GPU, and then numbers the later ones differently.
                uuids = {str(gpu["index"]): gpu["uuid"] for gpu in gpus}
                shifted = self.warning or list(uuids) != [str(index) for index in range(len(gpus))]
                return ids, ",".join(uuids.get(each, each) for each in ids.split(",")) if shifted else ids
            if ids and not announced:
                print(f"Waiting for {count} of this host's GPUs.", flush=True)
                announced = True
            failures = 0 if ids else failures + 1
            time.sleep(self.poll_seconds)
        raise ActionError(f"the allocator did not answer {MAX_FAILURES} times in a row")

    def keep(self, worker: int) -> None:
        """Renews the lease until the runner kills this process with the job, or dies itself. The lease then expires."""
        gpus = inventory_if_any()
        for _ in range(MAX_RENEWALS):
            time.sleep(RENEWAL * self.poll_seconds)
            if (worker and not is_worker(worker)) or self.call("renew", gpus) == NONE:
                return

    def release(self, tries: int) -> str | None:
        gpus = inventory_if_any()
        for attempt in range(tries):
            time.sleep(self.poll_seconds if attempt else 0)
            if ids := self.call("release", gpus):
                return ids
        return None


def append(variable: str, *lines: str) -> None:
    with Path(setting(variable)).open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def get(client: Client) -> None:
    count = os.environ.get("ALLOCATOR_COUNT", "").strip() or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,2}", count):
        raise ActionError(f"count must be a whole number from 1 up, not {count!r}")
    append("GITHUB_ENV")
    worker = os.getppid() if is_worker(os.getppid()) else 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ids, devices = client.get(int(count))
    except KeyboardInterrupt:
        client.release(tries=1)
        raise ActionError("cancelled while waiting") from None
    keeper = [sys.executable, __file__, "keep", f"--poll-seconds={client.poll_seconds}", f"--worker={worker}"]
    quiet = subprocess.DEVNULL
    subprocess.Popen(keeper, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    # Without CUDA_DEVICE_ORDER, CUDA numbers the GPUs by speed, unlike nvidia-smi.
    append("GITHUB_ENV", "CUDA_DEVICE_ORDER=PCI_BUS_ID", f"CUDA_VISIBLE_DEVICES={devices}")
    append("GITHUB_OUTPUT", f"gpu-ids={ids}")
    print(f"CUDA_VISIBLE_DEVICES={devices}")


def release(client: Client) -> None:
    append("GITHUB_ENV", "CUDA_VISIBLE_DEVICES=-1")
    ids = client.release(tries=5)
    if ids is None:
        print("::warning::The allocator did not answer. The GPUs are freed within ten minutes of the job's end.")
    else:
        print("This job held no GPUs." if ids == NONE else f"Released {ids}.")


def main() -> None:
    verbs: dict[str, Callable[[Client], None]] = {
        "get": get,
        "keep": lambda client: client.keep(arguments.worker),
        "release": release,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=verbs)
    parser.add_argument("--poll-seconds", type=float, default=5)
    parser.add_argument("--worker", type=int, default=0, help="keep: stop when this Runner.Worker process has gone")
    arguments = parser.parse_args()
    try:
        verbs[arguments.verb](Client(arguments.poll_seconds))
    except (ActionError, OSError) as error:
        print(f"::error::{error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
