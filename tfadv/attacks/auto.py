"""The settings of `Auto`. `tfadv.engine.auto` runs it."""

import dataclasses
from typing import ClassVar

from tfadv.attacks.base import Method
from tfadv.classifier.model import Access
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """Each sample's worst case under several searches, in the manner of Croce and Hein (2020).

    It keeps `argmin ‖delta‖` over all their successes. A sample's effort follows its closeness,
    `1 - margin left / clean margin`. Its gradient is tested against the model's behaviour, and
    where that misleads, the search adapts and says so.

    Args:
        steps: The scale of the gradient searches, which take from a twentieth to half as many.
        rivals: The fewest wrong classes to aim at, nearest boundary first. Any other that is
            within reach is aimed at too.
        restarts: How many long searches a nearly broken sample gets for each close rival.
        queries: Square's, for a sample that is nearly broken or whose gradients mislead.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=Auto(), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")
    needs: ClassVar[Access] = Access.LABELS
    minimises: ClassVar[bool] = True

    steps: int = 100
    rivals: int = 3
    restarts: int = 3
    queries: int = 5000

    def check(self) -> None:
        self.require_counts(**vars(self))
