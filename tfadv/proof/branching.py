"""Split the ReLUs into on and off, until every case is bounded (β-CROWN; Wang et al. 2021)."""

import time

import numpy as np

from tfadv.proof.relaxation import Cases, Outcome, Relaxation
from tfadv.utils.arrays import Floats

_AT_ONCE = 64
_STEPS = 12
_FIRST_STEPS = 30
_MOST_VALUES = 2**21  # In one sample's waiting cases.


class Branching:
    """One sample's search, which can be taken up again. It starts with α-CROWN on the whole.

    Attributes:
        is_tightened: Whether the ReLUs' own intervals were fitted first, which is slow.
        gap: That first bound, by which samples are ranked.
        example: A `delta` that may fool the model, once one is met.
        is_stuck: Whether splitting cannot settle it.
    """

    def __init__(self, relaxation: Relaxation, enough: float, tighten: bool):
        self.is_tightened = tighten
        self.relaxation = relaxation
        self.enough = enough
        self.example: Floats | None = None
        self.is_stuck = False
        whole = relaxation.whole(len(relaxation.margins.constant))
        found = relaxation.optimised(relaxation.margins, whole, _FIRST_STEPS, enough)
        if tighten and len(left := np.flatnonzero(~(found.highest < enough))):
            relaxation.tighten(_FIRST_STEPS // 2)
            whole = found.cases.take(left)._replace(sides=relaxation.whole(len(left)).sides)
            found = relaxation.optimised(relaxation.margins, whole, _FIRST_STEPS, enough)
        self.gap = float(found.highest.max())
        self._waiting = found.cases.take(slice(0))
        self._splits = np.zeros(0, np.intp)
        self._keep_open(found)

    @property
    def is_proved(self) -> bool:
        return not (len(self._splits) or self.is_stuck)

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        return (
            self.relaxation.inputs.on_delta.size
            + self.relaxation.inputs.on_relus.size
            + 2 * self._waiting.slopes.size
        )

    @property
    def open_margins(self) -> np.ndarray:
        count = len(self.relaxation.margins.constant)
        return np.arange(count) if self.is_stuck else np.unique(self._waiting.row)

    def run(self, seconds: float) -> None:
        """Depth first, so that few cases wait."""
        end = time.perf_counter() + seconds
        while len(self._splits) and not self.is_stuck and self.example is None:
            if time.perf_counter() >= end:
                return
            rest = slice(0, max(len(self._splits) - _AT_ONCE, 0))
            taken = np.tile(np.arange(rest.stop, len(self._splits)), 2)
            cases = self._waiting.take(taken)
            cases.sides[np.arange(len(taken)), self._splits[taken]] = np.repeat(
                [1, -1], len(taken) // 2
            )
            self._waiting = self._waiting.take(rest)
            self._splits = self._splits[rest]
            relaxation = self.relaxation
            self._keep_open(relaxation.optimised(relaxation.margins, cases, _STEPS, self.enough))

    def _keep_open(self, found: Outcome) -> None:
        left = np.flatnonzero(~(found.highest < self.enough))
        if not len(left):
            return
        left = left[np.argsort(found.highest[left])]
        relaxation = self.relaxation
        deltas = found.delta[left].clip(relaxation.low, relaxation.high)
        if relaxation.radius is not None:
            lengths = np.linalg.norm(deltas, axis=1, keepdims=True)
            deltas *= relaxation.radius / np.maximum(lengths, relaxation.radius + 1e-300)
        reached = relaxation.margins_at(deltas).max(axis=1)
        if reached.max() > 0:
            self.example = deltas[reached.argmax()]
        looseness = found.looseness[left]
        self.is_stuck |= not np.all(looseness.max(axis=1, initial=0) > 0)
        self.is_stuck |= self._waiting.slopes.size > _MOST_VALUES
        if not self.is_stuck:
            pairs = zip(self._waiting, found.cases.take(left), strict=True)
            self._waiting = Cases(*map(np.concatenate, pairs))
            self._splits = np.r_[self._splits, looseness.argmax(axis=1)]
