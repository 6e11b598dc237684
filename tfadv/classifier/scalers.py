"""A fitted scikit-learn scaler as differentiable preprocessing. scikit-learn is not imported."""

import warnings
from typing import Any, Protocol, TypeGuard

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.errors import InputError, explained


class Scaler(Protocol):
    """A fitted scikit-learn transformer."""

    def transform(self, x: np.ndarray, /) -> np.ndarray: ...


def is_scaler(preprocess: object) -> TypeGuard[Scaler]:
    return hasattr(preprocess, "transform") and not callable(preprocess)


def apply_scaler(scaler: Any, x: tf.Tensor) -> tf.Tensor:
    """`scaler.transform` in float64, over the last axis or over whole samples."""
    values = tf.reshape(tf.cast(x, tf.float64), [-1, scaler.n_features_in_])
    if hasattr(scaler, "min_"):
        values = values * scaler.scale_ + scaler.min_
        values = tf.clip_by_value(values, *scaler.feature_range) if scaler.clip else values
    else:
        values -= centre_of(scaler)
        values /= 1.0 if scaler.scale_ is None else np.float64(scaler.scale_)
    return tf.reshape(tf.cast(values, tf.float32), [-1, *x.shape[1:]])


def centre_of(scaler: Any) -> NDArray[np.float64]:
    """What a Standard or Robust scaler subtracts."""
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else vars(scaler).get("center_")
    return np.asarray(0.0 if centre is None else centre, float)


def check_scaler(scaler: Any, rows: NDArray[np.float32]) -> None:
    """Refuse a scaler whose own `transform` gives other numbers than `apply_scaler`."""
    what = f"Cannot use the {type(scaler).__name__} as preprocessing"
    advice = "Pass a fitted Standard, MinMax or Robust scaler, or a function of TensorFlow ops."
    with explained(what, advice), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About the names of a DataFrame's columns.
        expected = scaler.transform(np.float64(rows).reshape(-1, scaler.n_features_in_))
        ours = apply_scaler(scaler, rows).numpy().reshape(expected.shape)
    if not np.allclose(ours, expected, rtol=1e-5, atol=1e-6):
        raise InputError(f"{what}: its transform is not the usual one. {advice}")
