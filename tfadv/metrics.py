"""Figures of merit, from results alone."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfadv.result import Result, Verdicts, mean

_Z = 1.959963984540054


def interval(hits: NDArray[np.bool_]) -> tuple[float, float]:
    """Wilson's 95% confidence interval for the share of true entries."""
    n = len(hits)
    z = _Z
    if not n:
        return 0.0, 1.0
    share = mean(hits)
    half = z * math.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2)
    low, high = ((share + z**2 / (2 * n) + side) / (1 + z**2 / n) for side in (-half, half))
    return max(low, 0.0), min(high, 1.0)


def mean_and_margin(values: np.ndarray) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval by the normal approximation."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return mean(values), _Z * spread / math.sqrt(len(values))


def by_group(result: Verdicts, groups: np.ndarray) -> dict[float, dict[str, float]]:
    """The samples, and the clean and robust accuracy, for each value of `groups`."""
    values, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    clean = np.bincount(codes, result.correct) / counts
    robust = np.bincount(codes, result.robust) / counts
    return {
        value: {"rows": int(n), "clean_accuracy": float(c), "robust_accuracy": float(r)}
        for value, n, c, r in zip(values.tolist(), counts, clean, robust, strict=True)
    }


def balanced_accuracy(y: NDArray[np.int64], hits: NDArray[np.bool_]) -> float:
    """The mean of each present class's share of hits."""
    return float(np.mean([hits[y == label].mean() for label in np.unique(y)]))


def confusion(y: NDArray[np.int64], prediction: NDArray[np.int64], classes: int) -> np.ndarray:
    """How many samples of each class (down) were taken for each class (across)."""
    return np.bincount(y * classes + prediction, minlength=classes**2).reshape(classes, classes)


def evasion(result: Verdicts, benign: int) -> dict[str, float]:
    """The share of the other classes' samples that a detector takes for benign, before and after.

    A swap between two alarm classes is no miss.
    """
    alarms = result.y != benign
    before = result.clean_prediction[alarms] == benign
    after = before | (result.prediction[alarms] == benign)
    return {"rows": int(alarms.sum()), "clean": mean(before), "attacked": mean(after)}


def changed_share(result: Result) -> NDArray[np.float64]:
    """The share of each sample's numbers that changed: the papers' L0."""
    was = result.original
    now = result.adversarial
    return ((was != now) & (was == was)).reshape(len(was), math.prod(was.shape[1:])).mean(axis=1)


def median(values: Sequence[float] | np.ndarray) -> float:
    return float(np.median(values)) if len(values) else math.nan
