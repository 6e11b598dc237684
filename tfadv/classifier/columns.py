"""A table's cells as whole columns again, for a model that takes those: numbers, or text."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.classifier.scaling import Scaling
from tfadv.encoding import Encoding
from tfadv.encoding.table import MISSING, as_number
from tfadv.errors import InputError, listed
from tfadv.utils.arrays import ArrayOrTensor


class Cells(NamedTuple):
    """One column, within a matrix. A nominal one has a one-hot cell for each of its `values`."""

    matrix: ArrayOrTensor
    start: int
    values: tuple[str, ...] | None = None

    @property
    def own(self) -> ArrayOrTensor:
        return self.matrix[:, self.start : self.start + len(self.values or [0])]

    def numbers(self, name: str) -> ArrayOrTensor:
        """Of the shape (samples, 1). A nominal column's values must spell numbers."""
        if self.values is None:
            return self.own
        numbers = np.array([[as_number(value)] for value in self.values])
        if np.isnan(numbers).any():
            raise InputError(f"The model takes numbers in {name!r}, not {listed(self.values, 4)}.")
        if isinstance(self.matrix, np.ndarray):
            return np.where(self.own.any(axis=1, keepdims=True), self.own @ numbers, np.nan)
        return self.own @ tf.constant(numbers, self.matrix.dtype)


def split(x: ArrayOrTensor, encoding: Encoding) -> list[Cells]:
    """The columns of the model's input."""
    if len(x.shape) != 2:
        raise InputError(f"The model takes a table, but the samples' shape is {x.shape[1:]}.")
    columns = []
    start = 0
    for size in encoding.groups or [0] * x.shape[1]:
        values = tuple(str(value) for _, value in encoding.cells[start : start + size])
        columns.append(Cells(x, start, values or None))
        start += size or 1
    return columns


def as_frame(x: np.ndarray, encoding: Encoding, scaling: Scaling) -> Any:
    """What scikit-learn was fitted on: a DataFrame if it has names, and else an array."""
    x = np.where(x == MISSING, np.nan, x.astype(float)).reshape(len(x), -1)
    names = scaling.names or tuple(map(str, range(len(scaling.spreads))))
    columns = split(x, encoding)
    if len(columns) != len(names):
        raise InputError(f"The model takes {len(names)} columns, but the data has {len(columns)}.")
    is_plain = not (scaling.text or any(column.values for column in columns))
    if is_plain and scaling.names is None:
        return x
    import pandas as pd  # Whoever fitted a model to names or text has it.

    if is_plain:
        return pd.DataFrame(x, columns=scaling.names)
    pairs = enumerate(zip(names, columns, strict=True))
    cells = {i: _text(c) if i in scaling.text else c.numbers(name)[:, 0] for i, (name, c) in pairs}
    frame = pd.DataFrame(cells)
    return frame.set_axis(scaling.names, axis=1) if scaling.names else frame.to_numpy()


def _text(column: Cells) -> np.ndarray:
    own = np.asarray(column.own)
    if column.values is not None:
        return np.array([*column.values, np.nan], object)[
            np.c_[own, np.full(len(own), 0.5)].argmax(1)
        ]
    numbers, codes = np.unique(own[:, 0], return_inverse=True)
    spelled = [n if math.isnan(n) else repr(n).removesuffix(".0") for n in numbers.tolist()]
    return np.array(spelled, object)[codes]


def as_named_inputs(x: tf.Tensor, encoding: Encoding, specs: Sequence[Any]) -> list[tf.Tensor]:
    """A tensor for each of a Keras model's inputs, of its type and shape."""
    columns = split(x, encoding)
    if len(columns) != len(specs):
        raise InputError(f"The model takes {len(specs)} columns, but the data has {len(columns)}.")
    inputs = []
    for column, spec in zip(columns, specs, strict=True):
        dtype = tf.as_dtype(spec.dtype)
        if dtype != tf.string:
            numbers = column.numbers(spec.name)
            tensor = tf.cast(numbers if dtype.is_floating else tf.round(numbers), dtype)
        elif column.values is None:
            tensor = tf.strings.as_string(tf.cast(column.own, tf.int64))
        else:
            codes = tf.argmax(tf.pad(column.own, [[0, 0], [0, 1]], constant_values=0.5), axis=1)
            tensor = tf.gather([*column.values, ""], codes)
        inputs.append(tf.reshape(tensor, [-1, *[1] * (len(spec.shape) - 1)]))
    return inputs
