"""A fitted scikit-learn transformer as differentiable preprocessing, checked against itself."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.classifier.columns import Cells, as_frame, split
from tfadv.classifier.scalers import is_scaler, scaled
from tfadv.classifier.scaling import kind_of, of_transformer, parts_of, steps_of
from tfadv.encoding import Encoding
from tfadv.encoding.table import MISSING, as_number
from tfadv.errors import InputError, explained
from tfadv.utils.arrays import Features

Columns = Sequence[Cells]

_ADVICE = (
    "Use the usual scalers, imputers and encoders, or a function of TensorFlow operations. Or give "
    "a function that calls both and returns scores, which is attacked without gradients."
)
_FUNCTIONS = {np.log1p: tf.math.log1p, np.log: tf.math.log, np.sqrt: tf.sqrt, np.arcsinh: tf.asinh}


def transformed(fitted: Any, x: tf.Tensor, encoding: Encoding) -> tf.Tensor:
    """`fitted.transform` in float64. A lone scaler also takes the last axis, or whole samples."""
    values = tf.cast(x, tf.float64)
    if is_scaler(fitted):
        values = scaled(fitted, tf.reshape(values, [-1, fitted.n_features_in_]))
        return tf.reshape(tf.cast(values, tf.float32), [-1, *x.shape[1:]])
    values = tf.where(values == MISSING, np.float64(np.nan), values)
    return tf.cast(_matrix(_through(fitted, split(values, encoding))), tf.float32)


def check_transformer(fitted: Any, x: Features, encoding: Encoding) -> None:
    """Refuse one whose own `transform` gives other numbers for these inputs than `transformed`."""
    what = f"Cannot use the {kind_of(fitted)} as preprocessing"
    if not hasattr(fitted, "n_features_in_"):
        raise InputError(f"{what}: it is not fitted.")
    with explained(what):
        if is_scaler(fitted):
            given = np.float64(x).reshape(-1, fitted.n_features_in_)
        else:
            given = as_frame(x, encoding, of_transformer(fitted))
        expected = _own_transform(fitted, given)
    ours = transformed(fitted, tf.constant(x), encoding).numpy().reshape(len(expected), -1)
    if ours.shape != expected.shape or not np.allclose(ours, expected, 1e-5, 1e-6, equal_nan=True):
        raise InputError(f"{what}: its transform is not the usual one. {_ADVICE}")


def _own_transform(fitted: Any, given: Any) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About names, and unknown categories.
        found = fitted.transform(given)
    return np.asarray(found.toarray() if hasattr(found, "toarray") else found, float)


def _through(fitted: Any, columns: Columns) -> Columns:
    for step in steps_of(fitted):
        kind = "Scaler" if is_scaler(step) else "Selector" if hasattr(step, "get_support") else ""
        if (translate := _STEPS.get(kind or kind_of(step))) is None:
            raise InputError(f"A {kind_of(step)} cannot be part of a gradient. {_ADVICE}")
        columns = translate(step, columns)
    return columns


def _matrix(columns: Columns) -> tf.Tensor:
    """The columns' numbers side by side. Neighbours are cut from their matrix together."""
    parts = []

    def run_of(pair: tuple[int, Cells]) -> tuple[int, int]:
        i, column = pair
        return (-1, i) if column.values else (id(column.matrix), column.start - i)

    for _, run in itertools.groupby(enumerate(columns), run_of):
        (i, first), *rest = run
        whole = first.matrix[:, first.start : first.start + len(rest) + 1]
        parts.append(first.numbers(f"column {i}") if first.values else whole)
    return tf.concat(parts, axis=1)


def _columns(matrix: tf.Tensor) -> Columns:
    return [Cells(matrix, i) for i in range(matrix.shape[1])]


def _by_column(step: Any, columns: Columns) -> Columns:
    found: list[Cells] = []
    for name, part, own in parts_of(step):
        outputs = _through(part, [columns[i] for i in own])
        weight = (step.transformer_weights or {}).get(name)
        found += outputs if weight is None else _columns(weight * _matrix(outputs))
    return found


def _imputed(step: Any, columns: Columns) -> Columns:
    marker = step.missing_values

    def is_missing(values: tf.Tensor) -> tf.Tensor:
        is_number = isinstance(marker, int | float) and marker == marker
        return values == marker if is_number else values != values

    def filled(column: Cells, fill: Any) -> Cells:
        if column.values is None:
            return Cells(tf.where(is_missing(column.own), np.float64(fill), column.own), 0)
        values = tuple(str(fill) if value == marker else value for value in column.values)
        none = 1 - tf.reduce_sum(column.own, axis=1, keepdims=True)
        return Cells(tf.concat([column.own, none], axis=1), 0, (*values, str(fill)))

    kept = [(c, fill) for c, fill in zip(columns, step.statistics_, strict=True) if fill == fill]
    if any(column.values for column, _ in kept):
        found = [filled(column, fill) for column, fill in kept]
    else:
        values = _matrix([column for column, _ in kept])
        fills = np.array([fill for _, fill in kept], float)
        found = list(_columns(tf.where(is_missing(values), fills, values)))
    if step.add_indicator and len(marked := step.indicator_.features_):
        flags = is_missing(_matrix([columns[i] for i in marked]))
        found += _columns(tf.cast(flags, tf.float64))
    return found


def _encoded(step: Any, columns: Columns) -> Columns:
    """Each column adds to the output by itself, so the encoder is asked what each value adds."""
    usual = np.array([[values[0] for values in step.categories_]], object)
    base = _own_transform(step, usual)

    def added(i: int, value: object) -> np.ndarray:
        row = usual.copy()
        row[0, i] = value
        try:
            return (_own_transform(step, row) - base)[0]
        except (
            ValueError,
            TypeError,
        ):  # It refuses the value. The check finds any row that has it.
            return 0 * base[0]

    total = tf.constant(base)
    for i, (column, known) in enumerate(zip(columns, step.categories_, strict=True)):
        is_text = any(isinstance(value, str) for value in known)
        if column.values is not None:
            values: list[object] = [v if is_text else as_number(v) for v in column.values]
            flags = [column.own]
        else:
            values = [*known, "\0" if is_text else 0.5 + 2**40]  # The last stands for all others.
            numbers = np.array([as_number(str(value)) for value in known])
            is_known = tf.cast(tf.cast(column.own, tf.float32) == np.float32(numbers), tf.float64)
            is_number = tf.cast(column.own == column.own, tf.float64)
            flags = [is_known, is_number - tf.reduce_sum(is_known, axis=1, keepdims=True)]
        table = np.array([added(i, value) for value in values])
        missing = added(i, np.nan)
        total = total + missing + tf.concat(flags, axis=1) @ (table - missing)
    return _columns(total)


def _by_function(step: Any, columns: Columns) -> Columns:
    if step.func is not None and step.func not in _FUNCTIONS:
        raise InputError(f"The function {step.func} cannot be part of a gradient. {_ADVICE}")
    return columns if step.func is None else _columns(_FUNCTIONS[step.func](_matrix(columns)))


def _projected(step: Any, columns: Columns) -> Columns:
    """An affine map, which its values at zero and at each unit vector give away."""
    found = _own_transform(step, np.eye(len(columns) + 1, len(columns), -1))
    return _columns(_matrix(columns) @ (found[1:] - found[0]) + found[0])


_STEPS: dict[str, Callable[[Any, Columns], Columns]] = {
    "ColumnTransformer": _by_column,
    "Scaler": lambda step, columns: _columns(scaled(step, _matrix(columns))),
    "Selector": lambda step, columns: list(itertools.compress(columns, step.get_support())),
    "SimpleImputer": _imputed,
    "OneHotEncoder": _encoded,
    "OrdinalEncoder": _encoded,
    "TargetEncoder": _encoded,
    "FunctionTransformer": _by_function,
    "PCA": _projected,
    "TruncatedSVD": _projected,
}
