"""The searches that need no gradient."""

import numpy as np
import tensorflow as tf

from tfadv.attacks import CGBA, Auto, RayS, Square
from tfadv.attacks.base import State, Task
from tfadv.attacks.columns import Columns
from tfadv.engine.auto.trials import Ends, Trials, best_of_each
from tfadv.result import Flags, Index
from tfadv.utils.arrays import Features, Floats

_FEW_VALUES = 128
_QUERIES_A_VALUE = 200
_CHAINS = 32
_ROUNDS = 4
_FINE = 0.1  # Square's first share of the sample, near a point that is good already.
_BOLD = 0.5


class GradientFree:
    """Square, the search by columns, and those that need only labels."""

    def __init__(self, trials: Trials, auto: Auto):
        self.trials = trials
        self.queries = auto.queries
        self.width = trials.width
        book = trials.shard.threat.book
        self.has_allowance = bool(book and book.allowance)
        if self.has_allowance:  # Only these values change, so fewer queries cover them.
            self.width = int(np.sum(trials.problem.allowed_numbers)) or 1
            self.queries = min(auto.queries, _QUERIES_A_VALUE * self.width)

    @property
    def covers_every_value(self) -> bool:
        """Whether the queries are enough to try each value at both ends."""
        return 2 * self.width <= self.queries

    def from_scratch(self, index: Index, budget: Floats, by_columns: bool = True) -> Flags:
        """For samples with no gradient to trust. Returns those whose margin ever rose."""
        rose = np.ones(len(index), bool)
        if not len(index):
            return rose
        none = np.zeros_like(self.trials.region.origin[index])
        clean = self._run(Square(steps=1), index, budget, none, steps=self.queries)
        margin = clean.margin.copy()
        if by_columns and self.covers_every_value:
            margin = self.by_columns(index, budget, none)
        if len(left := self._unbroken(index, budget)):
            ends = self._run(Square(steps=self.queries), index[left], budget[left], None)
            margin[left] = np.maximum(margin[left], ends.margin)
        return margin > clean.margin

    def along_the_boundary(self, index: Index, budget: Floats) -> Flags:
        """RayS or CGBA. Returns the samples for which it met the boundary, at any distance.

        With few values a search soon settles, so a sample's queries go to several at once.
        """
        trials = self.trials
        kind = {"linf": RayS, "l2": CGBA}.get(trials.shard.threat.norm)
        if kind is None or not len(index):
            return np.zeros(len(index), bool)
        chains = int(np.clip(self.queries // max(16 * self.width, 600), 1, 8))
        attack = kind(queries=self.queries // chains)
        ends = trials.run(
            attack,
            trials.runner.tuned,
            np.repeat(index, chains),
            np.repeat(budget, chains),
            np.tile(np.arange(chains), len(index)),
            lambda task, _: attack.init(task),
            steps=attack.steps,
            name=attack.name,
        )
        return np.isfinite(ends.state["radius"]).reshape(-1, chains).any(axis=1)

    def by_scores(self, index: Index, budget: Floats) -> Flags:
        """For a model whose every call costs. Returns the samples whose margin ever rose."""
        if self.width > _FEW_VALUES or not len(index):
            return self.from_scratch(index, budget, by_columns=False)
        none = np.zeros_like(self.trials.region.origin[index])
        clean = self._run(Square(steps=1), index, budget, none).margin
        # From the sample itself, and from its nearest example's direction.
        nearest = self.trials.result.nearest[index]
        share = np.where(np.isfinite(nearest), 0.999 * budget / nearest, 0).astype(np.float32)
        towards = (self.trials.nearest_delta[index].T * share).T
        twice = np.tile(np.arange(len(index)), 2)
        starts = np.concatenate(
            [none, 0 * none if self.trials.shard.threat.norm == "l0" else towards]
        )
        ends = self._run(Columns(steps=self.queries), index[twice], budget[twice], starts)
        top = best_of_each(twice, ends.margin)
        self.polish(index, budget, ends.best[top], share=_BOLD)
        if self.has_allowance:  # For trees, the best value may lie anywhere within an amount.
            self.wander(index, budget, ends.best[top])
        return ends.margin[top] > clean

    def by_columns(self, index: Index, budget: Floats, start: Features) -> Features:
        """Returns the margins."""
        return self._run(Columns(steps=self.queries), index, budget, start).margin

    def wander(self, index: Index, budget: Floats, start: Features) -> None:
        """For a margin that moves in jumps. Over many values, those average out."""
        if self.width <= _FEW_VALUES and len(left := self._unbroken(index, budget)):
            attack = Columns(steps=self.queries, wanders=True)
            self._run(attack, index[left], budget[left], start[left])

    def polish(self, index: Index, budget: Floats, best: Features, share: float = _FINE) -> None:
        """Spend Square's queries near each sample's best point.

        Few samples get here, so each fills the batch with chains, and the best chain goes on.
        """
        attack = Square(steps=max(self.queries // (_CHAINS * _ROUNDS), 1) + 1, share=share)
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
        return np.flatnonzero(self.trials.result.is_open(budget, index))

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
