"""The gradient searches for some samples, each at one budget. Effort follows closeness.

A margin's closeness is the share of its clean gap that the best search so far has closed.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.attacks import Auto
from tfadv.attacks.base import State, Task
from tfadv.attacks.climb import ANY_RIVAL
from tfadv.engine.auto.probes import Probes, only_bends, probe
from tfadv.engine.auto.trials import Ends, ModelAt, Trials, best_of_each, chosen
from tfadv.result import Flags, Index, Sign
from tfadv.utils.arrays import Floats

SOFTNESS = 4.0

_LIKELY = 0.6  # The closeness, found or expected, from which a rival is worth a look.
_RIVALS_AT_ONCE = 9
_CLOSE = 0.93
# The closeness from which a rival gets further searches, their share of the steps, and their
# softness. A soft gradient and the true one lead to different peaks, so a rival gets both.
_LADDER = ((_LIKELY, 0.12, (0.5,)), (0.8, 0.15, (SOFTNESS, 0.0)))
_RESTART_SOFTNESS = (1.0, 8.0, 0.0)


class Ascent:
    """The searches on one model. Its arrays have an entry for each sample of `index`.

    Attributes:
        best: The perturbation of the highest margin so far.
        signs: Why the gradient is not to be trusted.
        bends: Whether the gradient is true, yet promised far more than the searches gained.
        closeness: That of the highest margin.
        gained: Whether any margin rose by more than the search's noise.
        within_reach: False where the model's behaviour shows the boundary to be far away.
    """

    def __init__(
        self, trials: Trials, auto: Auto, model_at: ModelAt, index: Index, budget: Floats, name: str
    ):
        self.trials = trials
        self.auto = auto
        self.model_at = model_at
        self.index = index
        self.budget = budget
        self.name = name
        self.best = np.zeros_like(trials.region.origin[index])
        self.signs = np.zeros(len(index), np.uint8)
        self.bends = np.zeros(len(index), bool)
        self.closeness = np.zeros(len(index))
        self.gained = np.ones(len(index), bool)
        self.within_reach = np.ones(len(index), bool)
        self._margin = np.full(len(index), -np.inf)
        self._open_rivals = np.ones((len(index), trials.problem.model.class_count), bool)

    @property
    def unbroken(self) -> Flags:
        return self.trials.result.is_open(self.budget, self.index)

    def run(self, *, thorough: bool, small_steps: bool) -> None:
        """Two short searches, a test of the gradient, the rivals, and more for close samples."""
        first = self._climb(np.arange(len(self.index)), ANY_RIVAL, 0.1)
        self.signs |= first.saw_nan * np.uint8(Sign.NAN)
        if not len(left := np.flatnonzero(self.unbroken)):
            return
        if thorough and (prover := self.trials.prover) is not None:
            self._open_rivals[left] = prover.bound(self.index[left], self.budget[left])
            if not len(left := np.flatnonzero(self.unbroken)):
                return
        margins = first.state["margins"]
        plain = self._climb(left, ANY_RIVAL, 0.06, softness=0.0)
        margins[left] = np.maximum(margins[left], plain.state["margins"])
        if not len(left := np.flatnonzero(self.unbroken)):
            return
        probes = probe(self.trials, self.model_at, self.index[left], self.budget[left], small_steps)
        margins = margins[left]
        self._look_at_rivals(left, probes, margins, thorough)
        if thorough:
            for least, share, each in _LADDER:
                self._aim(left, margins, _closeness(margins, probes) >= least, share, each)
            close = _closeness(margins, probes) >= _CLOSE
            softness = np.resize(_RESTART_SOFTNESS, self.auto.restarts)
            self._aim(left, margins, close, 0.5, softness)

        signs = probes.signs
        signs[~first.zero_gradient[left]] &= ~np.uint8(Sign.ZERO_GRADIENT)
        if self.trials.shard.threat.norm != "l0":  # No gradient holds over a value's whole range.
            is_off = probes.overpromised(_gains(margins, probes).max(axis=1))
            if (doubted := is_off & (signs == 0) & self.unbroken[left]).any():
                some = left[doubted]
                aim = probes.aim[doubted]
                self.bends[some] = only_bends(
                    self.trials, self.model_at, self.index[some], self.budget[some], 0 * aim, aim
                )
            signs |= (is_off & ~self.bends[left]) * np.uint8(Sign.MISLEADING)
        self.signs[left] |= signs
        self.closeness[left] = _closeness(margins, probes).max(axis=1)
        self.gained[left] = _gains(margins, probes).max(axis=1) > probes.noise + 1e-29
        self.within_reach[left] = probes.within_reach(self.trials.width)

    def _look_at_rivals(
        self, left: Index, probes: Probes, margins: np.ndarray, thorough: bool
    ) -> None:
        """A few steps towards each rival that may be within reach, the nearest boundary first."""
        gains = _gains(margins, probes)
        leader = _closeness(margins, probes).argmax(axis=1)[:, None]
        # What a search makes of a margin's steepness, by the one that it has pushed most.
        gain, steepness = (np.take_along_axis(a, leader, 1) for a in (gains, probes.steepness))
        expected = np.maximum(gains, gain * probes.steepness / np.maximum(steepness, 1e-30))
        expected /= probes.gaps
        is_rival = np.isfinite(probes.gaps)
        order = np.argsort(np.where(is_rival, -expected, np.inf), axis=1, kind="stable")
        rank = np.argsort(order, axis=1)
        is_likely = expected >= (_LIKELY if thorough else 1.25)
        wave = is_rival & is_likely & (rank < _RIVALS_AT_ONCE)
        wave |= is_rival & (rank < self.auto.rivals)
        while wave.any():
            self._aim(left, margins, wave, 0.05)
            is_rival &= ~wave
            # The closer a sample is, the less its rivals' rough estimates are trusted.
            closeness = _closeness(margins, probes)
            least = np.where(closeness.max(axis=1) >= _CLOSE, -np.inf, _LIKELY / 2)
            goes_on = thorough & np.any(wave & (closeness >= _LIKELY), axis=1)
            wanted = is_rival & goes_on[:, None] & (expected >= least[:, None])
            first = np.where(wanted, rank, rank.shape[1]).min(axis=1, keepdims=True)
            wave = wanted & (rank < first + _RIVALS_AT_ONCE)

    def _aim(
        self,
        left: Index,
        margins: np.ndarray,
        wanted: Flags,
        share: float,
        softness: ArrayLike = SOFTNESS,
    ) -> None:
        """Climb the `wanted` margins of the samples `left`, once for each softness."""
        if self.trials.prover is not None:
            wanted = wanted & self._open_rivals[left, : wanted.shape[1]]
        samples, rivals = np.nonzero(wanted & self.unbroken[left, None])
        if not len(samples):
            return
        restart = np.repeat(np.arange(np.size(softness)), len(samples))
        samples, rivals = (np.resize(array, len(restart)) for array in (samples, rivals))
        ends = self._climb(left[samples], rivals, share, np.ravel(softness)[restart], restart)
        np.maximum.at(margins, samples, ends.state["margins"])

    def _climb(
        self,
        which: Index,
        rival: ArrayLike,
        share: float,
        softness: ArrayLike = SOFTNESS,
        restart: ArrayLike = 0,
    ) -> Ends:
        steps = max(round(share * self.auto.steps), 3)
        settings = {"steps": steps, "rival": rival, "softness": softness}

        def start(task: Task, part: slice) -> State:
            delta = random_start(self.trials, task)
            return self.trials.climb.resume(task, delta, **chosen(part, settings))

        # Trials of one sample differ in their share of the steps, their rival or their restart.
        draw = np.add(rival, 2) * 2**32 + np.multiply(restart, 2**8) + round(100 * share)
        index = self.index[which]
        budget = self.budget[which]
        ends = self.trials.run(
            self.trials.climb,
            self.model_at,
            index,
            budget,
            draw,
            start,
            steps=steps,
            name=self.name,
        )
        top = best_of_each(which, ends.margin)
        top = top[ends.margin[top] > self._margin[which[top]]]
        self.best[which[top]] = ends.best[top]
        self._margin[which[top]] = ends.margin[top]
        return ends


def random_start(trials: Trials, task: Task) -> tf.Tensor:
    """Well inside the budget, so that rounding cannot take it out."""
    region = task.region
    if region.norm == "l0":
        return task.zeros()
    return region.clip(0.6 * region.edge(trials.noise(task)))


def _gains(margins: np.ndarray, probes: Probes) -> np.ndarray:
    return np.where(np.isfinite(margins), margins + np.nan_to_num(probes.gaps), 0)


def _closeness(margins: np.ndarray, probes: Probes) -> np.ndarray:
    return _gains(margins, probes) / probes.gaps
