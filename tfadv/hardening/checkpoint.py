"""The state of a training between two rounds, as one file that is whole or absent."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfadv.engine.problem import Problem
from tfadv.errors import InputError, explained, listed
from tfadv.hardening.plan import Plan
from tfadv.hardening.rows import Rows
from tfadv.storage.schema import Json, plain
from tfadv.utils.files import written_atomically


class Round(NamedTuple):
    """The validation samples' accuracies after so many steps, and the last steps' mean loss."""

    step: int
    loss: float
    clean_accuracy: float
    robust_accuracy: float

    @property
    def score(self) -> float:
        return self.clean_accuracy + self.robust_accuracy

    def __str__(self) -> str:
        return (
            f"Step {self.step:,}: loss {self.loss:.3f}; on validation samples "
            f"{self.clean_accuracy:.1%} clean and {self.robust_accuracy:.1%} robust."
        )


@dataclasses.dataclass
class State:
    """The rounds so far, the model's and the optimiser's variables, and the best weights."""

    rounds: list[Round] = dataclasses.field(default_factory=list)
    variables: list[np.ndarray] = dataclasses.field(default_factory=list)
    best: list[np.ndarray] = dataclasses.field(default_factory=list)


class Checkpoint:
    """Only the same training carries on from it. With `overwrite`, another starts afresh."""

    def __init__(
        self, out: Path, problem: Problem, rows: Rows, plan: Plan, overwrite: bool = False
    ):
        self.path = out.with_name(f"{out.name}.checkpoint.npz")
        self.identity = _identity(problem, rows, plan)
        self.state = State()
        if self.path.exists():
            self._take_over(overwrite)

    def save(self) -> None:
        state = self.state
        arrays = {"about": np.array(json.dumps([self.identity, state.rounds]))}
        arrays |= {f"variables/{i}": array for i, array in enumerate(state.variables)}
        arrays |= {f"best/{i}": array for i, array in enumerate(state.best)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with written_atomically(self.path) as partial:
            np.savez(partial, **arrays)  # type: ignore[arg-type]

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _take_over(self, overwrite: bool) -> None:
        advice = "Delete that file to start again."
        with explained(f"Cannot read {self.path}", advice), np.load(self.path) as file:
            earlier, rounds = json.loads(file["about"].item())
            variables = [file[name] for name in file if name.startswith("variables/")]
            best = [file[name] for name in file if name.startswith("best/")]
        differing = [key for key, value in self.identity.items() if earlier.get(key) != value]
        if not differing:
            self.state = State([Round(*each) for each in rounds], variables, best)
        elif not overwrite:
            raise InputError(
                f"{self.path} is of an unfinished training that differs in {listed(differing)}; "
                "repeat its command to carry on, or delete that file."
            )


def _identity(problem: Problem, rows: Rows, plan: Plan) -> Json:
    data = problem.data
    threat = {**vars(problem.threat), "rules": problem.threat.book and problem.threat.book.key}
    limits = [threat, problem.budgets.unit, problem.budgets.levels, problem.benign]
    return {
        "model": [problem.model.fingerprint(), problem.classifier.threshold],
        "data": _digest([data.fingerprint(), data.y, repr(problem.encoding)]),
        "rows": _digest([rows.training, rows.validation]),
        "threat": _digest(limits),
        **{name: repr(setting) for name, setting in vars(plan).items()},
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(plain(value), default=repr).encode()).hexdigest()
