"""What each column that may change achieves alone, and the few that do most together."""

import dataclasses
import functools

import numpy as np

from tfadv import metrics
from tfadv.attacks import Auto
from tfadv.data import select
from tfadv.engine.limits import changeable
from tfadv.engine.runner import Runner
from tfadv.engine.sweep import at_budgets
from tfadv.result import Flags, Verdicts, mean
from tfadv.storage.schema import Json

_SAMPLES = 500
_TOGETHER = 3
_CANDIDATES = 6  # The weakest alone, among which each further column is chosen.


def weak_features(runner: Runner) -> Json | None:
    """At the largest budget, on some samples. Each further column is the one that adds most."""
    problem = runner.problem
    book = problem.threat.book
    names = list(problem.data.column_names or (book.names if book else ()))
    free = np.flatnonzero(changeable(problem.threat, problem.data, problem.encoding))
    features: dict[str, tuple[int, ...]] = {names[i]: (i,) for i in free.tolist()}
    features |= {choice.name: choice.columns for choice in problem.choices}
    index = select(problem.data, problem.index, limit=_SAMPLES, seed=runner.seed)
    shard = problem.shard(index)
    shard = runner.predicted(dataclasses.replace(shard, budgets=shard.budgets[:, -1:]))
    clean = runner.unattacked(shard)

    @functools.cache
    def robust(chosen: tuple[str, ...]) -> Flags:
        """What a few columns break, all of them together break too."""
        fewer = [robust(tuple(n for n in chosen if n != name)) for name in chosen[-1:]]
        left = np.all([clean.robust, *fewer, *(robust((n,)) for n in chosen if len(chosen) > 1)], 0)
        if not (chosen and left.any()):
            return left
        mask = np.isin(np.arange(len(names)), [i for name in chosen for i in features[name]])
        some = shard[left]
        own = True if some.threat.mask is None else np.not_equal(some.threat.mask, 0)
        some = dataclasses.replace(some, threat=dataclasses.replace(some.threat, mask=own & mask))
        choices = tuple(choice for choice in problem.choices if choice.name in chosen)
        narrowed = dataclasses.replace(problem, choices=choices)
        (result,) = at_budgets(runner.for_problem(narrowed), some, Auto(proofs=False))
        left[left] = result.robust
        return left

    def accuracy(chosen: tuple[str, ...]) -> float:
        return mean(robust(chosen), clean.weight)

    alone: list[tuple[str, ...]] = sorted(((name,) for name in features), key=accuracy)
    together = alone[:1]
    while 0 < len(together) < min(_TOGETHER, len(features)):
        last = together[-1]
        more = [(*last, *one) for one in alone[:_CANDIDATES] if one[0] not in last]
        if accuracy(best := min(more, key=accuracy)) == accuracy(last):
            break
        together.append(best)
    return {
        "rows": len(shard),
        "eps": problem.budgets.levels[-1],
        "clean_accuracy": clean.clean_accuracy,
        "alone": [_scores(chosen, robust(chosen), clean) for chosen in alone],
        "together": [_scores(chosen, robust(chosen), clean) for chosen in together[1:]],
    }


def _scores(columns: tuple[str, ...], robust: Flags, clean: Verdicts) -> Json:
    return {
        "columns": columns,
        "robust_accuracy": mean(robust, clean.weight),
        "robust_accuracy_interval": metrics.interval(robust, clean.weight),
    }
