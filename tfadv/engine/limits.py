"""Complete a threat with what the model and the data imply: bounds, integers, rules and units."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from tfadv.classifier.classifier import Classifier
from tfadv.data.dataset import Dataset
from tfadv.encoding import Encoding, TableEncoding
from tfadv.encoding.pixels import Pixels
from tfadv.engine import channels
from tfadv.errors import InputError
from tfadv.result import Flags, Index, Unit
from tfadv.threat.threat import Bounds, Threat
from tfadv.utils.arrays import Floats

_ROUNDING = 1e-6  # Of their range: what normalising in float32 may put pixels past its ends.


def with_pixel_range(data: Dataset, threat: Threat, classifier: Classifier) -> Dataset:
    """Bounds that are a usual range of pixels settle the images' range, over how they look."""
    bounds = threat.bounds or (None if classifier.pixels else classifier.bounds)
    if data.kind == "image" and bounds is not None and np.all(np.equal(bounds[0], 0)):
        for white in (1, 255):
            if np.all(np.equal(bounds[1], white)):
                return dataclasses.replace(data, pixel_range=(0, white))
    return data


def completed(
    threat: Threat, classifier: Classifier, data: Dataset, encoding: Encoding
) -> tuple[Threat, Unit]:
    """The threat with every limit and no budget, and the unit that its budgets are in."""
    integer = True if threat.integer is None and data.integer else threat.integer
    bounds = classifier.bounds or data.pixel_range
    scale: ArrayLike | None = None
    unit: Unit = "data"
    if isinstance(encoding, TableEncoding):
        declared = np.array([column.integer for column in encoding.columns])
        if threat.integer is None or np.ndim(threat.integer):
            integer = declared if integer is None else _either(integer, declared)
        scale, unit = _table_unit(classifier, data, encoding)
        bounds = bounds or _where_defined(classifier, data, encoding)
    elif classifier.pixels and data.pixel_range:
        bounds = data.pixel_range
    elif classifier.pixels:
        bounds, scale = _normalised(classifier.pixels, data, check=threat.bounds is None)
        unit = "data" if scale is None else "pixel"
    if threat.scale is not None:
        is_one = np.all(np.equal(threat.scale, 1))
        unscaled: Unit = "model" if encoding.is_scaled else "data"
        scale, unit = (None, unscaled) if is_one else (threat.scale, "given")
    complete = dataclasses.replace(
        threat,
        eps=None,
        psr=None,
        pnr=None,
        bounds=threat.bounds or bounds,
        scale=scale,
        integer=integer,
        rules=threat.rules and threat.rules.over(data.column_names),
    )
    return dataclasses.replace(complete, channel=channels.settled(complete, data)), unit


def pixel_span(threat: Threat, classifier: Classifier, data: Dataset, unit: Unit) -> float | None:
    """From black to white in the budget's unit, if the samples are pixels and that is known."""
    if data.pixel_range:
        return data.pixel_range[1]
    if classifier.pixels and (unit == "pixel" or classifier.pixels.std == (1.0,)):
        return classifier.pixels.span
    if data.kind != "image" or threat.bounds is None:
        return None
    spans = np.subtract(*threat.bounds[::-1], dtype=float)
    return float(spans.max()) if np.isfinite(spans).all() and not np.ptp(spans) else None


def changeable(threat: Threat, data: Dataset, encoding: Encoding) -> Flags:
    """Which of a table's columns may change in some row."""
    free = np.asarray(np.broadcast_to(encoding.movable(data.x[:]), data.x.shape).any(axis=0))
    for setting, unless in ((threat.mask, False), (threat.scale, threat.has_amount)):
        if setting is not None and np.shape(setting)[-1:] in ((), (1,), free.shape):
            free = free & (np.atleast_2d(setting).any(axis=0) | unless)
    return free & ~threat.book.frozen if threat.book else free


def without_room(threat: Threat, data: Dataset, encoding: Encoding) -> list[str]:
    """The columns that stay as they are only because the budget's unit is 0 in them."""
    if data.columns is None or threat.scale is None:
        return []
    could = changeable(dataclasses.replace(threat, scale=None), data, encoding)
    is_fixed = could & ~changeable(threat, data, encoding)
    return [data.columns[i].name for i in np.flatnonzero(is_fixed)]


def check_changeable(
    threat: Threat, data: Dataset, index: Index, encoding: Encoding, eps: ArrayLike
) -> None:
    """Refuse a threat to a table that allows no change, since any model would look robust."""
    if data.columns is None or not np.any(eps):
        return
    free = changeable(threat, data, encoding)
    if threat.book and threat.book.allowance:
        _check_allowed(threat, free)
        return
    if not free.any():
        raise InputError(
            f"No cell of {data.source} may change: each column is nominal, frozen, constant, "
            "empty or unused by the model."
        )
    given = False if threat.integer is None else np.not_equal(threat.integer, 0)
    is_simple = np.shape(given) in ((), free.shape) and np.ndim(np.asarray(threat.scale)) < 2
    if threat.norm == "l0" or not is_simple:
        return
    if not np.all(~free | given | (threat.book.integer if threat.book else False)):
        return
    values = encoding.values(data.x[index])
    sizes = [abs(encoding.scale(values + step) - encoding.scale(values)) for step in (-1, 1)]
    scale = np.broadcast_to(1.0 if threat.scale is None else threat.scale, free.shape)
    least = np.min(np.minimum(*sizes)[:, free] / scale[free])
    if np.asarray(eps).max() < least * (1 - _ROUNDING):
        raise InputError(
            f"No cell of {data.source} may change: its free columns hold integers, and a step of 1 "
            f"needs a budget of at least {least:.3g}."
        )


def _check_allowed(threat: Threat, free: Flags) -> None:
    """Each allowed column of numbers must be able to change."""
    assert threat.book is not None and threat.book.allowance is not None
    is_open = np.atleast_2d(True if threat.mask is None else threat.mask).any(axis=0)
    is_integer = np.atleast_2d(False if threat.integer is None else threat.integer).all(axis=0)
    for i, amount in threat.book.allowance.amounts.items():
        name = threat.book.names[i]
        if np.broadcast_to(is_open, free.shape)[i] and not free[i]:
            raise InputError(
                f"{name!r} is allowed, but it is empty, unused by the model, or constant and with "
                "no amount."
            )
        is_small = amount is not None and amount.size < 1 and not amount.is_share
        if is_small and np.broadcast_to(is_integer, free.shape)[i]:
            raise InputError(f"{name!r} holds integers, so it cannot change by {amount}.")


def standard_deviations(data: Dataset) -> Floats:
    """Each column's. That of a constant one is 0, so it does not change."""
    table = np.ma.masked_invalid(data.table_sample())
    spreads = np.where(np.ma.ptp(table, axis=0).filled(0) > 0, table.std(axis=0).filled(0), 0)
    if len(table) < len(data):  # A rare value may not be in the sample.
        rest = np.ma.masked_invalid(data.x[:][:, spreads == 0])
        varies = np.ma.ptp(rest, axis=0).filled(0) > 0
        spreads[spreads == 0] = np.where(varies, rest.std(axis=0).filled(0), 0)
    return spreads


def _table_unit(
    classifier: Classifier, data: Dataset, encoding: TableEncoding
) -> tuple[Floats | None, Unit]:
    if encoding.is_scaled:
        return None, "model"
    scaling = classifier.scaling
    if not (scaling and len(scaling.spreads) == encoding.input_count):
        return standard_deviations(data), "scale"
    spreads = encoding.by_column(scaling.spreads)
    unit: Unit = "model" if np.any(spreads > 0) else "scale"
    if np.isnan(spreads).any():
        spreads = np.where(np.isnan(spreads), standard_deviations(data), spreads)
    return spreads, unit


def unscaled_columns(classifier: Classifier, encoding: Encoding) -> list[str]:
    """The columns of numbers that a model takes as they are, although it scales others."""
    scaling = classifier.scaling
    if not (isinstance(encoding, TableEncoding) and scaling) or encoding.is_scaled:
        return []
    pairs = zip(
        encoding.columns, encoding.by_column(np.isnan(scaling.spreads).tolist()), strict=True
    )
    return [column.name for column, is_bare in pairs if is_bare == 1 and column.values is None]


def _where_defined(classifier: Classifier, data: Dataset, encoding: TableEncoding) -> Bounds | None:
    """A column that the model takes the logarithm of stays where that has a value."""
    scaling = classifier.scaling
    if not (scaling and scaling.lowest and len(scaling.spreads) == encoding.input_count):
        return None
    limits = dict(scaling.lowest)
    low = encoding.by_column([limits.get(i, -np.inf) for i in range(encoding.input_count)])
    return np.fmin(np.where(np.isnan(low), -np.inf, low), np.fmin.reduce(data.x[:])), np.inf


def _normalised(pixels: Pixels, data: Dataset, check: bool) -> tuple[Bounds, Floats | None]:
    """For images that are as the model takes them: their bounds, and the size of a pixel's unit."""
    low, high = pixels.ends(data.x.shape[1:])
    slack = _ROUNDING * (high - low)
    some = data.sample()
    if check and (np.any(some < low - slack) or np.any(some > high + slack)):
        raise InputError(
            f"The images of {data.source} run from {some.min():.3g} to {some.max():.3g}. Expected "
            f"pixels in 0–1 or 0–255, or else values from {low.min():.3g} to {high.max():.3g}, as "
            f"{pixels.options()} makes them. For dark pixels, give their --bounds."
        )
    if pixels.std == (1.0,) and pixels.mean == (0.0,):
        return (low, high), None
    return (low - slack, high + slack), (high - low) / pixels.span


def _either(given: ArrayLike, declared: np.ndarray) -> ArrayLike:
    """An array that does not fit the columns is left for `Constraints` to refuse."""
    array = np.asarray(given) != 0
    return array | declared if array.shape[-1] in (1, len(declared)) else given
