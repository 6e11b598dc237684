"""A threat on some samples, in the terms of a proof. Every rounding is outwards."""

import numpy as np
import tensorflow as tf

from tfadv.encoding import TableEncoding
from tfadv.proof.domain import Domain
from tfadv.proof.solver import Limits
from tfadv.result import Index
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features, Floats

_OUTWARDS = 1 + 2.0**-20
_RULE_ERROR = 1e-5  # Ten times the share by which a relation may miss an equality.


class Domains:
    """A network's input is the samples' features, or for a table the cells that they fill."""

    def __init__(self, constraints: Constraints):
        self.constraints = constraints
        self.encoding = encoding = constraints.encoding
        self.shape = constraints.values.shape[1:]
        self.origin = np.reshape(constraints.features, (len(constraints.x), -1))
        arrays = constraints.arrays  # A search may narrow its own, to where the model is not NaN.
        self._room = None if arrays.low is None else (np.array(arrays.low), np.array(arrays.high))
        self.sources: Index | slice = slice(None)  # Each input's feature; -1 where it has none.
        if isinstance(encoding, TableEncoding):
            self.origin = (
                encoding.layout(tf.constant(self.origin)).numpy().reshape(len(self.origin), -1)
            )
            place = {column.name: i for i, column in enumerate(encoding.columns)}
            own = [place[name] if value is None else -1 for name, value in encoding.cells]
            self.sources = np.array(own + [-1] * (self.origin.shape[1] - len(own)))

    def at(self, index: Index, budget: Floats) -> Domain:
        constraints = self.constraints
        scale = self._of(constraints.scale, index)
        high = np.broadcast_to(budget.reshape(-1, *[1] * len(self.shape)), scale.shape) * _OUTWARDS
        low = -high
        if self._room is not None:
            low = np.maximum(low, self._room[0][index].astype(float) * _OUTWARDS)
            high = np.minimum(high, self._room[1][index].astype(float) * _OUTWARDS)
        if constraints.integer.any():
            low, high = (self._in_whole_steps(index, end, scale) for end in (low, high))
        radius = budget * _OUTWARDS if constraints.norm == "l2" else None
        scale, low, high = map(self._on_inputs, (scale, low, high))
        return Domain(self.origin[index], scale, low, high, radius)

    def limits(self, sample: int, free: Index) -> Limits:
        """The rules on those of a sample's `free` inputs that are in proportion to their values."""
        constraints = self.constraints
        index = np.array([sample])
        values = constraints.values[sample].ravel()
        is_linear = np.ones(len(values), bool)
        stretch = self._of(constraints.scale, index).ravel()
        if isinstance(self.encoding, TableEncoding):
            is_linear = np.array([feature.knee == 0 for feature in self.encoding.features])
            stretch = stretch * [feature.spread for feature in self.encoding.features]
        columns = np.arange(len(values))[self.sources][free]
        is_integer = self._of(constraints.integer, index).ravel() & is_linear
        steps = np.where(is_integer, 1 / stretch, 0)[columns]
        if constraints.book is None or self._room is None:
            return Limits(np.zeros((0, len(free))), np.zeros(0), np.zeros(0), steps)

        linear = constraints.book.linear
        room = linear.limits - values @ linear.weights
        reach = abs(values) + stretch * np.nan_to_num(constraints.arrays.eps[sample], posinf=1e6)
        slack = _RULE_ERROR * (1 + reach @ abs(linear.weights) + abs(linear.limits))
        moves = self._room[0][sample] < self._room[1][sample]
        is_outside = moves & ~(is_linear & np.isin(np.arange(len(values)), columns))
        # A relation that the clean row breaks binds nothing.
        kept = np.where(linear.equal, abs(room), -room) <= slack
        kept &= ~np.any(linear.weights[is_outside] != 0, axis=0)
        weights = (linear.weights * stretch[:, None])[columns].T[kept]
        lowest = np.where(linear.equal, room - slack, -np.inf)
        return Limits(weights, lowest[kept], (room + slack)[kept], steps)

    def as_delta(self, free: Index, changes: Floats) -> Features:
        """A sample's perturbation, from that of its `free` inputs."""
        delta = np.zeros(int(np.prod(self.shape)), np.float32)
        delta[np.arange(len(delta))[self.sources][free]] = changes
        return delta.reshape(self.shape)

    def _in_whole_steps(self, index: Index, end: Floats, scale: Floats) -> Floats:
        values = self.constraints.values[index]
        features = self.constraints.features[index]
        change = self.encoding.unscale(features + scale * end) - values
        steps = np.trunc(change + np.sign(end) * (1e-6 + 1e-9 * abs(values)))
        whole = (self.encoding.scale(values + steps) - features) / scale * _OUTWARDS
        is_nearer = self._of(self.constraints.integer, index) & (abs(whole) < abs(end))
        return np.where(is_nearer, whole, end)

    def _of(self, array: np.ndarray, index: Index) -> np.ndarray:
        return np.broadcast_to(array, self.constraints.values.shape)[index]

    def _on_inputs(self, array: Floats) -> Floats:
        flat = array.reshape(len(array), -1)
        return (
            flat if isinstance(self.sources, slice) else flat[:, self.sources] * (self.sources >= 0)
        )
