"""Prove a shard's samples, and keep the largest budget at which each is proved."""

import dataclasses
import time

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfadv.engine.judge import Judge
from tfadv.engine.proofs.domains import Domains
from tfadv.engine.proofs.provable import Provable
from tfadv.proof import solver
from tfadv.proof.branching import Branching
from tfadv.proof.crown import Bounds
from tfadv.proof.relaxation import Relaxation
from tfadv.result import Flags, Index
from tfadv.threat.region import Region
from tfadv.utils.arrays import Floats

_VALUES_AT_ONCE = 2**17
_LARGEST_RELAXATION = 2**24  # Open ReLUs times the widest layer.
_KEPT_VALUES = 2**27  # In all the relaxations that wait for their turn.
_FIRST_TURN = 0.1  # Seconds. Each round gives a sample four times as long.
_SOLVER_FROM = 1.0


@dataclasses.dataclass
class _Open:
    """A sample that the bounds leave open at one budget."""

    sample: int
    budget: float
    free: Index
    branching: Branching
    unsettled: list[int] | None = None  # The margins that the solver has still to settle.
    is_hopeless: bool = False


class Prover:
    """Writes to the judge's result. An example that it meets is judged like any other."""

    def __init__(self, provable: Provable, judge: Judge):
        self.network = provable.network
        self.enough = provable.enough
        self.judge = judge
        self.result = judge.result
        self.domains = Domains(judge.constraints)
        self.result.proved_within = self.radius = np.full(len(self.result), -np.inf)
        self._fails_from = np.full(len(self.result), np.inf)

    def bound(self, index: Index, budget: Floats) -> Flags:
        """Try linear bounds. Returns each sample's margins that they leave open."""
        is_open = np.ones((len(index), self.judge.problem.model.class_count), bool)
        is_open[budget <= self.radius[index]] = False
        (left,) = np.nonzero((self.radius[index] < budget) & (budget < self._fails_from[index]))
        is_dense = all(
            isinstance(m, np.ndarray) for own in self.network.layers for m in own.weights.values()
        )
        count = max(_VALUES_AT_ONCE // self.network.widest, 1) if is_dense else 1
        for start in range(0, len(left), count):
            part = left[start : start + count]
            is_open[part] = self._open_margins(self._bounds(index[part], budget[part]), index[part])
        is_proved = ~is_open.any(axis=1)
        np.maximum.at(self.radius, index[is_proved], budget[is_proved])
        np.minimum.at(self._fails_from, index[~is_proved], budget[~is_proved])
        return is_open

    def certify(self, budgets: Floats, seconds: float | None) -> None:
        """Bound each sample at each budget that it survives. With `seconds`, go on from there."""
        waiting: list[_Open] = []
        kept = 0
        for budget in budgets.T[::-1]:
            index = np.flatnonzero(self._is_open(slice(None), budget))
            self.bound(index, budget[index])
            for sample in index[self._is_open(index, budget[index])] if seconds is not None else ():
                if (case := self._relaxed(sample, budget[sample])) is not None:
                    size = case.branching.relaxation.inputs.on_delta.size
                    if self._goes_on(case) and kept + size < _KEPT_VALUES:
                        waiting.append(case)
                        kept += size
        end = time.perf_counter() + (seconds or 0)
        turn = _FIRST_TURN
        while waiting and time.perf_counter() < end:
            for case in sorted(waiting, key=lambda case: case.branching.gap):
                if self._goes_on(case) and (left := end - time.perf_counter()) > 0:
                    self._take_turn(case, min(turn, left), end)
            waiting = list(filter(self._goes_on, waiting))
            turn *= 4

    def _take_turn(self, case: _Open, seconds: float, end: float) -> None:
        """Branching is the quicker. The solver is exact, and knows the rules."""
        branching = case.branching
        relaxation = branching.relaxation
        branching.run(seconds)
        if not self._goes_on(case):
            return
        limits = self.domains.limits(case.sample, case.free)
        can_solve = relaxation.radius is None and self.network.is_piecewise_linear
        if not can_solve:
            case.is_hopeless = branching.is_stuck
        if not (can_solve and (branching.is_stuck or limits.are_any or seconds >= _SOLVER_FROM)):
            return
        margins = branching.open_margins.tolist()
        case.unsettled = [m for m in margins if case.unsettled is None or m in case.unsettled]
        stop = min(time.perf_counter() + seconds * (1 if branching.is_stuck else 0.25), end)
        while case.unsettled:
            allowed = stop - time.perf_counter()
            is_proved, example = solver.solve(
                relaxation, case.unsettled[0], limits, self.enough, allowed
            )
            if not is_proved:
                self._try(case, example)
                # With time to spare it has the best point, and that is no example.
                case.is_hopeless = time.perf_counter() < stop - 0.1 * allowed
                return
            case.unsettled.pop(0)

    def _goes_on(self, case: _Open) -> bool:
        branching = case.branching
        self._try(case, branching.example)
        branching.is_stuck |= branching.example is not None and self._is_unsettled(case)
        branching.example = None
        if branching.is_proved or case.unsettled == []:
            self.radius[case.sample] = max(self.radius[case.sample], case.budget)
        return self._is_unsettled(case) and not case.is_hopeless

    def _is_unsettled(self, case: _Open) -> bool:
        return bool(self._is_open(np.array([case.sample]), np.array([case.budget]))[0])

    def _is_open(self, index: Index | slice, budget: Floats) -> Flags:
        is_broken = self.result.succeeds_within(budget, index)
        return ~is_broken & (self.radius[index] < budget) & np.isfinite(budget)

    def _try(self, case: _Open, changes: Floats | None) -> None:
        if changes is None:
            return
        index = np.array([case.sample])
        constraints = self.judge.constraints
        arrays = tf.nest.map_structure(
            lambda a: a if a is None else tf.constant(a[index]), constraints.arrays
        )
        arrays = arrays._replace(eps=tf.constant(constraints.in_float32(case.budget, 1)))
        region = Region(constraints.norm, arrays, constraints.encoding, constraints.book)
        delta = region.repair(
            region.project(tf.constant(self.domains.as_delta(case.free, changes)[None]))
        )
        nearest = self.result.nearest[case.sample]
        self.judge(index, delta.numpy())
        if self.result.nearest[case.sample] < nearest and self.result.found_by is not None:
            self.result.found_by[case.sample] = "proof"

    def _relaxed(self, sample: int, budget: float) -> _Open | None:
        index = np.array([sample])
        bounds = self._bounds(index, np.array([budget]))
        count = sum(bounds.unstable(number).sum() for number in range(len(bounds.low)))
        if count * self.network.widest > _LARGEST_RELAXATION or not bounds.is_in_range[0]:
            return None
        _, columns, slopes = self._margins(index)
        is_open = self._open_margins(bounds, index)[0, columns]
        if not is_open.any():
            return None
        relaxation = Relaxation.of(bounds, slopes[np.flatnonzero(is_open)].toarray())
        return _Open(sample, budget, bounds.alive[0], Branching(relaxation, self.enough))

    def _bounds(self, index: Index, budget: Floats) -> Bounds:
        with np.errstate(all="ignore"):
            return Bounds(self.network, self.domains.at(index, budget))

    def _open_margins(self, bounds: Bounds, index: Index) -> Flags:
        """A bound that is NaN proves nothing, and nor does one that float32 could overflow."""
        samples, columns, slopes = self._margins(index)
        with np.errstate(all="ignore"):
            highest = bounds.highest(len(bounds.low), samples, slopes)
        is_open = np.zeros((len(index), slopes.shape[1]), bool)
        is_open[samples, columns] = ~((highest < self.enough) & bounds.is_in_range[samples])
        return is_open

    def _margins(self, index: Index) -> tuple[Index, Index, sparse.csr_array]:
        """For each margin of these samples: its sample, its column, and its slopes on logits."""
        label = self.judge.shard.label[index]
        count = self.judge.problem.model.class_count
        samples, columns = np.nonzero(
            np.ones_like(label) if label.ndim > 1 else label[:, None] != np.arange(count)
        )
        rows = np.arange(len(samples))
        shape = len(rows), count
        if label.ndim > 1:
            return (
                samples,
                columns,
                sparse.csr_array((1.0 - 2 * label.ravel(), (rows, columns)), shape),
            )
        rival, own = (
            sparse.csr_array((np.ones(len(rows)), (rows, k)), shape)
            for k in (columns, label[samples])
        )
        return samples, columns, rival - own
