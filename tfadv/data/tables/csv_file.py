"""Read CSV as spreadsheets and flow meters write it."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import clevercsv
import numpy as np

from tfadv.data.tables.cells import Cells, decimal_comma, looks_numeric
from tfadv.data.tables.fields import Field, one_spelling, unique_names
from tfadv.data.text import open_text
from tfadv.errors import InputError, explained

_SAMPLE = 60
_BLOCK = 4096

Row = tuple[int, list[str]]


def read_csv(path: Path, notes: list[str]) -> list[Field]:
    with open_text(path) as file:
        rows = _rows(file, path)
        sample = list(itertools.islice(rows, _SAMPLE))
        if not sample:
            raise InputError(f"{path} has no rows.")
        header, sample = _header(sample, path, notes)
        names = unique_names(header)
        if renamed := [new for old, new in zip(header, names, strict=True) if old and old != new]:
            notes.append(f"Column names used twice in {path.name} became {', '.join(renamed)}.")
        columns = [Cells(name) for name in names]
        body = _body(itertools.chain(sample, rows), header, path, notes)
        lines = []
        while block := list(itertools.islice(body, _BLOCK)):
            lines += [line for line, _ in block]
            transposed = zip(*(row for _, row in block), strict=True)
            for column, cells in zip(columns, transposed, strict=True):
                column.add(cells)
    if not lines:
        raise InputError(f"{path} has a header but no rows.")
    comma = decimal_comma(columns, path)
    fields = [one_spelling(column.field(comma, path, lines), notes) for column in columns]
    unnamed_and_empty = [
        not name and not field.is_text and np.isnan(field.cells).all()
        for name, field in zip(header, fields, strict=True)
    ]
    return [field for field, empty in zip(fields, unnamed_and_empty, strict=True) if not empty]


def _rows(file: TextIO, path: Path) -> Iterator[Row]:
    """The rows that hold anything, with their line numbers."""
    head = list(itertools.islice(file, _SAMPLE))
    lines = [line.rstrip("\r\n")[:2000] for line in head if line.strip()]
    with explained(f"Cannot read {path}"):
        dialect = clevercsv.Detector().detect("\n".join(lines[-20:]), delimiters=list(",;\t|"))
    delimiter = getattr(dialect, "delimiter", "") or ","
    if lines and (hint := re.fullmatch(r"sep=(.)", lines[0])):  # Excel's own first line.
        delimiter = hint[1]
        head[0] = ""
    reader = csv.reader(
        itertools.chain(head, file),
        delimiter=delimiter,
        quotechar=getattr(dialect, "quotechar", "") or '"',
        skipinitialspace=True,
    )
    try:
        yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def _filled(row: Sequence[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def _header(sample: list[Row], path: Path, notes: list[str]) -> tuple[list[str], list[Row]]:
    """The column names, and the rows after them. A title above them is skipped."""
    counts = [sum(bool(cell.strip()) for cell in row) for _, row in sample]
    usual = collections.Counter(reversed(counts)).most_common(1)[0][0]
    start = next(i for i, count in enumerate(counts) if 2 * count > usual)
    if start:
        notes.append(f"Lines skipped above the header of {path.name}: {start}.")
    first = [cell.strip() for cell in sample[start][1]]
    rest = sample[start + 1 :]
    below = [set(cells) for cells in zip(*(row for _, row in rest), strict=False)]
    numeric = [any(map(looks_numeric, cells)) for cells in below]
    like_data = any(numeric) and all(
        not cell or looks_numeric(cell) == is_numeric
        for cell, is_numeric in zip(first, numeric, strict=False)
    )
    counting = first[:-1] == [str(i) for i in range(len(first) - 1)] and len(first) > 3
    if not like_data or counting:
        return first, rest
    notes.append(f"{path.name} has no header, so its columns are numbered from 1.")
    return [str(i + 1) for i in range(_filled(first))], sample[start:]


def _body(rows: Iterator[Row], header: list[str], path: Path, notes: list[str]) -> Iterator[Row]:
    width = len(header)
    repeats = 0
    for line, row in rows:
        if row[0].strip("\ufeff ") == header[0] and [c.strip() for c in row[1:]] == header[1:]:
            repeats += 1
        elif len(row) == width:
            yield line, row
        elif _filled(header) <= len(row) and _filled(row) <= width:
            yield line, (row + [""] * width)[:width]
        else:
            raise InputError(f"{path}, line {line}: expected {width} cells, found {len(row)}.")
    if repeats:
        notes.append(f"Repeated header lines skipped in {path.name}: {repeats:,}.")
