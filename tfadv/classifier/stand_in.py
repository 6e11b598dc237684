"""Made-up samples to trace a model on, where there is no data."""

import numpy as np
from numpy.typing import DTypeLike

from tfadv.classifier.classifier import PROBE_SIZE, Classifier
from tfadv.classifier.scaling import first_layer, kind_of
from tfadv.data.dataset import Dataset, Shape
from tfadv.errors import InputError
from tfadv.threat.threat import Bounds


def sample_shape(classifier: Classifier, given: Shape | None) -> tuple[int, ...] | None:
    """The shape of a raw sample, where all its sizes are known."""
    if classifier.encoding is not None:
        return (len(classifier.encoding.columns),)
    shape = given or classifier.input_shape or classifier.usual_shape
    return None if shape is None or None in shape else tuple(filter(None, shape))


def made_up_data(
    classifier: Classifier, shape: Shape | None, dtype: DTypeLike, bounds: Bounds | None
) -> Dataset:
    """Random samples in the range that the `bounds` or the model imply."""
    if (sizes := sample_shape(classifier, shape)) is None:
        raise InputError("The model does not state the shape of a sample; give --shape or --data.")
    rng = np.random.default_rng(0)
    if classifier.encoding is not None:
        x = classifier.encoding.unscale(rng.random((PROBE_SIZE, *sizes)))
    else:
        usual: Bounds = (0, 255) if _rescales_bytes(classifier) else (-1, 1)
        if classifier.pixels is not None:
            is_bytes = np.dtype(dtype) == np.uint8
            usual = (0, 255) if is_bytes else classifier.pixels.input_range
        low, high = _finite(bounds or classifier.bounds or usual)
        x = rng.uniform(low, high, (PROBE_SIZE, *sizes))
        x = (x if np.dtype(dtype).kind in "fc" else abs(x).round()).astype(dtype)
    return classifier.load(Dataset(x=x, source="made-up samples"))


def _finite(bounds: Bounds) -> tuple[float, float]:
    """The bounds' whole range. An open side is closed where it does not suggest pixels."""
    low = float(np.min(np.asarray(bounds[0])))
    high = float(np.max(np.asarray(bounds[1])))
    low = low if low > -np.inf else min(high, 0) - 1
    return low, high if high < np.inf else max(low, 0) + 2


def _rescales_bytes(classifier: Classifier) -> bool:
    """Whether the model starts by dividing by 255 or by 127.5, as Keras's image models do."""
    layer = first_layer(classifier.model) if classifier.preprocess is None else None
    if layer is None or kind_of(layer) != "Rescaling":
        return False
    return any(np.allclose(layer.scale, 1 / divisor) for divisor in (255, 127.5))
