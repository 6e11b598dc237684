"""The scaling that a table's model applies by itself: a scaler, or a Normalization layer."""

import dataclasses
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tfadv.classifier.scalers import centre_of, is_scaler

_RESHAPING = (keras.layers.InputLayer, keras.layers.Reshape, keras.layers.Flatten)


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Each of the model's inputs becomes `(value - centre) / spread`. It may know their names."""

    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    names: tuple[str, ...] | None = None


def own_scaling(model: object, preprocess: Any) -> Scaling | None:
    if is_scaler(preprocess) and hasattr(preprocess, "n_features_in_"):
        return _of_scaler(preprocess)
    layer = first_layer(model) if preprocess is None else None
    if not isinstance(layer, keras.layers.Normalization) or layer.invert or not layer.built:
        return None
    spreads = np.maximum(np.sqrt(np.asarray(layer.variance, float)), keras.backend.epsilon())
    is_adapted = np.any(spreads != 1) or np.any(layer.mean)
    return Scaling(_floats(layer.mean), _floats(spreads)) if is_adapted else None


def first_layer(model: object) -> object:
    """The first layer that changes values, in any nested model."""
    layer = model
    while inner := getattr(layer, "layers", None):
        layer = next((each for each in inner if not isinstance(each, _RESHAPING)), None)
    return layer


def _of_scaler(scaler: Any) -> Scaling:
    ones = np.ones(scaler.n_features_in_)
    scale = ones if getattr(scaler, "scale_", None) is None else scaler.scale_
    is_min_max = hasattr(scaler, "min_")
    names = getattr(scaler, "feature_names_in_", None)
    return Scaling(
        centres=_floats(scaler.data_min_ if is_min_max else ones * centre_of(scaler)),
        spreads=_floats(1 / scale if is_min_max else scale),
        names=None if names is None else tuple(str(name).strip() for name in names),
    )


def _floats(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).ravel().tolist())
