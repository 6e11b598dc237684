"""What happened to each sample, in NumPy."""

import dataclasses
import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.intp]
Labels = NDArray[np.int64]
Flags = NDArray[np.bool_]
Which = Index | Flags | slice | list[int]

Unit = Literal["data", "pixel", "scale", "model", "given", "amount", "psr", "pnr"]
UNITS: dict[Unit, str] = {
    "data": "the data's units",
    "pixel": "the pixels' units before normalising",
    "scale": "standard deviations of each column",
    "model": "the model's scaled units",
    "given": "multiples of each feature's given scale",
    "amount": "multiples of each column's allowed amount",
    "psr": "dB over each frame's power",
    "pnr": "dB over each frame's noise",
}


class Sign(enum.IntFlag):
    """What a search noticed about a sample."""

    ZERO_GRADIENT = 1
    FAILS_UNBOUNDED = 2
    GRADIENT_FREE = 4
    HIDDEN_INPUTS = 8
    MISLEADING = 16
    NAN = 32
    CLOSE_VOTE = 64
    FEW_QUERIES = 128
    HELD_BY_A_RULE = 256


_REASONS = {
    Sign.HELD_BY_A_RULE: "a rule that the clean row does not keep to froze what could change",
    Sign.CLOSE_VOTE: "the random model's draws are too evenly split",
    Sign.NAN: "the model returns NaN within the budget",
    Sign.FEW_QUERIES: "with no gradient, the queries were too few to tell",
    Sign.ZERO_GRADIENT: "gradients are zero or absent",
    Sign.HIDDEN_INPUTS: "rounding or the like hides values from the gradient",
    Sign.MISLEADING: "gradients do not predict the model's scores",
    Sign.FAILS_UNBOUNDED: "gradients fail at any budget",
}


@dataclasses.dataclass(frozen=True)
class Column:
    """A table's feature. A nominal one has `values`, and its cells hold indices into them."""

    name: str
    values: tuple[str, ...] | None = None
    integer: bool = False


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Verdicts:
    """The model's verdict on each sample's example.

    Attributes:
        y: The true class; for a model of several labels, a row of 0 and 1, as are its predictions.
        target: The class to reach, in a targeted run.
        clean_prediction: The model's class for the untouched sample.
        prediction: The model's class for the example.
        success: `prediction != y`, or `prediction == target` in a targeted run.
        distance: The norm of the example's change.
        masked: The attack failed and its search was not sound, so the sample is untested.
        signs: The `Sign`s that the search noticed.
        steps: How many times the attack queried the model.
        seconds: The time that all samples took.
        smallest: The distance of the nearest example at any budget, where one run served several.
        found_by: Under `Auto`, the attack that found the example.
        proved: No example exists within the budget.
        proved_within: The largest budget at which that is proved; None where no proof was tried.
        weight: How much each sample counts in a rate, where the data says so.
        draws: Under a random channel, the model's class for each fresh draw of the example. Rates
            count these draws, and `prediction` and `success` follow their majority.
        clean_draws: Its class for the same draws with no perturbation.
        evades: Whether `target` is a detector's benign class. Any other class then counts as
            correct, so the accuracies are detection rates.
    """

    y: Labels
    target: Labels | None
    clean_prediction: Labels
    prediction: Labels
    success: Flags
    distance: NDArray[np.float64]
    masked: Flags
    signs: NDArray[np.uint16]
    steps: NDArray[np.int64]
    seconds: float = 0.0
    smallest: NDArray[np.float64] | None = None
    found_by: NDArray[np.str_] | None = None
    proved: Flags
    proved_within: NDArray[np.float64] | None = None
    weight: NDArray[np.float64] | None = None
    draws: Labels | None = None
    clean_draws: Labels | None = None
    evades: bool = False

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}: {text}" for name, text in self._figures().items())
        return f"{type(self).__name__}({figures})"

    def _repr_html_(self) -> str:
        rows = [
            f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in self._figures().items()
        ]
        return f"<table>{''.join(rows)}</table>"

    def _figures(self) -> dict[str, str]:
        certified = self.certified_accuracy
        return {
            "samples": f"{len(self):,}",
            "clean accuracy": f"{self.clean_accuracy:.1%}",
            "robust accuracy": f"{self.robust_accuracy:.1%}",
            **({} if certified is None else {"certified accuracy": f"{certified:.1%}"}),
            "success rate": f"{self.success_rate:.1%}" if self.attacked.any() else "-",
            "untested": f"{self.masked.sum():,}",
            "seconds": f"{self.seconds:.2f}",
            "mean distance": f"{self.mean_distance:.4g}".replace("nan", "-"),
        }

    @property
    def queries(self) -> NDArray[np.int64]:
        """`steps`, by the name that it has where a model gives no gradient."""
        return self.steps

    @property
    def nearest(self) -> NDArray[np.float64]:
        """Each sample's distance where the attack succeeded, and infinity elsewhere."""
        return np.where(self.success, self.distance, np.inf)

    def succeeds_within(self, budget: NDArray[np.float64], which: Which = slice(None)) -> Flags:
        """For the samples `which`. A table's scaling may round an example just past its budget."""
        return self.success[which] & (self.distance[which] <= budget * (1 + 2**-23))

    def is_open(self, budget: NDArray[np.float64], which: Which = slice(None)) -> Flags:
        """Whether the samples `which` are neither broken nor proved at their budgets."""
        radius = self.proved_within
        return ~self.succeeds_within(budget, which) & (radius is None or radius[which] < budget)

    @property
    def status(self) -> NDArray[np.str_]:
        """Each sample is broken (which includes misclassified), proved, survived or untested."""
        conditions = [self.success, self.proved, self.masked]
        return np.select(conditions, ["broken", "proved", "untested"], "survived")

    @property
    def reason(self) -> NDArray[np.str_]:
        """Why each sample has its `status`, in a few words."""
        by = "the attack" if self.found_by is None else self.found_by
        reasons = [
            (self.success & same(self.clean_prediction, self.prediction), "needs no change"),
            (self.success, np.char.add("example found by ", by)),
            (self.proved, "no example exists"),
            *((self.masked & (self.signs & sign != 0), text) for sign, text in _REASONS.items()),
        ]
        # Only those that apply, since the longest sets the width of every entry.
        conditions, texts = zip(reasons[0], *(r for r in reasons[1:] if r[0].any()), strict=True)
        return np.select(conditions, texts, "no example found")

    @property
    def correct(self) -> Flags:
        return self._is_right(self.clean_prediction)

    @property
    def robust(self) -> Flags:
        """Correct both before and after the attack."""
        return self.correct & self._is_right(self.prediction)

    @property
    def correct_share(self) -> NDArray[np.float64]:
        """The share of each sample's draws that are `correct`; with no channel, 0 or 1."""
        return self._share(lambda each: each.correct)

    @property
    def robust_share(self) -> NDArray[np.float64]:
        return self._share(lambda each: each.robust)

    @property
    def success_share(self) -> NDArray[np.float64]:
        return self._share(lambda each: each.success)

    @property
    def attacked(self) -> Flags:
        """Correct before the attack, and not already of the target class."""
        return self.correct if self.target is None else self.correct & (self.y != self.target)

    @property
    def broken(self) -> Flags:
        """Attacked with success."""
        return self.attacked & self.success

    @property
    def clean_accuracy(self) -> float:
        return mean(self.correct_share, self.weight)

    @property
    def robust_accuracy(self) -> float:
        return mean(self.robust_share, self.weight)

    @property
    def certified_accuracy(self) -> float | None:
        """The share that is correct and proved; None where no proof was tried."""
        return None if self.proved_within is None else mean(self.proved, self.weight)

    @property
    def success_rate(self) -> float:
        """The share of the attacked samples that were broken; NaN if there are none."""
        attacked = mean(self._share(lambda each: each.attacked), self.weight)
        return mean(self._share(lambda each: each.broken), self.weight) / (attacked or math.nan)

    @property
    def mean_distance(self) -> float:
        """Over the broken samples; NaN if there are none."""
        return mean(self.distance[self.broken])

    def weights_of(self, which: Which) -> NDArray[np.float64] | None:
        return None if self.weight is None else self.weight[which]

    def keep_worst(self, index: Index, other: Self) -> Flags:
        """Take `other`'s outcomes for the samples `index` where they are worse for the model.

        The nearer success is worse, and a wrong class that misses the target is worse than the
        right one. Returns which of `other`'s samples are nearer successes.
        """
        nearer = other.nearest < self.nearest[index]
        worse = nearer | (self.robust[index] & ~other.robust)
        if self.draws is not None:
            worse = other.robust_share < self.robust_share[index]
        self.put(index[worse], other[worse])
        return nearer

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}

    def verdicts(self) -> Verdicts:
        """Without the samples themselves."""
        return Verdicts(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Verdicts)})

    def __getitem__(self, which: Which) -> Self:
        return self._mapped(lambda array: array[which])

    def copy(self) -> Self:
        return self._mapped(np.copy)

    def resized(self, count: int) -> Self:
        """An unfilled result of the same kind, for `put`."""
        return self._mapped(lambda array: np.empty((count, *array.shape[1:]), array.dtype))

    def put(self, which: Which, other: Self) -> None:
        for name, array in self.arrays().items():
            array[which] = getattr(other, name)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        if len(parts) == 1:
            return first
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first.arrays()
        }
        seconds = sum(part.seconds for part in parts)
        return first._with(joined | {"seconds": seconds})

    def _is_right(self, prediction: Labels) -> Flags:
        return prediction != self.target if self.evades else same(prediction, self.y)

    def _share(self, flags: Callable[[Verdicts], Flags]) -> NDArray[np.float64]:
        if self.draws is None or self.clean_draws is None:
            return flags(self).astype(float)
        each = []
        for clean, drawn in zip(self.clean_draws.T, self.draws.T, strict=True):
            success = drawn != self.y if self.target is None else drawn == self.target
            one = {"clean_prediction": clean, "prediction": drawn, "success": success}
            each.append(flags(self._with(one)))
        return np.mean(each, axis=0)

    def _mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self._with({name: function(array) for name, array in self.arrays().items()})

    def _with(self, fields: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, **fields)


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Result(Verdicts):
    """The verdicts with the samples themselves.

    Attributes:
        original: The untouched samples.
        adversarial: An example for each sample, within the threat, of the samples' own type and
            shape. Where the attack failed, it is the last one tried.
        classes: The name of each class number, where known.
        columns: A table's features, in the order of `original`.
        unit: What the budget and `distance` are in; a key of `UNITS`.
        device: What the model ran on.
        notes: What was decided, cleaned or left out, one sentence each.
        fallbacks: Where the search took a slower way than usual, and why.
    """

    original: np.ndarray
    adversarial: np.ndarray
    classes: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None
    unit: Unit = "data"
    device: str = ""
    notes: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()

    def _figures(self) -> dict[str, str]:
        return super()._figures() | {"unit": UNITS[self.unit]}


def worst_case(results: Sequence[Verdicts]) -> Verdicts:
    """Each sample's worst outcome under several attacks. One sound search makes it tested."""
    worst, *others = (  # Without the arrays that only some attacks have.
        dataclasses.replace(
            result.verdicts(), smallest=None, found_by=None, proved_within=None
        ).copy()
        for result in results
    )
    for other in others:
        untested = worst.masked & other.masked
        worst.keep_worst(np.arange(len(worst)), other)
        worst.masked = untested
    if radii := [result.proved_within for result in results if result.proved_within is not None]:
        worst.proved = np.any([result.proved for result in results], axis=0) & worst.robust
        worst.proved_within = np.max(radii, axis=0)
    return worst


def same(a: Labels, b: Labels) -> Flags:
    """Whether each sample has the same class, or the same set of labels."""
    return np.all(a == b, axis=tuple(range(1, a.ndim)))


def has_no_class(prediction: Labels) -> Flags:
    """Where the model returned NaN."""
    return np.any(prediction < 0, axis=tuple(range(1, prediction.ndim)))


def as_numbers(y: Labels) -> Labels:
    """The classes, or a number for each distinct set of labels."""
    return y if y.ndim == 1 else np.unique(y, axis=0, return_inverse=True)[1].ravel()


def mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    is_empty = not len(values) or (weights is not None and not weights.any())
    return float("nan") if is_empty else float(np.average(values, weights=weights))
