"""scikit-learn's fitted scalers in TensorFlow. scikit-learn is not imported."""

from typing import Any, Protocol, TypeGuard

import numpy as np
import tensorflow as tf

from tfadv.utils.arrays import Floats

_SCALERS = {"StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"}


class Transformer(Protocol):
    """A fitted scikit-learn transformer."""

    def transform(self, x: np.ndarray, /) -> np.ndarray: ...


def is_transformer(preprocess: object) -> TypeGuard[Transformer]:
    return hasattr(preprocess, "transform") and not callable(preprocess)


def is_scaler(step: object) -> bool:
    return any(kind.__name__ in _SCALERS for kind in type(step).__mro__)


def centre_and_spread(scaler: Any) -> tuple[Floats, Floats]:
    """Each column's. That of a MinMaxScaler is its lowest value."""
    ones = np.ones(scaler.n_features_in_)
    scale = ones if scaler.scale_ is None else np.asarray(scaler.scale_, float)
    if hasattr(scaler, "min_"):
        return scaler.data_min_, 1 / scale
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else vars(scaler).get("center_")
    return ones * (0.0 if centre is None else centre), scale


def scaled(scaler: Any, values: tf.Tensor) -> tf.Tensor:
    """`scaler.transform`, of a float64 matrix."""
    if hasattr(scaler, "min_"):
        values = values * np.float64(scaler.scale_) + np.float64(scaler.min_)
        return tf.clip_by_value(values, *scaler.feature_range) if scaler.clip else values
    centre, spread = centre_and_spread(scaler)
    values = (values - centre) / spread
    return tf.clip_by_value(values, -1, 1) if getattr(scaler, "clip", False) else values
