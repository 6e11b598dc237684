"""Which budgets a sample is attacked at, for one verdict or for a whole curve."""

import time

import numpy as np
import tensorflow as tf

from tfadv.attacks import FMN, Auto, SigmaZero
from tfadv.attacks.base import State, Task
from tfadv.classifier.model import Access
from tfadv.engine.auto.suite import Suite
from tfadv.engine.auto.trials import ModelAt, Trials, chosen
from tfadv.engine.proofs import prover_for
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.result import Index, Result, Sign
from tfadv.utils.arrays import Floats
from tfadv.utils.hardware import full_precision

_INSIDE = 0.97  # The share of a sample's distance at which a nearer example is sought.
_DISTANT = 0.65  # A sample that survives there is taken to survive this share of its distance.
_HALVINGS = 10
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
    if auto.proofs and np.isfinite(budgets).all():
        trials.prover = prover_for(trials.judge, at_any_size=auto.prove is not None)
    can_change = trials.constraints.can_change() & (trials.region.eps > 0)
    index = np.flatnonzero(~result.success & can_change)

    if shard.threat.norm == "l0" and suite.has_gradients:
        _sparse_attacks(suite, index, limit)
    if suite.model.is_opaque and not suite.has_gradients:
        _by_queries(suite, index, limit)
    elif is_curve:
        _curve(suite, index)
    else:
        index = index[~result.success[index]]
        suite.attack(index, limit[index])
    if trials.prover is not None:
        share = len(shard) / runner.sample_count
        trials.prover.certify(budgets, share * (auto.prove or 0))
    result.masked |= result.signs & Sign.CLOSE_VOTE != 0
    if not is_curve:
        result.masked &= ~result.success
    result.seconds = time.perf_counter() - began
    return result


def _by_queries(suite: Suite, index: Index, limit: Floats) -> None:
    """For a model with no gradient: the boundary, and any scores at the budget just inside it."""
    trials = suite.trials
    result = suite.result
    budgets = trials.shard.budgets
    is_sparse = trials.shard.threat.norm == "l0"
    is_tested = np.zeros(len(result), bool)
    met = suite.free.along_the_boundary(index, limit[index])
    # To meet no other class at any distance is evidence too, but a target may be a small region.
    is_plain = trials.shard.threat.norm in ("linf", "l2")
    is_wide = trials.problem.target is None or trials.problem.benign is not None
    is_tested[index] = met | (is_plain and is_wide)
    has_scores = suite.model.access(trials.batch_size) is Access.SCORES
    left = index if has_scores or not is_plain else index[:0]
    for _ in budgets.T if np.isfinite(budgets).all() else range(_ROUNDS if is_sparse else 2):
        nearest = result.nearest[left]
        if np.isfinite(budgets).all():
            budget = _largest_survived(result, left, budgets)
        else:
            inside = nearest - 1 if is_sparse else _INSIDE * nearest
            budget = np.where(nearest < np.inf, inside, suite.reach(left))
        left = left[budget > 0]
        budget = budget[budget > 0]
        is_tested[left] |= suite.free.by_scores(left, budget)
        left = left[result.succeeds_within(budget, left)]
        if np.isinf(limit).any() and not is_sparse:
            _scale_down(trials, left)
    untested = index[~(is_tested[index] & suite.free.covers_every_value)]
    result.masked[untested] = True
    result.signs[untested] |= Sign.FEW_QUERIES.value


def _largest_survived(result: Result, index: Index, budgets: Floats) -> Floats:
    """0 for a sample that is broken at them all."""
    levels = [np.where(result.succeeds_within(each, index), 0, each) for each in budgets[index].T]
    return np.max(levels, axis=0)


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

    is_settled = (result.nearest < np.inf) & (result.signs == 0)
    is_settled[left] = False
    left = index if has_budgets else index[:0]
    for _ in budgets.T:
        nearest = result.nearest[left]
        budget = _largest_survived(result, left, budgets)
        is_distant = is_settled[left] & (budget < _DISTANT * nearest)
        left = _attack(suite, left, np.where(is_distant, 0, budget), thorough=True)
        is_settled[left] = False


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
    is_suspect = suite.result.signs[index] != 0
    _seek(suite, index[~is_suspect], suite.runner.tuned, "gradient")
    if is_suspect.any():
        if suite.model.smoothed(trials.batch_size):
            _seek(suite, index[is_suspect], suite.smoothed, "smoothed")
        _scale_down(trials, index[is_suspect])


def _seek(suite: Suite, index: Index, model_at: ModelAt, name: str) -> None:
    """Climb with no budget. An example that there is already needs only small steps."""
    trials = suite.trials
    steps = max(suite.auto.steps * 3 // 10, 3)
    is_new = ~suite.result.success[index]
    settings = {"steps": steps, "stride": np.where(is_new, 1.0, 0.3), "softness": 2.0 * is_new}

    def start(task: Task, part: slice) -> State:
        delta = tf.constant(trials.nearest_delta[index[part]])
        return trials.climb.resume(task, delta, **chosen(part, settings))

    if len(index):
        budget = np.full(len(index), np.inf)
        trials.run(trials.climb, model_at, index, budget, 0, start, steps=steps, name=name)


def _scale_down(trials: Trials, index: Index) -> None:
    """Bisect for the least share of each example's change that still fools the model."""
    delta = trials.nearest_delta[index]
    share = np.ones((len(index), *[1] * (delta.ndim - 1)), np.float32)
    for halving in range(1, _HALVINGS + 1):
        success = trials.judge(index, (share - 0.5**halving) * delta)
        share[success] -= 0.5**halving
    trials.nearest_delta[index] = share * delta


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
