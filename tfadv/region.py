"""A threat worked out for some rows: where their perturbations may lie.

An attack sees only `delta`, the change of each feature in units of the threat's scale. Bounds,
masks and frozen columns all become one box around zero.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.encoding import Encoding
from tfadv.errors import InputError
from tfadv.threat import Norm, Threat


class Limits(NamedTuple):
    """A region's arrays, each with a row axis. None stands for a limit that does not apply."""

    origin: Any
    eps: Any
    scale: Any = None
    low: Any = None
    high: Any = None
    integer: Any = None
    values: Any = None  # In float64, which whole numbers need.


class Rows:
    """Rows under a threat, in NumPy: from rows to limits, and from deltas back to examples."""

    def __init__(self, rows: NDArray[Any], threat: Threat, encoding: Encoding):
        def spread(name: str, value: Any, default: Any) -> Any:
            return threat.spread(name, default if value is None else value, rows, encoding)

        self.rows, self.norm, self.encoding = rows, threat.norm, encoding
        self.values = encoding.values(rows)
        self.features = encoding.scale(self.values)
        shape, whole = self.values.shape, encoding.limits()
        scale = spread("scale", threat.scale, 1.0)
        movable = (spread("mask", threat.mask, True) != 0) & (scale > 0) & encoding.movable(rows)
        self.scale = np.where(scale > 0, scale, 1.0)
        self.integer = (spread("integer mask", threat.integer, False) != 0) | bool(whole)
        low, high = (spread("bound", b, None) for b in threat.bounds or (-np.inf, np.inf))
        if rows.dtype.kind in "fc":  # A bound of 0.1 means the rows' own 0.1.
            low, high = low.astype(rows.real.dtype), high.astype(rows.real.dtype)
        if whole:
            low, high = np.maximum(low, whole[0]), np.minimum(high, whole[1])
        self.bounded = bool(whole or threat.bounds)
        if self.bounded and np.any(movable & ((self.values < low) | (self.values > high))):
            raise InputError(
                f"The data runs from {self.values.min():g} to {self.values.max():g}, outside the "
                f"bounds {np.min(low):g} to {np.max(high):g}."
            )
        self.low, self.high = np.fmin(low, self.values), np.fmax(high, self.values)

        def edge(bound: NDArray[np.float64]) -> NDArray[np.float32]:
            room = (encoding.scale(bound) - self.features) / self.scale
            return np.where(movable, room, 0).astype(np.float32)

        def full(array: Any, dtype: Any) -> NDArray[Any]:
            return np.broadcast_to(np.asarray(array, dtype), shape)

        self.limits = Limits(self.features.astype(np.float32), _budget(threat, len(rows)))
        if threat.scale is not None:
            self.limits = self.limits._replace(scale=full(self.scale, np.float32))
        if self.bounded or not movable.all():
            self.limits = self.limits._replace(low=edge(self.low), high=edge(self.high))
        if self.integer.any():
            self.limits = self.limits._replace(integer=full(self.integer, bool), values=self.values)

    def examples(self, which: NDArray[np.intp], delta: NDArray[np.float32]) -> NDArray[Any]:
        """The rows `which` after a change of `delta`, as they will be saved."""
        start = self.values[which]
        features, change = self.features[which], self._at(self.scale, which) * delta
        moved = features + change
        # Where the sum was rounded outwards, take its last bit back.
        moved -= (abs(moved - features) > abs(change)) * np.copysign(moved * 2.0**-52, change)
        values = np.where(delta == 0, start, self.encoding.unscale(moved))
        if self.integer.any():
            whole = start + np.rint(values - start)
            values = np.where(self._at(self.integer, which), whole, values)
        if self.bounded:
            values = np.clip(values, self.low[which], self.high[which])
        return self.encoding.rows(values, self.rows[which])

    def distance(self, which: NDArray[np.intp], features: NDArray[np.float64]) -> NDArray[Any]:
        """The norm of the change from the rows `which` to examples with these `features`."""
        change = (features - self.features[which]) / self._at(self.scale, which)
        order = {"linf": np.inf, "l2": 2, "l0": 0}[self.norm]
        return np.linalg.norm(change.reshape(len(which), -1), order, axis=1)

    def _at(self, array: NDArray[Any], which: NDArray[np.intp]) -> NDArray[Any]:
        return array[which] if array.ndim == self.values.ndim and len(array) > 1 else array


def _budget(threat: Threat, rows: int) -> NDArray[np.float32]:
    """The budget in float32, rounded down, with room for the rounding of an L2 norm."""
    exact = np.broadcast_to(np.inf if threat.eps is None else threat.eps, rows).astype(float)
    eps = (exact * (1 - 1e-6 * (threat.norm == "l2"))).astype(np.float32)
    return np.where(eps > exact, np.nextafter(eps, np.float32(0)), eps)


@dataclasses.dataclass(frozen=True)
class Region:
    """A batch's limits as tensors: the geometry that attacks use inside the engine's loop."""

    norm: Norm
    limits: Limits
    encoding: Encoding

    @property
    def eps(self) -> tf.Tensor:
        """Each row's budget, shaped to broadcast against it; infinite without one."""
        return self.per_row(self.limits.eps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.limits.origin.shape[1:])

    @property
    def scale(self) -> tf.Tensor | float:
        """The features' change for a delta of 1."""
        return 1.0 if self.limits.scale is None else self.limits.scale

    def extent(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's range of features: its bounds, or without them ± its largest size."""
        peak = tf.reduce_max(abs(flatten(self.limits.origin)), axis=1)
        if self.limits.low is None:
            return -peak, peak
        low = tf.reduce_min(flatten(self.point(self.limits.low)), axis=1)
        high = tf.reduce_max(flatten(self.point(self.limits.high)), axis=1)
        return tf.where(low > -np.inf, low, -peak), tf.where(high < np.inf, high, peak)

    def per_row(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.reshape(numbers, [-1] + [1] * len(self.shape))

    def point(self, delta: tf.Tensor) -> tf.Tensor:
        """The features that the model sees."""
        scale = self.limits.scale
        return self.limits.origin + (delta if scale is None else scale * delta)

    def size(self, delta: tf.Tensor) -> tf.Tensor:
        """Each row's norm."""
        flat = flatten(delta)
        return tf.reduce_max(abs(flat), axis=1) if self.norm == "linf" else tf.norm(flat, axis=1)

    def movable(self, values: tf.Tensor) -> tf.Tensor:
        """`values`, with zero wherever the row may not change."""
        low, high = self.limits.low, self.limits.high
        return values if low is None else tf.where(low < high, values, 0.0)

    def unblocked(self, direction: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
        """`direction`, with zero wherever it pushes `delta` against a bound."""
        low, high = self.limits.low, self.limits.high
        if low is None:
            return direction
        return tf.where(tf.where(direction > 0, delta < high, delta > low), direction, 0.0)

    def dot(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(flatten(a * b), axis=1)

    def steepest(self, gradient: tf.Tensor) -> tf.Tensor:
        """The step of norm 1 that gains most along `gradient`, however small that is."""
        if self.norm == "linf":
            return tf.sign(gradient)
        largest = tf.reduce_max(abs(flatten(gradient)), axis=1)
        gradient = tf.math.divide_no_nan(gradient, self.per_row(largest))
        return tf.math.divide_no_nan(gradient, self.per_row(self.size(gradient)))

    def clip(self, delta: tf.Tensor) -> tf.Tensor:
        """Keep to the bounds and the mask."""
        low, high = self.limits.low, self.limits.high
        return delta if low is None else tf.minimum(tf.maximum(delta, low), high)

    def project(self, delta: tf.Tensor) -> tf.Tensor:
        """Keep to the budget, the bounds and the mask."""
        if self.norm == "linf":
            return self.clip(tf.minimum(tf.maximum(delta, -self.eps), self.eps))
        size = self.per_row(self.size(delta))
        return self.clip(tf.where(size > self.eps, delta * (self.eps / size), delta))

    def repair(self, delta: tf.Tensor) -> tf.Tensor:
        """Round whole-number values: to the nearest where that is allowed, else towards zero."""
        if self.limits.integer is None:
            return delta
        values, encoding = self.limits.values, self.encoding
        start = encoding.scale(values)
        scale = tf.cast(self.scale, tf.float64)
        change = encoding.unscale(start + scale * tf.cast(delta, tf.float64)) - values

        def rounded(whole: tf.Tensor) -> tf.Tensor:
            moved = tf.cast((encoding.scale(values + whole) - start) / scale, tf.float32)
            return tf.where(self.limits.integer, moved, delta)

        near = rounded(tf.round(change))
        safe = rounded(tf.sign(change) * tf.floor(abs(change) * (1 + 1e-7)))
        near = tf.where(self.clip(near) == near, near, safe)
        size = abs(near) if self.norm == "linf" else self.per_row(self.size(near))
        return tf.where(size <= self.eps, near, safe)


def flatten(batch: tf.Tensor) -> tf.Tensor:
    return tf.reshape(batch, [batch.shape[0], -1])


def choose(rows: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """Whole rows of `chosen` where `rows` is true, and of `otherwise` elsewhere."""
    return tf.where(tf.reshape(rows, [-1] + [1] * (len(chosen.shape) - 1)), chosen, otherwise)
