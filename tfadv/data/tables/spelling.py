"""How a CSV spells a number, a missing cell, and text that must stay text."""

import re

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null")
HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,13}", re.I)
# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
_FORMULA = re.compile(r"[=+\-@\t\r]")


def _grammar(group: str, point: str) -> re.Pattern[str]:
    integer = rf"(\d+|[1-9]\d{{0,2}}([{group} '’\u00a0\u202f]\d{{3}})+)"
    return re.compile(
        rf"[-+−]?(({integer}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I
    )


WITH_POINT = _grammar(",", ".")
WITH_COMMA = _grammar(".", ",")


def looks_numeric(cell: str) -> bool:
    return bool(WITH_POINT.fullmatch(cell.strip()) or WITH_COMMA.fullmatch(cell.strip()))


def is_missing(cell: str) -> bool:
    """In a column of numbers."""
    return cell.strip().casefold() in MISSING


def number(cell: str, comma: bool) -> float:
    """The value of a cell that looks numeric or hexadecimal."""
    if HEXADECIMAL.fullmatch(cell):
        return float.fromhex(cell)
    cell = cell.replace(".", "").replace(",", ".") if comma else cell.replace(",", "")
    return float(re.sub(r"[\s'’]", "", cell).replace("−", "-"))


def escaped(text: str, numbers_too: bool = False) -> str:
    """A cell that a spreadsheet shows and does not run, and that `unescaped` reads as `text`.

    As in a spreadsheet, a leading apostrophe marks it as text.
    """
    is_safe = not _may_be_escaped(text) or (looks_numeric(text) and text == text.strip())
    if is_safe and not (numbers_too and looks_numeric(text)):
        return text
    return f"'{text}"


def unescaped(cell: str) -> str:
    """The text that a cell holds, without the spaces around it."""
    bare = cell.lstrip()
    if bare[:1] == "'" and _may_be_escaped(bare[1:]):
        return bare[1:]
    bare = bare.rstrip()
    if cell[:1] == " " and len(bare) > 1 and bare[0] == bare[-1] == '"':  # Quoted after ", ".
        return bare[1:-1].replace('""', '"')
    return "" if bare == "?" else bare


def _may_be_escaped(text: str) -> bool:
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare)) or bare == "?" or bare != bare.strip() or looks_numeric(bare)
