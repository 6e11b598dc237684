"""Data sets from Python objects: arrays, a DataFrame or a `tf.data.Dataset`."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfadv.data.dataset import Dataset, LazySamples, Shape
from tfadv.data.labels import find_label_column, read_labels
from tfadv.data.tables.assembly import assemble
from tfadv.data.tables.roles import Roles
from tfadv.errors import InputError, explained

if TYPE_CHECKING:
    import pandas as pd
    import tensorflow as tf

_ENDLESS = -1  # The cardinality of a dataset that repeats.


def is_dataframe(x: object) -> bool:
    return "pandas" in sys.modules and isinstance(x, sys.modules["pandas"].DataFrame)


def from_objects(given: object, source: str, roles: Roles, sample_shape: Shape | None) -> Dataset:
    """A data set from x, (x, y) or a dict of them.

    Args:
        given: x is an array, a DataFrame, a `tf.data.Dataset` of x or (x, y), or a data set.
        source: Where it came from, for messages.
        roles: What is known of a DataFrame's columns.
        sample_shape: The shape that the model takes, which tells a batch from a sample.
    """
    about: dict = {}
    if isinstance(given, dict) and "x" in given:
        about = given
        given = about["x"], about.get("y")
    x, y = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if hasattr(x, "as_numpy_iterator"):
        x, *labels = _read_stream(x, sample_shape)
        y = labels[0] if labels and y is None else y

    if isinstance(x, Dataset):
        data = x
    elif is_dataframe(x):
        data = _from_dataframe(x, roles, source, labelled=y is not None)
    elif isinstance(x, LazySamples):
        data = Dataset(x=x, source=source)
    else:
        with explained(f"Cannot read {source}"):
            array = np.asarray(x)
        data = Dataset(x=array, source=source)

    if y is not None:
        y, classes = read_labels(y, about.get("classes"), data.source)
        data = dataclasses.replace(data, y=y, classes=classes, free_labels=False)
    if about.get("snr") is not None:
        data = dataclasses.replace(data, snr=np.ravel(about["snr"]))
    return data


def _from_dataframe(frame: pd.DataFrame, roles: Roles, source: str, labelled: bool) -> Dataset:
    """With `labelled`, the labels come apart, so the last column is not taken for the class."""
    from tfadv.data.tables.typed import read_dataframe  # Slow to import.

    fields = read_dataframe(frame, roles, source)
    if labelled:
        names = [field.name for field in fields if not roles.is_known(field.name)]
        named = find_label_column(names, roles.label, source)
        fields = [field for field in fields if field.name != named]
        roles = dataclasses.replace(roles, label="")
    return assemble(fields, roles, source, [])


def _read_stream(stream: tf.data.Dataset, sample_shape: Shape | None) -> list[np.ndarray]:
    """The arrays of a `tf.data.Dataset`, batched or not, in one pass."""
    if stream.cardinality() == _ENDLESS:
        raise InputError("The tf.data.Dataset never ends; remove repeat() or add take().")
    spec = stream.element_spec[0] if isinstance(stream.element_spec, tuple) else stream.element_spec
    if isinstance(spec, dict | tuple):
        raise InputError("Expected one array of samples; split it into inputs with `preprocess`.")
    with explained("Cannot read the tf.data.Dataset"):
        items = list(stream.as_numpy_iterator())
    if not items:
        raise InputError("The tf.data.Dataset is empty.")
    columns = list(zip(*(i if isinstance(i, tuple) else (i,) for i in items), strict=True))[:2]
    open_axis = bool(spec.shape.rank) and spec.shape[0] is None
    join = np.concatenate if _is_batched(columns, open_axis, sample_shape) else np.stack
    with explained("The elements of the tf.data.Dataset do not fit together"):
        joined = [join(column) for column in columns]
    return [array.astype(bytes) if array.dtype == object else array for array in joined]


def _is_batched(
    columns: Sequence[Sequence[np.ndarray]], open_axis: bool, sample_shape: Shape | None
) -> bool:
    """Whether each element is a batch: by its labels, else by the model, else by its shape."""
    x, *labels = columns
    shape = np.shape(x[0])
    if len(shape) < 2:
        return False
    if labels and np.shape(labels[0][0])[:1] != shape[:1]:
        return False
    if labels and np.ndim(labels[0][0]) > 1:
        return True
    if sample_shape is not None:
        if None in sample_shape:
            return len(shape) > len(sample_shape)
        size = math.prod(filter(None, sample_shape))
        is_sample = math.prod(shape) == size
        if is_sample != (math.prod(shape[1:]) == size):
            return not is_sample
    if len({np.shape(element) for element in x}) > 1:
        return True
    if labels:  # A batch's classes, or one sample's one-hot label of the same length.
        return not all(map(_is_one_hot, labels[0]))
    return open_axis


def _is_one_hot(label: np.ndarray) -> bool:
    if label.dtype.kind not in "fiub" or len(label) < 2:
        return False
    return bool(label.min() >= 0 and np.isclose(label.sum(), 1))
