"""Keeps users' text from acting: as codes that steer a terminal, or as a spreadsheet's formula."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"['\s]*[=+\-@]|'*[\t\r]")


def printable(text: str, mark: str = "\ufffd") -> str:
    """Without colours, and with `mark` in place of any other code."""
    return _CONTROL.sub(mark, without_colours(text))


def without_colours(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def quoted(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unquoted(cell: str) -> str:
    """A cell's text without the apostrophe that keeps it from running as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
