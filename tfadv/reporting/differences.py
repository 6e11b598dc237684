"""How two runs differ: in what they tested, and in their robust accuracy at one budget."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadv import metrics
from tfadv.errors import explained
from tfadv.result import Verdicts
from tfadv.storage.schema import Difference, Json, Run, Scores
from tfadv.utils.arrays import Floats

LARGEST_FALL = 0.1  # A gate's samples must rule out a greater fall from its baseline.

# The settings that make up a threat, with a name for each.
_THREAT = {
    "goal": "the goal",
    "target": "the target",
    "bounds": "the bounds",
    "allow": "the allowed columns",
    "freeze": "the frozen columns",
    "integer": "the integer columns",
    "mask": "the mask",
    "scale": "the scale",
    "channel": "the channel",
    "false_positive_rate": "the false-positive rate",
}


def scores_at(run: Run, eps: float) -> Scores | None:
    matches = (each for each in run["worst_case"] if math.isclose(each["eps"], eps, rel_tol=1e-9))
    return next(matches, None)


def threat_differences(first: Run, second: Run) -> list[str]:
    """What an attacker may do in one and not in the other, beside the budget's size."""
    a, b = first["settings"], second["settings"]
    key = "rules_sha256" if "rules_sha256" in a.keys() & b.keys() else "rules"
    differs = {
        "the norm": first["attacks"][0]["norm"] != second["attacks"][0]["norm"],
        "the budget's unit": first["unit"] != second["unit"] or _units_differ(first, second),
        "the rules": a.get(key) != b.get(key),
        **{name: _setting(first, key) != _setting(second, key) for key, name in _THREAT.items()},
    }
    return [name for name, is_other in differs.items() if is_other]


def false_alarms_differ(first: Run, second: Run) -> bool:
    """Whether one detector's rate lies outside the other's interval."""
    a, b = first.get("false_positives"), second.get("false_positives")
    return bool(a and b and not a["interval"][0] <= b["rate"] <= a["interval"][1])


def attack_names(run: Run) -> set[str]:
    return {entry["attack"] for entry in run["attacks"]}


def have_same_samples(first: Run, second: Run) -> bool:
    return first["data"]["sha256"] == second["data"]["sha256"]


def saved_verdicts(run: Run, folder: Path, eps: float) -> list[Verdicts] | None:
    """Each attack's at this budget; None where the examples are no longer there."""
    entries = [e for e in run["attacks"] if math.isclose(e["eps"], eps, rel_tol=1e-9)]
    paths = [folder / str(entry["examples"]) for entry in entries]
    if not all(path.is_file() for path in paths):
        return None
    return [_read(path, run["settings"].get("goal") == "evade") for path in paths]


def shares(verdicts: Sequence[Verdicts]) -> Floats:
    """Each sample's part in the robust accuracy, when it must survive all these attacks."""
    return np.stack([each.robust_share for each in verdicts]).min(axis=0)


def paired(before: Floats, after: Floats, weights: Floats | None) -> Difference:
    """Of the same samples' outcomes."""
    a, b = (float(np.average(each, weights=weights)) for each in (before, after))
    return _difference(a, b, metrics.paired_interval(after - before, weights), is_paired=True)


def unpaired(before: Scores, after: Scores) -> Difference:
    """From the two intervals (Newcombe 1998)."""
    a, b = before["robust_accuracy"], after["robust_accuracy"]
    (a_low, a_high), (b_low, b_high) = (s["robust_accuracy_interval"] for s in (before, after))
    ends = b - a - math.hypot(b - b_low, a_high - a), b - a + math.hypot(b_high - b, a - a_low)
    return _difference(a, b, ends, is_paired=False)


def has_fallen(difference: Difference) -> bool:
    return difference["interval"][1] < 0


def may_hide_a_fall(difference: Difference) -> bool:
    return difference["interval"][0] < -LARGEST_FALL


def _difference(
    before: float, after: float, interval: tuple[float, float], *, is_paired: bool
) -> Difference:
    return {"before": before, "after": after, "interval": list(interval), "paired": is_paired}


def _setting(run: Run, key: str) -> object:
    """An earlier release lacks some keys, whose defaults it had."""
    value = run["settings"].get(key)
    if key in ("freeze", "integer"):
        return sorted(value or ())
    return value if key == "target" else None if value == "misclassify" else value or None


def _units_differ(first: Run, second: Run) -> bool:
    """Whether the same budget moves some column of a table by another amount."""
    a, b = first.get("spreads") or {}, second.get("spreads") or {}
    in_use = first["unit"] != "amount"
    return in_use and any(not math.isclose(a[k], b[k], rel_tol=1e-4) for k in a.keys() & b.keys())


def _read(path: Path, evades: bool) -> Verdicts:
    with explained(f"Cannot read {path}"), np.load(path) as file:
        fields: Json = {f.name: file.get(f.name) for f in dataclasses.fields(Verdicts)}
    fields["evades"] = evades
    return Verdicts(**fields)
