"""From a table's fields to a data set: the class, the features, and notes on what is odd."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tfadv.data.dataset import Dataset
from tfadv.data.labels import (
    LABEL_COLUMNS,
    are_positions,
    find_label_column,
    folded,
    positions,
    read_labels,
)
from tfadv.data.tables.fields import WEIGHT, Field, nominal
from tfadv.data.tables.roles import Role, Roles
from tfadv.errors import InputError, listed
from tfadv.result import Flags, Labels
from tfadv.utils.arrays import Floats

_SAMPLE = 1024
_MOST_CLASSES = 64  # A column of more values is not taken for a second class column.


def assemble(given: list[Field], roles: Roles, source: str, notes: list[str]) -> Dataset:
    """It empties `given`, to free the cells."""
    weights = next((field.cells for field in given if field.name == WEIGHT), None)
    fields = [field for field in given if field.name != WEIGHT]
    given.clear()
    header = tuple(field.name for field in fields)
    if not fields or not len(fields[0].cells):
        raise InputError(f"{source} has no rows.")
    positions(roles.drop, header, "--drop", "columns")
    target = _class_field(fields, roles, source)
    y = None
    classes = None
    keep: Flags | slice = slice(None)
    if target is not None:
        fields = [field for field in fields if field is not target]
        y, classes, keep = _labels(target, source, notes)
    aside = {f.name: f.text()[keep] for f in fields if f.is_text or roles.of(f.name) is Role.ASIDE}
    fields = [_one_spelling(f, _as_value, notes) for f in fields if f.name not in aside]
    if not fields:
        raise InputError(f"{source} has no column of numbers or categories among {listed(header)}.")
    if unasked := [name for name in aside if not roles.is_dropped(name)]:
        notes.append(f"Left out as identifiers, dates or free text: {listed(unasked)}.")

    count = len(fields[0].cells)
    x = _stacked(fields, keep, notes)
    notes += _alike_values(fields)
    if y is not None:
        notes += _second_labels(fields, x, y)
    if target and roles.label is None and target.name.casefold() not in LABEL_COLUMNS:
        notes.append(f"The class is taken from the last column, {target.name!r}; see --label.")
    if weights is not None:
        notes.append("The rows have weights, and each counts in a rate by its weight.")
    return Dataset(
        x=x,
        y=y,
        classes=classes,
        weights=None if weights is None else weights[keep],
        unlabelled=count - len(x),
        kind="table",
        columns=tuple(field.column for field in fields),
        guessed=tuple(field.name for field in fields if field.guessed),
        label=None if target is None else target.name,
        aside=aside,
        header=header,
        source=source,
        notes=tuple(notes),
    )


def _stacked(fields: list[Field], keep: Flags | slice, notes: list[str]) -> Floats:
    """The rows to keep, with infinity as a missing cell.

    It is stored by columns, and each field is freed once it is copied, so no table is held twice.
    """
    x = np.empty((len(fields[0].cells[keep]), len(fields)), order="F")
    constant = []
    missing = 0
    infinite = 0
    for i, cells in enumerate(x.T):
        cells[:] = fields[i].cells[keep]
        fields[i] = dataclasses.replace(fields[i], cells=cells)
        if not (is_finite := np.isfinite(cells)).all():
            missing += int(np.sum(~is_finite))
            infinite += int(np.isinf(cells).sum())
            cells[~is_finite] = np.nan
        if not np.fmin.reduce(cells) < np.fmax.reduce(cells):
            constant.append(fields[i].name)
    if missing:
        notes.append(
            f"Cells that are missing: {missing - infinite:,}; infinite: {infinite:,}. The model "
            "gets a usual value of the column for such a number, and attacks leave it alone."
        )
    if len(x) > 1 and constant:
        notes.append(f"Constant columns: {listed(constant, 8)}.")
    return x


def _class_field(fields: list[Field], roles: Roles, source: str) -> Field | None:
    """The named column; else one called label, class or target; else a nominal last one."""
    kept = [field for field in fields if not roles.is_dropped(field.name)]
    named = {field.name: field for field in kept if roles.label or not roles.is_known(field.name)}
    if (name := find_label_column(list(named), roles.label, source)) is not None:
        return named[name]
    if roles.label == "" or not kept or kept[-1].name not in named:
        return None
    last = kept[-1]
    return last if last.column.values or last.name.casefold() == "y" else None


def _labels(
    field: Field, source: str, notes: list[str]
) -> tuple[Labels | None, tuple[str, ...] | None, Flags | slice]:
    """The labels, their names, and which rows have one."""
    if field.is_text:
        field = nominal(field.name, field.cells.tolist())
    field = _one_spelling(field, _as_class, notes)
    keep = ~np.isnan(field.cells)
    if not keep.any():
        return None, None, slice(None)
    if not keep.all():
        notes.append(f"Rows left out for having no class: {np.count_nonzero(~keep):,}.")
    names = field.column.values
    if names is not None and are_positions(names):
        names = None
    return *read_labels(field.cells[keep], names, source), slice(None) if keep.all() else keep


def _one_spelling(field: Field, key: Callable[[str], str], notes: list[str]) -> Field:
    """Join the values of one `key`, unless they are declared apart."""
    values = field.column.values or ()
    if not field.guessed or len(set(map(key, values))) == len(values):
        return field
    text = field.text().tolist()
    usual = dict[str, str]()
    names = [name for name, _ in collections.Counter(text).most_common()]
    spelling = {name: name and usual.setdefault(key(name), name) for name in names}
    joined = [name for name in spelling if spelling[name] != name]
    notes.append(f"Read as their commoner spellings in {field.name!r}: {listed(joined)}.")
    return nominal(field.name, [spelling[name] for name in text])


def _as_class(name: str) -> str:
    """Benign is BENIGN. Single letters stay apart, as an alphabet's do."""
    return folded(name) if name[1:] else name


def _as_value(name: str) -> str:
    """TCP is tcp. But MB is not Mb, nor is MBps Mbps."""
    is_word = sum(map(str.isalpha, name)) > 2
    is_in_one_case = name in (name.lower(), name.upper(), name.title())
    return folded(name) if is_word and is_in_one_case else name


def _alike_values(fields: Sequence[Field]) -> list[str]:
    notes = []
    for field in fields:
        values = field.column.values if field.guessed else None
        counts = collections.Counter(map(folded, values or ()))
        if alike := [value for value in values or () if counts[folded(value)] > 1]:
            notes.append(f"Values of {field.name!r} that are nearly alike: {listed(alike)}.")
    return notes


def _second_labels(fields: Sequence[Field], x: Floats, y: Labels) -> list[str]:
    """A note on the features that are the class by another name, or a finer or coarser one."""

    def gives_away(cells: Floats, labels: Labels, is_nominal: bool) -> bool:
        values, codes = np.unique(cells, return_inverse=True)
        most = len(cells) if is_nominal else min(len(cells) // 10, _MOST_CLASSES)
        classes, numbers = np.unique(labels, return_inverse=True)
        if not (1 < len(values) <= most and len(classes) > 1):
            return False
        pairs = len(np.unique(codes * len(classes) + numbers))
        return pairs == max(len(values), len(classes))

    some = slice(None, None, max(len(y) // _SAMPLE, 1))
    found = [
        field.name
        for i, field in enumerate(fields)
        if field.name.casefold() in LABEL_COLUMNS
        or all(gives_away(x[rows, i], y[rows], bool(field.column.values)) for rows in (some, ...))
    ]
    if not found:
        return []
    return [f"These features give the class away: {listed(found)}. If one is a label, --drop it."]
