"""Checks that a team's Dockerfile builds on the dev image. Everything else in it is left to Docker."""

import re
from collections.abc import Iterator

_BASE = ("${BASE_IMAGE}", "$BASE_IMAGE")
_FIX = "start it with the lines ARG BASE_IMAGE and FROM ${BASE_IMAGE}"
_HEREDOC = re.compile(r"""(?:^|\s)\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1""")


def check(text: str) -> None:
    """Raises ValueError unless the last stage descends from the dev image."""
    declared, line = False, 0
    bases: dict[str, str] = {}
    base = ""
    for number, keyword, words in _instructions(text):
        if keyword == "ARG" and not line:
            declared |= any(word.partition("=")[0] == "BASE_IMAGE" for word in words)
        elif keyword == "FROM":
            image, *rest = [word.strip('"') for word in words if not word.startswith("--")] or [""]
            base, line = bases.get(image.lower(), image), number
            if len(rest) == 2:
                bases[rest[1].lower()] = base
    if not line:
        raise ValueError(f"the Dockerfile has no FROM; {_FIX}")
    if base not in _BASE:
        raise ValueError(
            f"the Dockerfile's last stage, at line {line}, does not build on the dev image; {_FIX}. "
            "To change the image underneath, set baseImages"
        )
    if not declared:
        raise ValueError("the Dockerfile does not declare BASE_IMAGE; put the line ARG BASE_IMAGE above its first FROM")


def _instructions(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yields each instruction's first line number, its keyword and its other words."""
    lines = enumerate(text.split("\n"), 1)
    code = ((number, line.strip()) for number, line in lines if line.strip()[:1] not in ("", "#"))
    for number, first in code:
        whole = first
        while whole.endswith("\\"):
            whole = f"{whole[:-1]} {next(code, (0, ''))[1]}"
        if words := whole.split():
            yield number, words[0].upper(), words[1:]
        for _, end in _HEREDOC.findall(re.sub(r"""(?<![<-])(["']).*?\1""", "", whole)):
            next((line for _, line in lines if line.strip() == end), None)
