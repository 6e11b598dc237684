"""From a column's text to numbers, categories or free text."""

import array
import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfadv.data.tables import spelling
from tfadv.data.tables.arrow import as_floats
from tfadv.data.tables.fields import Field, coded
from tfadv.data.tables.roles import Role
from tfadv.errors import InputError
from tfadv.result import Column, Index

_MOST_CATEGORIES = 256
# A number with a unit, or a negative one as accounts write it.
_WITH_UNIT = re.compile(
    r"[-+]?[$€£][\d.,]+|[-+]?[\d.,]+(\s?[%$€£]|\s[A-Za-zµ/]{1,6})|\([\d.,]+\)|[\d.,]+-"
)
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = re.compile(rf"{_BYTE}(\.{_BYTE}){{3}}(:\d+)?")
_CODE = r"^\s*(0\d+|\d{17,})\s*$"  # As a float64, it would lose a leading zero or its last digits.
_MISSING = "^(" + "|".join(map(re.escape, spelling.MISSING)) + ")$"
# A comma before three digits may part thousands, which only the whole file can settle.
_DECIMAL_COMMA = r"^-?\d+,(\d\d?|\d{4,})$"


class Cells:
    """A column as it is read. A block of plain numbers is converted at once, to save memory.

    With `as_text`, no block is.
    """

    def __init__(self, name: str, role: Role, as_text: bool = False):
        self.name = name
        self.role = role
        self.marks: dict[str, str] = {}  # From the plain blocks, a cell with each decimal mark.
        self._as_text = as_text or role in (Role.ASIDE, Role.CATEGORIES)
        self._numbers = array.array("d")
        self._texts: list[tuple[int, pa.StringArray]] = []  # The other blocks, by their first row.
        self._was_plain = False

    def add(self, cells: pa.StringArray) -> None:
        if not self._numbers and self.role is Role.OPEN:
            self._as_text |= bool(pc.match_substring_regex(cells[:256], _CODE).true_count)
        # Converting words fails slowly, so a few cells go first.
        may_be_plain = not self._as_text and (self._was_plain or _start_as_numbers(cells))
        numbers = self._plain(cells) if may_be_plain else None
        self._was_plain = numbers is not None
        if numbers is None:
            self._texts.append((len(self._numbers), cells))
            numbers = np.full(len(cells), np.nan)
        self._numbers.frombytes(numbers.view(np.uint8).data)

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Whether the column is one of numbers, perhaps with a stray word among them."""
        if self.role is Role.ASIDE or (self.role is Role.OPEN and self._identifies):
            return False
        if self.role is Role.CATEGORIES:
            return all(spelling.looks_numeric(cell) for cell in self._text[0] if cell)
        return not self._words or self._has_units or self._has_stray_words

    @property
    def lost_its_text(self) -> bool:
        """Whether it must be read again `as_text`, since some blocks were taken for numbers."""
        return not self.holds_numbers and len(self._text[1]) < len(self._numbers)

    def spelled_numbers(self) -> list[str]:
        """The numbers that are not plain."""
        return [cell for cell in self._filled if cell not in self._words]

    def field(self, comma: bool, source: object, lines: Sequence[int] | Index) -> Field:
        spellings, codes = self._text
        if not self.holds_numbers:
            return self._text_field()
        rows = np.concatenate([[], *(np.arange(len(t)) + start for start, t in self._texts)])
        rows = rows.astype(np.intp)
        if self._words:
            first = np.array([cell in self._words for cell in spellings])[codes].argmax()
            raise InputError(
                f"{source}, line {lines[rows[first]]}: the column {self.name!r} holds numbers, but "
                f"this cell is {spellings[codes[first]]!r}. Mend it, or --drop the column."
            )
        values = {cell: spelling.number(cell, comma) for cell in self._filled}
        cells = np.frombuffer(self._numbers)
        cells[rows] = np.array([values.get(cell, np.nan) for cell in spellings])[codes]
        return Field(Column(self.name), cells)

    def _text_field(self) -> Field:
        spellings, codes = self._text
        text = [cell.removeprefix(_MARKED) for cell in spellings]
        distinct = len(set(text))
        is_free = distinct > _MOST_CATEGORIES or (distinct > 20 and distinct > 0.9 * len(codes))
        if self.role is Role.ASIDE or (self.role is Role.OPEN and (is_free or self._identifies)):
            return Field(Column(self.name), np.array(text, object)[codes])
        return coded(self.name, text, codes)

    def _plain(self, cells: pa.StringArray) -> NDArray[np.float64] | None:
        text = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        has_comma = b"," in text
        if b" " in text:
            cells = pc.utf8_trim_whitespace(cells)
        if has_comma and "," not in self.marks:
            self._mark(",", cells, _DECIMAL_COMMA)
        if has_comma and (b"." in text or "," not in self.marks):
            return None
        plain = pc.replace_substring(cells, ",", ".") if has_comma else cells
        if (numbers := as_floats(plain)) is None:
            is_missing = pc.match_substring_regex(plain, _MISSING, ignore_case=True)
            numbers = as_floats(pc.if_else(is_missing, pa.nulls(len(plain), pa.string()), plain))
        if numbers is not None and "." not in self.marks and b"." in text:
            self._mark(".", cells, r"\.")
        return numbers

    def _mark(self, mark: str, cells: pa.StringArray, pattern: str) -> None:
        if len(found := cells.filter(pc.match_substring_regex(cells, pattern))):
            self.marks[mark] = found[0].as_py()

    @functools.cached_property
    def _text(self) -> tuple[list[str], Index]:
        """The spellings in the blocks that are not plain, and which one each cell has."""
        if not self._texts:
            return [], np.zeros(0, np.intp)
        cells = pa.chunked_array([text for _, text in self._texts]).cast(pa.large_string())
        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        spellings = [_spelled(cell or "") for cell in encoded.dictionary.to_pylist()]
        return spellings, np.from_dlpack(encoded.indices).astype(np.intp)

    @functools.cached_property
    def _filled(self) -> list[str]:
        return [cell for cell in self._text[0] if not spelling.is_missing(cell)]

    @functools.cached_property
    def _words(self) -> set[str]:
        """A hexadecimal cell is a number among decimal ones, and so is a dash a missing one."""
        words = {cell for cell in self._filled if not spelling.looks_numeric(cell)}
        if self._texts and len(words) == len(self._filled) and not self._plain_count:
            return words | ({"-"} & set(self._text[0]))
        return {word for word in words if not spelling.HEXADECIMAL.fullmatch(word)}

    @functools.cached_property
    def _plain_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(np.frombuffer(self._numbers))))

    @property
    def _has_units(self) -> bool:
        words = self._words
        return all(map(_WITH_UNIT.fullmatch, words)) and (len(words) > 20 or "." in "".join(words))

    @property
    def _has_stray_words(self) -> bool:
        numbers = self._plain_count + self._count(set(self._filled) - self._words)
        return 2 * self._count(self._words) < numbers

    @functools.cached_property
    def _identifies(self) -> bool:
        """Whether it holds IP addresses, or codes of digits that are no quantities."""
        some = self._filled[:256]
        if not some or self._plain_count:
            return False
        if 2 * sum(bool(_ADDRESS.fullmatch(cell)) for cell in some) > len(some):
            return True
        if not all(map(str.isdigit, some)):
            return False
        is_distinct = len(self._filled) > max(0.9 * len(self._numbers), 1)
        is_padded = any(cell[0] == "0" and len(cell) > 2 for cell in some)
        return 2 * sum(len(cell) > 16 for cell in some) > len(some) or (is_distinct and is_padded)

    def _count(self, wanted: set[str]) -> int:
        spellings, codes = self._text
        return int(np.array([cell in wanted for cell in spellings], bool)[codes].sum())


_MARKED = "\0"  # Starts a spelling that an apostrophe marks as text, so that it is no number.


def _start_as_numbers(cells: pa.StringArray) -> bool:
    first = [spelling.unescaped(cell or "") for cell in cells[:4].to_pylist()]
    return all(spelling.looks_numeric(cell) or spelling.is_missing(cell) for cell in first)


def _spelled(cell: str) -> str:
    text = spelling.unescaped(cell)
    return _MARKED + text if cell.lstrip() == f"'{text}" else text


def decimal_comma(columns: Sequence[Cells], source: object) -> bool:
    """Whether the file writes 1,5 for one and a half. One that could mean either is refused."""
    marks: dict[str, str] = {}
    unsure = None
    for column in (column for column in columns if column.holds_numbers):
        marks = column.marks | marks
        for cell in column.spelled_numbers():
            as_point = spelling.WITH_POINT.fullmatch(cell)
            as_comma = spelling.WITH_COMMA.fullmatch(cell)
            if as_point and as_comma:
                unsure = unsure or (cell if "," in cell else None)
            elif as_point or as_comma:
                marks.setdefault("." if as_point else ",", cell)
    if len(marks) > 1:
        raise InputError(
            f"{source} writes numbers both as {marks['.']!r} and as {marks[',']!r}; save it with "
            "one decimal mark and no thousands separators."
        )
    if unsure and not marks:
        raise InputError(
            f"In {source}, {unsure!r} could hold a decimal comma or a thousands separator; save it "
            "with decimal points and no separators."
        )
    return "," in marks
