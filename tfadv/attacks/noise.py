"""The baseline that every attack must beat."""

import dataclasses
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.classifier.model import Access
from tfadv.ops import random
from tfadv.radio import has_iq_layout
from tfadv.radio.channel import Band, read_band
from tfadv.storage.schema import Norm
from tfadv.threat.channel import band_limited


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Random noise at the full budget: the control of Goodfellow, Shlens and Szegedy (2015).

    With `n` standard normal, `delta = eps · sign(n)` under L∞ and `eps · n / ‖n‖` under L2 or L1.
    Under L0, `eps` values move by their whole range.

    Args:
        restarts: How many draws a sample gets until it is misclassified.
        band: For I/Q frames, where the spectrum of `n` lies, as for `tfadv.radio.Channel`.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=Noise(restarts=20), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")
    needs: ClassVar[Access] = Access.LABELS
    is_one_step: ClassVar[bool] = True

    restarts: int = 1
    band: float | Band | None = None

    def check(self) -> None:
        super().check()
        self.require(self.band is not True, "the band's width or its two ends")
        read_band(self.band)

    def init(self, task: Task) -> State:
        region = task.region
        noise = random.normal(task.keys, region.shape)
        if band := read_band(self.band):
            self.require(has_iq_layout(noise.shape, np.dtype(np.float32)), "I/Q frames for a band")
            noise = band_limited(noise, band)
        return {"delta": region.project(region.edge(region.movable(noise)))}

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        return state, tf.ones_like(feedback.fooled)
