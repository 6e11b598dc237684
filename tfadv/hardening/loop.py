"""Train in rounds, and end with the weights of the best one."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfadv.api.training import trainable
from tfadv.classifier.classifier import ModelLike
from tfadv.engine.function import prepare_for_any_samples
from tfadv.engine.problem import Problem, check_finite
from tfadv.errors import InputError
from tfadv.hardening.average import assign
from tfadv.hardening.batches import Batches
from tfadv.hardening.checkpoint import Checkpoint, Round
from tfadv.hardening.options import TrainingOptions
from tfadv.hardening.plan import Plan
from tfadv.hardening.rows import Rows, held_out
from tfadv.hardening.trainer import Trainer
from tfadv.hardening.validation import accuracies
from tfadv.result import Index
from tfadv.threat.threat import Threat

_ROUNDS = 10


def train(
    problem: Problem,
    rows: Rows,
    plan: Plan,
    checkpoint: Checkpoint,
    on_step: Callable[[int], None] = lambda step: None,
    on_round: Callable[[Round], None] = lambda scores: None,
) -> list[Round]:
    """Train the problem's own model, from where the checkpoint is. Returns every round's scores."""
    model = problem.classifier.model
    state = checkpoint.state
    with model.distribute_strategy.scope():
        trainer = Trainer(problem, plan)
    if state.rounds:
        assign(trainer.changing_variables, state.variables)
    with_snr = problem.budgets.unit == "pnr"
    batches = Batches(
        problem.data, rows.training, plan.batch_size, plan.seed, plan.augment, with_snr
    )

    start = state.rounds[-1].step if state.rounds else 0
    for stop in _ends_of_rounds(plan.steps)[len(state.rounds) :]:
        loss = trainer.take_steps(batches.between(start, stop), on_step)
        _check_loss(loss, problem, rows)
        with trainer.average.in_place():
            scores = Round(stop, loss, *accuracies(trainer, problem, rows.validation))
            state.rounds.append(scores)
            if best_of(state.rounds) is scores:
                state.best = model.get_weights()
        state.variables = [variable.numpy() for variable in trainer.changing_variables]
        checkpoint.save()
        on_round(scores)
        start = stop
    model.set_weights(state.best)
    return state.rounds


def train_against(
    model: ModelLike,
    data: object,
    rows: Index,
    threat: Threat,
    options: TrainingOptions,
    out: Path,
    on_round: Callable[[Round], None] = lambda scores: None,
) -> None:
    """`train` a model in place on some samples, of which a tenth choose the best round.

    The checkpoint lies beside `out`, which is left for the caller to write.
    """
    problem = prepare_for_any_samples(trainable(model), data, threat, None)
    shared_out = held_out(problem.data, np.asarray(rows), rows[:0], options.seed, tests=False)
    problem = dataclasses.replace(problem, index=np.asarray(rows))
    plan = Plan.of(options, problem)
    checkpoint = Checkpoint(out, problem, shared_out, plan)
    train(problem, shared_out, plan, checkpoint, on_round=on_round)
    checkpoint.remove()


def best_of(rounds: list[Round]) -> Round:
    """That with the highest sum of the two accuracies; of equal ones, the last."""
    return max(reversed(rounds), key=lambda each: each.score)


def _ends_of_rounds(steps: int) -> list[int]:
    return sorted({math.ceil(steps * (number + 1) / _ROUNDS) for number in range(_ROUNDS)})


def _check_loss(loss: float, problem: Problem, rows: Rows) -> None:
    if math.isfinite(loss):
        return
    data = problem.data
    for index in np.array_split(rows.training, math.ceil(len(rows.training) / 256)):
        check_finite(problem.encoding, data.x[index], index, data.source)
    raise InputError(
        "The training loss became NaN or infinite; delete any checkpoint, and give a lower "
        "--learning-rate."
    )
