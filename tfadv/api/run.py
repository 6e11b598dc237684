"""`tfadv.run`, `sweep` and `certify`: one attack on samples in memory."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv import diagnosis
from tfadv.attacks import Auto, Method, as_method
from tfadv.classifier.classifier import ModelLike
from tfadv.engine.prepare import prepare
from tfadv.engine.proofs import why_no_proof
from tfadv.engine.runner import Runner
from tfadv.engine.sweep import at_budgets
from tfadv.errors import InputError
from tfadv.result import Result
from tfadv.threat.threat import Threat
from tfadv.utils.hardware import device_name


def run(
    model: ModelLike,
    x: object,
    y: ArrayLike | None = None,
    *,
    attack: Method | str = "pgd",
    threat: Threat,
    target: ArrayLike | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    early_stop: bool | None = None,
) -> Result:
    """Attack every sample, and report the model's own verdict on each example.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        x: An array, a DataFrame, a `tfadv.data` data set, or a `tf.data.Dataset` of x or (x, y),
            which is read once.
        y: Labels as indices, one-hot rows or names. Without any, the model's predictions.
        attack: An attack, or its name.
        threat: What may change.
        target: The class to reach, for all samples or for each.
        seed: Random draws depend on this and on the sample's number alone.
        batch_size: Samples in each batch. The default suits the model and the machine.
        early_stop: Stop each sample at its first success, and leave misclassified samples as they
            are. That is the default, except for the transfer attacks.

    >>> x = [[0.2, 0.0], [2.0, 0.0]]
    >>> run(lambda x: x, x, [0, 0], attack="fgsm", threat=Threat("linf", 0.5)).success
    array([ True, False])
    """
    problem = prepare(model, x if y is None else (x, y), threat, target=target)
    (result,) = _attack_all(Runner(problem, seed, batch_size, early_stop), as_method(attack))
    return result


def sweep(
    model: ModelLike,
    x: object,
    y: ArrayLike | None = None,
    *,
    attack: Method | str = "pgd",
    threat: Threat,
    budgets: Sequence[ArrayLike],
    target: ArrayLike | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Result]:
    """`run` at several rising `budgets`, which take the place of the threat's own.

    A sample that is misclassified keeps its example at every larger budget.
    """
    if isinstance(budgets, str) or not np.iterable(budgets) or not len(budgets):
        raise InputError(f"Expected a list of at least one budget, received {budgets!r}.")
    problem = prepare(model, x if y is None else (x, y), threat, budgets=budgets, target=target)
    return _attack_all(Runner(problem, seed, batch_size), as_method(attack))


def certify(
    model: ModelLike,
    x: object,
    y: ArrayLike | None = None,
    *,
    threat: Threat,
    seconds: float = 60,
    seed: int = 0,
) -> Result:
    """Prove each sample robust or break it, as far as bounds, `Auto` and the `seconds` allow.

    `result.proved` and `result.success` never both hold, and a sample with neither is open.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        x: The samples, as for `run`.
        y: Their labels. Without any, the model's predictions.
        threat: What may change, under L∞ or L2 and with a budget.
        seconds: The most to spend on the samples that the attacks and the bounds leave open.
        seed: Fixes the attacks' random draws.

    >>> x = [[0.2, 0.0], [2.0, 0.0]]
    >>> certify(lambda x: x, x, threat=Threat("linf", 0.5)).status
    array(['broken', 'proved'], dtype='<U8')
    """
    problem = prepare(model, x if y is None else (x, y), threat)
    if not problem.budgets.are_finite:
        raise InputError(f"A proof needs a budget: Threat({threat.norm!r}, eps).")
    (result,) = _attack_all(Runner(problem, seed), Auto(prove=seconds))
    return result


def _attack_all(runner: Runner, method: Method) -> list[Result]:
    problem = runner.problem
    method.check_threat(problem.threat.norm, problem.budgets.are_finite)
    runner.check_access(method)
    shards = map(problem.shard, problem.shard_indices())
    by_shard = [list(at_budgets(runner, shard, method)) for shard in shards]
    unproved = list(filter(None, [why_no_proof(problem, method)]))
    results = [
        dataclasses.replace(
            Result.concatenate(parts),
            classes=problem.data.classes,
            columns=problem.data.columns,
            unit=problem.budgets.unit,
            device=device_name(),
            notes=(*problem.notes, *problem.cautions, *unproved),
            fallbacks=tuple(sorted(runner.fallbacks)),
        )
        for parts in zip(*by_shard, strict=True)
    ]
    concerns = diagnosis.concerns(results[-1], problem.model.class_count, problem.model.is_random)
    if isinstance(method, Auto) and method.prove is not None:
        concerns += unproved
    for message in (*concerns, *problem.warnings, *problem.cautions):
        warnings.warn(message, stacklevel=3)
    return results
