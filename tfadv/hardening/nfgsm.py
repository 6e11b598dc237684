"""The attack of one gradient, for training alone."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks import parts
from tfadv.attacks.base import Feedback, State, Task
from tfadv.attacks.sign import FGSM, Recipe

_NOISE = 2.0  # In budgets.


@dataclasses.dataclass(frozen=True, kw_only=True)
class NFGSM(FGSM):
    """Noise-FGSM (de Jorge et al. 2022): `delta = noise + eps · sign(∇ loss(x + noise))`.

    The noise is uniform within 2 eps, and the sum is not clipped, which keeps a model from learning
    to mislead one gradient. So it must be given `reach` times the threat's budget.
    """

    reach: ClassVar[float] = _NOISE + 1

    def recipe(self) -> Recipe:
        return Recipe(start=lambda task: _NOISE / self.reach * parts.random_start(task))

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        step = region.eps / self.reach * region.steepest(feedback.gradient)
        return {**state, "delta": region.project(state["delta"] + step)}, feedback.step >= 0
