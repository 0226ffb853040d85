"""Finds stack files."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..spec.config.errors import ConfigError, Problem, show
from ..spec.config.load import COMPONENT_HINT
from ..spec.config.project import find_project

EXAMPLES = Path(__file__).parent
_SUFFIXES = (".yaml", ".yml")
# STACK, ORG/STACK or ORG/PROJECT/STACK.
_STACK_NAME = re.compile(r"(?:\w[\w.-]*/(?:(?P<project>[\w.-]+)/)?)?(?P<stack>[^/]*)")


@dataclass(frozen=True)
class StackFile:
    name: str
    path: Path

    @property
    def trace(self) -> Path:
        """Where the stack's own trace is, if it has one."""
        return self.path.with_name(f"{self.name}.trace.csv")


def is_path(stack: str) -> bool:
    """Whether a STACK argument is the path of a file, and not Pulumi's name for a stack."""
    return (
        stack.lower().endswith(_SUFFIXES) or not _STACK_NAME.fullmatch(stack) or ("/" in stack and Path(stack).exists())
    )


def lookup(stack: str) -> StackFile | None:
    """Returns the file at a path, or that of a named stack: the current project's or, outside a project, an example."""
    named = _STACK_NAME.fullmatch(stack)
    if not named or is_path(stack):
        path = Path(stack).expanduser()
        name = re.sub(r"^Pulumi\.", "", path.stem, flags=re.IGNORECASE)
        return StackFile(re.sub(r"[^\w.-]", "-", name, flags=re.ASCII) or "stack", path)
    project = find_project(Path.cwd())
    if "/" in stack and not (project and named["project"] in (None, project.name)):
        return None
    files = (folder / f"Pulumi.{named['stack']}{end}" for folder in stack_folders(Path.cwd()) for end in _SUFFIXES)
    return next((StackFile(named["stack"], file) for file in files if file.is_file()), None)


def locate(stack: str) -> StackFile:
    """Like `lookup`, but raises ConfigError if the stack has no file."""
    if found := lookup(stack):
        return found
    raise ConfigError([Problem((), f"{not_found(stack)}. {COMPONENT_HINT}")])


def not_found(stack: str) -> str:
    """The error message for a stack name that has no file."""
    files = (file for folder in stack_folders(Path.cwd()) for file in folder.glob("Pulumi.*.y*ml"))
    known = ", ".join(sorted({file.stem.removeprefix("Pulumi.") for file in files}))
    choices = f"use one of {known}, or " if known else ""
    return f"there is no stack named {show(stack)} with a file; {choices}give the path of a stack file"


def stack_folders(start: Path) -> list[Path]:
    """The nearest Pulumi project's stack folder or, with no project, the likely folders."""
    project = find_project(start)
    return [project.stack_folder] if project else [start, start / "stacks", EXAMPLES]
