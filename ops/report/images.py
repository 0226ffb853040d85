"""Describes which container images a change rebuilds, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .changes import Change, Op
from .text import quoted, quoted_list


def rebuilds(changes: Sequence[Change]) -> list[str]:
    architectures = defaultdict(list)
    for change in changes:
        if change.resource.type.endswith(":ImageBuild") and change.old and change.op is not Op.DELETE:
            old, new = change.old.inputs, change.resource.inputs
            if old.get("tag") != new.get("tag"):
                causes = "; ".join(_causes(old, new)) or "gpufleet's own files changed"
                architectures[str(new.get("image")), causes].append(new.get("arch"))
    return [
        f"Image {quoted(image)} is rebuilt for {quoted_list(each)}: {causes}"
        for (image, causes), each in sorted(architectures.items())
    ]


def _causes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    if old.get("baseImage") != new.get("baseImage"):
        yield f"its base becomes {quoted(new.get('baseImage'))}"
    before, after = (each.get("layers") or {} for each in (old, new))
    for kind in ("apt", "pip"):
        was, now = set(before.get(kind, ())), set(after.get(kind, ()))
        yield from _listed({f"{kind} gains": now - was, f"{kind} loses": was - now})
    had, has = dict(before.get("files", ())), dict(after.get("files", ()))
    edited = {name for name in had.keys() & has.keys() if had[name] != has[name]}
    yield from _listed({"adds": has.keys() - had.keys(), "edits": edited, "removes": had.keys() - has.keys()})


def _listed(groups: Mapping[str, set[str]]) -> list[str]:
    return [f"{words} {quoted_list(names, 20)}" for words, names in groups.items() if names]
