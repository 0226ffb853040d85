"""A fake of the Kubernetes API calls that the handlers make. The race tests compare it with a real API server."""

import itertools
import json
import marshal
import threading
import uuid
from functools import reduce
from operator import getitem

from gpufleet.lambdas.clients.kubernetes import KubernetesError
from gpufleet.lambdas.times import iso

_RESOURCES = ("pods", "nodes", "services", "networkpolicies", "jobs", "secrets", "events")


def parse(path):
    """The resource, name and subresource of a path."""
    parts = path.split("/")[4 if path.startswith("/apis/") else 3 :]
    parts = parts[2:] if parts[0] == "namespaces" else parts
    return (*parts, None, None)[:3]


class FakeKubernetes:
    def __init__(self, now):
        self._now = now
        self._objects = {kind: {} for kind in _RESOURCES}
        self._versions = itertools.count(1)
        self._lock = threading.Lock()

    def __call__(self, method, path, query, body=None):
        resource, name, sub = parse(path)
        sent = json.loads(json.dumps(body))
        with self._lock:
            return _copy(self._handle(method, self._objects[resource], name, sub, query, sent))

    def _handle(self, method, kept, name, sub, query, body):
        if name is None:
            return self._list(kept, query) if method == "GET" else self._create(kept, body)
        if name not in kept:
            raise KubernetesError(404, name)
        found = _copy(kept[name])
        if method == "GET":
            return "the agent's last words\n" if sub == "log" else found
        if method == "DELETE":
            return self._delete(kept, found, body)
        if sub == "binding":
            found["spec"]["nodeName"] = body["target"]["name"]
        elif isinstance(body, list):
            _apply(found, body)
        else:
            _merge(found, body)
        return self._store(kept, found)

    def _list(self, kept, query):
        wanted = dict(pair.split("=") for pair in query.get("labelSelector", "").split(",") if pair)
        items = [
            each for _, each in sorted(kept.items()) if wanted.items() <= each["metadata"].get("labels", {}).items()
        ]
        for path, value in (pair.split("=") for pair in query.get("fieldSelector", "").split(",") if pair):
            items = [each for each in items if reduce(getitem, path.split("."), each) == value]
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(items)))
        return {"items": items[start:end], "metadata": {"continue": str(end)} if end < len(items) else {}}

    def _create(self, kept, body):
        if body["metadata"]["name"] in kept:
            raise KubernetesError(409, "already exists")
        body["metadata"] |= {"uid": str(uuid.uuid4()), "creationTimestamp": iso(self._now())}
        return self._store(kept, body)

    def _store(self, kept, found):
        found["metadata"]["resourceVersion"] = str(next(self._versions))
        kept[found["metadata"]["name"]] = found
        return found

    def _delete(self, kept, found, options):
        meta = found["metadata"]
        if any(meta[key] != value for key, value in options.get("preconditions", {}).items()):
            raise KubernetesError(409, "precondition failed")
        grace = options.get("gracePeriodSeconds", found["spec"].get("terminationGracePeriodSeconds", 30))
        if grace and found["spec"].get("nodeName"):
            meta.setdefault("deletionTimestamp", iso(self._now() + grace))
            return self._store(kept, found)
        for name, service in list(self._objects["services"].items()):
            if service["metadata"]["ownerReferences"][0]["uid"] == meta["uid"]:
                del self._objects["services"][name]
        return kept.pop(meta["name"])


def _copy(value):
    return marshal.loads(marshal.dumps(value))


def _merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


def _apply(target, patch):
    for step in patch:
        *parents, key = (part.replace("~1", "/") for part in step["path"].split("/")[1:])
        holder = target
        for parent in parents:
            holder = holder[parent]
        if step["op"] == "remove":
            if holder.pop(key, None) is None:
                raise KubernetesError(422, "nothing to remove")
        elif step["op"] != "test":
            holder[key] = step["value"]
        elif holder.get(key) != step["value"]:
            raise KubernetesError(422, "test failed")
