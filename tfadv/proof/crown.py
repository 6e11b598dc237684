"""Linear bounds on a network, for some samples at once (CROWN; Zhang et al. 2018).

A *row* is one sample's linear function of a layer. It is carried back through the activations'
lines to the input, where its highest value can be read off.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tfadv.proof.activations import RELU, Lines
from tfadv.proof.domain import Domain, furthest
from tfadv.proof.network import Network
from tfadv.result import Flags, Index
from tfadv.utils.arrays import Floats

# Takes some rows' slopes on a source, and may change them in place.
Visit = Callable[[int, Floats], None]

_VALUES_AT_ONCE = 2**17
_LARGEST_DENSE = 2**22
_MOST_REFINED = 2**28  # Rows times the widest layer. Past it, a layer keeps its plain intervals.


class Bounds:
    """Each layer's intervals, before its activation. Unless `refine`, they are plain intervals.

    Attributes:
        low: For each layer but the last, each sample's lowest values.
        high: The same, at their highest.
        error: For each layer, how far float32 may miss them.
        alive: For each source, the values that are not zero throughout; for the input, not fixed.
    """

    def __init__(self, network: Network, domain: Domain, refine: bool = True):
        self.network = network
        self.domain = domain
        self.low: list[Floats] = []
        self.high: list[Floats] = []
        self.error: list[Floats] = []
        self.alive = [np.flatnonzero(np.any(domain.low < domain.high, axis=0))]
        self._lines: list[Lines] = []
        self._shifts: list[Floats] = []  # Each layer's bias, with the input at its origin.
        self._blocks: dict[tuple[int, int], Any] = {}
        self._box = tuple(a[:, self.alive[0]] for a in (domain.scale, domain.low, domain.high))
        ends = [domain.ends()]
        for number, layer in enumerate(network.layers):
            self.error.append(layer.error([np.maximum(-low, high) for low, high in ends]))
            at_origin = domain.origin @ layer.weights[0].T if 0 in layer.weights else 0.0
            self._shifts.append(
                np.broadcast_to(layer.affine.bias + at_origin, self.error[-1].shape)
            )
            if layer.activation is None:
                break
            low, high = self._intervals(number, ends)
            is_exact = set(layer.weights) == {0} and domain.radius is None
            if refine and not is_exact:
                self._refine(number, low, high)
            self.low.append(low)
            self.high.append(high)
            ends.append(layer.activation.ends(low, high))
            self.alive.append(
                np.flatnonzero(np.any((ends[-1][0] != 0) | (ends[-1][1] != 0), axis=0))
            )
            self._lines.append(
                layer.activation.lines(low[:, self.alive[-1]], high[:, self.alive[-1]])
            )

    def highest(self, number: int, samples: Index, slopes: Any) -> Floats:
        """An upper bound on `slopes @ layer` for each row. `slopes` may be sparse."""
        found = np.empty(len(samples))
        count = max(_VALUES_AT_ONCE // max(1, *map(len, self.alive[: number + 1])), 16)
        for start in range(0, len(samples), count):
            part = slice(start, start + count)
            on_input, constant = self.backward(number, samples[part], slopes[part])
            found[part] = constant + self._most(samples[part], on_input)
        return found

    def backward(
        self, number: int, samples: Index, slopes: Any, visit: Visit | None = None
    ) -> tuple[Floats, Floats]:
        """Slopes on the free inputs' changes and a constant, which together bound each row."""
        layer = self.network.layers[number]
        slopes = sparse.csr_array(slopes)
        rows = np.repeat(np.arange(len(samples)), np.diff(slopes.indptr))
        places = samples[rows], slopes.indices
        terms = slopes.data * self._shifts[number][places]
        terms += abs(slopes.data) * self.error[number][places]
        constant = np.bincount(rows, terms, len(samples)).astype(float)
        pending = {
            k: _dense((slopes @ matrix)[:, self.alive[k]]) for k, matrix in layer.weights.items()
        }
        for source in range(number, 0, -1):
            if (above := pending.pop(source, None)) is None:
                continue
            if visit is not None:
                visit(source, above)
            below, gained = self._through_activation(source, samples, above)
            constant += gained
            for k in self.network.layers[source - 1].weights:
                more = below @ self._block(source, k)
                pending[k] = pending[k] + more if k in pending else more
        return pending.get(0, np.zeros((len(samples), len(self.alive[0])))), constant

    @property
    def is_in_range(self) -> Flags:
        """Whether each sample's values are far from NaN, and from overflowing float32."""
        return np.all([np.all(error < 1e20, axis=1) for error in self.error], axis=0)

    def unstable(self, number: int) -> Flags:
        """A layer's ReLUs that may be on or off."""
        is_relu = self.network.layers[number].activation is RELU
        return (self.low[number] < 0) & (self.high[number] > 0) & is_relu

    def _most(self, samples: Index, on_input: Floats) -> Floats:
        """What the input's change can add to each row. The samples must be in order."""
        if (radius := self.domain.radius) is not None:
            scale, low, high = (self._of(samples, array) for array in self._box)
            return furthest(on_input * scale, low, high, radius[samples])[0]
        # A product with each of the few samples' boxes costs less than a copy of one for each row.
        scale, low, high = (array[samples[0] : samples[-1] + 1] for array in self._box)
        each = on_input @ (scale * (high + low)).T + abs(on_input) @ (scale * (high - low)).T
        return each[np.arange(len(samples)), samples - samples[0]] / 2

    def _through_activation(
        self, source: int, samples: Index, above: Floats
    ) -> tuple[Floats, Floats]:
        lines = self._lines[source - 1]
        alive = self.alive[source]
        rising = np.maximum(above, 0)
        falling = above - rising
        below = rising * self._of(samples, lines.high_slope) + falling * self._of(
            samples, lines.low_slope
        )
        shift, error = (
            self._of(samples, a[source - 1][:, alive]) for a in (self._shifts, self.error)
        )
        gained = _dot(rising, self._of(samples, lines.high_offset)) + _dot(below, shift)
        gained += _dot(abs(below), error)
        if self.network.layers[source - 1].activation is not RELU:
            gained += _dot(falling, self._of(samples, lines.low_offset))
        return below, gained

    def _intervals(self, number: int, ends: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        layer = self.network.layers[number]
        centre = np.broadcast_to(layer.affine.bias, self.error[number].shape)
        spread = self.error[number]
        for k, matrix in layer.weights.items():
            low, high = ends[k]
            centre = centre + (low + high) / 2 @ matrix.T
            spread = spread + (high - low) / 2 @ abs(matrix).T
        return centre - spread, centre + spread

    def _refine(self, number: int, low: Floats, high: Floats) -> None:
        """Tighten the intervals wherever the activation bends within them."""
        is_relu = self.network.layers[number].activation is RELU
        samples, units = np.nonzero((low < 0) & (high > 0) if is_relu else low < high)
        if np.bincount(samples).max(initial=0) * self.network.widest > _MOST_REFINED:
            return
        for sign, ends in ((1, high), (-1, low)):
            found = self.highest(number, samples, one_hot(units, sign, low.shape[1]))
            ends[samples, units] = sign * np.minimum(sign * ends[samples, units], found)
            if is_relu:  # One that is always off needs no lower bound.
                is_open = high[samples, units] > 0
                samples, units = samples[is_open], units[is_open]

    def _block(self, source: int, k: int) -> Any:
        """The weights from source k to `source`, among the values that are alive."""
        if (source, k) not in self._blocks:
            block = self.network.layers[source - 1].weights[k][self.alive[source]][:, self.alive[k]]
            self._blocks[source, k] = (
                _dense(block) if math.prod(block.shape) <= _LARGEST_DENSE else block
            )
        return self._blocks[source, k]

    def _of(self, samples: Index, array: Floats) -> Floats:
        return array if len(self.domain) == 1 else array[samples]


def one_hot(units: Index, sign: int, width: int) -> sparse.csr_array:
    values = np.full(len(units), float(sign))
    return sparse.csr_array((values, units, np.arange(len(units) + 1)), (len(units), width))


def _dense(matrix: Any) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _dot(rows: Floats, others: Floats) -> Floats:
    return rows @ others[0] if len(others) == 1 else np.einsum("ij,ij->i", rows, others)
