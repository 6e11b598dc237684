"""Write a table's rows back as ARFF or CSV, in its own columns and units."""

import csv
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfadv.data.cells import FORMULA, looks_numeric
from tfadv.data.dataset import Column, Dataset
from tfadv.data.table import Field
from tfadv.errors import InputError

_BLOCK = 4096


def write_table(path: str | Path, data: Dataset, *, append: bool = False) -> None:
    """Write a table as `.arff` or `.csv`, with every digit that is needed to read it back."""
    path = Path(path)
    if data.columns is None or path.suffix not in (".arff", ".csv"):
        raise InputError(f"Expected a table and a name ending in .arff or .csv, received {path}.")
    is_arff = path.suffix == ".arff"
    with path.open("a" if append else "w", encoding="utf-8", newline="") as file:
        for start in range(0, len(data), _BLOCK):
            fields = _fields(data.take(np.arange(start, min(start + _BLOCK, len(data)))))
            rows = zip(*(_spelled(field, is_arff) for field in fields), strict=True)
            if not (append or start):
                if is_arff:
                    file.writelines(["@RELATION table\n", *map(_declared, fields), "@DATA\n"])
                else:
                    csv.writer(file).writerow(as_text(field.column.name) for field in fields)
            if is_arff:
                file.writelines(",".join(row) + "\n" for row in rows)
            else:
                csv.writer(file).writerows(rows)


def write_csv(path: Path, headings: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = itertools.chain([headings], rows)
        csv.writer(file).writerows([as_text(str(cell)) for cell in line] for line in lines)


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet shows and does not run."""
    return f"'{cell}" if FORMULA.match(cell) and not looks_numeric(cell) else cell


def _fields(data: Dataset) -> list[Field]:
    fields = [Field(column, data.x[:, i]) for i, column in enumerate(data.columns or ())]
    fields += [Field(Column(name), cells) for name, cells in data.aside.items()]
    if data.y is not None:
        fields.append(Field(Column(data.label or "class", data.classes), data.y.astype(float)))
    place = {name: i for i, name in enumerate(data.header)}
    return sorted(fields, key=lambda field: place.get(field.column.name, len(place)))


def _spelled(field: Field, is_arff: bool) -> Iterable[str]:
    text = field.text()
    if field.is_text or field.column.values is not None:
        spelling = {cell: (_quoted if is_arff else as_text)(cell) for cell in set(text)}
        return map(spelling.__getitem__, text)
    return np.where(text == "", "?", text) if is_arff else text


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.+-]*", text):
        return text or "?"
    escaped = re.sub(r"['\\]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    return f"'{escaped}'"


def _declared(field: Field) -> str:
    column = field.column
    kind = "STRING" if field.is_text else "INTEGER" if column.integer else "NUMERIC"
    if column.values is not None:
        kind = "{" + ",".join(map(_quoted, column.values)) + "}"
    return f"@ATTRIBUTE {_quoted(column.name)} {kind}\n"
