"""Parses the requests that CI scripts send. Other fields are ignored, unless they show that a GPU is faulty."""

import hashlib
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...spec.allocator import MAX_LEASE_MINUTES

MAX_BODY_BYTES = 128 * 1024
MAX_GPUS = 64
NO_GPUS = "-1"
_MAX_TEXT_LENGTH = 256
# What nvidia-smi prints for a value that a GPU does not report.
_UNREPORTED = re.compile(
    r"\[?(n/a|nan|not (supported|applicable)|insufficient permissions|function not found|[^]]*deprecated[^]]*)\]?",
    re.IGNORECASE,
)
# It prints every other error of the driver in brackets too, which a script may have removed, or as ERR! in its table.
_ERROR = re.compile(r"\[.*\]|err!|unknown error|gpu requires reset|gpu is lost", re.IGNORECASE)


class ApiError(Exception):
    def __init__(self, status: int, text: str, field: str | None = None) -> None:
        super().__init__(f"{field} {text}" if field else text)
        self.status = status
        self.body = {"error": str(self)} | ({"field": field} if field else {})


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    used_mib: float
    percent: float
    fault: str = ""
    """The reading that shows it to be unsound, if any. It may then have no `uuid`."""


@dataclass(frozen=True)
class Request:
    server: tuple[str, str, str]
    """Platform, architecture and system. Many hosts may give the same."""
    job_id: int
    test: str
    gpus: tuple[Gpu, ...]
    count: int = 0
    lease_seconds: int | None = None
    faults: tuple[str, ...] = ()
    """Describes each unsound GPU, including those that are not in `gpus` because nothing identifies them."""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([*self.server, self.job_id, self.test]).encode()).hexdigest()[:24]

    @property
    def uuids(self) -> list[str]:
        return [gpu.uuid for gpu in self.gpus]


class _Fields:
    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict):
            raise ApiError(400, f"must be an object, not {_describe(value)}", path or "body")
        self._values: dict[str, Any] = value
        self._path = f"{path}." if path else ""

    def __contains__(self, name: str) -> bool:
        return self._values.get(name) is not None

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise ApiError(400, "is required", self._path + name)
        return self._values[name]

    def invalid(self, name: str, wanted: str) -> ApiError:
        return ApiError(400, f"must be {wanted}, not {_describe(self[name])}", self._path + name)

    def text(self, name: str, minimum: int = 0) -> str:
        value = self[name]
        if not isinstance(value, str) or not minimum <= len(value.strip()) <= _MAX_TEXT_LENGTH:
            raise self.invalid(name, f"text of {minimum} to {_MAX_TEXT_LENGTH} characters")
        return value.strip()

    def integer(self, name: str, minimum: int, maximum: int, quoted: bool = False) -> int:
        value = self[name]
        if quoted and isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,9}\s*", value):
            value = int(value)
        if type(value) not in (int, float) or not minimum <= value <= maximum or value % 1:
            raise self.invalid(name, f"a whole number from {minimum} to {maximum}")
        return int(value)

    def fault(self) -> str:
        """Returns the first reading of a GPU that is an error. One that is not known to be harmless counts."""
        for name, value in self._values.items():
            text = value.strip() if isinstance(value, str) else ""
            if _UNREPORTED.fullmatch(text):
                failed = name == "uuid"
            else:
                failed = bool(_ERROR.fullmatch(text)) or (name == "recoveryAction" and text.lower() not in ("", "none"))
            if failed:
                return f"{name[:30]} reads {text[:40]}"
        return ""

    def metric(self, name: str) -> float:
        """Parses a value from nvidia-smi, given as a number or as printed. An unreported value counts as 0."""
        text = str(self[name]).strip()
        if self[name] is None or _UNREPORTED.fullmatch(text):
            return 0
        found = re.fullmatch(r"([0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?) ?(MiB|%)?", text)
        if not found or not math.isfinite(float(found[1])):
            raise self.invalid(name, "a number from 0 up")
        return float(found[1])


def parse(body: bytes, allocating: bool) -> Request:
    """Parses a body. `allocating` is for /get, which requires a count and an inventory."""
    try:
        top = _Fields(json.loads(body), "")
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"is not JSON: {error}", "body") from None
    server, job = _Fields(top["server"], "server"), _Fields(top["job"], "job")
    place = (server.text("platform", 1), server.text("arch"), server.text("system"))
    job_id, test = job.integer("jobId", 0, 2**64), job.text("test")
    count = job.integer("count", 1, MAX_GPUS) if allocating else 0
    gpus = _inventory(top) if allocating or ("gpu" in top and top["gpu"] != []) else ()
    if count > len(gpus):
        raise ApiError(400, f"is {count}, but the host has {len(gpus)} GPUs, so it would wait for ever", "job.count")
    if "exclusive" in job and not isinstance(job["exclusive"], bool):
        raise job.invalid("exclusive", "true or false")
    if "timestamp" in job:
        job.metric("timestamp")
    seconds = job.integer("leaseSeconds", 1, MAX_LEASE_MINUTES * 60) if "leaseSeconds" in job else None
    faults = tuple(f"GPU {gpu.index} is not used: {gpu.fault}" for gpu in gpus if gpu.fault)
    return Request(place, job_id, test, tuple(gpu for gpu in gpus if gpu.uuid), count, seconds, faults)


def _inventory(top: _Fields) -> tuple[Gpu, ...]:
    if not isinstance(top["gpu"], list) or not 1 <= len(top["gpu"]) <= MAX_GPUS:
        raise top.invalid("gpu", f"a list of 1 to {MAX_GPUS} GPUs")
    gpus: list[Gpu] = []
    for place, value in enumerate(top["gpu"]):
        fields = _Fields(value, f"gpu[{place}]")
        gpu = _gpu(fields, place)
        for unique in ("index", "uuid") if gpu.uuid else ():
            if any(other.uuid and getattr(other, unique) == getattr(gpu, unique) for other in gpus):
                raise ApiError(400, f"repeats {_describe(fields[unique])}", f"gpu[{place}].{unique}")
        gpus.append(gpu)
    return tuple(sorted(gpus, key=lambda gpu: gpu.index))


def _gpu(fields: _Fields, place: int) -> Gpu:
    if not (fault := fields.fault()):
        index, uuid = _index(fields), _uuid(fields)
        name = fields.text("name") if "name" in fields else ""
        return Gpu(index, uuid, name, fields.metric("memUsed"), fields.metric("util") if "util" in fields else 0)
    # Nothing that a faulty GPU reports may fail the request, which is also for the host's other GPUs.
    index, uuid = place, ""
    with suppress(ApiError):
        index = _index(fields)
        uuid = _uuid(fields)
    return Gpu(index, uuid, "", 0, 0, fault)


def _index(fields: _Fields) -> int:
    return fields.integer("index", 0, 1023, quoted=True)


def _uuid(fields: _Fields) -> str:
    uuid = fields.text("uuid", 1)
    if not re.fullmatch(r"[\w./:-]{1,80}", uuid, re.ASCII) or _UNREPORTED.fullmatch(uuid):
        raise fields.invalid("uuid", "a GPU's UUID, as nvidia-smi prints it")
    return uuid


def _describe(value: object) -> str:
    if isinstance(value, list | dict):
        return f"a list of {len(value)}" if isinstance(value, list) else "an object"
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
