"""The linear relations as a matrix, so that an attack can move along them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.ops.batch import Function
from tfadv.result import Flags
from tfadv.rules.relations import Relation
from tfadv.utils.arrays import Floats

_ROUNDS = 4  # Each mends the relations, and may push a value against a bound.
_INSIDE = 1e-6  # A relation must hold exactly, so aim inside it by this share.


class Linear(NamedTuple):
    """`values @ weights <= limits`, or `==` where `equal`. `sums` marks all but plain orders."""

    weights: Floats
    limits: Floats
    equal: Flags
    sums: Flags


def linear_relations(relations: Sequence[Relation], width: int) -> Linear:
    """Those that are linear. A definition is among them, since its own column has limits too."""
    trial = np.random.default_rng(0).uniform(1, 2, (2, width))
    points = list(np.concatenate([np.zeros((1, width)), np.eye(width), trial]).T)
    found = []
    for relation in relations:
        with np.errstate(all="ignore"):
            excess = relation.left.value(points) - relation.right.value(points)
            weights = excess[1:-2] - excess[0]
            is_linear = np.allclose(trial @ weights + excess[0], excess[-2:], rtol=1e-9, atol=0)
        if is_linear and np.isfinite(weights).all():
            found.append((weights, -excess[0], relation.equal, not relation.is_order))
    weights, limits, equal, sums = zip(*found, strict=True) if found else [()] * 4
    return Linear(
        weights=np.reshape(weights, (-1, width)).T,
        limits=np.array(limits, float),
        equal=np.array(equal, bool),
        sums=np.array(sums, bool),
    )


def along(
    linear: Linear, gradient: tf.Tensor, values: tf.Tensor, stretch: tf.Tensor, can_move: Function
) -> tf.Tensor:
    """`gradient` without its push through the relations that `values` have reached.

    Args:
        linear: The relations.
        gradient: For each value's step.
        values: The rows as they are.
        stretch: In proportion to each value's change for a step; 0 where it is fixed.
        can_move: From a direction to the values that no bound stops in it.
    """
    weights = linear.weights
    reached = linear.equal | (values @ weights - linear.limits >= -2 * _slack(linear, values))
    # Relations that share a value would each take the same push away.
    shared = tf.cast(reached, tf.float64) @ np.float64(weights != 0).T
    pull = tf.zeros_like(reached, tf.float64)  # Each relation's Lagrange multiplier.
    turned = gradient
    free = stretch
    for _ in range(_ROUNDS):
        pull += tf.math.divide_no_nan((turned * free) @ weights, (free**2 * shared) @ weights**2)
        pull = tf.where(reached & (linear.equal | (pull > 0)), pull, tf.zeros_like(pull))
        turned = gradient - stretch * (pull @ weights.T)
        free = stretch * tf.cast(can_move(turned), tf.float64)
    return turned


def onto(linear: Linear, values: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """About the nearest values from `low` to `high` that keep to the `sums`."""
    for number in np.tile(np.flatnonzero(linear.sums), _ROUNDS):
        one = Linear._make(array[..., number : number + 1] for array in linear)
        excess = values @ one.weights - one.limits
        if not one.equal[0]:
            excess = tf.where(
                excess > -_slack(one, values), excess + _slack(one, values), 0 * excess
            )
        can_move = tf.where(excess * one.weights.T > 0, values > low, values < high)
        step = one.weights.T * (high - low) ** 2 * tf.cast(can_move, tf.float64)
        moved = values - step * tf.math.divide_no_nan(excess, step @ one.weights)
        values = tf.where(step == 0, values, tf.minimum(tf.maximum(moved, low), high))
    return values


def _slack(linear: Linear, values: tf.Tensor) -> tf.Tensor:
    return _INSIDE * (abs(values) @ abs(linear.weights))
