"""A run's results as JSON, as JUnit XML, and as a Markdown report to attach to a bug."""

import json
import platform
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .redaction import anonymous
from .region import Region
from .results import Result, Status


def summary(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{counts[status]} {status}" for status in Status)


def as_json(results: Sequence[Result]) -> str:
    """Only a failure has `evidence`."""
    checks = [{key: value for key, value in asdict(result).items() if value != {}} for result in results]
    return json.dumps({"checks": checks}, indent=1)


def evidence_text(result: Result) -> str:
    return "\n\n".join(f"--- {source}\n{text}" for source, text in result.evidence.items())


def as_junit(results: Sequence[Result]) -> str:
    root = Element("testsuites", _totals("gpufleet verify", results))
    for region in dict.fromkeys(result.region for result in results):
        local = [result for result in results if result.region == region]
        suite = SubElement(root, "testsuite", _totals(region, local))
        for result in local:
            case = SubElement(suite, "testcase", classname=region, name=result.name, time=str(result.seconds))
            if result.status is Status.PASSED:
                SubElement(case, "system-out").text = anonymous(result.detail)
            else:
                tag = "failure" if result.status is Status.FAILED else "skipped"
                SubElement(case, tag, message=anonymous(result.detail)).text = anonymous(evidence_text(result))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True) + "\n"


def _totals(name: str, results: Sequence[Result]) -> dict[str, str]:
    counts = Counter(result.status for result in results)
    numbers = {"tests": len(results), "failures": counts[Status.FAILED], "skipped": counts[Status.SKIPPED]}
    seconds = f"{sum(result.seconds for result in results):.1f}"
    return {"name": name, "time": seconds, **{key: str(value) for key, value in numbers.items()}}


def as_report(regions: Sequence[Region], results: Sequence[Result]) -> str:
    """Of the stack's settings it shows only versions and pools, since others may be secret."""
    made = f"gpufleet {version('gpufleet')}, Python {platform.python_version()}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    lines = ["# gpufleet verify", "", f"{summary(results)}. {made}."]
    for region in regions:
        layout, local = region.layout, [result for result in results if result.region == region.label]
        pools = ", ".join(
            f"{pool.name} ({pool.min_size} to {pool.max_size} {pool.config.market} {' or '.join(pool.instance_names)})"
            for pool in layout.pools
        )
        about = f"Kubernetes {layout.kubernetes_version}, AMI {layout.ami_release}. Pools: {pools}."
        lines += ["", f"## {region.label}", "", about, "", "| Check | Status | Seconds | Detail |", "|---|---|--:|---|"]
        lines += [f"| {each.name} | {each.status} | {each.seconds} | {_cell(each.detail)} |" for each in local]
        for result in (each for each in local if each.evidence):
            text = evidence_text(result)
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
            lines += ["", f"### Evidence for {result.name}", "", fence, text, fence]
    return anonymous("\n".join(lines)) + "\n"


def _cell(text: str) -> str:
    return re.sub(r"([\\|<\[])", r"\\\1", " ".join(text.split()))
