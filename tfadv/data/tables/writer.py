"""Write a table's rows back as ARFF or CSV, in its own columns and units."""

import csv
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import orjson

from tfadv.data.dataset import Column, Dataset
from tfadv.data.labels import LABEL_COLUMNS
from tfadv.data.tables.fields import Field
from tfadv.data.tables.spelling import HEXADECIMAL, escaped, is_missing, looks_numeric
from tfadv.errors import InputError
from tfadv.result import Index

_BLOCK = 1024


def write_table(path: str | Path, data: Dataset, *, append: bool = False) -> None:
    """Write a table as `.arff` or `.csv`, with every digit that is needed to read it back."""
    path = Path(path)
    text = TableText(data, path)
    with path.open("ab" if append else "wb") as file:
        file.write(b"" if append else text.header())
        for start in range(0, len(data), _BLOCK):
            rows = np.arange(start, min(start + _BLOCK, len(data)))
            file.write(b"".join(text.lines(data.x[rows], rows)))


class TableText:
    """Spells a table's rows for the file `path`, or other values in their place."""

    def __init__(self, data: Dataset, path: Path):
        if data.columns is None or path.suffix not in (".arff", ".csv"):
            raise InputError(f"Expected a table and a name ending in .arff or .csv: {path}.")
        self._is_arff = path.suffix == ".arff"
        if data.weights is not None and not self._is_arff:
            raise InputError(f"A CSV holds no row weights; write {path.with_suffix('.arff')}.")
        self._weights = data.weights
        self._fields = _fields(data)
        self._place = {column.name: i for i, column in enumerate(data.columns)}
        self._words = {f.name: _spelled(f, self._is_arff) for f in self._fields if _holds_words(f)}
        # A row of nothing but empty cells would be skipped.
        self._blank = b"?" if self._is_arff or data.y is None else b""

    def header(self) -> bytes:
        return (_arff_header if self._is_arff else _csv_header)(self._fields).encode()

    def lines(self, x: np.ndarray, rows: Index) -> list[bytes]:
        """The lines of `rows`, with the features `x`."""
        parts: list[Iterable[bytes]] = []
        for is_words, run in itertools.groupby(self._fields, _holds_words):
            cells = [(field, self._cells(field, x, rows)) for field in run]
            if is_words:
                parts += [self._word_cells(field, own, rows) for field, own in cells]
            else:
                parts.append(_numbers([own for _, own in cells], self._blank))
        if self._weights is not None:
            parts.append(b"{%r}" % weight for weight in self._weights[rows].tolist())
        line = b",".join([b"%b"] * len(parts)) + (b"\n" if self._is_arff else b"\r\n")
        return list(map(line.__mod__, zip(*parts, strict=True)))

    def _cells(self, field: Field, x: np.ndarray, rows: Index) -> np.ndarray:
        return x[:, self._place[field.name]] if field.name in self._place else field.cells[rows]

    def _word_cells(self, field: Field, cells: np.ndarray, rows: Index) -> list[bytes]:
        which = rows if field.is_text else np.nan_to_num(cells, nan=-1).astype(int)
        return self._words[field.name][which].tolist()


def write_csv(path: Path, headings: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = itertools.chain([headings], rows)
        csv.writer(file).writerows([escaped(str(cell)) for cell in line] for line in lines)


def _fields(data: Dataset) -> list[Field]:
    fields = [Field(column, data.x[:, i]) for i, column in enumerate(data.columns or ())]
    fields += [Field(Column(name), cells) for name, cells in data.aside.items()]
    if data.y is not None:
        fields.append(Field(Column(data.label or "class", data.classes), data.y.astype(float)))
    place = {name: i for i, name in enumerate(data.header)}
    return sorted(fields, key=lambda field: place.get(field.column.name, len(place)))


def _holds_words(field: Field) -> bool:
    return field.is_text or field.column.values is not None


def _numbers(columns: list[np.ndarray], blank: bytes) -> list[bytes]:
    """Each row's cells. orjson writes the same shortest digits as `repr`, many times as fast."""
    numbers = np.array(columns, float).T.copy()
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    # Python finds one byte many times as fast as several, so each search is for one.
    if np.any(numbers == np.rint(numbers)):
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    if b"n" in text:
        text = text.replace(b"n", blank).replace(b"u", b"").replace(b"l", b"")
    return [row[2:] for row in text.split(b"]")[:-2]]


def _spelled(field: Field, is_arff: bool) -> np.ndarray:
    """The bytes of each cell of free text; or of each nominal value, and then of a missing one."""
    text = field.cells.tolist() if field.is_text else [*(field.column.values or ()), ""]
    mark = False
    if not (field.is_text or is_arff):
        codes = np.nan_to_num(field.cells, nan=len(text) - 1).astype(int)
        counts = np.bincount(codes, minlength=len(text)).tolist()
        mark = _would_pass_for_numbers({c: n for c, n in zip(text, counts, strict=True) if n})
    spelled = {
        c: (_quoted(c) if is_arff else _in_csv(escaped(c, mark))).encode() for c in set(text)
    }
    return np.array(list(map(spelled.__getitem__, text)), object)


def _would_pass_for_numbers(counts: Mapping[str, int]) -> bool:
    """Whether a reader would take these categories for numbers with some stray words."""
    filled = {cell: count for cell, count in counts.items() if not is_missing(cell)}
    numbers = sum(n for c, n in filled.items() if looks_numeric(c) or HEXADECIMAL.fullmatch(c))
    has_others = not all(looks_numeric(cell) for cell in counts if cell)
    return has_others and 2 * (sum(filled.values()) - numbers) < numbers


def _in_csv(cell: str) -> str:
    """Any usual separator is quoted, so that a reader cannot take it for the file's."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;|"\t\r\n]', cell) else cell


def _csv_header(fields: list[Field]) -> str:
    """Names that are all numbers are marked as text, or they would be read as a row."""
    is_plain = any(field.name.casefold() in LABEL_COLUMNS for field in fields)
    return ",".join(_in_csv(escaped(field.name, not is_plain)) for field in fields) + "\r\n"


def _arff_header(fields: list[Field]) -> str:
    return "".join(["@RELATION table\n", *map(_declared, fields), "@DATA\n"])


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.+-]*", text):
        return text or "?"
    inner = re.sub(r"['\\]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    return f"'{inner}'"


def _declared(field: Field) -> str:
    column = field.column
    kind = "STRING" if field.is_text else "INTEGER" if column.integer else "NUMERIC"
    if column.values is not None:
        kind = "{" + ",".join(map(_quoted, column.values)) + "}"
    return f"@ATTRIBUTE {_quoted(column.name)} {kind}\n"
