"""What the engine asks of an encoding."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


class Encoding(abc.ABC):
    """Samples → values → features → the model's input.

    *Values* are the samples' real numbers in float64. *Features* are values after a rising scaling
    of each: budgets apply to them. The *layout* arranges features as the model wants them.
    """

    @abc.abstractmethod
    def values(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        """The samples' numbers, with nothing missing."""

    @abc.abstractmethod
    def rows(self, values: NDArray[np.float64], original: NDArray[Any]) -> NDArray[Any]:
        """Changed values as samples like `original`. Rounding never lengthens the change."""

    @abc.abstractmethod
    def layout(self, features: tf.Tensor) -> tf.Tensor:
        """The model's input, as a differentiable function of the features."""

    def scale(self, values: Any) -> Any:
        """Features from values, for a NumPy array or a tensor of float64."""
        return values

    def unscale(self, features: Any) -> Any:
        return features

    def encode(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        return self.scale(self.values(rows))

    def per_value(self, setting: NDArray[Any]) -> NDArray[Any]:
        """A mask or bound written for the samples, shaped for their values."""
        return setting

    def movable(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Which values an attack can change at all."""
        return np.array(True)

    def integer_range(self) -> tuple[float, float] | None:
        """The range of whole numbers that the samples' type holds; None for floats."""
        return None
