"""What happened to each sample, in NumPy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Verdicts:
    """The model's verdict on each sample's example.

    Attributes:
        y: The true class.
        target: The class to reach, in a targeted run.
        clean_prediction: The model's class for the untouched sample.
        prediction: The model's class for the example.
        success: `prediction != y`, or `prediction == target` in a targeted run.
        distance: The norm of the example's change.
        masked: The attack failed and never saw a gradient, so the sample says nothing of
            robustness.
        steps: How many points the attack tried.
        seconds: The time that all samples took.
        smallest: The distance of the nearest example at any budget, where one run served several.
        found_by: Under `Auto`, the attack that found the example.
        signs: Under `Auto`, the sample's `tfadv.diagnosis.Sign`s of a misleading result.
    """

    y: NDArray[np.int64]
    target: NDArray[np.int64] | None
    clean_prediction: NDArray[np.int64]
    prediction: NDArray[np.int64]
    success: NDArray[np.bool_]
    distance: NDArray[np.float64]
    masked: NDArray[np.bool_]
    steps: NDArray[np.int64]
    seconds: float = 0.0
    smallest: NDArray[np.float64] | None = None
    found_by: NDArray[np.str_] | None = None
    signs: NDArray[np.uint8] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(rows={len(self)}, clean_accuracy={self.clean_accuracy:.3f}, "
            f"robust_accuracy={self.robust_accuracy:.3f}, success_rate={self.success_rate:.3f})"
        )

    def _repr_html_(self) -> str:
        figures = {
            "rows": f"{len(self):,}",
            "clean accuracy": f"{self.clean_accuracy:.1%}",
            "robust accuracy": f"{self.robust_accuracy:.1%}",
            "success rate": f"{self.success_rate:.1%}" if self.attacked.any() else "-",
            "mean distance": f"{self.mean_distance:.4g}".replace("nan", "-"),
            "rows with masked gradients": f"{self.masked.sum():,}",
            "seconds": f"{self.seconds:.2f}",
        }
        rows = (f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in figures.items())
        return f"<table>{''.join(rows)}</table>"

    @property
    def nearest(self) -> NDArray[np.float64]:
        """Each sample's distance if it fell, and infinity if it stands."""
        return np.where(self.success, self.distance, np.inf)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.clean_prediction == self.y

    @property
    def robust(self) -> NDArray[np.bool_]:
        """Right both before and after the attack."""
        return self.correct & (self.prediction == self.y)

    @property
    def attacked(self) -> NDArray[np.bool_]:
        """Right before the attack, and not already of the target class."""
        return self.correct & ~self.fooled(self.clean_prediction)

    @property
    def clean_accuracy(self) -> float:
        return mean(self.correct)

    @property
    def robust_accuracy(self) -> float:
        return mean(self.robust)

    @property
    def success_rate(self) -> float:
        """The share of the attacked samples that fell; NaN if there are none."""
        return mean(self.success[self.attacked])

    @property
    def mean_distance(self) -> float:
        """Over the attacked samples that fell; NaN if none did."""
        return mean(self.distance[self.attacked & self.success])

    def fooled(self, prediction: NDArray[np.int64], rows: Any = slice(None)) -> NDArray[np.bool_]:
        if self.target is None:
            return prediction != self.y[rows]
        return prediction == self.target[rows]

    def judged(self, clean: NDArray[np.int64], prediction: NDArray[np.int64]) -> Self:
        """The same examples under another model's classes for the samples and for the examples."""
        success = self.fooled(prediction)
        return dataclasses.replace(
            self, clean_prediction=clean, prediction=prediction, success=success
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}

    def __getitem__(self, rows: Any) -> Self:
        return self._mapped(lambda array: array[rows])

    def resized(self, rows: int) -> Self:
        """An unfilled result of the same kind, for `put`."""
        return self._mapped(lambda array: np.empty((rows, *array.shape[1:]), array.dtype))

    def put(self, rows: Any, other: Self) -> None:
        for name, array in self.arrays().items():
            array[rows] = getattr(other, name)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        joined: Any = {n: np.concatenate([getattr(p, n) for p in parts]) for n in parts[0].arrays()}
        return dataclasses.replace(parts[0], **joined, seconds=sum(p.seconds for p in parts))

    def _mapped(self, function: Callable[[NDArray[Any]], Any]) -> Self:
        return dataclasses.replace(self, **{n: function(a) for n, a in self.arrays().items()})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Verdicts):
    """The verdicts with the samples themselves.

    Attributes:
        original: The untouched samples.
        adversarial: An example for each sample, within the threat, of the samples' own type and
            shape. Where the attack failed, it is the last one tried.
    """

    original: NDArray[Any]
    adversarial: NDArray[Any]

    @classmethod
    def unattacked(
        cls,
        x: NDArray[Any],
        y: NDArray[np.int64],
        target: NDArray[np.int64] | None,
        prediction: NDArray[np.int64],
    ) -> Self:
        result = cls(
            original=x,
            adversarial=x.copy(),
            y=y,
            target=target,
            clean_prediction=prediction,
            prediction=prediction.copy(),
            success=np.empty(len(x), bool),
            distance=np.zeros(len(x)),
            masked=np.zeros(len(x), bool),
            steps=np.zeros(len(x), np.int64),
        )
        result.success[:] = result.fooled(prediction)
        return result

    def within(self, eps: Any) -> Self:
        """The result at a budget: samples whose example is farther away are left as they were."""
        near = self.distance <= (np.inf if eps is None else eps)
        result = self.unattacked(self.original, self.y, self.target, self.clean_prediction)
        result.put(near, self[near])
        return dataclasses.replace(
            result,
            masked=self.masked & ~result.success,
            steps=self.steps,
            seconds=self.seconds,
            smallest=self.nearest,
            found_by=None if self.found_by is None else np.where(near, self.found_by, ""),
            signs=self.signs,
        )

    def verdicts(self) -> Verdicts:
        return Verdicts(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Verdicts)})


def mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if len(values) else float("nan")
