"""Score the model that is being trained, quickly, to choose among its checkpoints."""

import numpy as np

from tfadv.data import select
from tfadv.engine.problem import Problem
from tfadv.hardening.trainer import Trainer
from tfadv.result import Flags, Index

_MOST_SAMPLES = 2000
_WORK = 2**33  # Multiplications in one pass over the samples.
_FEWEST_SAMPLES = 256


def accuracies(trainer: Trainer, problem: Problem, rows: Index) -> tuple[float, float]:
    """The clean and the robust accuracy on some of the samples `rows`."""
    data = problem.data
    count = np.clip(_WORK // max(problem.model.batch_sizes.work, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)
    index = select(data, rows, limit=int(count))
    clean, attacked = trainer.logits_on(problem, index)
    y = np.asarray(data.y)[index]
    is_right = _is_right(clean, y)
    weights = None if data.weights is None else data.weights[index]
    is_robust = is_right & _is_right(attacked, y)
    return float(np.average(is_right, None, weights)), float(np.average(is_robust, None, weights))


def _is_right(logits: np.ndarray, y: np.ndarray) -> Flags:
    return np.all((logits > 0) == y, axis=1) if y.ndim > 1 else logits.argmax(axis=1) == y
