"""The verdict of the user's own model on examples, exactly as they will be saved."""

import numpy as np

from tfadv.classifier.model import Model
from tfadv.engine.problem import Problem
from tfadv.engine.shard import Shard
from tfadv.result import Flags, Index, Labels, Result, Sign, has_no_class
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features

_FIRST_DRAWS = 16
_MOST_DRAWS = 1024
_STANDARD_ERRORS = 3.3  # An even contest shows such a lead about once in a thousand counts.


def verdicts(model: Model, features: np.ndarray, batch_size: int) -> tuple[Labels, Flags]:
    """Each sample's class, or -1 for NaN; and whether that is beyond doubt.

    A random model votes over fresh draws, until one class clearly leads.
    """
    if not model.is_random:
        return model.labels(features, batch_size), np.ones(len(features), bool)
    votes = np.zeros((len(features), model.class_count + 1), int)  # The last is for NaN.
    is_clear = np.zeros(len(features), bool)
    draws = 0
    while draws < _MOST_DRAWS and len(index := np.flatnonzero(~is_clear)):
        for _ in range(more := max(draws, _FIRST_DRAWS) // _FIRST_DRAWS):
            copies = np.repeat(index, _FIRST_DRAWS)
            np.add.at(votes, (copies, model.labels(features[copies], batch_size)), 1)
        draws += more * _FIRST_DRAWS
        second, first = np.sort(votes, axis=1)[:, -2:].T
        is_clear = first - second >= _STANDARD_ERRORS * np.sqrt(first + second)
    classes = votes.argmax(axis=1)
    return np.where(classes < model.class_count, classes, -1), is_clear


class Judge:
    """Keeps `result` up to date for a shard whose clean predictions are known."""

    def __init__(
        self,
        problem: Problem,
        shard: Shard,
        constraints: Constraints,
        result: Result,
        batch_size: int,
    ):
        self.problem = problem
        self.shard = shard
        self.constraints = constraints
        self.result = result
        self.batch_size = batch_size

    def __call__(self, index: Index, deltas: Features, keep_failures: bool = False) -> Flags:
        """Keep each example that is a nearer success, or with `keep_failures` any valid one.

        Returns which of them are successes.
        """
        if not len(index):
            return np.zeros(0, bool)
        problem = self.problem
        result = self.result
        examples = self.constraints.examples(index, deltas)
        features = problem.encoding.encode(examples)
        prediction, is_clear = verdicts(problem.model, features, self.batch_size)
        distance = self.constraints.distance(index, features)
        is_nan = has_no_class(prediction)  # That is no verdict, so the sample stays as it was.
        result.signs[index[is_nan]] |= Sign.NAN.value
        result.signs[index[~is_clear]] |= Sign.CLOSE_VOTE.value
        valid = ~is_nan & is_clear & self.constraints.valid(index, examples, distance)
        success = valid & problem.goal.reached(prediction, self.shard.label[index])
        keep = valid if keep_failures else success & (distance < result.nearest[index])
        result.adversarial[index[keep]] = examples[keep]
        result.prediction[index[keep]] = prediction[keep]
        result.success[index[keep]] = success[keep]
        result.distance[index[keep]] = distance[keep]
        return success

    def a_little_farther(self, index: Index, deltas: Features) -> None:
        """For examples so near the boundary that saving them, or another batch, may undo them."""
        for factor in (1.0005, 1.02):
            failed = ~self.result.success[index]
            index = index[failed]
            deltas = deltas[failed]
            if len(index):
                sizes = self.constraints.magnitude(deltas)
                fits = factor * sizes <= self.constraints.arrays.eps[index]
                self(index[fits], factor * deltas[fits])

    def finish(self) -> None:
        """After the last example."""
