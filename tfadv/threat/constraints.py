"""A threat worked out for some samples: from samples to a region, and from deltas to examples.

An attack sees only `delta`, the change of each feature in units of the threat's scale. Bounds,
masks and frozen columns all become one box around zero. The samples are NumPy arrays, or tensors
where the attack is part of a graph.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from tfadv.encoding import Encoding
from tfadv.errors import InputError
from tfadv.result import Flags, Index
from tfadv.rules.allowance import Allowance
from tfadv.threat.feasible import feasible
from tfadv.threat.region import SUM_ERROR, Region, RegionArrays
from tfadv.threat.threat import Threat
from tfadv.utils.arrays import ArrayOrTensor, Features, Floats, is_tensor, module_of

_ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}
_SLACK = 1e-6  # Well above float32's rounding.
_LARGEST_EXACT_NORM = 2000  # Up to its square, float32 tells the roots of integers apart.


class Constraints:
    """The samples `x` under a threat, with a `budget` for each or for all; infinite for none."""

    def __init__(self, x: ArrayOrTensor, threat: Threat, budget: ArrayLike, encoding: Encoding):
        self.x = x
        self.norm = threat.norm
        self.book = threat.book
        self.band = threat.band
        self.encoding = encoding
        self.values = encoding.values(x)
        self.features = encoding.scale(self.values)

        scale = self._for_values("scale", threat.scale, 1.0)
        self.scale = np.where(scale > 0, scale, 1.0)
        self.integer = self._for_values("integer mask", threat.integer, False) != 0
        self.integer |= encoding.integer_range() is not None
        movable = self._for_values("mask", threat.mask, True) != 0
        movable = movable & ((scale > 0) | threat.has_amount) & encoding.movable(x)

        self.bounded = bool(encoding.integer_range() or threat.bounds or self.book)
        low, high = self._bounds(threat)
        if self.bounded and not is_tensor(x):
            _check_bounds(self.values, movable, low, high)
        xp = module_of(x)
        if self.book:
            free, floor, ceiling = self.book.allowed(xp.asarray(x, np.float64))
            movable = movable & free
            self.integer = self.integer | self.book.integer
            low = xp.maximum(low, floor)
            high = xp.minimum(high, ceiling)
        allowance = self.book.allowance if self.book else None
        self._has_amounts = allowance is not None and bool(allowance.has_amount.any())
        if allowance is not None and self._has_amounts:
            floor, ceiling = self._within_amounts(allowance, budget)
            low = xp.maximum(low, floor)
            high = xp.minimum(high, ceiling)

        is_fixed = np.asarray(False if is_tensor(movable) else ~movable)
        is_scaled = threat.scale is not None or encoding.is_scaled
        self._sums_are_exact = not is_scaled and bool(np.all(self.integer | is_fixed))
        origin = xp.asarray(self.features, np.float32)
        self.arrays = RegionArrays(origin, self.in_float32(budget, x.shape[0]))
        if threat.scale is not None or self._has_amounts:
            self.arrays = self.arrays._replace(scale=self._full(self.scale, np.float32))
        if self.bounded or is_tensor(movable) or not movable.all():
            self.low = xp.minimum(low, self.values)
            self.high = xp.maximum(high, self.values)
            self.arrays = self.arrays._replace(
                low=self._room(self.low, movable), high=self._room(self.high, movable)
            )
        if self.integer.any() or self.book:
            integer = self._full(self.integer, bool)
            self.arrays = self.arrays._replace(integer=integer, values=self.values)

    def examples(self, which: Index | slice, delta: ArrayOrTensor) -> ArrayOrTensor:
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

        def settle(values: ArrayOrTensor) -> ArrayOrTensor:
            if self.bounded:
                values = xp.minimum(xp.maximum(values, self.low[which]), self.high[which])
            if self.book:  # The rules must hold in the precision that the rows are stored in.
                values = self.encoding.values(self.encoding.samples(values, self.x[which]))
            return values

        integer = self._at(self.integer, which) if self.integer.any() else None
        values = feasible(values, start, integer, self.book, settle)
        return self.encoding.samples(values, self.x[which])

    def distance(self, which: Index, features: Floats) -> Floats:
        """The norm of the change from the samples `which` to examples with these `features`."""
        change = (features - self.features[which]) / self._at(self.scale, which)
        return self.magnitude(change)

    def magnitude(self, deltas: np.ndarray) -> Floats:
        return np.linalg.norm(deltas.reshape(len(deltas), -1), _ORDERS[self.norm], axis=1)

    def region(self, which: Index, budget: ArrayLike, limits: RegionArrays | None = None) -> Region:
        """That of the samples `which` at a budget, in tensors; within narrower `limits`, if any."""
        arrays = [None if a is None else tf.constant(a[which]) for a in limits or self.arrays]
        eps = tf.constant(self.in_float32(budget, len(which)))
        own = RegionArrays(*arrays)._replace(eps=eps)
        return Region(self.norm, own, self.encoding, self.book, self.band)

    def valid(self, which: Index, examples: np.ndarray, distance: Floats) -> Flags:
        """Whether each example keeps to the rules, whose repair may also lengthen a change."""
        if not self.book:
            return np.ones(len(which), bool)
        near = distance <= np.nextafter(self.arrays.eps[which], np.float32(np.inf))
        if self._has_amounts:  # A column that is worked out may have passed its own.
            values = self.encoding.values(examples)
            slack = _SLACK * (self.high[which] - self.low[which])
            near &= np.all(
                (self.low[which] - slack <= values) & (values <= self.high[which] + slack), 1
            )
        return near & self.book.valid(examples, self.x[which])

    def can_change(self) -> Flags:
        """Whether each sample has any value that may change."""
        if self.arrays.low is None:
            return np.ones(len(self.x), bool)
        return np.any((self.arrays.low < self.arrays.high).reshape(len(self.x), -1), axis=1)

    def in_float32(self, budget: ArrayLike, count: int) -> Features:
        """Budgets rounded down, with room for the rounding of a norm's sum.

        Integer changes add up exactly, and may well spend a budget to the last step.
        """
        exact = np.broadcast_to(budget, count).astype(float)
        if self.norm == "l0":
            exact = np.floor(exact)
        needs_room = (exact > _LARGEST_EXACT_NORM) | (not self._sums_are_exact)
        eps = (exact * (1 - needs_room * SUM_ERROR.get(self.norm, 0))).astype(np.float32)
        return np.where(eps > exact, np.nextafter(eps, np.float32(0)), eps)

    def _within_amounts(
        self, allowance: Allowance, budget: ArrayLike
    ) -> tuple[ArrayOrTensor, ArrayOrTensor]:
        """A budget is a multiple of each amount. Returns the ends, which also set the scale.

        The model's scaling may bend, so the two ends may differ in scaled units. The farther one
        lies just inside the budget, and the bounds hold the other.
        """
        xp = module_of(self.x)
        multiple = np.nan_to_num(np.reshape(budget, (-1, 1)), posinf=1.0)
        reach = multiple * allowance.reach(self.values)
        reach = xp.where(self.integer, xp.floor(reach * (1 + 1e-12)), reach)
        ends = self.values - reach, self.values + reach
        room = xp.maximum(*(abs(self.encoding.scale(end) - self.features) for end in ends))
        unit = (1 + _SLACK) * room / np.where(multiple > 0, multiple, 1)
        self.scale = xp.where(unit > 0, unit, self.scale)
        floor = xp.where(allowance.has_amount, ends[0], -np.inf)
        return floor, xp.where(allowance.has_amount, ends[1], np.inf)

    def _for_values(self, name: str, array: ArrayLike | None, default: float) -> np.ndarray:
        """One of the threat's arrays, checked against the samples and shaped for their values."""
        array = np.asarray(default if array is None else array)
        try:
            np.broadcast_to(array, self.x.shape)
        except ValueError:
            raise InputError(
                f"The {name} has the shape {array.shape}, which does not fit samples of shape "
                f"{tuple(self.x.shape[1:])}."
            ) from None
        return self.encoding.per_value(array)

    def _bounds(self, threat: Threat) -> tuple[np.ndarray, np.ndarray]:
        low, high = threat.bounds or (None, None)
        low = self._for_values("bound", low, -np.inf)
        high = self._for_values("bound", high, np.inf)
        if (own := tf.as_dtype(self.x.dtype).real_dtype).is_floating:
            # A bound of 0.1 means the samples' own 0.1.
            return low.astype(own.as_numpy_dtype), high.astype(own.as_numpy_dtype)
        lowest, highest = self.encoding.integer_range() or (-np.inf, np.inf)
        return np.maximum(low, lowest, dtype=float), np.minimum(high, highest, dtype=float)

    def _room(self, bound: ArrayOrTensor, movable: ArrayOrTensor) -> ArrayOrTensor:
        """The delta that reaches a bound."""
        xp = module_of(self.x)
        room = (self.encoding.scale(bound) - self.features) / self.scale
        return xp.asarray(xp.where(movable, room, 0), np.float32)

    def _full(self, array: np.ndarray, dtype: DTypeLike) -> ArrayOrTensor:
        return module_of(self.x).broadcast_to(
            module_of(array).asarray(array, dtype), self.values.shape
        )

    def _at(self, array: np.ndarray, which: Index | slice) -> np.ndarray:
        per_sample = len(array.shape) == len(self.values.shape) and array.shape[0] > 1
        return array[which] if per_sample else array


def _check_bounds(values: Floats, movable: Flags, low: np.ndarray, high: np.ndarray) -> None:
    if np.any(movable & ((values < low) | (values > high))):
        raise InputError(
            f"The data runs from {values.min():g} to {values.max():g}, outside the bounds "
            f"{np.min(low):g} to {np.max(high):g}."
        )
