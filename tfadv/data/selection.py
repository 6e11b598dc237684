"""Choose rows of a data set."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.data.dataset import Dataset
from tfadv.data.labels import class_numbers
from tfadv.data.text import open_text
from tfadv.errors import InputError, explained


def select(
    data: Dataset,
    rows: Any = None,
    *,
    classes: Sequence[str | int] | None = None,
    snr: tuple[float, float] | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> NDArray[np.intp]:
    """The numbers of the rows that meet every condition, in rising order.

    Args:
        data: The data set.
        rows: Row numbers from 0, or a file of them (text or `.npy`).
        classes: Names or numbers of the classes to keep.
        snr: The lowest and highest SNR to keep, in dB.
        limit: Keep a seeded sample of this size, in which each class has its share.
        seed: Fixes that sample.
    """
    chosen = np.arange(len(data)) if rows is None else _row_numbers(rows, len(data))
    if classes:
        if data.y is None:
            raise InputError(f"{data.source} has no labels to choose classes by.")
        chosen = chosen[np.isin(data.y[chosen], class_numbers(classes, data.classes))]
    if snr is not None:
        if data.snr is None:
            raise InputError(f"{data.source} has no SNRs to choose by.")
        chosen = chosen[(snr[0] <= data.snr[chosen]) & (data.snr[chosen] <= snr[1])]
    if not len(chosen):
        raise InputError(f"No row of {data.source} meets the conditions.")
    if limit is None or limit >= len(chosen):
        return chosen
    if limit < 1:
        raise InputError(f"Expected a limit of at least 1 row, received {limit}.")
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(chosen)
    if data.y is not None:
        chosen = chosen[np.argsort(data.y[chosen], kind="stable")]
    return np.sort(chosen[((np.arange(limit) + rng.random()) * len(chosen) / limit).astype(int)])


def _row_numbers(rows: Any, total: int) -> NDArray[np.intp]:
    source = str(rows) if isinstance(rows, str | Path) else "the chosen rows"
    with explained(f"Cannot read row numbers from {source}"):
        if isinstance(rows, str | Path) and Path(rows).suffix == ".npy":
            rows = np.load(rows, allow_pickle=False)
        elif isinstance(rows, str | Path):
            with open_text(Path(rows)) as file:
                rows = [
                    float(n) for n in re.findall(r"[^\s,;\[\]\"]+", re.sub("#.*", "", file.read()))
                ]
        numbers = np.asarray(rows).ravel()
    if numbers.dtype == bool and len(numbers) == total:
        return np.flatnonzero(numbers)
    if (bad := (numbers < 0) | (numbers >= total) | (numbers % 1 != 0)).any():
        raise InputError(
            f"Expected row numbers from 0 to {total - 1} in {source}: {numbers[bad][0]:g}."
        )
    return np.unique(numbers).astype(np.intp)
