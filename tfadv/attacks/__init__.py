"""The attacks, and the pieces that a new one is made from."""

import dataclasses
from collections.abc import Sequence

from tfadv.attacks import parts, perlin, transforms
from tfadv.attacks.apgd import APGD, CAPGD
from tfadv.attacks.auto import Auto
from tfadv.attacks.auto_transfer import AutoTransfer
from tfadv.attacks.base import Attack, Feedback, Method, State, Task
from tfadv.attacks.carlini_wagner import CarliniWagner
from tfadv.attacks.cgba import CGBA
from tfadv.attacks.deepfool import DeepFool
from tfadv.attacks.minimum_norm import DDN, FMN
from tfadv.attacks.noise import Noise
from tfadv.attacks.rays import RayS
from tfadv.attacks.sigma_zero import SigmaZero
from tfadv.attacks.sign import BIM, FGSM, GCBIM, PGD, Recipe
from tfadv.attacks.square import Square
from tfadv.attacks.transfer import BSR, DIM, DITIM, MIFGSM, PERTOM, SIA, TIM
from tfadv.attacks.universal import Universal
from tfadv.errors import InputError, listed

__all__ = [
    "Attack",
    "Method",
    "Recipe",
    "Feedback",
    "State",
    "Task",
    "as_method",
    "each_named",
    "named",
    "with_any_of",
    "parts",
    "perlin",
    "transforms",
]

_KINDS = (
    *(Noise, FGSM, BIM, PGD, GCBIM, DeepFool, CarliniWagner),
    *(MIFGSM, DIM, TIM, DITIM, PERTOM, SIA, BSR, AutoTransfer),
    *(APGD, CAPGD, DDN, FMN, SigmaZero, Square, RayS, CGBA, Auto, Universal),
)
ATTACKS: dict[str, type[Method]] = {kind.__name__.lower(): kind for kind in _KINDS}


def defaults(*, transfers: bool) -> list[str]:
    """Auto's examples lie just past their own model's boundary, so few of them would transfer."""
    return ["auto", "autotransfer"] if transfers else ["auto"]


def named(name: str, **settings: object) -> Method:
    """An attack from its name and settings."""
    return each_named([name], **settings)[0]


def each_named(names: Sequence[str], **settings: object) -> list[Method]:
    """Attacks from their names, each with those of the `settings` that it has. None may be idle."""
    if unknown := [name for name in names if name.lower() not in ATTACKS]:
        raise InputError(f"Expected an attack among {', '.join(ATTACKS)}, received {unknown[0]!r}.")
    kinds = [ATTACKS[name.lower()] for name in names]
    own = {kind: [field.name for field in dataclasses.fields(kind) if field.init] for kind in kinds}
    known = dict.fromkeys(name for each in own.values() for name in each)
    if unused := [name for name in settings if name not in known]:
        raise InputError(
            f"There is no setting {listed(unused)} for {' or '.join(names)}; there is "
            f"{listed(known) or 'none'}."
        )
    return [kind(**{k: v for k, v in settings.items() if k in own[kind]}) for kind in kinds]


def with_any_of(name: str, **settings: object) -> Method:
    """An attack from its name, with those of the `settings` that it has."""
    return each_named([name, *ATTACKS], **settings)[0]


def as_method(attack: Method | str) -> Method:
    if not isinstance(attack, Method | str):
        raise InputError(f"Expected an attack, such as PGD(), or its name; received {attack!r}.")
    return named(attack) if isinstance(attack, str) else attack
