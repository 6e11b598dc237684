"""All that a sample gets at one budget: gradients, and what takes over where they mislead."""

import numpy as np

from tfadv.attacks import Auto
from tfadv.attacks.base import State, Task
from tfadv.classifier.model import Access, SearchModel
from tfadv.engine.auto.ascent import SOFTNESS, Ascent, random_start
from tfadv.engine.auto.domain import avoid_nan
from tfadv.engine.auto.gradient_free import GradientFree
from tfadv.engine.auto.trials import ModelAt, Trials
from tfadv.result import Flags, Index, Sign
from tfadv.utils.arrays import Floats

_NEARLY_BROKEN = 0.99  # The closeness from which Square's queries are spent.
_JUMPS = Sign.ZERO_GRADIENT | Sign.HIDDEN_INPUTS


class Suite:
    """Attacks samples at a budget each, and notes their signs and whether they are untested."""

    def __init__(self, trials: Trials, auto: Auto):
        self.trials = trials
        self.auto = auto
        self.runner = trials.runner
        self.model = trials.problem.model
        self.result = trials.result
        self.has_gradients = self.model.access(trials.batch_size) is Access.GRADIENTS
        self.free = GradientFree(trials, auto)
        self._avoids_nan = np.zeros(len(self.result), bool)

    def attack(self, index: Index, budget: Floats, *, thorough: bool = True) -> None:
        """Unless `thorough`, close samples get no more than distant ones."""
        if not len(index):
            return
        self.result.masked[index] = False
        ascent = self._ascent(self.runner.tuned, index, budget, "gradient")
        if self.has_gradients:
            self._with_own_gradients(ascent, thorough)
        else:
            ascent.signs[:] = Sign.ZERO_GRADIENT
        self.result.signs[index] |= np.where(ascent.unbroken, ascent.signs, 0)

        suspect = ascent.unbroken & ((ascent.signs != 0) | ascent.bends)
        if suspect.any() and self.model.smoothed(self.trials.batch_size):
            suspect[suspect] = self._with_smoothed_gradients(ascent, suspect, thorough)
        suspect &= ascent.unbroken & ascent.within_reach
        if thorough:
            self._without_gradients(ascent, suspect)
        if thorough and self.trials.problem.goal.targeted:  # A miss may still be a wrong class.
            missed = ~self.result.success[index]
            self.trials.judge(index[missed], ascent.best[missed], keep_failures=True)

    def reach(self, index: Index) -> Floats:
        """A budget that is as large as the sample itself, or ten of the threat's units."""
        region = self.trials.region
        width = self.trials.width
        largest = abs(region.origin[index]).reshape(len(index), width).max(axis=1)
        reach = np.where(largest > 0, 2.0 * largest, 2.0) if region.scale is None else 10.0
        by_norm = {"linf": reach, "l2": reach * width**0.5, "l1": reach * width, "l0": width}
        return np.broadcast_to(by_norm[self.trials.shard.threat.norm], len(index)).astype(float)

    def smoothed(self, batch_size: int) -> SearchModel:
        return self.model.smoothed(batch_size) or self.runner.tuned(batch_size)

    def _with_own_gradients(self, ascent: Ascent, thorough: bool) -> None:
        index = ascent.index
        threat = self.trials.shard.threat
        # A step of a whole value, or one that is then repaired, is no small step.
        small_steps = threat.norm != "l0" and not (threat.book and threat.book.relations)
        small_steps &= not self.model.is_random
        ascent.run(thorough=thorough, small_steps=small_steps)

        met_nan = ascent.unbroken & (ascent.signs & Sign.NAN != 0) & ~self._avoids_nan[index]
        if met_nan.any():
            samples = index[met_nan]
            self._avoids_nan[samples] = True
            self.result.signs[samples] |= Sign.NAN.value
            reach = np.maximum(ascent.budget[met_nan], self.reach(samples))
            avoid_nan(self.trials, samples, reach)
            self._again(ascent, met_nan, ascent.model_at, thorough, small_steps)

        tuned = self.runner.tuned(self.trials.batch_size)
        unconfirmed = ascent.unbroken & self.trials.unconfirmed[index]
        if unconfirmed.any() and (tuned.rewritten or tuned.xla):
            self._again(ascent, unconfirmed, self.runner.exact, thorough, small_steps)

        if tuned.rounds:
            ascent.signs |= np.uint8(Sign.HIDDEN_INPUTS)
        if threat.norm != "l0" and threat.mask is None and threat.rules is None:
            self._check_unbounded(ascent)

    def _again(
        self, ascent: Ascent, which: Flags, model_at: ModelAt, thorough: bool, small_steps: bool
    ) -> None:
        """Search anew for some samples, in place of what they have had."""
        new = self._ascent(model_at, ascent.index[which], ascent.budget[which], ascent.name)
        new.run(thorough=thorough, small_steps=small_steps)
        for name in ("best", "signs", "bends", "closeness", "within_reach"):
            getattr(ascent, name)[which] = getattr(new, name)

    def _check_unbounded(self, ascent: Ascent) -> None:
        """A sound gradient leads to the boundary, given room enough."""
        (which,) = np.nonzero(
            ~self.result.success[ascent.index] & ascent.unbroken & (ascent.signs == 0)
        )
        if not len(which):
            return
        index = ascent.index[which]
        steps = 20

        def start(task: Task, _: slice) -> State:
            delta = 0.1 * random_start(self.trials, task)
            return self.trials.climb.resume(
                task, delta, steps=steps, stride=0.25, softness=SOFTNESS
            )

        budget = np.maximum(self.reach(index), ascent.budget[which])
        ends = self.trials.run(
            self.trials.climb, ascent.model_at, index, budget, 0, start, steps=steps
        )
        fails = (ends.margin < 0) & ~ends.saw_nan
        ascent.signs[which[fails]] |= np.uint8(Sign.FAILS_UNBOUNDED)

    def _with_smoothed_gradients(self, ascent: Ascent, which: Flags, thorough: bool) -> Flags:
        """Returns those of the samples whose smoothed gradients are suspect too."""
        new = self._ascent(self.smoothed, ascent.index[which], ascent.budget[which], "smoothed")
        new.run(thorough=thorough, small_steps=False)
        closer = new.closeness > ascent.closeness[which]
        places = np.flatnonzero(which)[closer]
        ascent.best[places] = new.best[closer]
        ascent.closeness[places] = new.closeness[closer]
        ascent.within_reach[which] = new.within_reach
        return (new.signs != 0) | ~new.gained

    def _without_gradients(self, ascent: Ascent, suspect: Flags) -> None:
        index = ascent.index
        budget = ascent.budget
        before = ascent.unbroken
        rose = self.free.from_scratch(index[suspect], budget[suspect])
        is_sound = (rose & self.free.covers_every_value) | (ascent.signs[suspect] == 0)
        self.result.masked[index[suspect]] = ~is_sound
        jumps = (ascent.signs & _JUMPS != 0) & ascent.within_reach
        jumps |= self.free.has_allowance  # A wide amount may span several peaks.
        self.free.wander(index[jumps], budget[jumps], ascent.best[jumps])

        if self.trials.shard.threat.rules and len(left := np.flatnonzero(ascent.unbroken)):
            twice = np.tile(left, 2)
            starts = np.concatenate([ascent.best[left], 0 * ascent.best[left]])
            self.free.by_columns(index[twice], budget[twice], starts)
        if self.model.has_surrogate:  # The twin is fooled, and the model itself is not.
            stuck = ascent.unbroken & (ascent.closeness >= _NEARLY_BROKEN)
            self.free.along_the_boundary(index[stuck], budget[stuck])
        elif not self.model.is_random:  # It would only find lucky draws.
            near = ascent.closeness >= _NEARLY_BROKEN
            self.free.polish(index[near], budget[near], ascent.best[near])
        self.result.signs[index[before & ~ascent.unbroken]] |= Sign.GRADIENT_FREE.value

    def _ascent(self, model_at: ModelAt, index: Index, budget: Floats, name: str) -> Ascent:
        return Ascent(self.trials, self.auto, model_at, index, budget, name)
