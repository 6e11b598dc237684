"""Write a table's rows back as ARFF or CSV, in its own columns and units."""

import collections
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
from tfadv.data.tables.spelling import escaped, is_missing, looks_numeric
from tfadv.errors import InputError

_BLOCK = 4096


def write_table(path: str | Path, data: Dataset, *, append: bool = False) -> None:
    """Write a table as `.arff` or `.csv`, with every digit that is needed to read it back."""
    path = Path(path)
    if data.columns is None or path.suffix not in (".arff", ".csv"):
        raise InputError(f"Expected a table and a name ending in .arff or .csv, received {path}.")
    is_arff = path.suffix == ".arff"
    if data.weights is not None and not is_arff:
        raise InputError(f"A CSV holds no row weights; write {path.with_suffix('.arff')}.")
    fields = _fields(data)
    runs = [list(run) for _, run in itertools.groupby(fields, _holds_words)]
    words = {f.name: _spelled(f, is_arff) for f in fields if _holds_words(f)}
    # A row of nothing but empty cells would be skipped.
    blank = b"?" if is_arff or data.y is None else b""
    end = b"\n" if is_arff else b"\r\n"
    with path.open("ab" if append else "wb") as file:
        if not append:
            file.write((_arff_header if is_arff else _csv_header)(fields).encode())
        for start in range(0, len(data), _BLOCK):
            rows = slice(start, start + _BLOCK)
            parts: list[Iterable[bytes]] = []
            for run in runs:
                if _holds_words(run[0]):
                    parts += [words[field.name][rows].tolist() for field in run]
                else:
                    parts.append(_numbers(run, rows, blank))
            if data.weights is not None:
                parts.append(b"{%r}" % weight for weight in data.weights[rows].tolist())
            file.write(end.join(map(b",".join, zip(*parts, strict=True))))
            file.write(end)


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


def _numbers(fields: list[Field], rows: slice, blank: bytes) -> list[bytes]:
    """Each row's cells. orjson writes the same shortest digits as `repr`, many times as fast."""
    numbers = np.stack([field.cells[rows] for field in fields], axis=1, dtype=float)
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    text = text.replace(b".0,", b",").replace(b".0]", b"]").replace(b"null", blank)
    return text[2:-2].split(b"],[")


def _spelled(field: Field, is_arff: bool) -> np.ndarray:
    """Each cell's bytes, for a column of words."""
    text = field.text().tolist()
    counts = collections.Counter(text)
    if is_arff:
        spelling = {cell: _quoted(cell) for cell in counts}
    else:
        mark = not field.is_text and _would_pass_for_numbers(counts)
        spelling = {cell: _in_csv(escaped(cell, mark)) for cell in counts}
    encoded = {cell: spelled.encode() for cell, spelled in spelling.items()}
    return np.array(list(map(encoded.__getitem__, text)), object)


def _would_pass_for_numbers(counts: Mapping[str, int]) -> bool:
    """Whether a reader would take these categories for numbers with some stray words."""
    numbers = sum(count for cell, count in counts.items() if looks_numeric(cell))
    others = {cell: count for cell, count in counts.items() if cell and not looks_numeric(cell)}
    words = sum(count for cell, count in others.items() if not is_missing(cell))
    return bool(others) and 2 * words < numbers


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
