"""What the engine asks of an encoding."""

import abc
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfadv.utils.arrays import ArrayOrTensor


class Encoding(abc.ABC):
    """Samples → values → features → the model's input.

    *Values* are the samples' real numbers in float64. *Features* are values after a rising scaling
    of each: budgets apply to them. The *layout* arranges features as the model wants them.

    Attributes:
        cells: For a table, the model's inputs in order. (name, None) is a column's feature, and
            (name, value) is 1 where a nominal column has that value.
        groups: For a model that takes whole columns, how many one-hot cells each has; 0 for a
            number.
    """

    if TYPE_CHECKING:

        @property
        def cells(self) -> tuple[tuple[str, str | None], ...]: ...

        @property
        def groups(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def values(self, samples: ArrayOrTensor) -> ArrayOrTensor:
        """The samples' numbers, with nothing missing."""

    @abc.abstractmethod
    def samples(self, values: ArrayOrTensor, original: ArrayOrTensor) -> ArrayOrTensor:
        """Changed values as samples like `original`. Rounding never lengthens the change."""

    @abc.abstractmethod
    def layout(self, features: tf.Tensor) -> tf.Tensor:
        """The model's input, as a differentiable function of the features."""

    def arranged(self, features: tf.Tensor) -> tf.Tensor:
        """As much of `layout` as only moves values about."""
        return self.layout(features)

    @property
    def is_scaled(self) -> bool:
        """Whether any value reaches the model in other units than its own."""
        return False

    def scale(self, values: ArrayOrTensor) -> ArrayOrTensor:
        """Features from values, for a NumPy array or a tensor of float64."""
        return values

    def unscale(self, features: ArrayOrTensor) -> ArrayOrTensor:
        return features

    def encode(self, samples: ArrayOrTensor) -> ArrayOrTensor:
        return self.scale(self.values(samples))

    def per_value(self, setting: np.ndarray) -> np.ndarray:
        """A mask or bound written for the samples, shaped for their values."""
        return setting

    def movable(self, samples: ArrayOrTensor) -> ArrayOrTensor:
        """Which values an attack can change at all."""
        return np.array(True)

    def integer_range(self) -> tuple[float, float] | None:
        """The range of integers that the samples' type holds; None for floats."""
        return None
