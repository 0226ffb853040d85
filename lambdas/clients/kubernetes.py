"""The Kubernetes API over urllib3, which boto3 has already loaded. A full client would slow a claim's start."""

import base64
import json
import ssl
from collections.abc import Callable, Mapping
from typing import Any, Protocol
from urllib.parse import urlencode

import urllib3

Object = dict[str, Any]

_PAGE = 2000
_CONTENT_TYPES: dict[type, str] = {list: "application/json-patch+json", dict: "application/merge-patch+json"}


class KubernetesError(Exception):
    """Status 0 means that there was no response, so a write may or may not have happened."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(
            f"Kubernetes answered {status}: {message}" if status else f"No answer from Kubernetes: {message}"
        )
        self.status = status


class Transport(Protocol):
    def __call__(self, method: str, path: str, query: Mapping[str, str], body: Any = None) -> Any: ...


class Https:
    def __init__(
        self,
        endpoint: str,
        authority: str,
        token: Callable[[], str],
        manager: Callable[..., urllib3.PoolManager] = urllib3.PoolManager,
    ) -> None:
        self._endpoint = endpoint.rstrip("/")
        self._token = token
        self._pool = manager(
            maxsize=8,
            ssl_context=ssl.create_default_context(cadata=base64.b64decode(authority).decode()),
            timeout=urllib3.Timeout(connect=2, read=5),
            # A connection can go stale while Lambda is frozen. Every write here is safe to repeat.
            retries=urllib3.Retry(total=1, allowed_methods=None, redirect=False, respect_retry_after_header=False),
        )

    def __call__(self, method: str, path: str, query: Mapping[str, str], body: Any = None) -> Any:
        headers = {
            "Authorization": f"Bearer {self._token()}",
            "Accept-Encoding": "gzip",
            "Content-Type": _CONTENT_TYPES[type(body)] if method == "PATCH" else "application/json",
        }
        url = self._endpoint + path + (f"?{urlencode(query)}" if query else "")
        try:
            reply = self._pool.request(method, url, headers=headers, body=None if body is None else json.dumps(body))
        except urllib3.exceptions.HTTPError as error:
            raise KubernetesError(0, str(error)) from error
        if reply.status >= 300:
            raise KubernetesError(reply.status, _reason(reply.data.decode(errors="replace"))[:500])
        return reply.data.decode(errors="replace") if path.endswith("/log") else json.loads(reply.data)


def _reason(body: str) -> str:
    try:
        return str(json.loads(body)["message"])
    except (KeyError, TypeError, ValueError):
        return body


def list_all(send: Transport, path: str, selector: str = "") -> list[Object]:
    """Lists every page. The API server serves them all from one consistent snapshot."""
    query = {"limit": str(_PAGE)} | ({"labelSelector": selector} if selector else {})
    found: list[Object] = []
    while True:
        page = send("GET", path, query)
        found += page["items"]
        if not (more := page["metadata"].get("continue")):
            return found
        query = query | {"continue": more}
