"""Run `Auto`: several attacks on one shard, keeping each sample's nearest example."""

import dataclasses
import time

import numpy as np

from tfadv.attacks import PGD, Attack, Auto, Square
from tfadv.diagnosis import MANY, Sign
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.result import Flags, Index, Result
from tfadv.utils.arrays import Floats

_ROUNDS = 16  # How often one attack may return to a sample, beside once for each budget.


def nearest_examples(runner: Runner, shard: Shard, auto: Auto) -> Result:
    """Each sample's nearest example, for a shard whose clean predictions are known."""
    began = time.perf_counter()
    suite = _Suite(runner, shard)
    best = suite.best
    model = runner.problem.model
    access = model.access(runner.batch_size)
    attacked = ~best.success

    zero_gradient = attacked.copy()
    fails_unbounded = np.zeros_like(attacked)
    stages = auto.stages(shard.threat, model.class_count, runner.problem.goal, curve=suite.curve)
    if stages := [attack for attack in stages if attack.needs <= access]:
        for attack in stages:
            zero_gradient &= suite.descend(attack, attacked, shrink=0.97)
        zero_gradient &= best.steps > 0
        fails_unbounded = suite.fails_unbounded(np.flatnonzero(~best.success & (best.steps > 0)))

    suspect = zero_gradient | fails_unbounded
    suite.descend(Square(steps=min(auto.steps, auto.queries)), attacked & ~suspect, shrink=0.8)
    if np.sum(suite.found_by == "square") > MANY * attacked.sum():
        suspect = attacked
    suite.descend(Square(steps=auto.queries), suspect, shrink=0.5)

    signs = zero_gradient * Sign.ZERO_GRADIENT
    signs |= fails_unbounded * Sign.FAILS_UNBOUNDED
    signs |= (suite.found_by == "square") * Sign.GRADIENT_FREE
    return dataclasses.replace(
        best,
        masked=zero_gradient,
        found_by=suite.found_by,
        signs=signs.astype(np.uint8),
        seconds=time.perf_counter() - began,
    )


class _Suite:
    def __init__(self, runner: Runner, shard: Shard):
        self.runner = runner
        self.shard = shard
        self.best = runner.unattacked(shard)
        self.found_by = np.full(len(shard), "", "U16")
        self.has_budget = bool(np.isfinite(shard.budgets).all())
        self.curve = shard.budgets.shape[1] > 1 or not self.has_budget

    def descend(self, attack: Attack, among: Flags, shrink: float) -> Flags:
        """Attack at ever smaller budgets until it fails. False where a gradient was seen."""
        zero_gradient = np.ones_like(among)
        index = np.flatnonzero(among)
        for wins in range(1 if attack.minimises else _ROUNDS + self.shard.budgets.shape[1]):
            budget = self._next_budget(index, shrink ** (1 + wins // 2))
            index = index[budget > 0]
            budget = budget[budget > 0]
            if not len(index):
                break
            if attack.minimises and self.curve:
                budget = np.full_like(budget, np.inf)
            new = self.runner.attack(self.shard[index], attack, budget, early_stop=True)
            zero_gradient[index] &= new.masked
            steps = self.best.steps[index] + new.steps
            nearer = self.best.keep_worst(index, new)
            self.best.steps[index] = steps
            index = index[nearer]
            self.found_by[index] = attack.name
        return zero_gradient

    def fails_unbounded(self, index: Index) -> Flags:
        """The samples that gradients fail on even when each value may go anywhere."""
        fails = np.zeros(len(self.best), bool)
        if len(index):
            problem = self.runner.problem
            shard = self.shard[index]
            threat = dataclasses.replace(shard.threat, norm="linf", mask=None, rules=None)
            free = dataclasses.replace(problem, threat=threat, target=None)
            runner = Runner(free, self.runner.seed, self.runner.batch_size, early_stop=True)
            shard = dataclasses.replace(shard, threat=threat, target=None)
            fails[index] = ~runner.attack(shard, PGD(), self._reach(index)).success
        return fails

    def _next_budget(self, index: Index, shrink: float) -> Floats:
        """The budget to try each sample at; 0 for none.

        It is the largest at which the sample is still correct, or for a curve `shrink` times its
        distance if that is more. A sample that survives there is taken to survive smaller budgets.
        """
        norm = self.shard.threat.norm
        nearest = self.best.nearest[index]
        budget = np.where(nearest < np.inf, nearest, 0) * shrink * self.curve
        if self.has_budget:
            given = self.shard.budgets[index]
            budget = np.maximum(budget, np.where(given < nearest[:, None], given, 0).max(axis=1))
        elif len(index):
            reach = self._reach(index)
            width = self.runner.problem.encoding.values(self.shard.x[:1]).size
            huge = {"linf": reach, "l2": reach * np.sqrt(width), "l0": width}[norm]
            budget = np.where(nearest < np.inf, budget, huge)
        return np.floor(budget) if norm == "l0" else budget

    def _reach(self, index: Index) -> Floats:
        """An L∞ budget that is as large as the sample itself, or ten of the threat's units."""
        if self.shard.threat.scale is not None:
            return np.full(len(index), 10.0)
        features = self.runner.problem.encoding.encode(self.shard.x[index]).reshape(len(index), -1)
        return 2 * np.where(features.any(axis=1), abs(features).max(axis=1), 1)
