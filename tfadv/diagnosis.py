"""Signs that a result says less about robustness than it seems to."""

import numpy as np

from tfadv.result import Flags, Sign, Verdicts

_ENOUGH_SAMPLES = 20
_MANY = 0.05  # Any test or search errs on a few samples; more than this share is a sign.

_ADAPTED = "Auto smoothed the gradients where it could, and searched without them elsewhere."
_FINDINGS = {
    Sign.NAN: (
        "The model returns NaN near {}, so Auto kept each value to where it does not. Give the "
        "data's true range as bounds."
    ),
    Sign.ZERO_GRADIENT: "Gradients are masked on {}: they were zero or absent. " + _ADAPTED,
    Sign.HIDDEN_INPUTS: (
        "Gradients are masked in part on {}: rounding or the like hides values that matter. "
        + _ADAPTED
    ),
    Sign.MISLEADING: "Gradients do not predict the model's scores on {}. " + _ADAPTED,
    Sign.FAILS_UNBOUNDED: (
        "Gradient attacks fail on {} even at a budget as large as the data itself, so the "
        "gradients do not lead to the boundary."
    ),
    Sign.GRADIENT_FREE: (
        "A search with no gradient beat every gradient attack on {}, so the gradients mislead and "
        "the true robust accuracy may be lower."
    ),
}
RANDOM = (
    "The model gives different outputs for the same sample. So the search averages over draws, and "
    "each verdict is the clear majority of fresh ones; a single draw may differ."
)


def concerns(result: Verdicts, class_count: int, is_random: bool = False) -> list[str]:
    """Every reason why the result may mislead, one sentence each."""
    found = [mismatch(result, class_count), RANDOM if is_random else None]
    found += [] if result.found_by is None else _findings(result)
    return [text for text in (*found, untested(result)) if text]


def _findings(result: Verdicts) -> list[str]:
    """What `Auto` found. The first of a sample's signs explains its others."""
    total = result.attacked.sum()
    explained = np.zeros(len(result), bool)
    found = []
    for sign, text in _FINDINGS.items():
        has_it = result.signs & sign != 0
        count = np.sum(has_it & ~explained)
        explained |= has_it
        is_certain = sign in (Sign.ZERO_GRADIENT, Sign.NAN)
        if count > (0 if is_certain else max(_MANY * total, 1)):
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


def untested(result: Verdicts) -> str | None:
    if not result.masked.any():
        return None
    samples = f"{result.masked.sum():,} of {len(result):,} samples"
    reasons = "; ".join(np.unique(result.reason[result.masked]))
    signs = result.signs[result.masked]
    if result.found_by is not None or np.all(signs & (Sign.CLOSE_VOTE | Sign.HELD_BY_A_RULE)):
        return f"{samples} are untested, not safe: {reasons}."
    advice = "Look for rounding, clipping or saturated probabilities in the model."
    if np.all(signs & Sign.NAN):
        advice = "Give the data's true range as bounds."
    return f"Gradients are masked on {samples}, which are untested, not safe: {reasons}. {advice}"


def indiscriminate(detection_rate: float, false_positive_rate: float) -> str | None:
    """Call out a detector whose alarms say nothing."""
    if detection_rate > false_positive_rate:
        return None
    return (
        f"The model raises an alarm on {false_positive_rate:.1%} of benign samples and on "
        f"{detection_rate:.1%} of the others, so its alarms are no better than a guess."
    )


def mismatch(result: Verdicts, class_count: int) -> str | None:
    """Call out a model that does no better on clean samples than a guess, with the likely cause."""
    y = result.y
    predicted = result.clean_prediction
    if len(y) < _ENOUGH_SAMPLES or y.ndim > 1 or result.evades:
        return None
    majority = np.bincount(y).max() / len(y)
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
