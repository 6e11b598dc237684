"""Where a batch's perturbations may lie: the geometry that attacks use inside the engine's loop."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.encoding import Encoding
from tfadv.ops.batch import choose, flatten, largest, length
from tfadv.rules import Rulebook
from tfadv.rules.repair import tangled
from tfadv.storage.schema import Norm
from tfadv.threat.feasible import feasible


class RegionArrays(NamedTuple):
    """A region's arrays or tensors, each with a sample axis; None where there is no such limit."""

    origin: tf.Tensor
    eps: tf.Tensor
    scale: tf.Tensor = None
    low: tf.Tensor = None
    high: tf.Tensor = None
    integer: tf.Tensor = None
    values: tf.Tensor = None  # In float64, which integers and rules need.


@dataclasses.dataclass(frozen=True)
class Region:
    """The perturbations that a batch is allowed, inside a graph."""

    norm: Norm
    arrays: RegionArrays
    encoding: Encoding
    book: Rulebook | None = None

    @property
    def origin(self) -> tf.Tensor:
        """The clean features."""
        return self.arrays.origin

    @property
    def budget(self) -> tf.Tensor:
        """Each sample's budget; infinite without one."""
        return self.arrays.eps

    @property
    def eps(self) -> tf.Tensor:
        """Each sample's budget, shaped to broadcast against it; infinite without one."""
        return self.per_sample(self.arrays.eps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.arrays.origin.shape[1:])

    @property
    def scale(self) -> tf.Tensor | float:
        """The features' change for a delta of 1."""
        return 1.0 if self.arrays.scale is None else self.arrays.scale

    def extent(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each sample's range of features: its bounds, or without them ± its largest size."""
        peak = tf.reduce_max(abs(flatten(self.arrays.origin)), axis=1)
        if self.arrays.low is None:
            return -peak, peak
        low = tf.reduce_min(flatten(self.point(self.arrays.low)), axis=1)
        high = tf.reduce_max(flatten(self.point(self.arrays.high)), axis=1)
        return tf.where(low > -np.inf, low, -peak), tf.where(high < np.inf, high, peak)

    def per_sample(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.reshape(numbers, [-1] + [1] * len(self.shape))

    def point(self, delta: tf.Tensor) -> tf.Tensor:
        """The features that the model sees."""
        scale = self.arrays.scale
        return self.arrays.origin + (delta if scale is None else scale * delta)

    def magnitude(self, delta: tf.Tensor) -> tf.Tensor:
        """Each sample's norm."""
        if self.norm == "l0":
            return tf.reduce_sum(tf.cast(flatten(delta) != 0, tf.float32), axis=1)
        return tf.reduce_max(abs(flatten(delta)), axis=1) if self.norm == "linf" else length(delta)

    def span(self) -> tf.Tensor:
        """How far each value can sensibly move: its range, or else that of its sample."""
        low, high = self.extent()
        # A table's unit is a standard deviation, and its values spread over several.
        usual = self.per_sample(tf.where(high > low, high - low, 1.0))
        usual = usual if self.arrays.scale is None else tf.constant(6.0)
        if self.arrays.low is None:
            return usual * tf.ones_like(self.arrays.origin)
        width = self.arrays.high - self.arrays.low
        return tf.where(width < np.inf, width, usual)

    def at_budget(self, eps: tf.Tensor) -> "Region":
        return dataclasses.replace(self, arrays=self.arrays._replace(eps=eps))

    def movable(self, values: tf.Tensor) -> tf.Tensor:
        """`values`, with zero wherever the sample may not change."""
        low = self.arrays.low
        high = self.arrays.high
        return values if low is None else tf.where(low < high, values, 0.0)

    def unblocked(self, direction: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
        """`direction`, with zero wherever it pushes `delta` against a bound."""
        low = self.arrays.low
        high = self.arrays.high
        if low is None:
            return direction
        return tf.where(tf.where(direction > 0, delta < high, delta > low), direction, 0.0)

    def dot(self, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(flatten(a * b), axis=1)

    def steepest(self, gradient: tf.Tensor) -> tf.Tensor:
        """The step of norm 1 that gains most along `gradient`, however small that is."""
        return tf.sign(gradient) if self.norm == "linf" else self.unit(gradient)

    def relative(self, values: tf.Tensor) -> tf.Tensor:
        """`values` over each sample's largest size."""
        largest = tf.reduce_max(abs(flatten(values)), axis=1)
        return tf.math.divide_no_nan(values, self.per_sample(largest))

    def unit(self, values: tf.Tensor) -> tf.Tensor:
        """`values` at a Euclidean length of 1, however small they are."""
        values = self.relative(values)
        return tf.math.divide_no_nan(values, self.per_sample(length(values)))

    def clip(self, delta: tf.Tensor) -> tf.Tensor:
        """Keep to the bounds and the mask."""
        low = self.arrays.low
        high = self.arrays.high
        return delta if low is None else tf.minimum(tf.maximum(delta, low), high)

    def project(self, delta: tf.Tensor) -> tf.Tensor:
        """Keep to the budget, the bounds and the mask."""
        if self.norm == "linf":
            return self.clip(tf.minimum(tf.maximum(delta, -self.eps), self.eps))
        if self.norm == "l0":
            delta = self.clip(delta)
            return tf.where(largest(abs(delta), self.arrays.eps), delta, 0.0)
        size = self.per_sample(self.magnitude(delta))
        return self.clip(tf.where(size > self.eps, delta * (self.eps / size), delta))

    def repair(self, delta: tf.Tensor) -> tf.Tensor:
        """A feasible point near `delta`, and no farther out."""
        if self.arrays.integer is None:
            return delta
        if (book := self.book) is None:
            return self._round(delta)
        start = self.arrays.values
        tangled_columns = tangled(book)
        kept = tf.zeros_like(delta)
        # Where mending leaves the region, try a shorter change of the columns concerned.
        for share in (0, 0.25, 0.5, 0.75, 1) if tangled_columns.any() else (1,):
            values = self.values(self._round(delta * np.where(tangled_columns, share, 1)))
            values = feasible(values, start, self.arrays.integer, book)
            mended = self._delta(values)
            if not tangled_columns.any():
                return self.clip(mended)
            inside = abs(self.project(mended) - mended) <= 1e-6 * abs(mended)
            valid = tf.reduce_all(inside, axis=1) & book.keeps(values, start)
            kept = choose(valid, self.project(mended), kept)
        return kept

    def values(self, delta: tf.Tensor) -> tf.Tensor:
        """The changed sample in the data's own units, in float64."""
        start = self.arrays.values
        moved = self.encoding.scale(start) + _wide(self.scale) * _wide(delta)
        change = self.encoding.unscale(moved) - start
        return start + tf.where(delta == 0, change - tf.stop_gradient(change), change)

    def _delta(self, values: tf.Tensor) -> tf.Tensor:
        change = self.encoding.scale(values) - self.encoding.scale(self.arrays.values)
        return tf.cast(change / _wide(self.scale), tf.float32)

    def _round(self, delta: tf.Tensor) -> tf.Tensor:
        """Round integer values: to the nearest where that is allowed, else towards zero."""
        start = self.arrays.values
        change = self.values(delta) - start

        def rounded(steps: tf.Tensor) -> tf.Tensor:
            return tf.where(self.arrays.integer, self._delta(start + steps), delta)

        near = rounded(tf.round(change))
        safe = rounded(tf.sign(change) * tf.floor(abs(change) * (1 + 1e-7)))
        near = tf.where(self.clip(near) == near, near, safe)
        size = abs(near) if self.norm == "linf" else self.per_sample(self.magnitude(near))
        return tf.where(size <= self.eps, near, safe)


def _wide(value: tf.Tensor | float) -> tf.Tensor:
    return tf.cast(value, tf.float64)
