"""Choose samples of a data set."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tfadv.data.dataset import Dataset
from tfadv.data.labels import class_numbers
from tfadv.data.text import open_text
from tfadv.errors import InputError, explained
from tfadv.result import Index, as_numbers


def select(
    data: Dataset,
    rows: ArrayLike | Path | None = None,
    *,
    classes: Sequence[str | int] | None = None,
    snr: tuple[float, float] | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> Index:
    """The numbers of the samples that meet every condition, in rising order.

    Args:
        data: The data set.
        rows: Sample numbers from 0, or a file of them (text or `.npy`).
        classes: Names or numbers of the classes to keep.
        snr: The lowest and highest SNR to keep, in dB.
        limit: Keep this many, drawn so that each class has its share.
        seed: Fixes that draw.
    """
    chosen = np.arange(len(data)) if rows is None else _numbers(rows, len(data))
    if classes:
        if data.y is None:
            raise InputError(f"{data.source} has no labels to choose classes by.")
        wanted = class_numbers(classes, data.classes)
        y = data.y[chosen]
        has = y[:, np.isin(range(y.shape[1]), wanted)].any(1) if y.ndim > 1 else np.isin(y, wanted)
        chosen = chosen[has]
    if snr is not None:
        if data.snr is None:
            raise InputError(f"{data.source} has no SNRs to choose by.")
        chosen = chosen[(snr[0] <= data.snr[chosen]) & (data.snr[chosen] <= snr[1])]
    if not len(chosen):
        raise InputError(f"No sample of {data.source} meets the conditions.")
    if limit is None or limit >= len(chosen):
        return chosen
    if limit < 1:
        raise InputError(f"Expected a limit of at least 1 sample, received {limit}.")
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(chosen)
    if data.y is not None:
        chosen = chosen[np.argsort(as_numbers(data.y[chosen]), kind="stable")]
    evenly = (np.arange(limit) + rng.random()) * len(chosen) / limit
    return np.sort(chosen[evenly.astype(int)])


def _numbers(rows: ArrayLike | Path, total: int) -> Index:
    source = "the chosen rows"
    if isinstance(rows, str | Path):
        source = str(rows)
        rows = _read(Path(rows))
    with explained(f"Cannot read row numbers from {source}"):
        is_mask = np.asarray(rows).dtype == bool
        numbers = np.asarray(rows, float).ravel()
    if not len(numbers):
        raise InputError(f"There is no row number in {source}.")
    if is_mask and len(numbers) == total:
        return np.flatnonzero(numbers)
    if (bad := (numbers < 0) | (numbers >= total) | (numbers != np.floor(numbers))).any():
        raise InputError(
            f"Expected row numbers from 0 to {total - 1} in {source}: {numbers[bad][0]:g}."
        )
    return np.unique(numbers).astype(np.intp)


def _read(path: Path) -> ArrayLike:
    with explained(f"Cannot read row numbers from {path}"):
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        with open_text(path, None) as file:
            text = file.read()
    return re.findall(r"[^\s,;\[\]\"]+", re.sub("#.*", "", text))
