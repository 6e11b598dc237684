"""The contents of a run's `results.json`. A key that an earlier release lacks is `NotRequired`."""

import math
from typing import Any, Literal, NotRequired, TypedDict

import msgspec
import numpy as np

from tfadv.errors import InputError
from tfadv.result import Unit

FORMAT = 1

Json = dict[str, Any]
Norm = Literal["linf", "l2", "l1", "l0"]
Kind = Literal["array", "image", "radio", "table"]
Interval = list[float]
Rate = float | None  # None where there is nothing to count.


class Group(TypedDict):
    """The samples of one class or one SNR."""

    rows: int
    clean_accuracy: float
    robust_accuracy: float


class Curve(TypedDict):
    """Robust accuracy at every budget."""

    eps: list[float]
    robust_accuracy: list[float]
    median_distance: float | None


class Transfer(TypedDict):
    """Another model's verdict on the examples."""

    target: str
    clean_accuracy: float
    robust_accuracy: float
    success_rate: Rate
    success_rate_interval: Interval


class Evasion(TypedDict):
    """The share of the other classes' samples that a detector takes for benign."""

    rows: int
    clean: Rate
    attacked: Rate


class Scores(TypedDict):
    """The accuracy that one attack, or several together, leave at one budget."""

    attack: str
    eps: float
    typed: NotRequired[str | None]
    robust_accuracy: float
    robust_accuracy_interval: Interval
    certified_accuracy: NotRequired[Rate]
    status: NotRequired[dict[str, int]]
    wrong_when_clean: NotRequired[int]
    by_class: dict[str, Group]
    by_snr: NotRequired[dict[str, Group]]
    curve: NotRequired[Curve | None]


class Entry(Scores):
    """One attack at one budget."""

    norm: Norm
    balanced_robust_accuracy: float
    success_rate: Rate
    median_distance: float | None
    masked_rows: int
    impossible: NotRequired[Rate]
    untested: NotRequired[dict[str, int]]
    queries: NotRequired[dict[str, float | None]]
    seconds: float
    seconds_per_row: float
    settings: Json
    examples: str | None
    perturbation: NotRequired[str]
    found_by: NotRequired[dict[str, int]]
    radio: NotRequired[dict[str, float | None]]
    taken_for_benign: NotRequired[Evasion]
    transfer: NotRequired[list[Transfer]]


class ColumnBudget(TypedDict):
    """How far each budget lets a column rise from its median, in its own units."""

    name: str
    median: float | None
    change: list[float | None]


class Draws(TypedDict):
    """A random channel's fresh draws for each sample, and the clean accuracy with no channel."""

    draws: int
    accuracy_without: float


class Distortion(TypedDict):
    """The accuracy on images that are turned, moved or corrupted."""

    name: str
    accuracy: float
    accuracy_interval: Interval


class FalsePositives(TypedDict):
    """The share of the benign samples on which a detector raises an alarm."""

    rows: int
    rate: float
    interval: Interval


class Weakness(TypedDict):
    """The accuracy when only these columns change."""

    columns: list[str]
    robust_accuracy: float
    robust_accuracy_interval: Interval


class WeakFeatures(TypedDict):
    rows: int
    eps: float
    clean_accuracy: float
    alone: list[Weakness]
    together: list[Weakness]


class Difference(TypedDict):
    """Two runs' robust accuracies, and the 95% interval of the second less the first."""

    before: float
    after: float
    interval: Interval
    paired: bool


class Gate(TypedDict):
    min_robust_accuracy: float | None
    robust_accuracy: float
    min_certified_accuracy: NotRequired[float | None]
    certified_accuracy: NotRequired[Rate]
    passed: bool
    untested: NotRequired[int]
    dropped: NotRequired[int]
    samples_needed: NotRequired[int | None]
    baseline: NotRequired[Difference | None]


class Shown(TypedDict):
    """The examples in `shown.npz`."""

    attack: str
    eps: float
    rows: list[int]
    y: list[int | list[int]]
    prediction: list[int | list[int]]
    columns: list[str] | None
    values: NotRequired[list[list[str] | None] | None]
    files: list[str] | None
    credits: list[str]


class Origin(TypedDict):
    """Where a model or a data set came from."""

    source: str | None
    sha256: str


class Run(TypedDict):
    """A whole run. `docs/runs.md` describes each key."""

    format: int
    rows: int
    about_samples: NotRequired[str | None]
    labelled: bool
    kind: NotRequired[Kind]
    clean_accuracy: float
    clean_accuracy_interval: Interval
    balanced_clean_accuracy: float
    unit: Unit
    attacks: list[Entry]
    worst_case: list[Scores]
    classes: list[str] | None
    columns: list[ColumnBudget] | None
    fixed_columns: NotRequired[list[str]]
    spreads: NotRequired[dict[str, float] | None]
    channel: NotRequired[Draws | None]
    band: NotRequired[list[float] | None]
    distortions: NotRequired[list[Distortion]]
    false_positives: NotRequired[FalsePositives | None]
    weak_features: NotRequired[WeakFeatures | None]
    notes: list[str]
    warnings: list[str]
    fallbacks: NotRequired[list[str]]
    device: NotRequired[str]
    model: Origin
    data: Origin
    seed: int
    settings: Json
    command: NotRequired[list[str] | None]
    versions: dict[str, str]
    gate: NotRequired[Gate]
    shown: NotRequired[Shown | None]
    files: NotRequired[list[str]]


def read_run(stored: Json, source: object) -> Run:
    """A run of any release, in today's form."""
    run = checked({"worst_case": [], **stored}, Run, source)
    if not run["attacks"]:
        raise InputError(f"The results in {source} are damaged: they hold no attack.")
    # Before 0.4.0, all that a run kept of the worst case was each budget's strongest attack.
    run["worst_case"] = run["worst_case"] or [
        min((e for e in run["attacks"] if e["eps"] == eps), key=lambda e: e["robust_accuracy"])
        for eps in sorted({entry["eps"] for entry in run["attacks"]})
    ]
    return run


def checked[T](stored: Json, schema: type[T], source: object) -> T:
    """`stored`, if it has the form of `schema`."""
    try:
        return msgspec.convert(stored, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is damaged or not tfadv's: {error}.") from None


def plain(value: object) -> Any:
    """`value` in JSON's own types. NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
