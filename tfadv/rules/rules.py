"""Rules as users write them, in Python or in a TOML file."""

import dataclasses
import functools
import math
import numbers
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfadv.data.labels import find
from tfadv.data.loading import load
from tfadv.data.text import open_text
from tfadv.errors import InputError, explained, listed
from tfadv.rules.amounts import Amount, read_allowed
from tfadv.rules.book import Range, Rulebook
from tfadv.rules.drafting import draft
from tfadv.rules.relations import names_in

_LARGEST_FILE = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What makes a row feasible, in the table's own units.

    Args:
        frozen: Columns that never change.
        integer: Columns of integers.
        increase_only: Columns that never fall.
        one_hot: Groups of 0-or-1 columns, of which exactly one is 1.
        ranges: A column's lowest and highest value. Either may be infinite.
        relations: Comparisons by <=, >= or ==, of columns, numbers and + - * /. A name that
            looks like a number goes in backticks.
        allow: The only columns that change, each with how far: a number in its own units, a share
            of its value such as "10%", either with + or - for one way, or True for the budget's
            usual unit. A list such as ["service", "bytes=10%"] serves too. A nominal column or a
            one-hot group may take any category.
        absent: The number that stands for no value, such as -1. Such a cell never changes.
        columns: The name of each column, for rows that are a plain array.
        optional: Whether a rule is left out where the table lacks one of its columns.
        source: Where the rules came from, for messages.

    >>> rules = Rules(relations=["low <= high"], columns=["low", "high"])
    >>> rules.book.breaches([[1, 2], [3, 2]])
    {'low <= high': array([False,  True])}
    """

    frozen: Sequence[str] = ()
    integer: Sequence[str] = ()
    increase_only: Sequence[str] = ()
    one_hot: Sequence[Sequence[str]] = ()
    ranges: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    relations: Sequence[str] = ()
    allow: Mapping[str, object] | Sequence[str] | None = None
    absent: float | None = None
    columns: Sequence[str] | None = None
    optional: bool = False
    source: str = dataclasses.field(default="the rules", compare=False)

    def __post_init__(self) -> None:
        self._tidied()

    @classmethod
    def load(cls, path: str | Path) -> Rules:
        """Read a TOML file, or the shipped nsl-kdd, cicflowmeter, moore, iscx-tor or iscx-vpn."""
        shipped = {file.stem: file for file in Path(__file__).parent.glob("*.toml")}
        file = Path(path) if os.path.isfile(path) else shipped.get(str(path).lower())
        if file is None:
            raise InputError(
                f"There are no rules at {str(path)[:200]}; tfadv has {listed(sorted(shipped))}."
            )
        if file.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is larger than the 1 MB that rules may take.")
        with explained(f"Cannot read {path}"), open_text(file, None) as text:
            given = tomllib.loads("\n".join(text.read().splitlines()))
        known = [field.name for field in dataclasses.fields(cls)][:-1]
        settings: dict[str, Any] = {}
        for key, value in given.items():
            if (name := key.lower().replace("-", "_")) not in known or name in settings:
                raise InputError(
                    f"Expected each of {listed(known)} once at most in {path}: {key!r}."
                )
            settings[name] = value
        if not settings:
            raise InputError(f"{path} holds no rules.")
        return cls(**settings, source=str(path))

    @staticmethod
    def draft(data: object, **reading: Any) -> str:
        """The text of a rules file, from what holds on every row of a table, for you to edit."""
        return draft(load(data, **reading))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "book"}

    def over(self, columns: Sequence[str] | None) -> Rules:
        """The same rules for a table with these columns; a plain array has none."""
        rules = dataclasses.replace(self, columns=self.columns if columns is None else columns)
        return rules._applying() if self.optional and rules.columns is not None else rules

    @property
    def allowed(self) -> tuple[tuple[str, Amount | None], ...]:
        """Each allowed column with any amount; nothing where all may change."""
        return () if self.allow is None else read_allowed(self.allow, self.source)

    @functools.cached_property
    def book(self) -> Rulebook:
        """The rules by column number, checked against each other."""
        if self.columns is None:
            raise InputError(f"The rows have no column names; give `columns` in {self.source}.")
        return Rulebook(self._names("columns", self.columns), **self._tidied())

    def _applying(self) -> Rules:
        """Without the rules on columns that the table lacks."""
        columns = self._names("columns", self.columns)
        own = self._tidied()

        def has(name: str) -> bool:
            return bool(find([name], columns)[0] >= 0)

        def can_be_read(relation: str) -> bool:
            return all(map(has, names_in(relation, columns)))

        kept: dict[str, Any] = {
            **{key: list(filter(has, own[key])) for key in ("frozen", "integer", "increase_only")},
            "one_hot": [group for group in own["one_hot"] if all(map(has, group))],
            "ranges": {name: ends for name, ends in own["ranges"] if has(name)},
            "relations": list(filter(can_be_read, own["relations"])),
        }
        if not (any(kept.values()) or self.allow):
            raise InputError(f"No rule of {self.source} is about the columns {listed(columns)}.")
        return dataclasses.replace(self, **kept, optional=False)

    def _tidied(self) -> dict[str, Any]:
        """The rules in one spelling, once their forms are checked."""
        groups = _list(self.one_hot)
        if not all(isinstance(group, list | tuple) for group in groups):
            raise InputError(f"Expected one_hot in {self.source} to be a list of lists of columns.")
        if not isinstance(self.absent, numbers.Real | None):
            raise InputError(f"Expected absent in {self.source} to be a number: {self.absent!r}.")
        if self.allow is not None and not self.allowed:
            raise InputError(f"Expected allow in {self.source} to name at least one column.")
        ranges = self.ranges.items() if isinstance(self.ranges, Mapping) else _list(self.ranges)
        return {
            "frozen": self._names("frozen", self.frozen),
            "integer": self._names("integer", self.integer),
            "increase_only": self._names("increase_only", self.increase_only),
            "one_hot": tuple(self._names("one_hot", group) for group in groups),
            "ranges": tuple(map(self._range, ranges)),
            "relations": self._names("relations", self.relations),
            "allow": self.allowed,
            "absent": self.absent,
            "source": self.source,
        }

    def _names(self, key: str, value: object) -> tuple[str, ...]:
        if not all(type(name) is int or isinstance(name, str) for name in _list(value)):
            raise InputError(f"Expected {key} in {self.source} to be a list of text: {value!r}.")
        return tuple(str(name).strip() for name in _list(value))

    def _range(self, item: object) -> Range:
        match item:
            case (name, (numbers.Real() as low, numbers.Real() as high)):
                if not (math.isnan(low) or math.isnan(high)):
                    return str(name).strip(), (float(low), float(high))
        raise InputError(
            f"Expected each range in {self.source} as name = [lowest, highest], received {item!r}. "
            "Quote a name that holds a full stop, and put [ranges] after the other keys."
        )


def _list(value: object) -> list[object]:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
