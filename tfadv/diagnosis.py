"""Signs that a result says less about robustness than it seems to."""

import numpy as np

from tfadv.result import Verdicts

_ENOUGH_ROWS = 20


def concerns(result: Verdicts, classes: int) -> list[str]:
    return [message for message in (mismatch(result, classes), masking(result)) if message]


def masking(result: Verdicts) -> str | None:
    if not result.masked.any():
        return None
    return (
        f"Gradients are masked on {result.masked.sum():,} of {len(result):,} rows: they were zero "
        "at every step, so those rows are untested, not safe. Look for rounding, clipping or "
        "saturated probabilities in the model."
    )


def mismatch(result: Verdicts, classes: int) -> str | None:
    """Call out a model that does no better on clean rows than a guess, with the likely cause."""
    y, predicted = result.y, result.clean_prediction
    majority = np.bincount(y).max() / len(y)
    if len(y) < _ENOUGH_ROWS:
        return None
    preprocessing = "the data probably lacks the preprocessing that the model was trained with"
    if majority < 1 and not np.ptp(predicted):
        return f"The model predicts class {predicted[0]} for every row; {preprocessing}."
    # Where the rows are nearly all one class, by choice or not, a guess is no fair yardstick.
    if result.clean_accuracy > min(majority, 0.9 if majority < 1 else 1 / classes):
        return None
    if np.mean(predicted == y - 1) > majority:
        cause = "the labels seem to count from 1, so subtract 1"
    elif np.mean(predicted == y + 1) > majority:
        cause = f"the first of the model's {classes:,} outputs seems to be a background class"
    else:
        cause = f"{preprocessing}, or its classes are in another order"
    return (
        f"Clean accuracy is {result.clean_accuracy:.1%}, no better than always guessing the "
        f"commonest class ({majority:.1%}); {cause}."
    )
