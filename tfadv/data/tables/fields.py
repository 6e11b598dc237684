"""A table's columns as a reader gives them, and those of several files as one table's."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfadv.data.tables.roles import Role, Roles, is_port
from tfadv.errors import InputError, listed
from tfadv.result import Column, Index

WEIGHT = "{weight}"  # The name of the field that holds ARFF's row weights.
_TRUTHS = (("False", "True"), ("false", "true"), ("FALSE", "TRUE"))


@dataclasses.dataclass(frozen=True)
class Field:
    """One column of a file.

    Attributes:
        column: Its name and its nominal values.
        cells: float64 as in `Dataset.x`, or strings for free text.
        guessed: Whether its nominal values are just those that its cells happen to hold.
    """

    column: Column
    cells: np.ndarray
    guessed: bool = False

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def is_text(self) -> bool:
        return self.cells.dtype == object

    @property
    def is_empty(self) -> bool:
        return not self.cells.any() if self.is_text else bool(np.isnan(self.cells).all())

    def text(self) -> NDArray[np.object_]:
        """The cells as a file spells them, with "" for a missing one."""
        if self.is_text:
            return self.cells
        if self.column.values is not None:
            codes = np.nan_to_num(self.cells, nan=-1).astype(int)
            return np.array([*self.column.values, ""], object)[codes]
        numbers = [repr(number).removesuffix(".0") for number in self.cells.tolist()]
        return np.where(np.isnan(self.cells), "", np.array(numbers, object))


def coded(
    name: str, spellings: Sequence[str], which: Index, values: Sequence[str] | None = None
) -> Field:
    """A nominal field from which spelling each cell has. Its values are sorted unless given."""
    present = set(spellings) - {""}
    values = values or next((pair for pair in _TRUTHS if present and present <= set(pair)), None)
    chosen = tuple(values or sorted(present))
    codes = {value: float(i) for i, value in enumerate(chosen)}
    cells = np.array([codes.get(cell, np.nan) for cell in spellings])[which]
    return Field(Column(name, chosen), cells, guessed=values is None)


def nominal(name: str, text: Sequence[str], values: Sequence[str] | None = None) -> Field:
    """The same, from each cell's text."""
    return coded(name, text, np.arange(len(text)), values)


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the later uses of a name as pandas does: "a", "a.1"."""
    names = [name or f"Unnamed: {i}" for i, name in enumerate(names)]
    taken = set(names)
    uses: collections.Counter[str] = collections.Counter()
    unique = []
    for name in names:
        while uses[name] and f"{name}.{uses[name]}" in taken:
            uses[name] += 1
        unique.append(f"{name}.{uses[name]}" if uses[name] else name)
        taken.add(unique[-1])
        uses[name] += 1
    return unique


def join(files: dict[str, list[Field]], roles: Roles, notes: list[str]) -> list[Field]:
    """The rows of several files, with columns and nominal values matched by name.

    A column that only some of them have must be no feature. It is empty in the others' rows.
    """
    named = [{field.name: field for field in file} for file in files.values()]
    counts = [len(file[0].cells) if file else 0 for file in files.values()]
    order = list(dict.fromkeys(name for columns in named for name in columns))
    for file in files.values():
        file.clear()  # So that each column is freed once it is joined.

    def may_lack(name: str) -> bool:
        is_text = any(columns[name].is_text for columns in named if name in columns)
        return is_text or name == WEIGHT or roles.of(name) is Role.ASIDE or is_port(name)

    for source, columns in zip(files, named, strict=True):
        if absent := [name for name in order if name not in columns and not may_lack(name)]:
            raise InputError(
                f"{source} lacks the columns {listed(absent)}, which another file has; see --drop."
            )

    shared = [[name for name in own if all(name in each for each in named)] for own in named]
    if any(names != shared[0] for names in shared):
        notes.append(f"The files order their columns differently, and {next(iter(files))} decides.")

    def parts(name: str) -> list[Field]:
        pairs = zip(named, counts, strict=True)
        return [own.pop(name) if name in own else _blank(name, count) for own, count in pairs]

    return [_join_column(parts(name)) for name in order]


def _blank(name: str, count: int) -> Field:
    return Field(Column(name), np.ones(count) if name == WEIGHT else np.full(count, "", object))


def _join_column(parts: list[Field]) -> Field:
    if len(parts) == 1:
        return parts[0]
    column = parts[0].column
    guessed = any(part.guessed for part in parts)
    if len({(part.column, part.is_text) for part in parts}) == 1:
        return Field(column, np.concatenate([part.cells for part in parts]), guessed)
    if not any(part.column.values or part.is_text for part in parts):
        return Field(Column(column.name), np.concatenate([part.cells for part in parts]))
    text = np.concatenate([part.text() for part in parts])
    if any(part.is_text for part in parts):
        return Field(Column(column.name), text)
    declared = [part.column.values or () for part in parts]
    values = [*dict.fromkeys([v for each in declared for v in each] + sorted(set(text) - {""}))]
    if all(list(each) == sorted(each) for each in declared):
        values.sort()
    return dataclasses.replace(nominal(column.name, text.tolist(), values), guessed=guessed)
