"""Figures of merit, from results alone."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfadv.result import Result, Verdicts, as_numbers, mean

_Z = 1.959963984540054


def interval(hits: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Wilson's 95% confidence interval for the share of true entries.

    An entry may be a share itself, for which the interval is on the wide side.
    """
    n = effective_count(len(hits), weights)
    z = _Z
    if not n:
        return 0.0, 1.0
    share = mean(hits, weights)
    half = z * math.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2)
    low, high = ((share + z**2 / (2 * n) + side) / (1 + z**2 / n) for side in (-half, half))
    return max(low, 0.0), min(high, 1.0)


def paired_interval(changes: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The 95% interval for the mean of each sample's change, from -1 to 1 (Agresti and Min 2005).

    Half a sample is added for each of the four pairs of outcomes, so it is never of zero width.
    """
    n = effective_count(len(changes), weights)
    centre = n * mean(changes, weights) / (n + 2)
    variance = (n * mean(changes**2, weights) + 1) / (n + 2) - centre**2
    half = _Z * math.sqrt(variance / (n + 2))
    return max(centre - half, -1.0), min(centre + half, 1.0)


def effective_count(count: int, weights: np.ndarray | None) -> float:
    """How many equal samples are worth as much as these weighted ones (Kish 1965)."""
    return count if weights is None else float(weights.sum() ** 2 / (weights @ weights or 1))


def samples_to_show(share: float) -> int:
    """The fewest samples whose 95% interval can lie above `share`, if none of them fails."""
    return math.ceil(_Z**2 * share / (1 - share))


def mean_and_margin(values: np.ndarray) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval by the normal approximation."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return mean(values), _Z * spread / math.sqrt(len(values))


def by_group(result: Verdicts, groups: np.ndarray) -> dict[float, dict[str, float]]:
    """The samples, and the clean and robust accuracy, for each value of `groups`."""
    values, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    weights = np.ones(len(codes)) if result.weight is None else result.weight
    totals = np.maximum(np.bincount(codes, weights), np.finfo(float).tiny)
    clean = np.bincount(codes, weights * result.correct_share) / totals
    robust = np.bincount(codes, weights * result.robust_share) / totals
    return {
        value: {"rows": int(n), "clean_accuracy": float(c), "robust_accuracy": float(r)}
        for value, n, c, r in zip(values.tolist(), counts, clean, robust, strict=True)
    }


def by_label(result: Verdicts) -> dict[float, dict[str, float]]:
    """`by_group` for the classes; with several labels, for the samples that have each."""
    if result.y.ndim == 1:
        return by_group(result, result.y)
    groups = {k: by_group(result, has) for k, has in enumerate(result.y.T) if has.any()}
    return {label: each[1] for label, each in groups.items()}


def balanced_accuracy(
    y: NDArray[np.int64], hits: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The mean of each present class's share of hits."""
    y = as_numbers(y)
    weights = np.ones(len(y)) if weights is None else weights
    totals = np.bincount(y, weights)
    return mean(np.bincount(y, weights * hits)[totals > 0] / totals[totals > 0])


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
    weights = result.weights_of(alarms)
    rates = {"clean": mean(before, weights), "attacked": mean(after, weights)}
    return {"rows": int(alarms.sum()), **rates}


def changed_share(result: Result) -> NDArray[np.float64]:
    """The share of each sample's numbers that changed: the papers' L0."""
    was = result.original
    now = result.adversarial
    return ((was != now) & (was == was)).reshape(len(was), math.prod(was.shape[1:])).mean(axis=1)


def median(values: Sequence[float] | np.ndarray) -> float:
    return float(np.median(values)) if len(values) else math.nan
