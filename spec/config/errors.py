"""Configuration errors, which are collected and reported together."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

KeyPath = tuple[str | int, ...]

MAX_SHOWN = 100
HIDDEN = "[secret]"
_SECRET_KEY = re.compile(r"secret$|private.?key|^secure$", re.IGNORECASE)


@dataclass(frozen=True)
class Problem:
    path: KeyPath
    text: str
    """The value, what is wrong with it, and the fix."""

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{show(part)}" for part in self.path)
        return f"{path.removeprefix('.')}: {self.text}" if path else self.text


class ConfigError(ValueError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems), key=str)
        count = len(self.problems)
        lines = [f"  {problem}" for problem in self.problems[:MAX_SHOWN]]
        if count > MAX_SHOWN:
            lines.append(f"  and {count - MAX_SHOWN} more")
        super().__init__("\n".join([f"The config has {count} {'error' if count == 1 else 'errors'}:", *lines]))


def is_output(value: object) -> bool:
    return type(value).__name__ == "Output"  # This package never loads Pulumi.


def _without_secrets(value: object) -> object:
    """Redacts secrets by key name, since the engine decrypts a secret even if it is under a misspelt key."""
    if isinstance(value, dict):
        return {key: HIDDEN if _SECRET_KEY.search(str(key)) else _without_secrets(value[key]) for key in value}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return HIDDEN if isinstance(value, str) and "PRIVATE KEY" in value else value


def show(value: object) -> str:
    """Formats a user's value for a message: one short line, with no control characters or secrets."""
    value = "an Output" if is_output(value) else _without_secrets(value)
    if isinstance(value, str):
        text = value if value and value.isprintable() and value == value.strip() else json.dumps(value)
    elif isinstance(value, dict | list | bool) or value is None:
        text = json.dumps(value, default=str)
    else:
        text = str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a "did you mean" hint for a word that is not among the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    variants = [choice for choice in by_lower if choice.startswith(f"{word.lower()}/")]
    close = variants or difflib.get_close_matches(word.lower()[:80], by_lower, n=1, cutoff=0.75)
    options = f"one of {', '.join(by_lower.values())}"
    return f"did you mean {by_lower[close[0]]}? Use {options}" if close else f"use {options}"
