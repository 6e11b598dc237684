"""Write a table's rows back as ARFF or CSV, in its own columns and units."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import orjson

from tfadv.data.dataset import Column, Dataset
from tfadv.data.tables.cells import FORMULA, looks_numeric
from tfadv.data.tables.fields import Field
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
            if not (append or start):
                if is_arff:
                    file.writelines(["@RELATION table\n", *map(_declared, fields), "@DATA\n"])
                else:
                    csv.writer(file).writerow(as_text(field.column.name) for field in fields)
            end = "\n" if is_arff else "\r\n"
            file.write(end.join(map(",".join, zip(*_spelled(fields, is_arff), strict=True))) + end)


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


def _spelled(fields: list[Field], is_arff: bool) -> Iterator[Iterable[str]]:
    """Each row's text for a column of words, or for a run of columns of numbers."""
    for words, run in itertools.groupby(fields, lambda f: f.is_text or f.column.values is not None):
        if words:
            for text in map(Field.text, run):
                spelling = {cell: (_quoted if is_arff else _in_csv)(cell) for cell in set(text)}
                yield map(spelling.__getitem__, text)
            continue
        # orjson writes the same shortest digits as `repr`, many times as fast.
        numbers = np.ascontiguousarray(np.array([field.cells for field in run], float).T)
        rows = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        rows = rows.replace(".0,", ",").replace(".0]", "]").replace("null", "?" * is_arff)
        yield rows[2:-2].split("],[")


def _in_csv(text: str) -> str:
    csv.writer(line := io.StringIO()).writerow([as_text(text), ""])
    return line.getvalue().removesuffix(",\r\n")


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
