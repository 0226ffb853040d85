"""Checks values that were read from a table or an annotation against the annotations of their dataclass."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

# Every number that is stored is a count, a price or a time, and a larger time could not be formatted.
_MAX_NUMBER = 10**11

Check = Callable[[Any], bool]


class Malformed(ValueError):
    """A stored item cannot be used until an operator repairs it."""


def mismatched(cls: type, values: Mapping[str, Any]) -> list[str]:
    """Returns the names of the values that do not fit their fields of `cls`."""
    checks = _checks(cls)
    return [name for name, value in values.items() if not checks[name](value)]


@cache
def _checks(cls: type) -> dict[str, Check]:
    return {each.name: _check(each.type) for each in fields(cls)}


def _check(annotation: Any) -> Check:
    origin, parts = get_origin(annotation), [_check(each) for each in get_args(annotation) if each is not ...]
    if origin is UnionType:
        first, *others = parts
        return lambda value: first(value) or any(check(value) for check in others)
    if origin in (dict, Mapping):
        return lambda value: type(value) is dict and all(map(parts[1], value.values()))
    if origin in (list, tuple) and len(parts) == 1:
        return lambda value: isinstance(value, list | tuple) and all(map(parts[0], value))
    if origin is tuple:
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(parts)
            and all(check(each) for check, each in zip(parts, value, strict=True))
        )
    if annotation in (int, float):
        return lambda value: type(value) in (int, annotation) and 0 <= value < _MAX_NUMBER
    if annotation in (str, bool, NoneType):
        return lambda value: isinstance(value, annotation)
    return lambda _: True
