"""The settings of `Auto`. `tfadv.engine.auto` runs it."""

import dataclasses
import math
import numbers
from typing import ClassVar

from tfadv.attacks.base import Method
from tfadv.classifier.model import Access
from tfadv.errors import InputError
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
        proofs: Whether to bound a small network, and leave alone the samples that are proved.
        prove: Bound a network of any size, and then spend up to so many seconds on what is open.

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
    proofs: bool = True
    prove: float | None = None

    def check(self) -> None:
        self.require_counts(**self.counts)
        seconds = 0 if self.prove is None else self.prove
        if not (isinstance(seconds, numbers.Real) and 0 <= seconds < math.inf):
            raise InputError(f"Expected 0 or more seconds to prove in, received {seconds!r}.")
        self.require(self.proofs or self.prove is None, "no seconds to prove in, with proofs off")

    @property
    def counts(self) -> dict[str, int]:
        """The settings that make its searches stronger as they rise."""
        return {name: getattr(self, name) for name in ("steps", "rivals", "restarts", "queries")}
