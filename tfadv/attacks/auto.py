"""Which attacks `Auto` runs, and in what order. `tfadv.engine.suite` runs them."""

import dataclasses
from typing import ClassVar

from tfadv.attacks.apgd import APGD, CAPGD
from tfadv.attacks.base import Attack, Method
from tfadv.attacks.carlini_wagner import CarliniWagner
from tfadv.attacks.minimum_norm import DDN, FMN
from tfadv.attacks.sigma_zero import SigmaZero
from tfadv.attacks.sign import PGD
from tfadv.classifier.model import Access
from tfadv.storage.schema import Norm
from tfadv.threat.goal import Goal
from tfadv.threat.threat import Threat


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """Each sample's worst case under several attacks, in the manner of Croce and Hein (2020).

    It keeps `argmin ‖delta‖` over all the attacks' successes. Cheap attacks go first. Each later
    one takes only the samples that are still correct, at the largest budget at which they are.
    `Square` comes last, and needs no gradient. It warns where the result may mislead.

    Args:
        steps: The steps of each gradient attack. σ-zero takes ten times as many.
        rivals: How many of each sample's likeliest wrong classes APGD aims at in turn.
        queries: Square's queries for a sample whose gradients are suspect. Others get `steps`.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=Auto(), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l0")
    needs: ClassVar[Access] = Access.SCORES
    minimises: ClassVar[bool] = True

    steps: int = 100
    rivals: int = 3
    queries: int = 5000

    def check(self) -> None:
        self.require_counts(steps=self.steps, rivals=self.rivals, queries=self.queries)

    def stages(self, threat: Threat, class_count: int, goal: Goal, *, curve: bool) -> list[Attack]:
        """The gradient attacks. For a `curve`, each sample's smallest distance is sought first."""
        steps = self.steps
        half = max(self.steps // 2, 1)
        if threat.norm == "l0":
            return [FMN(steps=steps), SigmaZero(steps=10 * steps)]
        nearest: list[Attack] = [FMN(steps=steps)]
        if threat.norm == "l2":
            nearest = [DDN(steps=steps, refine=True), CarliniWagner(steps=half)]
        kind = APGD if threat.rules is None else CAPGD
        starts = 1 if goal.targeted else min(self.rivals, class_count - 1)
        bounded: list[Attack] = [kind(steps=steps), kind(steps=half, loss="dlr", restarts=starts)]
        return [*nearest, *bounded] if curve else [PGD(steps=min(steps, 10)), *bounded, nearest[0]]
