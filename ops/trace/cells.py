"""Keeps users' text from running as a formula in a spreadsheet, or as a control sequence in a terminal."""

import re

# Spreadsheets evaluate text that starts like a formula, and some split a cell at its semicolons.
_FORMULA = r"""(?=[' "]*[-=+@])"""


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def escape(text: str) -> str:
    return re.sub(rf"(^|;){_FORMULA}", r"\1'", printable(text))


def unescape(cell: str) -> str:
    return re.sub(rf"(^|;)'{_FORMULA}", r"\1", cell)
