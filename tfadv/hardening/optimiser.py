"""The optimiser of a plan."""

import math

import keras
import tensorflow as tf

from tfadv.hardening.plan import Plan

_WEIGHT_DECAY = 0.02
_WARM_UP = 0.05  # A share of the steps.
_NARROWEST = 12  # A matrix with a shorter side is left to AdamW.
_WIDEST = 1024  # So is one with no side this short, which would cost more than its batch.


class Muon(keras.optimizers.AdamW):
    """Muon (Jordan et al. 2024) for kernels, at the size of AdamW's steps; and AdamW for the rest.

    Keras's own leaves convolutions to AdamW, and they gain most.
    """

    def __init__(self, *args: object, **kwargs: object):
        super().__init__(*args, **kwargs)
        self._keras_muon = keras.optimizers.Muon()

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        *inputs, outputs = variable.shape or [1]
        sides = math.prod(inputs), outputs
        if isinstance(gradient, tf.IndexedSlices) or not _NARROWEST <= min(sides) <= _WIDEST:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        muon = self._keras_muon
        velocity = muon.momentum * momentum + gradient
        self.assign(momentum, velocity)
        ahead = tf.reshape(gradient + muon.momentum * velocity, sides)
        step = muon.lr_adjust(muon.zeropower_via_newtonschulz5(ahead, muon.ns_steps))
        self.assign_sub(variable, learning_rate * tf.reshape(step, variable.shape))


def optimiser(plan: Plan) -> keras.optimizers.Optimizer:
    """Its learning rate rises briefly, and then falls to 0 along a cosine."""
    warm_up = round(_WARM_UP * plan.steps)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, plan.steps - warm_up, warmup_target=plan.learning_rate, warmup_steps=warm_up
    )
    return Muon(rate, weight_decay=_WEIGHT_DECAY)
