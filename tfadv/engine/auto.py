"""Run `Auto`: several attacks on one shard, keeping each sample's nearest example."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.attacks import PGD, Attack, Auto, Square
from tfadv.diagnosis import MANY, Sign
from tfadv.engine.runner import Runner, Shard
from tfadv.errors import NoGradient
from tfadv.result import Result
from tfadv.threat.threat import Threat

Index = NDArray[np.intp]

_ROUNDS = 16  # How often one attack may return to a sample, beside once for each budget.


def worst_case(job: Runner, shard: Shard, auto: Auto, threats: Sequence[Threat]) -> Result:
    """Each sample's nearest example. `threats` differ only in their rising budgets."""
    began = time.perf_counter()
    suite = _Suite(job, shard, threats)
    best = suite.best
    targeted = shard.target is not None
    open_rows = ~best.success
    zero_gradient = open_rows.copy()
    try:
        for attack in auto.stages(
            threats[0], job.network.classes, targeted=targeted, curve=suite.curve
        ):
            zero_gradient &= suite.descend(attack, open_rows, shrink=0.97)
        zero_gradient &= best.steps > 0
        fails_unbounded = suite.stand_at_any_budget(
            np.flatnonzero(~best.success & (best.steps > 0))
        )
    except NoGradient:
        fails_unbounded = np.zeros_like(zero_gradient)

    suspect = zero_gradient | fails_unbounded
    suite.descend(Square(steps=min(auto.steps, auto.queries)), open_rows & ~suspect, shrink=0.8)
    if np.sum(suite.found_by == "square") > MANY * open_rows.sum():
        suspect = open_rows
    suite.descend(Square(steps=auto.queries), suspect, shrink=0.5)

    beaten = suite.found_by == "square"
    signs = (
        zero_gradient * Sign.ZERO_GRADIENT
        | fails_unbounded * Sign.FAILS_UNBOUNDED
        | beaten * Sign.GRADIENT_FREE
    )
    return dataclasses.replace(
        best,
        masked=zero_gradient,
        found_by=suite.found_by,
        signs=signs.astype(np.uint8),
        seconds=time.perf_counter() - began,
    )


class _Suite:
    def __init__(self, job: Runner, shard: Shard, threats: Sequence[Threat]):
        clean = job.predict(shard.x) if shard.clean is None else shard.clean
        shard.check(clean)
        self.job = dataclasses.replace(job, early_stop=True)
        self.shard = dataclasses.replace(shard, clean=clean)
        self.threat = threats[0]
        self.best = Result.unattacked(shard.x, shard.y, shard.target, clean)
        self.found_by = np.full(len(clean), "", "U16")
        given = [np.broadcast_to(t.eps, len(clean)) for t in threats if t.eps is not None]
        self.budgets = np.array(given, float)
        self.curve = len(given) != 1

    def descend(self, attack: Attack, among: NDArray[np.bool_], shrink: float) -> NDArray[np.bool_]:
        """Attack samples at ever smaller budgets until they stand. False where a gradient was seen."""
        zero_gradient = np.ones_like(among)
        rows = np.flatnonzero(among)
        for wins in range(1 if attack.minimises else _ROUNDS + len(self.budgets)):
            goals = self._goals(rows, shrink ** (1 + wins // 2))
            rows = rows[goals > 0]
            goals = goals[goals > 0]
            if not len(rows):
                break
            eps = None if attack.minimises and self.curve else goals
            part = self.job.attack(self.shard[rows], attack, self._threat(rows, eps=eps))
            zero_gradient[rows] &= part.masked
            steps = self.best.steps[rows] + part.steps
            nearer = part.success & (part.distance < self.best.nearest[rows])
            self.best.put(rows[nearer], part[nearer])
            self.best.steps[rows] = steps
            self.found_by[rows[nearer]] = attack.name
            rows = rows[nearer]
        return zero_gradient

    def stand_at_any_budget(self, rows: Index) -> NDArray[np.bool_]:
        """The samples that gradients fail on even when each value may go anywhere."""
        standing = np.zeros(len(self.best), bool)
        if len(rows):
            free = self._threat(rows, norm="linf", eps=self._reach(rows), mask=None, rules=None)
            shard = dataclasses.replace(self.shard[rows], target=None)
            standing[rows] = ~self.job.attack(shard, PGD(), free).success
        return standing

    def _goals(self, rows: Index, shrink: float) -> NDArray[np.float64]:
        """The budget to try each sample at; 0 for none.

        It is the largest that the sample stands at, or for a curve `shrink` times the sample's
        distance if that is more. A sample that stands there is taken to stand at every smaller
        budget.
        """
        nearest = self.best.nearest[rows]
        goals = np.where(nearest < np.inf, nearest, 0) * shrink * self.curve
        if len(self.budgets):
            budgets = self.budgets[:, rows]
            goals = np.maximum(goals, np.where(budgets < nearest, budgets, 0).max(axis=0))
        elif len(rows):
            reach = self._reach(rows)
            size = self.job.network.probe[0].size
            huge = {"linf": reach, "l2": reach * np.sqrt(size), "l0": size}[self.threat.norm]
            goals = np.where(nearest < np.inf, goals, huge)
        return np.floor(goals) if self.threat.norm == "l0" else goals

    def _reach(self, rows: Index) -> NDArray[np.float64]:
        """An L∞ budget that is as large as the sample itself, or ten of the threat's units."""
        if self.threat.scale is not None:
            return np.full(len(rows), 10.0)
        features = self.job.encoding.encode(self.shard.x[rows]).reshape(len(rows), -1)
        return 2 * np.where(features.any(axis=1), abs(features).max(axis=1), 1)

    def _threat(self, rows: Index, **changes: Any) -> Threat:
        own = self.threat.select(rows, len(self.best), self.shard.x.ndim)
        return dataclasses.replace(own, **changes)
