"""Arrow's arrays in NumPy. Its own `to_numpy` first imports pandas, which takes half a second."""

import numpy as np
import pyarrow as pa

from tfadv.result import Flags
from tfadv.utils.arrays import Floats


def as_flags(cells: pa.BooleanArray) -> Flags:
    """Of an array with no null."""
    return np.from_dlpack(cells.cast(pa.uint8())).view(bool)


def as_floats(cells: pa.Array) -> Floats | None:
    """With NaN for a null; None if any cell is no plain number."""
    try:
        numbers = cells.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        return None
    if numbers.null_count == len(numbers):
        return np.full(len(numbers), np.nan)
    values = np.frombuffer(numbers.buffers()[1], float, len(numbers), 8 * numbers.offset)
    return np.where(as_flags(numbers.is_null()), np.nan, values) if numbers.null_count else values
