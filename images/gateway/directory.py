"""Looks up claimed pods by name, and the keys that each one accepts."""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import quote

from ...spec import gateway, names, podstate
from ..kubernetes import ApiError, Json
from .hosts import HostsFile

OWNED_PODS = f"/api/v1/namespaces/{names.DEV_NAMESPACE}/pods?labelSelector=" + quote(
    f"{names.POD_STATE_LABEL}={names.OWNED_POD}", safe=""
)
# A hyphen is required, so that a label is never `localhost` or a number that parses as an address.
_LABEL = re.compile(r"(?=.*-)[a-z0-9][a-z0-9-]{0,61}[a-z0-9]")
# Short enough that a process id is not reused within it.
_LOGIN_SECONDS = 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    address: str
    keys: frozenset[str]


def routes(pods: Iterable[Json]) -> dict[str, Route]:
    """Returns routes by pod name, host label and alias. Clients choose their ids, so a shared label is dropped."""
    by_name, labelled = {}, []
    for pod in pods:
        meta, status = pod["metadata"], pod.get("status", {})
        if "deletionTimestamp" in meta or status.get("phase") in ("Succeeded", "Failed"):
            continue
        try:
            desired = podstate.DesiredState.from_json(meta["annotations"][podstate.DESIRED_ANNOTATION])
            if desired:
                by_name[meta["name"]] = route = Route(str(ip_address(status["podIP"])), frozenset(desired.keys))
                alias = gateway.alias(meta.get("labels", {}).get(names.RESERVATION_LABEL, ""))
                labelled += [(label, route) for label in {str(desired.host_label), alias}]
        except (AttributeError, KeyError, TypeError, ValueError):
            continue  # The pod has no address yet, or was edited by hand. Other pods must stay reachable.
    uses = Counter(label for label, _ in labelled)
    found = {label: route for label, route in labelled if uses[label] == 1} | by_name
    return {name: route for name, route in found.items() if _LABEL.fullmatch(name)}


class Directory:
    """Answers each login from a pod list newer than the login, so a pod is reachable as soon as it is claimed."""

    def __init__(self, call: Callable[[str], Json], hosts: HostsFile) -> None:
        self._call, self._hosts = call, hosts
        self._lock = threading.Lock()
        self._routes: dict[str, Route] = {}
        self._logins: dict[str, float] = {}
        self._read()

    def respond(self, query: str) -> str:
        """Answers a `key` or `address` query. The response is empty if no pod matches."""
        match query.split():
            case ["key", kind, blob, login]:
                key = f"{kind} {blob}"
                allowed = sorted(name for name, route in self._current(login).items() if key in route.keys)
                opens = ",".join(f'permitopen="{name}:{podstate.SSH_PORT}"' for name in allowed)
                return f"restrict,port-forwarding,{opens} {key}" if allowed else ""
            case ["address", name] if route := self._current().get(name):
                return route.address
        return ""

    def _current(self, login: str = "") -> dict[str, Route]:
        """Returns fresh routes. Queries that arrive during a list call share the next, so only one is in flight."""
        received_at = time.monotonic()
        with self._lock:
            if login:
                # sshd queries each key that the client offers, and again for the key that it signs with.
                self._logins = {each: at for each, at in self._logins.items() if received_at - at < _LOGIN_SECONDS}
                received_at = self._logins.setdefault(login, received_at)
            if self._read_at <= received_at:
                try:
                    self._read()
                except ApiError as error:
                    # An API outage must not lock users out. Each pod's own sshd checks the key again.
                    _log.warning("Using the last list of pods. %s", error)
            return self._routes

    def _read(self) -> None:
        self._read_at = time.monotonic()
        self._routes = routes(self._call(OWNED_PODS)["items"])
        self._hosts.update({name: route.address for name, route in self._routes.items()})
