"""Work out whether a CSV column holds numbers, categories or free text."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfadv.data.dataset import Column
from tfadv.data.tables.fields import Field, nominal
from tfadv.errors import InputError

_MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null"}
_BLANK = {"": "nan", "?": "nan"}
_DECIMAL_COMMA = re.compile(r"(?<!\S)-?\d+,(\d\d?|\d{4,})(?!\S)")
_MOST_CATEGORIES = 256
_WITH_UNIT = re.compile(r"[-+]?[$€£][\d.,]+|[-+]?[\d.,]+(\s?[%$€£]|\s[A-Za-zµ/]{1,6})")
# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")

Block = NDArray[np.float64] | list[str]


def _grammar(group: str, point: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group} '’\u00a0\u202f]\d{{3}})+)"
    return re.compile(
        rf"[-+−]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I
    )


_WITH_POINT = _grammar(",", ".")
_WITH_COMMA = _grammar(".", ",")


def looks_numeric(cell: str) -> bool:
    return bool(_WITH_POINT.fullmatch(cell.strip()) or _WITH_COMMA.fullmatch(cell.strip()))


class Cells:
    """A column as it is read: blocks of plain numbers at once, and other blocks as text."""

    def __init__(self, name: str):
        self.name = name
        self.blocks: list[Block] = []
        self.marked: dict[str, str] = {}  # From the plain blocks, a cell with each decimal mark.

    def add(self, cells: Sequence[str]) -> None:
        text = " ".join(cells)
        # A comma before three digits may part thousands, which only the whole file can settle.
        found = "," in text and "." not in text and _DECIMAL_COMMA.search(text)
        plain = [cell.replace(",", ".") for cell in cells] if found else cells
        try:
            self.blocks.append(np.array([*map(_BLANK.get, plain, plain)], np.float64))
        except ValueError:
            self.blocks.append([cell.strip() for cell in cells])
            return
        if found:
            self.marked.setdefault(",", found[0])
        elif "." in text and "." not in self.marked:
            self.marked["."] = next(cell for cell in cells if "." in cell)

    def spellings(self) -> set[str]:
        texts = {cell for block in self.blocks if isinstance(block, list) for cell in block}
        return {cell for cell in texts if cell.casefold() not in _MISSING}

    def field(self, comma: bool, path: Path | str, lines: Sequence[int]) -> Field:
        grammar = _WITH_COMMA if comma else _WITH_POINT
        spellings = self.spellings()
        numbers = {cell: _number(cell, comma) for cell in spellings if grammar.fullmatch(cell)}
        cells = np.concatenate([_as_numbers(block, numbers) for block in self.blocks])
        if not (words := spellings - numbers.keys()):
            return Field(Column(self.name), cells)

        text = [cell for block in self.blocks for cell in _as_text(block, self.name)]
        wordy = [i for i, cell in enumerate(text) if cell in words]
        with_units = all(map(_WITH_UNIT.fullmatch, words)) and (
            len(words) > 20 or "." in "".join(words)
        )
        if with_units or 2 * len(wordy) < np.count_nonzero(~np.isnan(cells)):
            raise InputError(
                f"{path}, line {lines[wordy[0]]}: the column {self.name!r} holds numbers, but "
                f"this cell is {text[wordy[0]]!r}."
            )
        text = ["" if cell == "?" else _unescaped(cell) for cell in text]
        distinct = len(set(text))
        if distinct > _MOST_CATEGORIES or (distinct > 20 and distinct > 0.9 * len(text)):
            return Field(Column(self.name), np.array(text, object))
        return nominal(self.name, text)


def decimal_comma(columns: Sequence[Cells], path: Path | str) -> bool:
    """Whether the file writes 1,5 for one and a half. One that could mean either is refused."""
    marked = collections.ChainMap(*(column.marked for column in columns))
    point = marked.get(".")
    comma = marked.get(",")
    unsure = None
    for cell in (cell for column in columns for cell in sorted(column.spellings())):
        as_point = _WITH_POINT.fullmatch(cell)
        as_comma = _WITH_COMMA.fullmatch(cell)
        if as_point and as_comma:
            unsure = unsure or (cell if "," in cell else None)
        elif as_point or as_comma:
            point, comma = (point or cell, comma) if as_point else (point, comma or cell)
    if point and comma:
        raise InputError(
            f"{path} writes numbers both as {point!r} and as {comma!r}; save it with one decimal "
            "mark and no thousands separators."
        )
    if unsure and not (point or comma):
        raise InputError(
            f"In {path}, {unsure!r} could hold a decimal comma or a thousands separator; save it "
            "with decimal points and no separators."
        )
    return bool(comma)


def _number(cell: str, comma: bool) -> float:
    cell = cell.replace(".", "").replace(",", ".") if comma else cell.replace(",", "")
    return float(re.sub(r"[\s'’]", "", cell).replace("−", "-"))


def _as_numbers(block: Block, numbers: dict[str, float]) -> NDArray[np.float64]:
    return np.array([numbers.get(c, np.nan) for c in block]) if isinstance(block, list) else block


def _as_text(block: Block, name: str) -> Sequence[str]:
    return block if isinstance(block, list) else Field(Column(name), block).text().tolist()


def _unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell
