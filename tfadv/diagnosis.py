"""Signs that a result says less about robustness than it seems to."""

import enum

import numpy as np

from tfadv.result import Flags, Verdicts

_ENOUGH_SAMPLES = 20
MANY = 0.05  # Any search is lucky or unlucky on a few samples; more than this share is a sign.


class Sign(enum.IntFlag):
    """What `Auto` noticed about a sample."""

    ZERO_GRADIENT = 1
    FAILS_UNBOUNDED = 2  # Gradient attacks fail even at a budget as large as the sample.
    GRADIENT_FREE = 4  # Square found a nearer example than every gradient attack.


_EXPLANATIONS = {
    Sign.ZERO_GRADIENT: (
        "Gradients are masked on {}: they were zero or absent, so the gradient attacks failed and "
        "only Square's random search tested those samples. Look for rounding, clipping, "
        "stop_gradient or saturated probabilities in the model."
    ),
    Sign.FAILS_UNBOUNDED: (
        "Gradient attacks fail on {} even at a budget as large as the data itself, so the "
        "gradients do not lead to the boundary."
    ),
    Sign.GRADIENT_FREE: (
        "Square, which uses no gradient, beat every gradient attack on {}, so the gradients "
        "mislead and the true robust accuracy is probably lower."
    ),
}
RANDOM = (
    "The model gives different outputs for the same sample, so each verdict is one draw and "
    "gradients are noisy. Turn off dropout or noise at inference, or average over it inside the "
    "model."
)


def concerns(result: Verdicts, class_count: int, is_random: bool = False) -> list[str]:
    """Every reason why the result may mislead, one sentence each."""
    found = [mismatch(result, class_count), RANDOM if is_random else None]
    found += [masking(result)] if result.signs is None else _auto_signs(result)
    return [text for text in found if text]


def _auto_signs(result: Verdicts) -> list[str]:
    signs = np.asarray(result.signs)
    total = result.attacked.sum()
    zero_gradient = signs & Sign.ZERO_GRADIENT != 0
    found = []
    for sign, text in _EXPLANATIONS.items():
        if sign is Sign.ZERO_GRADIENT:
            count = zero_gradient.sum()
            tolerated = 0.0
        else:  # A zero gradient explains the sample's other signs.
            count = np.sum((signs & sign != 0) & ~zero_gradient)
            tolerated = max(MANY * total, 1)
        if count > tolerated:
            found.append(text.format(f"{count:,} of {total:,} attacked samples"))
    return found


def breaches(broken: dict[str, Flags]) -> list[str]:
    """A sentence on the clean rows that break a rule, if any do."""
    if not broken:
        return []
    counts = sorted(((rows.sum(), text) for text, rows in broken.items()), reverse=True)
    commonest = "; ".join(f"{text} ({count:,})" for count, text in counts[:5])
    return [
        f"Clean rows that already break a rule: {np.any(list(broken.values()), axis=0).sum():,}. "
        f"That rule's cells stay as they are in such a row. Most often: {commonest}."
    ]


def masking(result: Verdicts) -> str | None:
    if not result.masked.any():
        return None
    return (
        f"Gradients are masked on {result.masked.sum():,} of {len(result):,} samples: they were "
        "zero at every step, so those samples are untested, not safe. Look for rounding, clipping "
        "or saturated probabilities in the model."
    )


def mismatch(result: Verdicts, class_count: int) -> str | None:
    """Call out a model that does no better on clean samples than a guess, with the likely cause."""
    y = result.y
    predicted = result.clean_prediction
    majority = np.bincount(y).max() / len(y)
    if len(y) < _ENOUGH_SAMPLES:
        return None
    preprocessing = "the data probably lacks the preprocessing that the model was trained with"
    if majority < 1 and not np.ptp(predicted):
        return f"The model predicts class {predicted[0]} for every sample; {preprocessing}."
    # Where the samples are nearly all one class, by choice or not, a guess is no fair yardstick.
    if result.clean_accuracy > min(majority, 0.9 if majority < 1 else 1 / class_count):
        return None
    if np.mean(predicted == y - 1) > majority:
        cause = "the labels seem to count from 1, so subtract 1"
    elif np.mean(predicted == y + 1) > majority:
        cause = f"the first of the model's {class_count:,} outputs seems to be a background class"
    else:
        cause = f"{preprocessing}, or its classes are in another order"
    return (
        f"Clean accuracy is {result.clean_accuracy:.1%}, no better than always guessing the "
        f"commonest class ({majority:.1%}); {cause}."
    )
