"""The gate, which passes only on evidence."""

import dataclasses
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from tfadv import metrics
from tfadv.attacks import Auto, Method
from tfadv.evaluation.baseline import Baseline
from tfadv.evaluation.samples import Selection
from tfadv.reporting.differences import has_fallen, may_hide_a_fall, shares
from tfadv.result import Verdicts, mean
from tfadv.storage.schema import Gate

_HIGHEST_SHOWN = 0.99  # No number of samples can show 100%, so a higher level needs as many.


def with_auto(attacks: Sequence[Method], prove: float | None) -> list[Method]:
    """The attacks, and after them `Auto` unless one of them is that at its full strength.

    That one gets any seconds to `prove` in.
    """
    found = [*attacks] if any(map(_is_full_auto, attacks)) else [*attacks, Auto()]
    place, auto = next((i, a) for i, a in enumerate(found) if _is_full_auto(a))
    if prove is not None:
        found[place] = dataclasses.replace(auto, prove=prove)
    return found


def outcome(
    least: float | None,
    attacks: Sequence[Method],
    verdicts: Sequence[Verdicts],
    selection: Selection,
    has_warnings: bool,
    least_certified: float | None = None,
    baseline: Baseline | None = None,
) -> Gate:
    """`verdicts` has those of each attack at the one budget."""
    auto = next(v for attack, v in zip(attacks, verdicts, strict=True) if _is_full_auto(attack))
    robust = shares(verdicts)
    shown = robust * ~auto.masked
    accuracy = mean(shown, auto.weight) * selection.kept_share
    certified = mean(robust * auto.proved, auto.weight) * selection.kept_share
    needed = metrics.samples_to_show(min(max(least or 0, least_certified or 0), _HIGHEST_SHOWN))
    has_enough = metrics.effective_count(len(auto), auto.weight) >= needed
    is_met = accuracy >= (least or 0) and certified >= (least_certified or 0)
    against = baseline.difference(shown, auto.weight) if baseline else None
    is_met &= against is None or not (has_fallen(against) or may_hide_a_fall(against))
    return {
        "min_robust_accuracy": least,
        "robust_accuracy": accuracy,
        "min_certified_accuracy": least_certified,
        "certified_accuracy": None if auto.proved_within is None else certified,
        "passed": bool(is_met and has_enough and not has_warnings),
        "untested": int(np.count_nonzero(robust * auto.masked)),
        "dropped": selection.dropped,
        "samples_needed": None if has_enough else needed,
        "baseline": against,
    }


def _is_full_auto(attack: Method) -> TypeGuard[Auto]:
    usual = Auto().counts
    return type(attack) is Auto and all(attack.counts[name] >= usual[name] for name in usual)
