"""Attack a row whose categories may change. Each version of it is then a sample like any other."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfadv.attacks import BIM, Auto, Method
from tfadv.classifier.model import Access
from tfadv.engine.auto.trials import Trials, best_of_each
from tfadv.engine.problem import Problem
from tfadv.engine.proofs import prover_for, why_no_proof
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.ops.batch import Function
from tfadv.result import Flags, Index, Result, has_no_class
from tfadv.threat import choices
from tfadv.threat.choices import MOST_COMBINATIONS
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Floats

# One attack on a shard of one budget, with its categories as they are.
Plain = Callable[[Shard, Method], Result]

_WAVES = (1, 3, 8)  # How many of a row's versions are attacked in each round, the nearest first.
_MOST_OPEN = 256  # A row with more versions that the bounds leave open is not proved.
_FEW_NUMBERS = 8
_VALUES_AT_ONCE = 2**21


def worst_categories(
    problem: Problem, logits: Function, x: tf.Tensor, label: tf.Tensor
) -> tf.Tensor:
    """Inside a graph, the rows with their greedily worst categories. `logits` takes any batch."""
    if not problem.choices:
        return x

    def margins(versions: tf.Tensor) -> tf.Tensor:
        _, count, width = versions.shape
        features = tf.cast(problem.encoding.encode(tf.reshape(versions, (-1, width))), tf.float32)
        return tf.reshape(
            problem.goal.margin(logits(features), tf.repeat(label, count, axis=0)), (-1, count)
        )

    assert problem.threat.book is not None
    rows = tf.cast(x, tf.float64)
    return tf.cast(
        choices.greedily_worst(problem.choices, problem.threat.book, margins, rows), x.dtype
    )


class Categories:
    """The search for one shard at one budget, whose clean predictions are known."""

    def __init__(self, runner: Runner, shard: Shard, method: Method, plain: Plain):
        assert runner.problem.threat.book is not None
        self.runner = runner
        self.problem = runner.problem
        self.book = runner.problem.threat.book
        self.shard = shard
        self.method = method
        self.plain = plain
        self.rows = np.asarray(shard.x, float)
        self.count = choices.combination_count(self.problem.choices)
        self.is_exhaustive = self.count <= MOST_COMBINATIONS
        self.result = runner.unattacked(shard)
        if isinstance(method, Auto):
            self.result.found_by = np.full(len(shard), "", "U16")

    def run(self) -> Result:
        began = time.perf_counter()
        result = self.result
        budget = self.shard.budgets[:, 0]
        constraints = Constraints(self.shard.x, self.shard.threat, budget, self.problem.encoding)
        has_numbers = constraints.can_change() & (budget > 0)
        worst = self.rows.copy()
        for index in self._parts(self._unbroken(), self._option_count):
            worst[index] = self._greedily_worst(index)
            self._judge(index, worst[index])
        is_safe = np.zeros(len(result), bool)
        for index in self._parts(self._unbroken(), self._version_count):
            is_safe[index] = self._try_every_version(index, worst[index])
        self._attack_the_nearest(self._unbroken(has_numbers), worst, constraints)

        auto = self.method
        if isinstance(auto, Auto) and auto.proofs and why_no_proof(self.problem, auto) is None:
            result.proved = is_safe & ~has_numbers & ~result.success
            for index in self._parts(self._unbroken(has_numbers & is_safe), self.count):
                self._prove(index, auto)
            result.proved_within = np.where(result.proved, budget, -np.inf)
        result.masked &= ~result.success & ~result.proved
        result.seconds = time.perf_counter() - began
        return result

    def _greedily_worst(self, index: Index) -> Floats:
        def margins(versions: Floats) -> Floats:
            return self._margins(index, versions)

        return choices.greedily_worst(self.problem.choices, self.book, margins, self.rows[index])

    def _try_every_version(self, index: Index, worst: Floats) -> Flags:
        """With the numbers as they are. Returns the rows of which no version at all can fool."""
        versions, feasible = self._versions(index, worst)
        samples, numbers = np.nonzero(feasible)
        answered = self._judge(index[samples], versions[samples, numbers])
        has_gaps = np.bincount(samples, ~answered, len(index)) > 0
        return ~has_gaps & (self.is_exhaustive and not self.problem.model.is_random)

    def _attack_the_nearest(self, left: Index, worst: Floats, constraints: Constraints) -> None:
        """Versions rank by their highest margin over a few settings of the numbers."""
        method = self.method
        if isinstance(method, Auto) and method.prove is not None:
            method = dataclasses.replace(method, prove=0)
        ranked = np.full((len(self.result), sum(_WAVES), self.rows.shape[1]), np.nan)
        is_version = np.zeros(ranked.shape[:2], bool)
        scouted = self._scouted(left, worst)
        for index in self._parts(left, self._version_count):
            versions, feasible = self._versions(index, worst[index])
            settings = self.rows[index], scouted[index], *self._ends(index, constraints)
            moved = (np.where(self.problem.is_chosen, versions, each[:, None]) for each in settings)
            margins = np.fmax.reduce([self._margins(index, each) for each in moved])
            order = np.argsort(np.where(feasible, -margins, np.nan), kind="stable")[
                :, : sum(_WAVES)
            ]
            ranked[index, : order.shape[1]] = np.take_along_axis(versions, order[..., None], 1)
            is_version[index, : order.shape[1]] = np.take_along_axis(feasible, order, 1)
        for wave in np.split(np.arange(sum(_WAVES)), np.cumsum(_WAVES)[:-1]):
            left = left[~self.result.success[left]]
            samples, numbers = np.nonzero(is_version[left][:, wave])
            self._attack(left[samples], ranked[left[samples], wave[numbers]], method)

    def _ends(self, index: Index, constraints: Constraints) -> Iterator[Floats]:
        """The rows with each allowed number in turn at each end of its budget, if they are few."""
        (numbers,) = np.nonzero(self.problem.allowed_numbers)
        eps = np.nan_to_num(constraints.arrays.eps[index, None], posinf=1)
        for column, way in itertools.product(
            numbers if len(numbers) <= _FEW_NUMBERS else (), (-1, 1)
        ):
            delta = way * eps * (np.arange(self.rows.shape[1]) == column)
            if (
                delta := delta.clip(constraints.arrays.low[index], constraints.arrays.high[index])
            ).any():
                yield np.asarray(constraints.examples(index, delta), float)

    def _scouted(self, index: Index, worst: Floats) -> Floats:
        """The rows after a few gradient steps from their worst categories."""
        scouted = self.rows.copy()
        has_gradients = self.problem.model.access(self.runner.batch_size) is Access.GRADIENTS
        if len(index) and has_gradients and self.shard.threat.norm in BIM.norms:
            shard = self._as_samples(index, worst[index])
            found = self.runner.attack(shard, BIM(steps=5), shard.budgets[:, 0], early_stop=False)
            scouted[index] = found.adversarial
        return scouted

    def _prove(self, index: Index, auto: Auto) -> None:
        """A row is proved once all its versions are: by bounds, or else `Auto` takes them up."""
        versions, feasible = self._versions(index, self.rows[index])
        samples, numbers = np.nonzero(feasible)
        rows = versions[samples, numbers]
        shard = self.runner.predicted(self._as_samples(index[samples], rows))
        budget = shard.budgets[:, 0]
        judge = Trials(self.runner, shard, budget, self.runner.batch_size).judge
        prover = prover_for(judge, auto.prove is not None)
        assert prover is not None
        is_open = np.asarray(
            prover.bound(np.arange(len(shard)), budget, quick_first=True).any(axis=1)
        )
        is_worth = is_open & (np.bincount(samples, is_open)[samples] <= _MOST_OPEN)
        if is_worth.any():
            seconds = auto.prove and auto.prove * len(index) / is_worth.sum()
            proving = dataclasses.replace(auto, prove=seconds)
            is_open[is_worth] = ~self._attack(index[samples[is_worth]], rows[is_worth], proving)
        self.result.proved[index] = np.bincount(samples, is_open, len(index)) == 0
        self.result.proved &= ~self.result.success

    def _attack(self, index: Index, rows: Floats, method: Method) -> Flags:
        """Attack these versions of the samples `index`. Returns which of them are proved."""
        if not len(index):
            return np.zeros(0, bool)
        result = self.result
        found = self.plain(self._as_samples(index, rows), method)
        np.add.at(result.steps, index, found.steps)
        np.bitwise_or.at(result.signs, index, found.signs)
        np.logical_or.at(result.masked, index, found.masked)
        best = best_of_each(index, -found.nearest)
        best = best[found.success[best] & ~result.success[index[best]]]
        for name in ("adversarial", "prediction", "success", "distance", "found_by"):
            if (array := getattr(result, name)) is not None:
                array[index[best]] = getattr(found, name)[best]
        return found.proved

    def _judge(self, index: Index, rows: Floats) -> Flags:
        """Keep any version that fools as it is. Returns those that the model gives a class."""
        result = self.result
        examples = rows.astype(self.shard.x.dtype)
        prediction = self.runner.predict(examples)
        answered = ~has_no_class(prediction)
        (fools,) = np.nonzero(
            answered & self.problem.goal.reached(prediction, self.shard.label[index])
        )
        np.add.at(result.steps, index, 1)
        result.adversarial[index[fools]] = examples[fools]
        result.prediction[index[fools]] = prediction[fools]
        result.success[index[fools]] = True
        if result.found_by is not None:
            result.found_by[index[fools]] = "categories"
        return answered

    def _versions(self, index: Index, worst: Floats) -> tuple[Floats, Flags]:
        """(samples, versions, columns), and which of those the rules allow."""
        each = self.problem.choices
        rows = self.rows[index]
        if self.is_exhaustive:
            versions = choices.every_version(each, rows)
        else:
            versions = np.concatenate([choice.versions(worst) for choice in each], axis=1)
        # A row's own cells may be no option: they may be missing, or break a rule.
        is_own = np.all((versions == rows[:, None]) | ~self.problem.is_chosen, axis=2).any(axis=1)
        feasible = choices.are_feasible(each, self.book, versions, rows)
        return np.concatenate([versions, rows[:, None]], axis=1), np.c_[feasible, ~is_own]

    def _margins(self, index: Index, versions: Floats) -> Floats:
        model = self.problem.model
        flat = versions.reshape(-1, versions.shape[2])
        features = self.problem.encoding.encode(flat).astype(np.float32)
        logits = model.numpy_logits(features, model.batch_sizes.for_samples(len(flat)))
        label = np.repeat(self.shard.label[index], versions.shape[1], axis=0).astype(np.int32)
        margins = self.problem.goal.margin(tf.constant(logits), tf.constant(label))
        return np.reshape(margins, versions.shape[:2])

    def _as_samples(self, index: Index, rows: Floats) -> Shard:
        x = rows.astype(self.shard.x.dtype)
        return dataclasses.replace(self.shard[index], x=x, clean_prediction=None)

    def _unbroken(self, among: Flags | bool = True) -> Index:
        return np.flatnonzero(~self.result.success & among)

    def _parts(self, index: Index, versions: int) -> list[Index]:
        count = max(_VALUES_AT_ONCE // (versions * self.rows.shape[1]), 1)
        return [index[start : start + count] for start in range(0, len(index), count)]

    @property
    def _option_count(self) -> int:
        return sum(len(choice.options) for choice in self.problem.choices)

    @property
    def _version_count(self) -> int:
        return self.count if self.is_exhaustive else self._option_count
