"""Which budgets a sample is attacked at, for one verdict or for a whole curve."""

import time

import numpy as np
import tensorflow as tf

from tfadv.attacks import FMN, Auto, SigmaZero
from tfadv.attacks.base import State, Task
from tfadv.engine.auto.suite import Suite
from tfadv.engine.auto.trials import Trials
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.result import Index, Result, Sign
from tfadv.utils.arrays import Floats
from tfadv.utils.hardware import full_precision

_INSIDE = 0.97  # The share of a sample's distance at which a nearer example is sought.
_DISTANT = 0.65  # A sample that survives there is taken to survive this share of its distance.
_ROUNDS = 8  # How often a nearer one is sought, where no budget is given.


@full_precision()
def nearest_examples(runner: Runner, shard: Shard, auto: Auto) -> Result:
    """Each sample's nearest example, for a shard whose clean predictions are known."""
    began = time.perf_counter()
    budgets = shard.budgets
    is_curve = budgets.shape[1] > 1 or not np.isfinite(budgets).all()
    limit = np.full(len(shard), np.inf) if is_curve else budgets[:, 0]
    batch_size = runner.problem.model.batch_sizes.for_trials(runner.batch_size)
    trials = Trials(runner, shard, limit, batch_size)
    suite = Suite(trials, auto)
    result = trials.result
    can_change = trials.constraints.can_change() & (trials.region.eps > 0)
    index = np.flatnonzero(~result.success & can_change)

    if shard.threat.norm == "l0" and suite.has_gradients:
        _sparse_attacks(suite, index, limit)
    if is_curve:
        _curve(suite, index)
    else:
        index = index[~result.success[index]]
        suite.attack(index, limit[index])
    result.masked |= result.signs & Sign.CLOSE_VOTE != 0
    result.seconds = time.perf_counter() - began
    return result


def _curve(suite: Suite, index: Index) -> None:
    """Find each sample's distance, and then spend the effort on the budget just below it."""
    result = suite.result
    budgets = suite.trials.shard.budgets
    has_budgets = np.isfinite(budgets).all()
    is_sparse = suite.trials.shard.threat.norm == "l0"
    if suite.has_gradients:
        _shrink(suite, index)

    left = index
    for _ in range(2 if has_budgets else _ROUNDS):
        nearest = result.nearest[left]
        inside = nearest - 1 if is_sparse else _INSIDE * nearest
        # With budgets given, a sample with no example yet is left to the largest.
        budget = np.where(nearest < np.inf, inside, 0 if has_budgets else suite.reach(left))
        left = _attack(suite, left, budget, thorough=not has_budgets)

    left = index if has_budgets else index[:0]
    for _ in budgets.T:
        nearest = result.nearest[left]
        levels = [np.where(result.succeeds_within(each, left), 0, each) for each in budgets[left].T]
        budget = np.max(levels, axis=0)
        is_distant = (budget < _DISTANT * nearest) & (nearest < np.inf) & (result.signs[left] == 0)
        left = _attack(suite, left, np.where(is_distant, 0, budget), thorough=True)


def _attack(suite: Suite, index: Index, budget: Floats, *, thorough: bool) -> Index:
    """Attack at each budget above 0, and shrink the new examples. Returns their samples."""
    if suite.trials.shard.threat.norm == "l0":
        budget = np.floor(budget)
    index = index[budget > 0]
    budget = budget[budget > 0]
    suite.attack(index, budget, thorough=thorough)
    broken = index[suite.result.succeeds_within(budget, index)]
    _shrink(suite, broken)
    return broken


def _shrink(suite: Suite, index: Index) -> None:
    """Seek the nearest example, from each sample's nearest so far or else from itself."""
    trials = suite.trials
    if trials.shard.threat.norm == "l0":
        return
    steps = max(suite.auto.steps * 3 // 10, 3)
    is_suspect = suite.result.signs[index] != 0
    for which, model_at in (
        (index[~is_suspect], suite.runner.tuned),
        (index[is_suspect], suite.smoothed),
    ):
        can_climb = len(which) and (suite.has_gradients or suite.model.smoothed(trials.batch_size))
        if not can_climb:
            continue
        is_new = ~suite.result.success[which]

        def start(
            task: Task, part: slice, which: Index = which, is_new: np.ndarray = is_new
        ) -> State:
            delta = tf.constant(trials.nearest_delta[which[part]])
            stride = np.where(is_new[part], 1.0, 0.3)
            return trials.climb.resume(
                task, delta, steps=steps, stride=stride, softness=2.0 * is_new[part]
            )

        name = "smoothed" if model_at == suite.smoothed else "gradient"
        budget = np.full(len(which), np.inf)
        trials.run(trials.climb, model_at, which, budget, 0, start, steps=steps, name=name)


def _sparse_attacks(suite: Suite, index: Index, limit: Floats) -> None:
    """Under L0, the attacks that are made for it go first."""
    result = suite.result
    assert result.found_by is not None
    for attack in (FMN(steps=suite.auto.steps), SigmaZero(steps=10 * suite.auto.steps)):
        index = index[~result.success[index] | np.isinf(limit[index])]
        if len(index):
            new = suite.runner.attack(suite.trials.shard[index], attack, limit[index], True)
            new.found_by = np.full(len(index), attack.name)
            new.steps += result.steps[index]
            result.steps[index] = new.steps
            result.keep_worst(index, new)
