"""A threat worked out for some samples: from samples to limits, and from deltas back to examples.

An attack sees only `delta`, the change of each feature in units of the threat's scale. Bounds,
masks and frozen columns all become one box around zero. The samples are NumPy arrays, or tensors
where the attack is part of a graph.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.encoding import Encoding
from tfadv.errors import InputError
from tfadv.rules.repair import repaired
from tfadv.threat.threat import Threat
from tfadv.utils.arrays import is_tensor, module_of


class RegionArrays(NamedTuple):
    """A region's arrays, each with a sample axis. None stands for a limit that does not apply."""

    origin: Any
    eps: Any
    scale: Any = None
    low: Any = None
    high: Any = None
    integer: Any = None
    values: Any = None  # In float64, which whole numbers and rules need.


class Constraints:
    """Samples under a threat."""

    def __init__(self, rows: Any, threat: Threat, encoding: Encoding):
        def spread(name: str, value: Any, default: Any) -> Any:
            return threat.spread(name, default if value is None else value, rows.shape, encoding)

        xp = module_of(rows)
        self.rows = rows
        self.norm = threat.norm
        self.encoding = encoding
        self.book = threat.rules and threat.rules.book
        self.values = encoding.values(rows)
        self.features = encoding.scale(self.values)
        whole = encoding.integer_range()
        scale = spread("scale", threat.scale, 1.0)
        movable = (spread("mask", threat.mask, True) != 0) & (scale > 0) & encoding.movable(rows)
        self.scale = np.where(scale > 0, scale, 1.0)
        self.integer = (spread("integer mask", threat.integer, False) != 0) | bool(whole)
        low, high = (spread("bound", b, None) for b in threat.bounds or (-np.inf, np.inf))
        if (own := tf.as_dtype(rows.dtype).real_dtype).is_floating:
            # A bound of 0.1 means the samples' own 0.1.
            low = low.astype(own.as_numpy_dtype)
            high = high.astype(own.as_numpy_dtype)
        if whole:
            low = np.maximum(low, whole[0])
            high = np.minimum(high, whole[1])
        self.bounded = bool(whole or threat.bounds or self.book)
        if self.bounded and not is_tensor(rows):
            _check_bounds(self.values, movable, low, high)
        if self.book:
            free, floor, ceiling = self.book.allowed(xp.asarray(rows, np.float64))
            movable = movable & free
            self.integer = self.integer | self.book.integer
            low = xp.maximum(low, floor)
            high = xp.minimum(high, ceiling)

        def edge(bound: Any) -> Any:
            room = (encoding.scale(bound) - self.features) / self.scale
            return xp.asarray(xp.where(movable, room, 0), np.float32)

        def full(array: Any, dtype: Any) -> Any:
            return xp.broadcast_to(np.asarray(array, dtype), self.values.shape)

        limits = RegionArrays(xp.asarray(self.features, np.float32), _budget(threat, rows.shape[0]))
        if threat.scale is not None:
            limits = limits._replace(scale=full(self.scale, np.float32))
        if self.bounded or is_tensor(movable) or not movable.all():
            self.low = xp.minimum(low, self.values)
            self.high = xp.maximum(high, self.values)
            limits = limits._replace(low=edge(self.low), high=edge(self.high))
        if self.integer.any() or self.book:
            limits = limits._replace(integer=full(self.integer, bool), values=self.values)
        self.limits = limits

    def examples(self, which: Any, delta: Any) -> Any:
        """The samples `which` after a change of `delta`, as they will be saved."""
        xp = module_of(delta)
        start = self.values[which]
        features = self.features[which]
        change = self._at(self.scale, which) * xp.asarray(delta, np.float64)
        moved = features + change
        # Where the sum was rounded outwards, take its last bit back.
        back = xp.sign(change) * abs(moved) * 2.0**-52
        moved = xp.where(abs(moved - features) > abs(change), moved - back, moved)
        values = xp.where(delta == 0, start, self.encoding.unscale(moved))
        integer = self._at(self.integer, which)
        if integer.any():
            values = xp.where(integer, start + xp.around(values - start), values)
        if self.bounded:
            values = xp.minimum(xp.maximum(values, self.low[which]), self.high[which])
        if self.book:  # Mend what rounding undid, in the precision that the samples are stored in.
            stored = self.encoding.values(self.encoding.rows(values, self.rows[which]))
            values = xp.asarray(repaired(self.book, stored, start, integer))
        return self.encoding.rows(values, self.rows[which])

    def distance(self, which: NDArray[np.intp], features: NDArray[np.float64]) -> NDArray[Any]:
        """The norm of the change from the samples `which` to examples with these `features`."""
        change = (features - self.features[which]) / self._at(self.scale, which)
        order = {"linf": np.inf, "l2": 2, "l0": 0}[self.norm]
        return np.linalg.norm(change.reshape(len(which), -1), order, axis=1)

    def valid(self, which: NDArray[np.intp], examples: Any, distance: Any) -> Any:
        """Whether each example keeps to the rules, whose repair may also lengthen a change."""
        if not self.book:
            return True
        near = distance <= np.nextafter(self.limits.eps[which], np.float32(np.inf))
        return near & self.book.valid(examples, self.rows[which])

    def _at(self, array: NDArray[Any], which: Any) -> NDArray[Any]:
        return array[which] if array.ndim == len(self.values.shape) and len(array) > 1 else array


def _check_bounds(values: NDArray[Any], movable: Any, low: Any, high: Any) -> None:
    if np.any(movable & ((values < low) | (values > high))):
        raise InputError(
            f"The data runs from {values.min():g} to {values.max():g}, outside the bounds "
            f"{np.min(low):g} to {np.max(high):g}."
        )


def _budget(threat: Threat, rows: int) -> NDArray[np.float32]:
    """The budget in float32, rounded down, with room for the rounding of an L2 norm."""
    exact = np.broadcast_to(np.inf if threat.eps is None else threat.eps, rows).astype(float)
    exact = np.floor(exact) if threat.norm == "l0" else exact
    eps = (exact * (1 - 1e-6 * (threat.norm == "l2"))).astype(np.float32)
    return np.where(eps > exact, np.nextafter(eps, np.float32(0)), eps)
