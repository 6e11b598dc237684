"""Prove a shard's samples, and keep the largest budget at which each is proved."""

import concurrent.futures
import dataclasses
import functools
import heapq
import time

import numpy as np
import tensorflow as tf
import threadpoolctl
from scipy import sparse

from tfadv.engine.judge import Judge
from tfadv.engine.proofs.domains import Domains
from tfadv.engine.proofs.provable import Provable, provable
from tfadv.proof import solver
from tfadv.proof.branching import Branching
from tfadv.proof.crown import Bounds
from tfadv.proof.relaxation import Relaxation
from tfadv.result import Flags, Index
from tfadv.utils.arrays import Floats
from tfadv.utils.hardware import thread_count

_VALUES_AT_ONCE = 2**17
_WIDEST_TOGETHER = 1024  # In a wider network, a sample alone can leave out its dead units.
_LARGEST_RELAXATION = 2**24  # Open ReLUs times the widest layer.
_KEPT_VALUES = 2**27  # In all the relaxations that wait for their turn.
_FIRST_TURN = 0.1  # Seconds. Each later turn is as long as all before it.
_TIGHTEN_FROM = 0.1
_FEW_RELUS = 200  # With so few, tightening is quick.
_SOLVER_FROM = 1.0


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@dataclasses.dataclass(eq=False)
class _Open:
    """A sample that the bounds leave open at one budget."""

    sample: int
    budget: float
    gap: float  # How far above zero its highest margin may be.
    spent: float = 0.0
    free: Index | None = None
    branching: Branching | None = None
    unsettled: list[int] | None = None  # The margins that the solver has still to settle.
    is_hopeless: bool = False

    @property
    def rank(self) -> float:
        """The nearest go first, and each gives way as it uses time."""
        return max(self.gap, 1e-3) * (self.spent + _FIRST_TURN)

    @property
    def size(self) -> int:
        return 0 if self.branching is None else self.branching.size

    def __lt__(self, other: _Open) -> bool:
        return self.rank < other.rank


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
        self._gaps: dict[tuple[int, float], float] = {}

    def bound(self, index: Index, budget: Floats, quick_first: bool = False) -> Flags:
        """Try linear bounds. Returns each sample's margins that they leave open.

        `quick_first` is for samples of which most are far from the boundary.
        """
        is_open = np.ones((len(index), self.judge.problem.model.class_count), bool)
        is_open[budget <= self.radius[index]] = False
        (left,) = np.nonzero((self.radius[index] < budget) & (budget < self._fails_from[index]))
        widest = self.network.widest
        count = _VALUES_AT_ONCE // widest if widest <= _WIDEST_TOGETHER else 1
        parts = [left[start : start + count] for start in range(0, len(left), count)]

        def highest_of(part: Index) -> Floats:
            samples = index[part]
            if not quick_first:
                return self._highest(self._bounds(samples, budget[part]), samples)
            highest = self._highest(self._bounds(samples, budget[part], refine=False), samples)
            if (rest := ~np.all(highest < self.enough, axis=1)).any():
                highest[rest] = self._highest(
                    self._bounds(samples[rest], budget[part][rest]), samples[rest]
                )
            return highest

        # The threads of NumPy's own products would spin on, and slow the attacks that follow.
        with _blas().limit(limits=1), concurrent.futures.ThreadPoolExecutor(thread_count()) as pool:
            for part, highest in zip(parts, pool.map(highest_of, parts), strict=True):
                is_open[part] = ~(highest < self.enough)
                keys = zip(index[part].tolist(), budget[part].tolist(), strict=True)
                self._gaps.update(zip(keys, highest.max(axis=1).tolist(), strict=True))
        is_proved = ~is_open.any(axis=1)
        np.maximum.at(self.radius, index[is_proved], budget[is_proved])
        np.minimum.at(self._fails_from, index[~is_proved], budget[~is_proved])
        return is_open

    def certify(self, budgets: Floats, seconds: float) -> None:
        """Bound each sample at the budgets that it survives, and then spend the `seconds`."""
        for budget in budgets.T:
            index = np.flatnonzero(self._is_open(slice(None), budget))
            self.bound(index, budget[index])
        end = time.perf_counter() + seconds
        waiting: list[_Open] = []

        def admit(sample: int, gap: float) -> None:
            """At its smallest open budget."""
            own = budgets[sample]
            for budget in own[self._is_open(np.full(len(own), sample), own)][:1].tolist():
                heapq.heappush(
                    waiting, _Open(sample, budget, self._gaps.get((sample, budget), gap))
                )

        for sample in np.flatnonzero(self.radius < budgets[:, -1]).tolist() if seconds else ():
            admit(sample, np.inf)
        while waiting and (began := time.perf_counter()) < end:
            case = heapq.heappop(waiting)
            self._take_turn(case, min(max(case.spent, _FIRST_TURN), end - began), end)
            case.spent += time.perf_counter() - began
            if self.radius[case.sample] >= case.budget:
                admit(case.sample, 10 * self._gaps.get((case.sample, case.budget), case.gap))
            elif self._goes_on(case):
                if case.size + sum(other.size for other in waiting) > _KEPT_VALUES:
                    case.branching = None
                heapq.heappush(waiting, case)

    def _take_turn(self, case: _Open, seconds: float, end: float) -> None:
        """Branching is the quicker. The solver is exact, and knows the rules."""
        is_due = case.spent >= _TIGHTEN_FROM
        if case.branching is None or (is_due and not case.branching.is_tightened):
            self._relax(case, is_due)
        if (branching := case.branching) is None or case.free is None:
            return
        branching.run(seconds)
        self._try(case, branching.example)
        # An example that the judge refuses breaks a rule, or is one only within rounding.
        branching.is_stuck |= branching.example is not None
        branching.example = None
        if branching.is_proved:
            self.radius[case.sample] = case.budget
        if not self._goes_on(case):
            return
        if branching.relaxation.radius is not None or not self.network.is_piecewise_linear:
            case.is_hopeless = branching.is_stuck
            return
        limits = self.domains.limits(case.sample, case.free)
        if branching.is_stuck or limits.are_any or seconds >= _SOLVER_FROM:
            share = 1 if branching.is_stuck else 0.25
            self._solve(case, branching, limits, min(time.perf_counter() + share * seconds, end))

    def _solve(self, case: _Open, branching: Branching, limits: solver.Limits, end: float) -> None:
        margins = branching.open_margins.tolist()
        case.unsettled = [m for m in margins if case.unsettled is None or m in case.unsettled]
        while case.unsettled:
            seconds = end - time.perf_counter()
            found = solver.solve(
                branching.relaxation, case.unsettled[0], limits, self.enough, seconds
            )
            if not found.is_proved:
                self._try(case, found.example)
                case.is_hopeless = found.is_final
                return
            case.unsettled.pop(0)
        self.radius[case.sample] = case.budget

    def _goes_on(self, case: _Open) -> bool:
        is_open = self._is_open(np.array([case.sample]), np.array([case.budget]))[0]
        return bool(is_open) and not case.is_hopeless

    def _is_open(self, index: Index | slice, budget: Floats) -> Flags:
        return self.result.is_open(budget, index) & np.isfinite(budget)

    def _try(self, case: _Open, changes: Floats | None) -> None:
        if changes is None or case.free is None:
            return
        index = np.array([case.sample])
        region = self.judge.constraints.region(index, case.budget)
        delta = region.repair(
            region.project(tf.constant(self.domains.as_delta(case.free, changes)[None]))
        )
        nearest = self.result.nearest[case.sample]
        self.judge(index, delta.numpy())
        if self.result.nearest[case.sample] < nearest and self.result.found_by is not None:
            self.result.found_by[case.sample] = "proof"

    def _relax(self, case: _Open, tighten: bool) -> None:
        index = np.array([case.sample])
        bounds = self._bounds(index, np.array([case.budget]))
        count = sum(bounds.unstable(number).sum() for number in range(len(bounds.low)))
        _, columns, slopes = self._margins(index)
        is_open = ~(self._highest(bounds, index)[0, columns] < self.enough)
        if not is_open.any():
            self.radius[case.sample] = case.budget
        elif count * self.network.widest > _LARGEST_RELAXATION or not bounds.is_in_range[0]:
            case.is_hopeless = True
        else:
            relaxation = Relaxation.of(bounds, slopes[np.flatnonzero(is_open)].toarray())
            case.free = bounds.alive[0]
            case.branching = Branching(relaxation, self.enough, tighten or int(count) <= _FEW_RELUS)
            case.gap = case.branching.gap
            case.unsettled = None

    def _bounds(self, index: Index, budget: Floats, refine: bool = True) -> Bounds:
        with np.errstate(all="ignore"):
            return Bounds(self.network, self.domains.at(index, budget), refine)

    def _highest(self, bounds: Bounds, index: Index) -> Floats:
        """A bound on each sample's margins; infinite where there is none to trust."""
        samples, columns, slopes = self._margins(index)
        with np.errstate(all="ignore"):
            found = bounds.highest(len(bounds.low), samples, slopes)
        highest = np.full((len(index), slopes.shape[1]), -np.inf)
        highest[samples, columns] = np.where(
            bounds.is_in_range[samples] & (found == found), found, np.inf
        )
        return highest

    def _margins(self, index: Index) -> tuple[Index, Index, sparse.csr_array]:
        """For each margin of these samples: its sample, its column, and its slopes on logits."""
        label = self.judge.shard.label[index]
        count = self.judge.problem.model.class_count
        if self.judge.problem.benign is not None:  # It is enough that one alarm class stays ahead.
            assert self.judge.shard.clean_prediction is not None
            rows = np.arange(len(index))
            slopes = np.eye(count)[label] - np.eye(count)[self.judge.shard.clean_prediction[index]]
            return rows, np.zeros_like(rows), sparse.csr_array(slopes)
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


def prover_for(judge: Judge, at_any_size: bool) -> Prover | None:
    found = provable(judge.problem, at_any_size)
    return None if isinstance(found, str) else Prover(found, judge)
