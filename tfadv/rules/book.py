"""Rules worked out for one table: what they allow each row, and which rows break them."""

import functools
import graphlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tfadv.data.labels import positions
from tfadv.errors import InputError
from tfadv.result import Flags
from tfadv.rules.allowance import Allowance
from tfadv.rules.amounts import Amount
from tfadv.rules.linear import linear_relations
from tfadv.rules.relations import Relation, parse
from tfadv.utils.arrays import ArrayOrTensor, Floats, module_of

Range = tuple[str, tuple[float, float]]


class Rulebook:
    """Rules by column number, with the arguments of `Rules`. It refuses any that contradict."""

    def __init__(
        self,
        names: Sequence[str],
        *,
        frozen: Sequence[str],
        integer: Sequence[str],
        increase_only: Sequence[str],
        one_hot: Sequence[Sequence[str]],
        ranges: Sequence[Range],
        relations: Sequence[str],
        allow: Sequence[tuple[str, Amount | None]],
        absent: float | None,
        source: str,
    ):
        self.names = names
        self.absent = absent
        self.source = source
        self.key = repr(
            (names, frozen, integer, increase_only, one_hot, ranges, relations, allow, absent)
        )

        def numbers(key: str, named: Sequence[str]) -> list[int]:
            return positions(named, names, f"{key} of {source}", "columns").tolist()

        def flags(key: str, named: Sequence[str]) -> Flags:
            return np.isin(np.arange(len(names)), numbers(key, named))

        self.frozen = flags("frozen", frozen)
        self.integer = flags("integer", integer)
        self.rising = flags("increase_only", increase_only)
        for i in np.flatnonzero(self.frozen & self.rising).tolist():
            self._refuse(f"{names[i]!r} is frozen", "it is increase-only")
        self.low = np.full(len(names), -np.inf)
        self.high = np.full(len(names), np.inf)
        self._why: dict[tuple[int, bool], str] = {}
        for name, (low, high) in ranges:
            self._narrow(numbers("ranges", [name])[0], low, high, f"{name} in [{low:g}, {high:g}]")
        self.groups = [numbers("one_hot", group) for group in one_hot]
        self._add_groups()
        parsed = [relation for text in relations for relation in parse(text, names, source)]
        self.relations = self._in_order([r for r in parsed if not self._as_range(r)])
        self._check_chains()
        self.linear = linear_relations(self.relations, len(names))
        self.allowance = Allowance(names, allow, source) if allow else None
        self.falling = np.zeros(len(names), bool)
        if self.allowance is not None:
            self._allow_only(self.allowance)

    def checks(self, rows: ArrayOrTensor) -> Iterator[tuple[str, list[int], ArrayOrTensor]]:
        """Each rule on a row's values: its text, its columns, and the rows that keep to it."""
        xp = module_of(rows)
        table = [rows[:, i] for i in range(len(self.names))]
        for i in np.flatnonzero(self.integer).tolist():
            yield f"{self.names[i]} is whole", [i], table[i] == xp.floor(table[i])
        for (i, upper), text in self._why.items():
            yield text, [i], table[i] <= self.high[i] if upper else table[i] >= self.low[i]
        for group in self.groups:
            names = ", ".join(self.names[i] for i in group)
            yield f"one of {names}", group, sum(table[i] for i in group) == 1
        for relation in self.relations:
            with np.errstate(all="ignore"):
                holds = relation.holds(table)
            yield relation.text, relation.columns, holds

    def breaches(self, rows: ArrayLike) -> dict[str, Flags]:
        """For each rule that some row breaks, those rows. A rule on an absent cell is waived."""
        rows = self._blanked(np.asarray(rows, float))
        found = dict[str, Flags]()
        for text, columns, holds in self.checks(rows):
            broken = ~holds & ~np.isnan(rows[:, columns]).any(axis=1)
            if broken.any():
                found[text] = broken | found.get(text, False)
        return found

    def allowed(self, rows: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor, ArrayOrTensor]:
        """Which cells may change, and the lowest and highest value of each.

        Where a row does not keep to a rule to begin with, that rule's cells stay as they are. An
        absent cell's marker counts as its value there, so `-1 <= duration` freezes nothing.
        """
        given = rows
        rows = self._blanked(given)
        xp = module_of(rows)
        free = [~xp.isnan(rows[:, i]) & ~self.frozen[i] for i in range(len(self.names))]
        for _, columns, holds in self.checks(given):
            for i in columns:
                free[i] = free[i] & holds
        movable = xp.stack(free, axis=1)
        low = xp.where(self.rising & (rows > self.low), rows, self.low)
        return movable, low, xp.where(self.falling & (rows < self.high), rows, self.high)

    def holds_back(self, rows: Floats, movable: Flags, chosen: Flags) -> Flags:
        """The rows that lose some of their freedom to a rule that they do not keep to.

        That is any of the `movable` cells, or some categories of a `chosen` column. A 0 beside an
        absent cell, as the mean of no values is beside their maximum, had no freedom to lose.
        """
        wanted = movable & ~self.frozen & ~np.isnan(self._blanked(rows))
        is_held = np.zeros(len(rows), bool)
        for _, columns, holds in self.checks(rows):
            cells = rows[:, columns]
            is_filler = (cells == 0) & np.any(cells == self.absent, axis=1, keepdims=True)
            is_held |= ~holds & np.any(wanted[:, columns] & ~is_filler, axis=1)
        for relation in self.relations:
            if chosen[relation.columns].any():
                with np.errstate(all="ignore"):
                    is_held |= ~relation.holds(list(rows.T))
        return is_held

    def keeps(self, values: ArrayOrTensor, start: ArrayOrTensor) -> ArrayOrTensor:
        """Whether each changed row keeps to every rule that its `start` keeps to."""
        pairs = zip(self.checks(values), self.checks(start), strict=True)
        kept = (now | ~before for (*_, now), (*_, before) in pairs)
        return functools.reduce(operator.and_, kept, module_of(start).isfinite(start[:, 0]))

    def valid(self, examples: ArrayLike, rows: ArrayLike) -> Flags:
        """Whether each example is a change of its row that all the rules allow."""
        examples = np.asarray(examples, float)
        rows = np.asarray(rows, float)
        movable, low, high = self.allowed(rows)
        same = (examples == rows) | np.isnan(rows)
        inside = same | (movable & (low <= examples) & (examples <= high))
        return inside.all(axis=1) & self.keeps(np.nan_to_num(examples), np.nan_to_num(rows))

    def _blanked(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        if tuple(rows.shape[1:]) != (len(self.names),):
            raise InputError(
                f"Expected rows of the {len(self.names)} columns in {self.source}, received the "
                f"shape {rows.shape[1:]}."
            )
        xp = module_of(rows)
        return rows if self.absent is None else xp.where(rows == self.absent, np.nan, rows)

    def _refuse(self, *rules: str) -> NoReturn:
        said = " and ".join(dict.fromkeys(rules))
        raise InputError(f"These rules in {self.source} contradict each other: {said}.")

    def _allow_only(self, allowance: Allowance) -> None:
        free = allowance.columns.copy()
        for group in self.groups:
            free[group] = free[group].any()
        for i, amount in allowance.amounts.items():
            name = self.names[i]
            allowed = f"{name!r} may change" + (f" by {amount}" if amount else "")
            if self.frozen[i]:
                self._refuse(allowed, "it is frozen")
            if self.low[i] == self.high[i]:
                self._refuse(allowed, repr(self._why[i, True]))
            if amount and amount.way < 0 and self.rising[i]:
                self._refuse(allowed, "it is increase-only")
            if amount and amount.size < 1 and not amount.is_share and self.integer[i]:
                self._refuse(allowed, "it is an integer")
            for relation in self.relations:
                if relation.equal and i in relation.columns and free[relation.columns].sum() == 1:
                    self._refuse(allowed, f"no other column of {relation.text!r} may")
        self.frozen |= ~free
        self.rising |= allowance.way > 0
        self.falling |= allowance.way < 0

    def _narrow(self, i: int, low: float, high: float, text: str) -> None:
        if low > self.low[i]:
            self.low[i] = low
            self._why[i, False] = text
        if high < self.high[i]:
            self.high[i] = high
            self._why[i, True] = text
        why = [repr(self._why.get((i, upper), text)) for upper in (False, True)]
        if self.low[i] > self.high[i]:
            self._refuse(*why)
        if self.integer[i] and np.ceil(self.low[i]) > self.high[i]:
            self._refuse(*why, f"{self.names[i]!r} is whole")

    def _add_groups(self) -> None:
        members = list(itertools.chain(*self.groups))
        for i in members:
            if members.count(i) > 1:
                self._refuse(f"{self.names[i]!r} is in one_hot twice")
            self.integer[i] = True
            self._narrow(i, 0, 1, f"{self.names[i]} is one-hot")

    def _as_range(self, relation: Relation) -> bool:
        """Take a comparison of one column with a number as a range."""
        for own, other in itertools.permutations((relation.left, relation.right)):
            if own.column is not None and not other.columns:
                edge = float(other.value(()))
                above = own is relation.right
                low = edge if above or relation.equal else -np.inf
                high = edge if not above or relation.equal else np.inf
                self._narrow(own.column, low, high, relation.text)
                return True
        return False

    def _in_order(self, relations: list[Relation]) -> list[Relation]:
        """Smaller columns before larger ones, and a column's definition before its uses."""
        for a, b in itertools.combinations(relations, 2):
            if a.defines is not None and a.defines == b.defines:
                self._refuse(repr(a.text), f"{b.text!r}, which defines the same column")

        def leads(a: Relation, b: Relation) -> bool:
            if a.is_order and b.is_order:
                return a.right.column == b.left.column
            return b.defines is not None and a.defines in b.right.columns

        before = {b: [a for a in relations if leads(a, b)] for b in relations}
        try:
            return list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            self._refuse(*(repr(relation.text) for relation in error.args[1]), "they form a circle")

    def _check_chains(self) -> None:
        """Carry each lower limit up the chains of orders, to find one above an upper limit."""
        floors = {i: (self.low[i], [text]) for (i, upper), text in self._why.items() if not upper}
        for relation in filter(lambda relation: relation.is_order, self.relations):
            small = relation.left.column or 0
            large = relation.right.column or 0
            if small in floors and floors[small][0] > floors.get(large, (-np.inf,))[0]:
                floors[large] = floors[small][0], [*floors[small][1], relation.text]
                if floors[large][0] > self.high[large]:
                    self._refuse(*map(repr, [*floors[large][1], self._why[large, True]]))
