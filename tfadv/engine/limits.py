"""Complete a threat with what the model and the data imply: bounds, integers, rules and units."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from tfadv.classifier.classifier import Classifier
from tfadv.data.dataset import Dataset, PixelRange
from tfadv.encoding import Encoding, TableEncoding
from tfadv.result import Unit
from tfadv.threat.threat import Threat
from tfadv.utils.arrays import Floats


def completed(
    threat: Threat, classifier: Classifier, data: Dataset, encoding: Encoding
) -> tuple[Threat, Unit]:
    """The threat with every limit and no budget, and the unit that its budgets are in."""
    scale = threat.scale
    integer = True if threat.integer is None and data.integer else threat.integer
    unit: Unit = "data"
    if isinstance(encoding, TableEncoding):
        declared = np.array([column.integer for column in encoding.columns])
        if threat.integer is None or np.ndim(threat.integer):
            integer = declared if integer is None else _either(integer, declared)
        if encoding.is_scaled:
            unit = "model"
        elif scale is None:
            scale = _standard_deviations(data)
            unit = "scale"
    if threat.scale is not None:
        is_one = np.all(np.equal(threat.scale, 1))
        scale, unit = (None, unit) if is_one else (scale, "given")
    complete = dataclasses.replace(
        threat,
        eps=None,
        bounds=threat.bounds or classifier.bounds or data.pixel_range,
        scale=scale,
        integer=integer,
        rules=threat.rules and threat.rules.over(data.column_names),
    )
    return complete, unit


def pixel_range(threat: Threat, data: Dataset) -> PixelRange | None:
    """The range of the pixels: the bounds if they are a usual one, or else the data's own."""
    if data.kind == "image" and threat.bounds is not None:
        low, high = threat.bounds
        for usual in (1, 255):
            if np.all(np.equal(low, 0)) and np.all(np.equal(high, usual)):
                return 0, usual
    return data.pixel_range


def _either(given: ArrayLike, declared: np.ndarray) -> ArrayLike:
    """An array that does not fit the columns is left for `Constraints` to refuse."""
    array = np.asarray(given) != 0
    return array | declared if array.shape[-1] in (1, len(declared)) else given


def _standard_deviations(data: Dataset) -> Floats:
    table = np.ma.masked_invalid(data.table_sample())
    # A constant column has no spread to go by, but a model may still react to it.
    constant = np.ma.ptp(table, axis=0).filled(0) == 0
    level = np.maximum(abs(table).max(axis=0).filled(0), 1)
    return np.where(constant, level, table.std(axis=0).filled(1))
