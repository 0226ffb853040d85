"""The HTTP API, shared by the Lambda function and the standalone server."""

import hmac
import logging
from dataclasses import dataclass
from urllib.parse import parse_qs

from ...spec.allocator import digest
from . import info
from .protocol import MAX_BODY_BYTES, NO_GPUS, ApiError, parse
from .service import Allocator, Ambiguous
from .store import WriteConflict

_METHODS = {"get": "POST", "release": "POST", "renew": "POST", "info": "GET"}
_AMBIGUOUS = (
    "Nothing was changed, since jobs on several hosts have this server, jobId and test. "
    "Send the gpu list too, or give each job a test of its own."
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    query: str
    body: bytes
    address: str


@dataclass(frozen=True)
class Web:
    allocator: Allocator
    secret_digest: str | None

    def respond(self, call: Call) -> tuple[int, object]:
        """Returns the HTTP status and the JSON body."""
        try:
            return 200, self._answer(self._route(call), call)
        except ApiError as error:
            return error.status, error.body
        except Ambiguous:
            _log.warning(_AMBIGUOUS)
            return 200, {"gpuIds": NO_GPUS, "warning": _AMBIGUOUS}
        except WriteConflict:
            return 503, {"error": "the host's record is busy; try again"}
        except Exception:
            # Never log the path, which contains the secret.
            _log.exception("A request failed")
            return 503, {"error": "the allocator failed, and its log says why; try again"}

    def _route(self, call: Call) -> str:
        parts = [part for part in call.path.split("/") if part]
        if self.secret_digest is not None and not (
            parts and hmac.compare_digest(digest(parts.pop(0)), self.secret_digest)
        ):
            raise ApiError(403, "the URL lacks the allocator's secret")
        route = "/".join(parts)
        if route not in _METHODS:
            raise ApiError(404, f"the paths are {', '.join(f'/{name}' for name in _METHODS)}")
        if call.method != _METHODS[route]:
            raise ApiError(405, f"/{route} takes {_METHODS[route]}")
        check_size(len(call.body))
        return route

    def _answer(self, route: str, call: Call) -> object:
        if route == "info":
            return self._info({name: values[-1].strip() for name, values in parse_qs(call.query).items()})
        act = {"get": self.allocator.get, "release": self.allocator.release, "renew": self.allocator.renew}[route]
        request = parse(call.body, allocating=route == "get")
        answer = {"gpuIds": ",".join(map(str, act(request, call.address))) or NO_GPUS}
        return answer | ({"warning": "; ".join(request.faults)} if request.faults and route == "get" else {})

    def _info(self, query: dict[str, str]) -> object:
        plain = query.get("plain", "false").lower()
        if plain not in ("true", "1", "false", "0"):
            raise ApiError(400, "must be true or false", "plain")
        description = info.describe(self.allocator.hosts(), query.get("platform"), self.allocator.clock())
        return info.as_text(description) if plain in ("true", "1") else description


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(413, f"has {size} bytes, and the limit is {MAX_BODY_BYTES}", "body")
