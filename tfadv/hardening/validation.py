"""Score the model that is being trained, quickly, to choose among its checkpoints."""

import numpy as np

from tfadv.data import select
from tfadv.engine.problem import Problem
from tfadv.hardening.plan import Plan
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
    if problem.benign is None:
        is_right, stays_right = (_is_right(logits, y) for logits in (clean, attacked))
    else:
        is_right, stays_right = _detects(clean, attacked, y, problem.benign, trainer.plan)
    weights = None if data.weights is None else data.weights[index]
    is_robust = is_right & stays_right
    return float(np.average(is_right, None, weights)), float(np.average(is_robust, None, weights))


def _detects(
    clean: np.ndarray, attacked: np.ndarray, y: np.ndarray, benign: int, plan: Plan
) -> tuple[Flags, Flags]:
    """Whether a detector's alarms are right, at about the threshold that it would be given."""
    before, after = (np.delete(z, benign, 1).max(axis=1) - z[:, benign] for z in (clean, attacked))
    is_benign = y == benign
    threshold = 0.0
    if plan.false_positive_rate is not None and is_benign.any():
        threshold = np.quantile(before[is_benign], 1 - plan.false_positive_rate, method="higher")
    return (before > threshold) != is_benign, (after > threshold) != is_benign


def _is_right(logits: np.ndarray, y: np.ndarray) -> Flags:
    return np.all((logits > 0) == y, axis=1) if y.ndim > 1 else logits.argmax(axis=1) == y
