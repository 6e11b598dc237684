"""Where a batch's perturbations may lie: the geometry that attacks use inside the engine's loop."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadv import radio
from tfadv.encoding import Encoding
from tfadv.ops.batch import choose, flatten, largest, least, length
from tfadv.rules import Rulebook, linear
from tfadv.rules.repair import tangled
from tfadv.storage.schema import Norm
from tfadv.threat.channel import band_limited
from tfadv.threat.feasible import feasible

SUM_ERROR = {"l2": 1e-6, "l1": 1e-5}  # By what share float32 may get a norm wrong.
_HAIR = 4e-7
_FINEST_SHARE = 2**-10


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
    band: radio.Band | None = None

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
        if self.norm == "l1":
            return tf.reduce_sum(abs(flatten(delta)), axis=1)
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

    def at_budget(self, eps: tf.Tensor) -> Region:
        return dataclasses.replace(self, arrays=self.arrays._replace(eps=eps))

    def movable(self, values: tf.Tensor) -> tf.Tensor:
        """`values`, with zero wherever the sample may not change."""
        low = self.arrays.low
        high = self.arrays.high
        return values if low is None else tf.where(low < high, values, 0.0)

    def in_band(self, values: tf.Tensor) -> tf.Tensor:
        """`values`, without the frequencies that a perturbation may not have."""
        return values if self.band is None else band_limited(values, self.band)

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
        """The step of norm 1 that gains most along `gradient`, however small that is.

        Under L1 every value moves by up to 1, and the projection then picks among them.
        """
        if self.norm == "l1":
            return self.relative(gradient)
        return tf.sign(gradient) if self.norm == "linf" else self.unit(gradient)

    def slope(self, gradient: tf.Tensor) -> tf.Tensor:
        """The most that a step of norm 1 gains along `gradient`: its dual norm."""
        if self.norm == "l1":
            return tf.reduce_max(abs(flatten(gradient)), axis=1)
        return self.dot(gradient, self.steepest(gradient))

    def edge(self, direction: tf.Tensor) -> tf.Tensor:
        """The whole budget, spent in a direction. Under L0, on its largest values."""
        if self.norm == "l0":
            chosen = largest(abs(direction), self.budget)
            return tf.where(chosen, tf.sign(direction) * self.span(), 0.0)
        step = self.steepest(self.in_band(direction))
        if self.norm == "l1":
            step = tf.math.divide_no_nan(step, self.per_sample(self.magnitude(step)))
        return self.eps * step

    def along_relations(self, gradient: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
        """`gradient`, turned so that it runs along each linear relation that `delta` has met."""
        if self.book is None or not len(self.book.linear.limits):
            return gradient

        def can_move(direction: tf.Tensor) -> tf.Tensor:
            way = self.unblocked(tf.cast(tf.sign(direction), tf.float32), delta)
            return (way != 0) & (way * delta < self.eps)

        values = self.values(delta)
        step = 1e-3 * (1 + abs(delta))
        stretch = (self.values(delta + self.movable(step)) - values) / _wide(step)
        turned = linear.along(self.book.linear, _wide(gradient), values, stretch, can_move)
        return tf.cast(turned, tf.float32)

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
        """Keep to the budget, the band, the bounds and the mask."""
        delta = self.in_band(delta)
        if self.norm == "linf":
            return self.clip(tf.minimum(tf.maximum(delta, -self.eps), self.eps))
        if self.norm == "l0":
            delta = self.clip(delta)
            return tf.where(largest(abs(delta), self.arrays.eps), delta, 0.0)
        if self.norm == "l1":
            return self._project_l1(delta)
        size = self.per_sample(self.magnitude(delta))
        return self.clip(tf.where(size > self.eps, delta * (self.eps / size), delta))

    def _project_l1(self, delta: tf.Tensor) -> tf.Tensor:
        """The nearest point within both the ball and the bounds (Croce and Hein 2021)."""

        def shrunk(by: tf.Tensor) -> tf.Tensor:
            return self.clip(tf.sign(delta) * tf.nn.relu(abs(delta) - self.per_sample(by)))

        def fits(by: tf.Tensor) -> tf.Tensor:
            return self.magnitude(shrunk(by)) <= self.budget

        most = tf.reduce_max(abs(flatten(delta)), axis=1)
        none = tf.zeros_like(most)
        return shrunk(tf.where(fits(none), none, least(fits, none, most, 24)))

    def repair(self, delta: tf.Tensor) -> tf.Tensor:
        """A feasible point near `delta`, and no farther out."""
        delta = delta if self.band is None else self.clip(self.in_band(delta))
        if self.arrays.integer is None:
            return delta
        if (book := self.book) is None:
            return self._round(delta)
        if not (book.groups or book.relations):
            return self.clip(self._round(delta))
        start = self.arrays.values
        tangled_columns = tangled(book)

        def in_range(values: tf.Tensor) -> tf.Tensor:
            """A delta in float32 may miss the end of a range by a hair."""
            return tf.clip_by_value(
                values, tf.minimum(start, book.low), tf.maximum(start, book.high)
            )

        def mended(delta: tf.Tensor) -> tf.Tensor:
            values = self.values(self._round(delta))
            return feasible(values, start, self.arrays.integer, book, in_range)

        if not tangled_columns.any():
            return self.clip(self._delta(mended(delta)))

        def shorter(share: tf.Tensor, stride: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, ...]:
            values = mended(delta * tf.where(tangled_columns, share[:, None], 1.0))
            change = self._delta(values)
            projected = self.project(change)
            inside = tf.reduce_all(abs(projected - change) <= 1e-6 * abs(change), axis=1)
            valid = inside & book.keeps(values, start)
            # Halving ends just short of the longest valid share. Failing any, the last try is 0.
            share = tf.minimum(share + tf.where(valid, stride, -stride), 1)
            return (
                tf.where(share > _FINEST_SHARE, share, 0.0),
                stride / 2,
                choose(valid, projected, kept),
            )

        def goes_on(share: tf.Tensor, stride: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            return (stride == 0.5) | ((stride >= _FINEST_SHARE / 2) & tf.reduce_any(share < 1))

        # Where mending leaves the region, try a shorter change of the columns concerned.
        first = tf.ones(delta.shape[0]), tf.constant(0.5), tf.zeros_like(delta)
        return tf.while_loop(goes_on, shorter, first)[2]

    def onto_sums(self, delta: tf.Tensor) -> tf.Tensor:
        """About the nearest point that keeps to the linear relations of several columns."""
        if self.book is None or not self.book.linear.sums.any():
            return delta
        reach = self.per_sample(tf.reduce_max(abs(delta), axis=1)) * tf.ones_like(delta)
        low, high = (self.values(self.clip(way * reach)) for way in (-1, 1))
        values = self.values(delta)
        moved = linear.onto(self.book.linear, values, low, high)
        return tf.where(moved == values, delta, self._delta(moved))

    def values(self, delta: tf.Tensor) -> tf.Tensor:
        """The changed sample in the data's own units, in float64."""
        start = self.arrays.values
        moved = self.encoding.scale(start) + _wide(self.scale) * _wide(delta)
        change = self.encoding.unscale(moved) - start
        return start + tf.where(delta == 0, change - tf.stop_gradient(change), change)

    def _delta(self, values: tf.Tensor) -> tf.Tensor:
        start = self.arrays.values
        change = self.encoding.scale(values) - self.encoding.scale(start)
        # XLA may round the two scalings differently, and a frozen value must not move at all.
        return tf.where(values == start, 0.0, tf.cast(change / _wide(self.scale), tf.float32))

    def _round(self, delta: tf.Tensor) -> tf.Tensor:
        """Round integer values: to the nearest where that is allowed, else towards zero."""
        start = self.arrays.values
        change = self.values(delta) - start
        whole = tf.floor(abs(change) * (1 + 1e-7))

        def rounded(steps: tf.Tensor) -> tf.Tensor:
            moved = self._delta(start + tf.sign(change) * steps)
            return tf.where(self.arrays.integer, moved, delta)

        inner = rounded(whole)
        outer = rounded(whole + 1)
        inside = self.clip(outer)  # A bound in float32 may miss a whole step by a hair.
        outer = tf.where(abs(inside - outer) <= _HAIR * abs(outer), inside, inner)
        rest = tf.cast(abs(change) - whole, tf.float32)
        near = tf.where(rest > 0.5, outer, inner)
        if self.norm in SUM_ERROR:
            size = tf.maximum(1.0001 * self.magnitude(delta), self.magnitude(near))
            return self._spread(inner, outer, rest, tf.minimum(size, self.budget))
        size = abs(near) if self.norm == "linf" else self.per_sample(self.magnitude(near))
        return tf.where(size <= self.eps, near, inner)

    def _spread(
        self, inner: tf.Tensor, outer: tf.Tensor, rest: tf.Tensor, size: tf.Tensor
    ) -> tf.Tensor:
        """Round the values with the largest `rest` outwards, for as long as the norm is `size`.

        Rounding each to the nearest would lose a change that is spread thinly over many values.
        """
        count = math.prod(self.shape)
        # An order among equal rests, with no pattern in space.
        order = (np.arange(count) * (math.sqrt(5) - 1) / 2 % 1).reshape(self.shape)
        rest *= np.float32(1 - 0.01 * order)

        def above(level: tf.Tensor) -> tf.Tensor:
            return tf.where(rest > self.per_sample(level), outer, inner)

        def fits(level: tf.Tensor) -> tf.Tensor:
            return self.magnitude(above(level)) <= size

        return above(least(fits, tf.zeros_like(size), tf.ones_like(size), 18))


def _wide(value: tf.Tensor | float) -> tf.Tensor:
    return tf.cast(value, tf.float64)
