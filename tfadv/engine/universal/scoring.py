"""Judge a shared perturbation on samples that it was not fitted to."""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfadv.attacks import Universal
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.engine.universal.shapes import shape_for
from tfadv.errors import InputError
from tfadv.ops import random
from tfadv.result import Result
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted(Universal):
    """With a point of its unit ball for each of a run's budgets, and the same as users' arrays."""

    points: tuple[Features, ...] = dataclasses.field(repr=False, compare=False)
    arrays: tuple[np.ndarray, ...] = dataclasses.field(repr=False, compare=False)


def scored(runner: Runner, shard: Shard, attack: Universal) -> Iterator[Result]:
    """A result for each of the shard's budgets. Every sample gets the perturbation."""
    shared = shape_for(runner.problem, attack)
    if isinstance(attack, Fitted):
        points = attack.points
    elif attack.perturbation is not None:
        points = (shared.as_point(attack.perturbation, shard),) * shard.budgets.shape[1]
    else:
        raise InputError(
            "A universal perturbation is scored on other samples than it is fitted to. Give "
            "Universal(perturbation=fit_universal(…)), or use tfadv.evaluate."
        )
    shard = runner.predicted(shard)
    index = np.arange(len(shard))
    keys = random.keys_of(tf.constant(runner.identity(shard, index, 0)))
    for point, budget in zip(points, shard.budgets.T, strict=True):
        began = time.perf_counter()
        constraints = Constraints(shard.x, shard.threat, budget, runner.problem.encoding)
        region = constraints.region(index, budget)
        deltas = region.repair(region.project(shared.applied(tf.constant(point), region, keys)))
        result = runner.unattacked(shard)
        judge = runner.judge(shard, constraints, result)
        judge(index, deltas.numpy(), keep_failures=True)
        judge.finish()
        result.steps += 1
        result.masked = (result.signs != 0) & ~result.success
        result.seconds = time.perf_counter() - began
        yield result
