"""The gate, which passes only on evidence."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfadv import metrics
from tfadv.attacks import Auto, Method
from tfadv.evaluation.samples import Selection
from tfadv.result import Verdicts, mean
from tfadv.storage.schema import Gate

_HIGHEST_SHOWN = 0.99  # No number of samples can show 100%, so a higher level needs as many.


def with_auto(attacks: Sequence[Method]) -> list[Method]:
    """The attacks, and after them `Auto` unless one of them is that at its full strength."""
    return [*attacks] if any(map(_is_full_auto, attacks)) else [*attacks, Auto()]


def outcome(
    least: float,
    attacks: Sequence[Method],
    verdicts: Sequence[Verdicts],
    selection: Selection,
    has_warnings: bool,
) -> Gate:
    """`verdicts` has those of each attack at the one budget."""
    auto = next(v for attack, v in zip(attacks, verdicts, strict=True) if _is_full_auto(attack))
    robust = np.all([result.robust for result in verdicts], axis=0)
    accuracy = mean(robust & ~auto.masked, auto.weight) * selection.kept_share
    needed = metrics.samples_to_show(min(least, _HIGHEST_SHOWN))
    has_enough = metrics.effective_count(len(auto), auto.weight) >= needed
    return {
        "min_robust_accuracy": float(least),
        "robust_accuracy": accuracy,
        "passed": bool(accuracy >= least and has_enough and not has_warnings),
        "untested": int(np.sum(robust & auto.masked)),
        "dropped": selection.dropped,
        "samples_needed": None if has_enough else needed,
    }


def _is_full_auto(attack: Method) -> bool:
    usual = dataclasses.asdict(Auto())
    return type(attack) is Auto and all(getattr(attack, name) >= usual[name] for name in usual)
