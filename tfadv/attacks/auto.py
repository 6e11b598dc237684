"""Which attacks `Auto` runs, and in what order. `tfadv.engine.suite` runs them."""

import dataclasses
from typing import ClassVar

from tfadv.attacks.apgd import APGD, CAPGD
from tfadv.attacks.base import Attack, Method
from tfadv.attacks.carlini_wagner import CarliniWagner
from tfadv.attacks.minimum_norm import DDN, FMN
from tfadv.attacks.sigma_zero import SigmaZero
from tfadv.attacks.sign import PGD
from tfadv.threat.threat import Threat


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """The worst case of several attacks for each sample, with a check for misleading results.

    Cheap attacks go first. Each later one takes only the samples that still stand, at the largest
    budget that they stand at. `Square` comes last, and needs no gradient.

    Args:
        steps: The steps of each gradient attack. σ-zero takes ten times as many.
        rivals: How many of each sample's likeliest wrong classes APGD aims at in turn.
        queries: Square's points for a sample whose gradients are in doubt. Others get `steps`.
    """

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l0")
    minimises: ClassVar[bool] = True

    steps: int = 100
    rivals: int = 3
    queries: int = 5000

    def stages(self, threat: Threat, classes: int, *, targeted: bool, curve: bool) -> list[Attack]:
        """The gradient attacks. For a `curve`, each sample's smallest distance is sought first."""
        steps = self.steps
        half = max(self.steps // 2, 1)
        if threat.norm == "l0":
            return [FMN(steps=steps), SigmaZero(steps=10 * steps)]
        nearest: list[Attack] = [FMN(steps=steps)]
        if threat.norm == "l2":
            nearest = [DDN(steps=steps, refine=True), CarliniWagner(steps=half)]
        kind = APGD if threat.rules is None else CAPGD
        starts = 1 if targeted else min(self.rivals, classes - 1)
        bounded: list[Attack] = [kind(steps=steps), kind(steps=half, loss="dlr", restarts=starts)]
        return [*nearest, *bounded] if curve else [PGD(steps=min(steps, 10)), *bounded, nearest[0]]
