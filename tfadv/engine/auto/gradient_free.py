"""The searches that need no gradient."""

import numpy as np
import tensorflow as tf

from tfadv.attacks import Auto, Square
from tfadv.attacks.base import State, Task
from tfadv.attacks.columns import Columns
from tfadv.engine.auto.trials import Ends, Trials, best_of_each
from tfadv.result import Flags, Index
from tfadv.utils.arrays import Features, Floats

_FEW_VALUES = 128
_CHAINS = 32
_ROUNDS = 4
_FINE = 0.1  # Square's first share of the sample, near a point that is good already.


class GradientFree:
    """Square and the search by columns."""

    def __init__(self, trials: Trials, auto: Auto):
        self.trials = trials
        self.queries = auto.queries

    @property
    def covers_every_value(self) -> bool:
        """Whether the queries are enough to try each value at both ends."""
        return 2 * self.trials.width <= self.queries

    def from_scratch(self, index: Index, budget: Floats) -> Flags:
        """For samples with no gradient to trust. Returns those whose margin ever rose."""
        rose = np.ones(len(index), bool)
        if not len(index):
            return rose
        none = np.zeros_like(self.trials.region.origin[index])
        clean = self._run(Square(steps=1), index, budget, none, steps=self.queries)
        margin = clean.margin.copy()
        if self.covers_every_value:
            margin = self.by_columns(index, budget, none)
        if len(left := self._unbroken(index, budget)):
            ends = self._run(Square(steps=self.queries), index[left], budget[left], None)
            margin[left] = np.maximum(margin[left], ends.margin)
        return margin > clean.margin

    def by_columns(self, index: Index, budget: Floats, start: Features) -> Features:
        """Returns the margins."""
        return self._run(Columns(steps=self.queries), index, budget, start).margin

    def wander(self, index: Index, budget: Floats, start: Features) -> None:
        """For a margin that moves in jumps. Over many values, those average out."""
        if self.trials.width <= _FEW_VALUES and len(left := self._unbroken(index, budget)):
            attack = Columns(steps=self.queries, wanders=True)
            self._run(attack, index[left], budget[left], start[left])

    def polish(self, index: Index, budget: Floats, best: Features) -> None:
        """Spend Square's queries near each sample's best point.

        Few samples get here, so each fills the batch with chains, and the best chain goes on.
        """
        attack = Square(steps=max(self.queries // (_CHAINS * _ROUNDS), 1) + 1, share=_FINE)
        best = best.copy()
        for number in range(_ROUNDS):
            left = self._unbroken(index, budget)
            if not len(left):
                return
            which = np.repeat(left, _CHAINS)
            draw = np.resize(np.arange(_CHAINS), len(which)) + number * _CHAINS
            ends = self._run(attack, index[which], budget[which], best[which], draw)
            best[left] = ends.best[best_of_each(which, ends.margin)]

    def _unbroken(self, index: Index, budget: Floats) -> Index:
        return np.flatnonzero(~self.trials.result.succeeds_within(budget, index))

    def _run(
        self,
        attack: Square | Columns,
        index: Index,
        budget: Floats,
        first: Features | None,
        draw: Index | int = 0,
        steps: int | None = None,
    ) -> Ends:
        def start(task: Task, part: slice) -> State:
            if first is None:
                return attack.init(task)
            return attack.resume(task, tf.constant(first[part]))

        return self.trials.run(
            attack,
            self.trials.runner.tuned,
            index,
            budget,
            draw,
            start,
            steps=steps or attack.steps,
            name=attack.name,
        )
