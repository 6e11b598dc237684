"""Signals, images and other plain arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from tfadv.data.dataset import PixelRange, Shape
from tfadv.encoding.base import Encoding
from tfadv.encoding.pixels import Pixels, channel_axis
from tfadv.errors import InputError
from tfadv.utils.arrays import LONG_AXIS, ArrayOrTensor, module_of


@dataclasses.dataclass(frozen=True)
class ArrayEncoding(Encoding):
    """Samples that are their own features. Examples keep the samples' type and layout.

    Attributes:
        dtype: The samples' type. A complex number is two values, I and Q.
        swap: Whether the model wants (2, N) where the samples are (N, 2), or the reverse.
        shape: The model's shape for a sample, where it differs by axes of size 1.
        axes: The order in which the model wants a sample's axes, where its channels lie elsewhere.
        pixel_range: That of the samples, if they are pixels.
        pixels: What the model expects of those, where that is known.
    """

    dtype: np.dtype
    swap: bool = False
    shape: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None
    pixel_range: PixelRange | None = None
    pixels: Pixels | None = None
    cells: tuple[tuple[str, str | None], ...] = ()
    groups: tuple[int, ...] = ()

    @classmethod
    def fitting(cls, shape: tuple[int, ...], dtype: np.dtype, wanted: Shape | None) -> Self:
        """The encoding that arranges such samples for a model that takes the shape `wanted`."""
        if dtype.kind not in "fiuc":
            raise InputError(f"Expected an array of numbers, received the type {dtype}.")
        given = (*shape, 2) if dtype.kind == "c" else shape
        if wanted is None or _fit(given, wanted):
            return cls(dtype)
        have = [n for n in given if n != 1]
        want = [n for n in wanted if n != 1]
        for swap in (False, True) if len(have) == 2 and 2 in have else (False,):
            if _fit(sizes := have[::-1] if swap else have, want):
                rest = iter(sizes)
                return cls(dtype, swap, tuple(1 if n == 1 else next(rest) for n in wanted))
        if len(given) == 3:
            axes = (1, 2, 0) if channel_axis(given) == 0 else (2, 0, 1)
            if min(given) < LONG_AXIS and _fit([given[axis] for axis in axes], wanted):
                return cls(dtype, axes=axes)
        raise InputError(
            f"The model takes samples of shape {tuple(wanted)}, but the data's are {shape}"
            + (" complex numbers." if dtype.kind == "c" else ".")
        )

    def values(self, samples: ArrayOrTensor) -> ArrayOrTensor:
        return module_of(samples).asarray(self._real(samples), np.float64)

    def samples(self, values: ArrayOrTensor, original: ArrayOrTensor) -> ArrayOrTensor:
        xp = module_of(values)
        start = self._real(original)
        if self.integer_range():
            return xp.asarray(xp.around(values), self.dtype)
        stored = xp.asarray(values, start.dtype)
        # Step one float back towards the start wherever rounding went past the exact value.
        past = xp.subtract(stored, values) * xp.subtract(values, start) > 0
        stored = xp.where(past, xp.nextafter(stored, start), stored)
        if self.dtype.kind != "c":
            return stored
        return xp.asarray(stored[..., 0], self.dtype) + 1j * xp.asarray(stored[..., 1], self.dtype)

    def layout(self, features: tf.Tensor) -> tf.Tensor:
        if self.pixels and self.pixel_range:
            gain, offset = self.pixels.mapping(self.pixel_range[1], features.shape[1:])
            features = features if np.all(gain == 1) else features * gain
            features = features + offset if offset.any() else features
        return self.arranged(features)

    def arranged(self, features: tf.Tensor) -> tf.Tensor:
        if self.axes:
            features = tf.transpose(features, [0, *(axis + 1 for axis in self.axes)])
        if self.swap:
            sizes = [size for size in features.shape[1:] if size != 1]
            features = tf.transpose(tf.reshape(features, [-1, *sizes]), [0, 2, 1])
        return features if self.shape is None else tf.reshape(features, [-1, *self.shape])

    def per_value(self, setting: np.ndarray) -> np.ndarray:
        return setting[..., None] if self.dtype.kind == "c" else setting

    def integer_range(self) -> tuple[float, float] | None:
        if self.dtype.kind not in "iu":
            return None
        return float(np.iinfo(self.dtype).min), float(np.iinfo(self.dtype).max)

    def _real(self, samples: ArrayOrTensor) -> ArrayOrTensor:
        xp = module_of(samples)
        return (
            xp.stack([xp.real(samples), xp.imag(samples)], -1)
            if self.dtype.kind == "c"
            else samples
        )


def _fit(given: Sequence[int], wanted: Shape) -> bool:
    pairs = zip(given, wanted, strict=False)
    return len(given) == len(wanted) and all(want in (None, size) for size, want in pairs)
