"""gpufleet verify"""

import os
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..awsclient.session import OperationError
from ..ops.verify.options import ALWAYS, ON_REQUEST, REGION_CHECKS, TYPE_CHECKS, Options
from ..spec.config.errors import show, suggest
from .arguments import StackArgument, resolve

if TYPE_CHECKING:
    from ..ops.verify.results import Result

FAILED, INTERRUPTED = 1, 130
_MAX_WAIT_MINUTES = 24 * 60


def _many(flag: str, metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar=metavar, help=f"{text} Can be repeated.")
    return option


def verify(
    stack: StackArgument,
    regions: Annotated[list[str] | None, _many("--region", "REGION", "Verify only this region.")] = None,
    types: Annotated[list[str] | None, _many("--type", "TYPE", "Verify only this machine type.")] = None,
    only: Annotated[list[str] | None, _many("--only", "CHECK", "Run only this check, and those it needs.")] = None,
    skip: Annotated[list[str] | None, _many("--skip", "CHECK", "Leave this check out.")] = None,
    scale_up: Annotated[bool, typer.Option("--scale-up", help="Let elastic pools start nodes, which cost.")] = False,
    efa: Annotated[bool, typer.Option("--efa", help="Also run NCCL on two nodes, over EFA.")] = False,
    image: Annotated[bool, typer.Option("--image", help="Also build a Dockerfile, and log in to it.")] = False,
    ref: Annotated[str | None, typer.Option(help="Also stage this ref from the build cache.")] = None,
    oom: Annotated[bool, typer.Option("--oom", help="Also exhaust a pod's memory.")] = False,
    wait: Annotated[float, typer.Option(metavar="MINUTES", help="How long to wait for a node or for GPUs.")] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it may cost.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the results as JUnit XML.")] = None,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a report to attach to a bug.")] = None,
) -> None:
    """Test a deployed fleet as a user would: reserve, log in and check each type. Exits 1 if a check fails."""
    options = Options(
        _names(regions), _names(types), _names(only), _names(skip), wait * 60, scale_up, efa, image, ref, oom
    )
    _validate(options, [junit, report])
    resolved = resolve(stack)

    from ..ops.verify import formats, run, targets
    from ..ops.verify.results import Clock, Status
    from ..spec.config import price_table

    clock = Clock()
    selected = run.select(resolved, options, clock)
    cost = targets.cost(selected, price_table.load(resolved.project))
    print("\n".join(cost), file=sys.stdout if dry_run and not as_json else sys.stderr, flush=True)
    if dry_run:
        if as_json:
            print(formats.as_json([]))
        return
    _stop_on_signals(clock.stop)
    results = run.run(selected, _Progress())

    failures = [result for result in results if result.status is Status.FAILED]
    if as_json:
        print(formats.as_json(results))
    else:
        for each in failures:
            print(f"\n{each.region} {each.name} failed. {each.detail}")
            print(textwrap.indent(formats.evidence_text(each), "    "))
        print(f"\n{formats.summary(results)}.")
    _write(junit, formats.as_junit(results))
    _write(report, formats.as_report(selected, results))
    raise typer.Exit(INTERRUPTED if clock.stop.is_set() else FAILED if failures else 0)


def _names(given: list[str] | None) -> tuple[str, ...]:
    return tuple(each.strip().lower() for each in given or ())


def _validate(options: Options, files: Sequence[Path | None]) -> None:
    from ..lambdas.reservations import request

    known = [*REGION_CHECKS, *TYPE_CHECKS]
    for name in (*options.only, *options.skip):
        if name not in known:
            raise typer.BadParameter(f"there is no check {show(name)}; {suggest(name, known)}")
    if needed := [name for name in options.skip if name in ALWAYS]:
        raise typer.BadParameter(f"{needed[0]} cannot be skipped, since other checks need it; choose some with --only")
    if unasked := [name for name in options.only if name in ON_REQUEST and not options.plans(name)]:
        raise typer.BadParameter(f"--only {unasked[0]} needs --{ON_REQUEST[unasked[0]]}")
    if not 0 < options.wait_seconds <= _MAX_WAIT_MINUTES * 60:
        raise typer.BadParameter(f"--wait must be more than 0 and at most {_MAX_WAIT_MINUTES} minutes")
    try:
        if options.ref is not None and (not options.ref or request.parse_ref(options.ref) == "none"):
            raise typer.BadParameter("--ref must name a branch, tag, commit or pull request")
    except request.Rejected as error:
        raise typer.BadParameter(str(error)) from None
    for file in filter(None, files):
        if not (file.parent.is_dir() and os.access(file if file.exists() else file.parent, os.W_OK)):
            raise typer.BadParameter(f"cannot write {file}: its folder is missing, or it is read-only")


def _stop_on_signals(stop: threading.Event) -> None:
    """The first signal starts the clean-up. A second one kills the run, which the reconciler then cleans up after."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        stop.set()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        os.write(sys.stderr.fileno(), b"\nCleaning up. Interrupt again to leave that to the reconciler.\n")

    for number in numbers:
        signal.signal(number, handle)


def _write(file: Path | None, text: str) -> None:
    try:
        if file:
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise OperationError(f"cannot write {file}: {error.strerror}") from None


class _Progress:
    """Prints a line to stderr for each result, and for each thing that a check waits for."""

    def __init__(self) -> None:
        self._started, self._lock = time.monotonic(), threading.Lock()
        self._notes: dict[tuple[str, str], str] = {}

    def note(self, region: str, name: str, text: str) -> None:
        if self._notes.get((region, name)) != text:
            self._notes[region, name] = text
            self._print(region, name, "...", text)

    def result(self, result: "Result") -> None:
        self._print(result.region, result.name, result.status, result.detail)

    def _print(self, region: str, name: str, status: str, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        with self._lock:
            print(f"{minutes:2}:{seconds:02}  {status:7}  {region}  {name:24}  {text}", file=sys.stderr, flush=True)
