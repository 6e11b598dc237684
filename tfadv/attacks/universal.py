"""The settings of `Universal`. `tfadv.engine.universal` fits and scores it."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tfadv.attacks.base import Method
from tfadv.classifier.model import Access
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Universal(Method):
    """One perturbation for all samples (Moosavi-Dezfooli et al. 2017), or a patch (Brown et al.).

    It climbs `mean sigmoid(log-odds(z / min(T, 1)) / max(T, 1))`, where z are the logits of
    `x + delta`, and T is a quarter of the clean samples' median margin. The batches are of other
    samples than it is scored on. `tfadv.evaluate` sets those aside and fits it; `tfadv.run` scores
    one from `fit_universal`.

    Args:
        perturbation: From `fit_universal`. It is scaled to each sample's budget.
        steps: How many batches the fit takes.
        pca: In place of that, the first principal component of the samples' gradients (Sadeghi and
            Larsson 2019).
        patch: The side in pixels of a square that replaces a random part of each image. Its
            budget is its number of values, under L0.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> attack = Universal(perturbation=[-1, 1])
    >>> tfadv.run(lambda x: x, x, attack=attack, threat=tfadv.Threat("linf", 0.5)).success
    array([ True, False])
    """

    needs: ClassVar[Access] = Access.LABELS  # To score it. The fit asks for gradients.

    perturbation: ArrayLike | None = dataclasses.field(default=None, repr=False, compare=False)
    steps: int = 400
    pca: bool = False
    patch: int | None = None

    @property
    def norms(self) -> tuple[Norm, ...]:  # type: ignore[override]
        return ("linf", "l2", "l1") if self.patch is None else ("l0",)

    @property
    def name(self) -> str:
        return "patch" if self.patch else "universal-pca" if self.pca else "universal"

    @property
    def settings(self) -> dict[str, Any]:
        return {"steps": self.steps, "pca": self.pca, "patch": self.patch}

    def check(self) -> None:
        self.require_counts(steps=self.steps, patch=1 if self.patch is None else self.patch)
        self.require(not (self.pca and self.patch), "PCA or a patch, not both")
        if self.perturbation is not None:
            values = np.asarray(self.perturbation)
            is_usable = values.dtype.kind in "fiuc" and np.isfinite(values).all()
            self.require(bool(is_usable), "a perturbation of finite numbers")
