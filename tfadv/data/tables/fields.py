"""From the columns of ARFF and CSV files to a data set: the class, identifiers and cleaning."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfadv.data.dataset import Column, Dataset
from tfadv.data.labels import LABEL_COLUMNS, find_label_column, folded, read_labels
from tfadv.errors import InputError, listed
from tfadv.result import Flags, Labels

_IDENTIFIER = re.compile(
    r"(unnamed.*|index|((flow|row|record) ?)?id|time ?stamp|(src|source|dst|destination) ?ip)"
)


@dataclasses.dataclass(frozen=True)
class Field:
    """One column of a file. Its cells are float64 as in `Dataset.x`, or strings for free text."""

    column: Column
    cells: np.ndarray

    @property
    def is_text(self) -> bool:
        return self.cells.dtype == object

    def text(self) -> NDArray[np.object_]:
        """The cells as a file spells them, with "" for a missing one."""
        if self.is_text:
            return self.cells
        if self.column.values is not None:
            codes = np.nan_to_num(self.cells, nan=-1).astype(int)
            return np.array([*self.column.values, ""], object)[codes]
        numbers = [repr(number).removesuffix(".0") for number in self.cells.tolist()]
        return np.where(np.isnan(self.cells), "", np.array(numbers, object))


def nominal(name: str, text: Sequence[str], values: Sequence[str] | None = None) -> Field:
    """A nominal field from its cells' text. Its values are sorted unless they are given."""
    values = tuple(values or sorted(set(text) - {""}))
    codes = {value: float(i) for i, value in enumerate(values)}
    return Field(Column(name, values), np.array([codes.get(cell, np.nan) for cell in text]))


def one_spelling(field: Field, notes: list[str]) -> Field:
    """Join values such as Benign and BENIGN. Single letters stay apart, as an alphabet's do."""
    values = field.column.values or ()
    if len(set(map(folded, values))) == len(values):
        return field
    text = field.text().tolist()
    usual = dict[str, str]()
    spelling = {
        name: usual.setdefault(folded(name), name) if name[1:] else name
        for name, _ in collections.Counter(text).most_common()
    }
    if joined := [name for name in spelling if spelling[name] != name]:
        notes.append(
            f"Read as their commoner spellings in {field.column.name!r}: {listed(joined)}."
        )
    kept = [name for name in values if name not in joined]
    return nominal(field.column.name, [spelling[name] for name in text], kept)


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the later uses of a name as pandas does: "a", "a.1"."""
    seen: collections.Counter[str] = collections.Counter()
    unique = []
    for i, name in enumerate(names):
        name = name or f"Unnamed: {i}"
        unique.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return unique


def join(files: dict[str, list[Field]]) -> list[Field]:
    """The rows of several files, with columns and nominal values matched by name."""
    (first, fields), *_ = files.items()
    named = [{field.column.name: field for field in file} for file in files.values()]
    for source, columns in zip(files, named, strict=True):
        if differing := columns.keys() ^ named[0].keys():
            raise InputError(f"{source} and {first} differ in the columns {listed(differing)}.")
    order = [field.column.name for field in fields]
    for file in files.values():
        file.clear()  # So that each column is freed once it is joined.
    return [_join_column([columns.pop(name) for columns in named]) for name in order]


def _join_column(parts: list[Field]) -> Field:
    if len(parts) == 1:
        return parts[0]
    column = parts[0].column
    if len({(part.column, part.is_text) for part in parts}) == 1:
        return Field(column, np.concatenate([part.cells for part in parts]))
    if not any(part.column.values or part.is_text for part in parts):
        return Field(Column(column.name), np.concatenate([part.cells for part in parts]))
    text = np.concatenate([part.text() for part in parts])
    if any(part.is_text for part in parts):
        return Field(Column(column.name), text)
    declared = [part.column.values or () for part in parts]
    values = [*dict.fromkeys([v for each in declared for v in each] + sorted(set(text) - {""}))]
    if all(list(each) == sorted(each) for each in declared):
        values.sort()
    return nominal(column.name, text.tolist(), values)


def assemble(fields: list[Field], label: str | None, source: str, notes: list[str]) -> Dataset:
    """A data set from a table's fields. `label` names the class column; "" says there is none."""
    header = tuple(field.column.name for field in fields)
    if not fields or not len(fields[0].cells):
        raise InputError(f"{source} has no rows.")
    target = _class_field(fields, label, source)
    y = None
    classes = None
    keep: Flags | slice = slice(None)
    if target is not None:
        fields = [field for field in fields if field is not target]
        y, classes, keep = _labels(target, source, notes)
    aside = {field.column.name: field.text()[keep] for field in fields if _is_aside(field)}
    fields = [field for field in fields if field.column.name not in aside]
    if not fields:
        raise InputError(f"{source} has no column of numbers or categories among {listed(header)}.")
    if aside:
        notes.append(f"Left out as identifiers, dates or free text: {listed(aside)}.")

    x = np.stack([field.cells[keep] for field in fields], axis=1)
    if infinite := np.count_nonzero(np.isinf(x)):
        x[np.isinf(x)] = np.nan
    if missing := np.count_nonzero(np.isnan(x)):
        notes.append(
            f"Cells that are missing: {missing - infinite:,}; infinite: {infinite:,}. The model "
            "gets the column's median for such a number, and attacks leave it alone."
        )
    varies = np.fmax.reduce(x) > np.fmin.reduce(x)
    if len(x) > 1 and not varies.all():
        constant = [f.column.name for f, v in zip(fields, varies, strict=True) if not v]
        notes.append(f"Constant columns: {listed(constant, 8)}.")
    if target and label is None and target.column.name.casefold() not in LABEL_COLUMNS:
        notes.append(f"The class is taken from the last column, {header[-1]!r}; see --label.")
    return Dataset(
        x=x,
        y=y,
        classes=classes,
        kind="table",
        columns=tuple(field.column for field in fields),
        label=None if target is None else target.column.name,
        aside=aside,
        header=header,
        source=source,
        notes=tuple(notes),
    )


def _is_aside(field: Field) -> bool:
    name = re.sub(r"[\s_-]+", " ", field.column.name).casefold()
    return field.is_text or bool(_IDENTIFIER.fullmatch(name))


def _class_field(fields: list[Field], label: str | None, source: str) -> Field | None:
    """The named column; else one called label, class or target; else a nominal last one."""
    named = {field.column.name: field for field in fields}
    if (name := find_label_column(list(named), label, source)) is not None:
        return named[name]
    if label == "":
        return None
    last = fields[-1]
    return last if last.column.values or last.column.name.casefold() == "y" else None


def _labels(
    field: Field, source: str, notes: list[str]
) -> tuple[Labels | None, tuple[str, ...] | None, Flags | slice]:
    """The labels, their names, and which rows have one."""
    if field.is_text:
        field = nominal(field.column.name, field.cells.tolist())
    field = one_spelling(field, notes)
    keep = ~np.isnan(field.cells)
    if not keep.any():
        return None, None, slice(None)
    if not keep.all():
        notes.append(f"Rows left out for having no class: {np.count_nonzero(~keep):,}.")
    names = field.column.values
    if names and set(names) == set(map(str, range(len(names)))):  # {1,0} means the numbers.
        return np.array(names, np.int64)[field.cells[keep].astype(int)], None, keep
    return *read_labels(field.cells[keep], names, source), slice(None) if keep.all() else keep
