"""Settle what the options leave open, from the model's size and never from a timing."""

import dataclasses
import math
from typing import NamedTuple

from tfadv import attacks
from tfadv.attacks import Method
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.hardening.augmentation import ignores_phase
from tfadv.hardening.nfgsm import NFGSM
from tfadv.hardening.options import TrainingOptions

_SMALL = 2**20  # Multiplications for one sample.
_STEPS = 5
_FOR_SPARSE_NORMS = {"l1": "apgd", "l0": "sigmazero"}
_CATEGORIES_A_STEP = 8  # Trying so many costs about as much as the rest of a step.


class _Usual(NamedTuple):
    """The defaults for models of one size. `work` is the steps times a sample's multiplications."""

    attack_steps: int
    clean_share: float
    batch_size: int
    rate: float
    work: int
    fewest_steps: int
    most_steps: int
    most_passes: int

    def steps(self, problem: Problem, batch_size: int) -> int:
        categories = sum(len(choice.options) for choice in problem.choices)
        each = problem.model.batch_sizes.work * (problem.draws + categories / _CATEGORIES_A_STEP)
        affordable = min(max(round(self.work / each, -3), self.fewest_steps), self.most_steps)
        return math.ceil(min(affordable, self.most_passes * len(problem.index) / batch_size))


_FOR_SMALL_MODELS = _Usual(
    attack_steps=_STEPS,
    clean_share=0.1,
    batch_size=128,
    rate=2e-2,
    work=2**29,
    fewest_steps=2000,
    most_steps=30_000,
    most_passes=1000,
)
_FOR_LARGE_MODELS = _Usual(
    attack_steps=2,
    clean_share=0.125,
    batch_size=64,
    rate=3e-3,
    work=2**37,
    fewest_steps=1000,
    most_steps=9000,
    most_passes=50,
)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every setting of a training. `beta` is None for Madry's loss, and `ramp` is in steps."""

    attack: Method
    validation_attack: Method
    beta: float | None
    clean_share: float
    average: bool
    augment: bool
    steps: int
    batch_size: int
    learning_rate: float
    ramp: int
    seed: int
    false_positive_rate: float | None

    @classmethod
    def of(
        cls, options: TrainingOptions, problem: Problem, false_positive_rate: float | None = None
    ) -> Plan:
        is_small = problem.model.batch_sizes.work < _SMALL
        usual = _FOR_SMALL_MODELS if is_small else _FOR_LARGE_MODELS
        iterative = _FOR_SPARSE_NORMS.get(problem.threat.norm, "pgd")
        usual_steps = usual.attack_steps if iterative == "pgd" else _STEPS
        clean_share = usual.clean_share if options.clean_share is None else options.clean_share
        batch_size = options.batch_size or usual.batch_size
        steps = options.steps or usual.steps(problem, batch_size)
        return cls(
            attack=attack_named(options.attack or iterative, options.attack_steps, usual_steps),
            validation_attack=attacks.named(iterative, steps=10),
            beta=options.beta if options.loss == "trades" else None,
            clean_share=clean_share if options.loss == "madry" else 0.0,
            average=options.average,
            augment=options.augment and ignores_phase(problem),
            steps=steps,
            batch_size=batch_size,
            learning_rate=usual.rate if options.learning_rate is None else options.learning_rate,
            ramp=round(options.ramp * steps),
            seed=options.seed,
            false_positive_rate=false_positive_rate,
        )


def attack_named(
    given: Method | str, steps: int | None = None, usual_steps: int = _STEPS
) -> Method:
    """Any of `evaluate`'s attacks, or N-FGSM."""
    if isinstance(given, str) and given.casefold().replace("-", "") == "nfgsm":
        given = NFGSM()
    if isinstance(given, str):
        if steps is None:
            return attacks.with_any_of(given, steps=usual_steps)
        return attacks.named(given, steps=steps)
    attack = attacks.as_method(given)
    if steps is not None:
        raise InputError(f"The steps of {attack.name} are settled, so leave attack_steps out.")
    return attack
