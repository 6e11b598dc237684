"""Decide once what kind of data a set holds, and the range of its pixels."""

import dataclasses
import typing

import numpy as np

from tfadv import radio
from tfadv.data.dataset import Column, Dataset, PixelRange
from tfadv.errors import InputError
from tfadv.storage.schema import Kind
from tfadv.utils.arrays import LONG_AXIS

_SHORTEST_FRAME = 128  # That of RadioML 2016.


def with_kind(data: Dataset, kind: Kind | None = None) -> Dataset:
    """The data as `kind`; by default as its reader says, or else as it looks."""
    if data.kind is not None and kind in (None, data.kind):
        return data
    if kind is not None and kind not in typing.get_args(Kind):
        raise InputError(f"Expected the kind array, image, radio or table, received {kind!r}.")
    chosen = kind or _likely_kind(data)
    if chosen == "radio" and not radio.has_iq_layout(data.x.shape, data.x.dtype):
        raise InputError(
            f"Expected I/Q frames in {data.source}: complex, (N, 2) or (2, N). Its samples have "
            f"the shape {data.x.shape[1:]}."
        )
    if chosen == "table":
        return as_table(data, data.columns)
    data = dataclasses.replace(data, kind=chosen, columns=None, pixel_range=None, integer=False)
    if data.x.dtype != np.uint8 and chosen != "image":
        return data
    pixels = data.x if isinstance(data.x, np.ndarray) else data.sample()
    limits = pixel_range(pixels)
    integer = limits == (0, 255) and _is_integer(pixels)
    return dataclasses.replace(data, pixel_range=limits, integer=integer)


def as_table(data: Dataset, columns: tuple[Column, ...] | None) -> Dataset:
    """The samples as rows of these columns. Without any, they are numbered from 1."""
    if len(data.x.shape) != 2 or data.x.dtype.kind not in "fiub":
        raise InputError(
            f"Expected a table of numbers in {data.source}, received samples of the shape "
            f"{data.x.shape[1:]} and the type {data.x.dtype}."
        )
    width = data.x.shape[1]
    columns = columns or tuple(Column(str(number + 1)) for number in range(width))
    if len(columns) != width:
        raise InputError(
            f"Expected raw rows of {len(columns)} columns, but those of {data.source} have {width}."
        )
    x = np.asarray(data.x, np.float64)
    return dataclasses.replace(
        data, x=x, kind="table", columns=columns, pixel_range=None, integer=False
    )


def pixel_range(x: np.ndarray) -> PixelRange | None:
    """(0, 1) or (0, 255), if the values are like those of such pixels."""
    if x.dtype == np.uint8:
        return 0, 255
    if x.dtype.kind not in "fiu" or x.min() < 0:
        return None
    highest = x.max()
    if highest <= 1:
        return 0, 1
    return (0, 255) if highest <= 255 and (highest > 200 or _is_integer(x)) else None


def has_image_layout(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether an array's samples have two long axes, and at most one of channels."""
    sides = [size for size in shape[1:] if size >= LONG_AXIS]
    return dtype.kind != "c" and len(shape) in (3, 4) and len(sides) == 2


def _likely_kind(data: Dataset) -> Kind:
    shape = data.x.shape
    if data.columns is not None:
        return "table"
    if radio.has_iq_layout(shape, data.x.dtype):
        marked = data.snr is not None or data.x.dtype.kind == "c"
        if marked or max(shape[1:]) >= _SHORTEST_FRAME:
            return "radio"
    return "image" if has_image_layout(shape, data.x.dtype) else "array"


def _is_integer(x: np.ndarray) -> bool:
    """By up to 16 evenly spaced samples."""
    some = x[:: -(-len(x) // 16)]
    return some.dtype.kind in "iu" or np.array_equal(some, np.rint(some))
