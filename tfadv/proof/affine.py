"""A tensor as an affine function of a network's input and activations, with its float32 error."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from tfadv.graph.program import Unsupported
from tfadv.utils.arrays import Floats

Matrices = dict[int, sparse.csr_array]  # By source: 0 is the input, and k the k-th activation.

_MOST_ENTRIES = 2**25


@dataclasses.dataclass(frozen=True)
class Affine:
    """A flat tensor, which is `sum(weights[k] @ source[k]) + bias` in exact arithmetic.

    In float32, with sums in any order, each term is rounded at most `roundings + summands` times.
    That bounds the error by a share of `sum(sizes[k] @ abs(source[k])) + bias_size` (Higham 2002).

    Attributes:
        summands: The terms of a first sum, taken straight over the sources. Those that are zero
            add no error.
    """

    weights: Matrices
    sizes: Matrices
    bias: Floats
    bias_size: Floats
    roundings: int = 0
    summands: int = 0

    @classmethod
    def of_source(cls, source: int, count: int, roundings: int = 0) -> Self:
        identity = {source: sparse.eye_array(count, format="csr")}
        return cls(identity, identity, np.zeros(count), np.zeros(count), roundings)

    @classmethod
    def constant(cls, values: np.ndarray) -> Self:
        flat = np.asarray(values, float).ravel()
        if not np.isfinite(flat).all():
            raise Unsupported("it has a constant that is not finite")
        return cls({}, {}, flat, abs(flat), roundings=1)

    def __len__(self) -> int:
        return len(self.bias)

    def picked(self, places: np.ndarray) -> Affine:
        """Its values at these places, with no arithmetic. -1 gives zero."""
        places = np.ravel(places)
        if np.array_equal(places, np.arange(len(self))):
            return self
        (rows,) = np.nonzero(places >= 0)
        matrix = sparse.csr_array(
            (np.ones(len(rows)), (rows, places[rows])), (len(places), len(self))
        )
        return self._through(matrix)

    def times(self, matrix: sparse.csr_array) -> Affine:
        """`matrix @ self`. A constant may have been rounded once more where the model runs."""
        if not np.isfinite(matrix.data).all():
            raise Unsupported("it has a weight that is not finite")
        terms = int(np.diff(matrix.indptr).max(initial=1))
        is_straight = not (self.summands or self.bias_size.any()) and len(self.weights) == 1
        found = self._through(matrix)
        if is_straight and terms > 1 and not _repeats(*self.sizes.values()):
            return dataclasses.replace(found, summands=terms, roundings=self.roundings + 2)
        return dataclasses.replace(found, roundings=self.roundings + terms + 2)

    def scaled(self, factors: np.ndarray | float) -> Affine:
        return self.times(
            sparse.diags_array(np.broadcast_to(factors, len(self)).astype(float), format="csr")
        )

    def plus(self, other: Affine, sign: int = 1) -> Affine:
        is_bias = not other.weights  # Otherwise the two sums may be taken as one.
        counts = self.roundings, other.roundings
        extra = 0 if is_bias else self.summands + other.summands
        return Affine(
            _added(self.weights, {k: sign * matrix for k, matrix in other.weights.items()}),
            _added(self.sizes, other.sizes),
            self.bias + sign * other.bias,
            self.bias_size + other.bias_size,
            (max(counts) if is_bias else sum(counts)) + extra + 1,
            self.summands * is_bias,
        )

    def _through(self, matrix: sparse.csr_array) -> Affine:
        for inner in self.sizes.values():
            check_entries(int(np.diff(inner.indptr)[matrix.indices].sum()) // 64)
        size = abs(matrix)
        return dataclasses.replace(
            self,
            weights={k: matrix @ inner for k, inner in self.weights.items()},
            sizes={k: size @ inner for k, inner in self.sizes.items()},
            bias=matrix @ self.bias,
            bias_size=size @ self.bias_size,
        )


def stacked(parts: Sequence[Affine]) -> Affine:
    """The parts' values, one after another."""
    if len(parts) == 1:
        return parts[0]
    widths = {k: matrix.shape[1] for part in parts for k, matrix in part.weights.items()}

    def joined(matrices: Sequence[Matrices]) -> Matrices:
        pairs = list(zip(parts, matrices, strict=True))
        return {
            k: sparse.vstack(
                [own.get(k, sparse.csr_array((len(p), width))) for p, own in pairs], "csr"
            )
            for k, width in widths.items()
        }

    return Affine(
        joined([part.weights for part in parts]),
        joined([part.sizes for part in parts]),
        np.concatenate([part.bias for part in parts]),
        np.concatenate([part.bias_size for part in parts]),
        max(part.roundings + part.summands for part in parts),
    )


def check_entries(*sizes: int) -> None:
    if math.prod(sizes) > _MOST_ENTRIES:
        raise Unsupported("its layers are too large to bound")


def _repeats(sizes: sparse.csr_array) -> bool:
    """Whether a sum may take one source's value twice, as after upsampling."""
    return bool(np.bincount(sizes.indices).max(initial=0) > 1)


def _added(first: Matrices, second: Matrices) -> Matrices:
    return first | {k: first[k] + matrix if k in first else matrix for k, matrix in second.items()}
