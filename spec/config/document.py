"""Reads a stack file's YAML into plain values, as Pulumi's own reader would.

PyYAML's constructors differ from Pulumi's (they read `no` as false and `1:30` as 90), silently keep the last of two
duplicate keys, and expand aliases without limit. So only PyYAML's parser is used.
"""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .errors import ConfigError, KeyPath, Problem

MAX_BYTES = 512 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 20

_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_NUMBER = re.compile(r"[-+]?((\.[0-9]+|[0-9][0-9_]*(\.[0-9]*)?)([eE][-+]?[0-9]+)?|0[xob][0-9a-fA-F_]+)")


@dataclass(frozen=True)
class Number:
    """The source text of a number that is not a plain integer. YAML would read 1.30 as 1.3, and 010 as 8."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Parser(yaml.BaseLoader):
    """A YAML parser that produces untagged nodes and limits their nesting depth."""

    def get_token(self) -> Any:
        token = super().get_token()
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise _config_error(f"the file nests deeper than {MAX_DEPTH} levels")
        return token

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return ""


def read(path: Path) -> tuple[Any, list[Problem]]:
    """Returns the file's contents, and a problem for each duplicate key."""
    try:
        root = yaml.compose(read_text(path), Loader=_Parser)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem).replace("'\\t' that cannot start any token", "tab; indent with spaces")
        raise _config_error(
            f"{path.name}, line {line}: not valid YAML: {error.context or ''} {problem}".replace("  ", " ")
        ) from None
    except yaml.YAMLError as error:
        raise _config_error(f"{path.name} is not valid YAML: {' '.join(str(error).split())}") from None
    reader = _Reader()
    return (reader.value(root, ()) if root else None), reader.problems


def _config_error(text: str) -> ConfigError:
    return ConfigError([Problem((), text)])


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise _config_error(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise _config_error(f"{path.name} is larger than the limit of {max_bytes // 1024:,} KiB")
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _config_error(f"{path.name}, line {line}: not UTF-8 text; save the file as UTF-8") from None


class _Reader:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._values = 0

    def value(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise _config_error(
                f"with its aliases expanded, the file has over {MAX_VALUES} values or {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style or node.tag.endswith(":str") else _plain_scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise _config_error(f"line {line}: a key must be plain text")
            if key in lines:
                text = f"given twice, on lines {lines[key]} and {line}; remove or rename one"
                self.problems.append(Problem((*path, key), text))
            lines.setdefault(key, line)
            if key == "<<" and not key_node.style:
                sources = self.value(value_node, path, depth)
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise _config_error(f"line {line}: << takes a mapping, or a list of mappings")
                    merged = {**source, **merged}
            else:
                own.setdefault(key, self.value(value_node, (*path, key), depth))
        return {**merged, **own}


def _plain_scalar(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return Number(text) if _NUMBER.fullmatch(text) else text
