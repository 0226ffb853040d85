"""gpufleet adopt, and gpufleet hand-back"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

import typer

from ..awsclient.session import OperationError
from ..ops.adopt.import_plan import ImportPlan, Outcome
from ..stacks import files
from .arguments import ComponentOption, StackArgument, resolve


def adopt(
    states: Annotated[list[Path], typer.Argument(help="One state file, or `show -json` output, for each region.")],
    stack: Annotated[str, typer.Option(help="The new stack's name, or the path of its file.")] = "adopted",
    admin: Annotated[list[str] | None, typer.Option(help="The ARN of an administrator role. Repeatable.")] = None,
    user: Annotated[list[str] | None, typer.Option(help="The ARN of a role that may reserve. Repeatable.")] = None,
    primary: Annotated[str | None, typer.Option(help="The region that builds. Default: the first state's.")] = None,
) -> None:
    """Write a stack file that takes over a gpu-dev deployment, from its Terraform or OpenTofu state. Runs offline."""
    from ..ops.adopt import stack as op

    named = bool(re.fullmatch(r"[\w.-]+", stack, re.ASCII)) and not stack.lower().endswith((".yaml", ".yml"))
    path = files.stack_folders(Path.cwd())[0] / f"Pulumi.{stack}.yaml" if named else Path(stack).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("--stack is a name of letters, digits and ._- or the path of a .yaml file")
    found = op.adopt([each.expanduser() for each in states], admin or (), user or (), primary)
    try:
        _write(path, found.stack_file)
    except OSError as error:
        raise OperationError(f"cannot write {path}: {error.strerror}") from None
    for plan in found.plans:
        _show(plan)
    print(f"Wrote {path}. Nothing has changed in AWS.")
    if not admin:
        print("The stack lists no admins, so only the role that created each cluster can deploy it.")
    print(f"Next: gpufleet plan {stack}, then follow docs/adopting.md. Never run `tofu destroy`.")


def _write(path: Path, text: str) -> None:
    if path.exists():
        if path.read_bytes() != text.encode():
            raise OperationError(f"{path} exists, and would be overwritten; remove it, or name another with --stack")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def _show(plan: ImportPlan) -> None:
    counts = Counter(decision.fate for decision in plan.decisions.values())
    by_reason = defaultdict(list)
    for address, decision in sorted(plan.decisions.items()):
        by_reason[decision].append(address)
    outcomes = [outcome for outcome in Outcome if outcome in counts]
    print(f"{plan.region}: {', '.join(f'{counts[outcome]} {outcome}' for outcome in outcomes)}")
    for decision in sorted(by_reason, key=lambda each: outcomes.index(each.fate)):
        print(f"\n  {decision.fate}: {_printable(decision.reason)}")
        for address in by_reason[decision]:
            print(f"    {_printable(address)}")
    for note in plan.notes:
        print(f"\n  note: {_printable(note)}")
    print()


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def hand_back(
    stack: StackArgument,
    region: Annotated[str, typer.Argument(help="An adopted region of the stack.")],
    component: ComponentOption = None,
) -> None:
    """Stop gpufleet's control plane in an adopted region, so that gpu-dev's can be started again."""
    from ..ops.adopt import rollback

    region = region.strip().lower()
    rollback.hand_back(resolve(stack).select(region, component), region, print)
    print("No control plane is running in the region now. To finish the rollback, follow docs/adopting.md.")
