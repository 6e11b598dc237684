"""For each activation, the two lines between which it stays on an interval."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from tfadv.utils.arrays import Floats

_APPROXIMATION = 4e-6  # Of 1 + its value: what TensorFlow's kernel may be off by.
_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


class Lines(NamedTuple):
    low_slope: Floats
    low_offset: Floats
    high_slope: Floats
    high_offset: Floats


class Activation(Protocol):
    """A function that never falls."""

    def __call__(self, x: Floats, /) -> Floats: ...

    def lines(self, low: Floats, high: Floats) -> Lines: ...

    def ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]: ...


class Relu:
    """Above it the chord, and below it whichever of 0 and x is nearer (Zhang et al. 2018)."""

    def __call__(self, x: Floats) -> Floats:
        return np.maximum(x, 0)

    def lines(self, low: Floats, high: Floats) -> Lines:
        below = np.minimum(low, 0)
        above = np.maximum(high, 0)
        chord = above / np.maximum(above - below, np.finfo(float).tiny)
        return Lines((above > -below).astype(float), np.zeros_like(low), chord, -below * chord)

    def ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return self(low), self(high)


@dataclasses.dataclass(frozen=True)
class Smooth:
    """Two lines with the chord's slope. The function is farthest from them where it has that slope.

    Attributes:
        function: The activation.
        with_slope: Every point at which it has a given slope, or a corner; NaN for none.
    """

    function: Callable[[Floats], Floats]
    with_slope: Callable[[Floats], Sequence[Floats]]

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.function(x)

    def lines(self, low: Floats, high: Floats) -> Lines:
        with np.errstate(all="ignore"):
            slope = (self(high) - self(low)) / np.maximum(high - low, 1e-9)
            inner = [
                np.where(np.isnan(x), low, np.clip(x, low, high)) for x in self.with_slope(slope)
            ]
            offsets = np.array([self(x) - slope * x for x in (low, high, *inner)])
        room = self._room(low, high)
        return Lines(slope, offsets.min(axis=0) - room, slope, offsets.max(axis=0) + room)

    def ends(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        room = self._room(low, high)
        return self(low) - room, self(high) + room

    def _room(self, low: Floats, high: Floats) -> Floats:
        return _APPROXIMATION * (1 + np.maximum(abs(self(low)), abs(self(high))))


def _exponential(scale: float, alpha: float) -> Smooth:
    return Smooth(
        lambda x: scale * np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
        lambda slope: (np.log(slope / (scale * alpha)), 0 * slope),
    )


def _either_side(x: Floats) -> tuple[Floats, Floats, Floats]:
    return -x, x, np.zeros_like(x)


RELU = Relu()
SMOOTH = {
    "Tanh": Smooth(np.tanh, lambda slope: _either_side(np.arccosh(slope**-0.5))),
    "Sigmoid": Smooth(
        special.expit, lambda slope: _either_side(2 * np.arccosh((4 * slope) ** -0.5))
    ),
    "Asinh": Smooth(np.arcsinh, lambda slope: _either_side(np.sqrt(slope**-2.0 - 1))),
    "Softplus": Smooth(lambda x: np.logaddexp(0, x), lambda slope: [special.logit(slope)]),
    "Log1p": Smooth(np.log1p, lambda slope: [1 / slope - 1]),
    "Elu": _exponential(1, 1),
    "Selu": _exponential(_SELU_SCALE, _SELU_ALPHA),
}
