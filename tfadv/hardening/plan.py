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


class _Usual(NamedTuple):
    steps: int
    most_passes: int
    batch_size: int
    rate: float


_FOR_SMALL_MODELS = _Usual(steps=30_000, most_passes=1000, batch_size=128, rate=1e-2)
_FOR_LARGE_MODELS = _Usual(steps=10_000, most_passes=50, batch_size=64, rate=3e-3)
_SMALL = 2**20  # Multiplications for one sample.
_ATTACK_STEPS = 5
_FOR_SPARSE_NORMS = {"l1": "apgd", "l0": "sigmazero"}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every setting of a options. `beta` is None for Madry's loss, and `ramp` is in steps."""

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

    @classmethod
    def of(cls, options: TrainingOptions, problem: Problem) -> "Plan":
        is_small = problem.model.batch_sizes.work < _SMALL
        usual = _FOR_SMALL_MODELS if is_small else _FOR_LARGE_MODELS
        iterative = _FOR_SPARSE_NORMS.get(problem.threat.norm, "pgd")
        takes_one = iterative == "pgd" and not is_small and options.attack_steps is None
        attack = options.attack or ("nfgsm" if takes_one else iterative)
        batch_size = options.batch_size or usual.batch_size
        passes = math.ceil(usual.most_passes * len(problem.index) / batch_size)
        steps = options.steps or min(usual.steps, passes)
        return cls(
            attack=attack_named(attack, options.attack_steps),
            validation_attack=attacks.named(iterative, steps=10),
            beta=options.beta if options.loss == "trades" else None,
            clean_share=options.clean_share if options.loss == "madry" else 0.0,
            average=options.average,
            augment=options.augment and ignores_phase(problem),
            steps=steps,
            batch_size=batch_size,
            learning_rate=usual.rate if options.learning_rate is None else options.learning_rate,
            ramp=round(options.ramp * steps),
            seed=options.seed,
        )


def attack_named(given: Method | str, steps: int | None = None) -> Method:
    """Any of `evaluate`'s attacks, or N-FGSM."""
    if isinstance(given, str) and given.casefold().replace("-", "") == "nfgsm":
        given = NFGSM()
    if isinstance(given, str):
        if steps is None:
            return attacks.with_any_of(given, steps=_ATTACK_STEPS)
        return attacks.named(given, steps=steps)
    attack = attacks.as_method(given)
    if steps is not None:
        raise InputError(f"The steps of {attack.name} are settled, so leave attack_steps out.")
    return attack
