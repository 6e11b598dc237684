"""What a model expects of an image's values."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv.errors import InputError, explained
from tfadv.utils.arrays import LONG_AXIS, Floats


@dataclasses.dataclass(frozen=True)
class Pixels:
    """The model takes `(pixel - mean) / std`, for pixels from black to white in `input_range`.

    `mean` and `std` have one number, or one for each channel.
    """

    input_range: tuple[float, float]
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def of(
        cls, input_range: ArrayLike | None, mean: ArrayLike | None, std: ArrayLike | None
    ) -> Pixels | None:
        """From a user's settings. A mean or std above 1 implies the range 0–255, and else 0–1."""
        if input_range is None and mean is None and std is None:
            return None
        means = _numbers("mean", 0 if mean is None else mean)
        stds = _numbers("std", 1 if std is None else std)
        implied = (0, 255 if max(*means, *stds) > 1 else 1)
        ends = _numbers("input range", implied if input_range is None else input_range)
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise InputError(f"Expected the input range as lowest, highest; received {ends}.")
        if min(stds) <= 0:
            raise InputError(f"Expected each std to be above 0, received {stds}.")
        return cls((ends[0], ends[1]), means, stds)

    @property
    def span(self) -> float:
        return self.input_range[1] - self.input_range[0]

    def ends(self, shape: Sequence[int]) -> tuple[Floats, Floats]:
        """Black and white as the model takes them, for samples of this shape."""
        mean = _by_channel("mean", self.mean, shape)
        std = _by_channel("std", self.std, shape)
        return (self.input_range[0] - mean) / std, (self.input_range[1] - mean) / std

    def mapping(self, white: float, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The gain and offset from pixels in 0 to `white` to the model's input, in float32."""
        low, high = self.ends(shape)
        return np.asarray((high - low) / white, np.float32), np.asarray(low, np.float32)

    def options(self) -> str:
        """How to ask the command for this."""
        if self.std == (1.0,) and self.mean == (0.0,):
            return f"--input-range {_spaced(self.input_range)}"
        return f"--mean {_spaced(self.mean)} --std {_spaced(self.std)}"


def channel_axis(shape: Sequence[int]) -> int | None:
    """That of one sample, if it has one."""
    if len(shape) < 3:
        return None
    return 0 if shape[0] < LONG_AXIS <= shape[-1] else len(shape) - 1


def _by_channel(name: str, values: tuple[float, ...], shape: Sequence[int]) -> Floats:
    if len(values) == 1:
        return np.array(values[0])
    axis = channel_axis(shape)
    if axis is None or shape[axis] != len(values):
        raise InputError(
            f"Expected one {name}, or one for each channel of images of shape {tuple(shape)}; "
            f"received {len(values)}."
        )
    return np.reshape(values, (-1, *[1] * (len(shape) - 1 - axis)))


def _numbers(name: str, given: ArrayLike) -> tuple[float, ...]:
    with explained(f"Cannot read the {name}"):
        values = np.asarray(given, float).ravel()
    if not (values.size and np.isfinite(values).all()):
        raise InputError(f"Expected finite numbers as the {name}, received {given!r}.")
    return tuple(values.tolist())


def _spaced(values: Sequence[float]) -> str:
    return " ".join(f"{value:g}" for value in values)
