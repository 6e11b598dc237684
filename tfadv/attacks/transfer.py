"""Attacks whose examples also fool other models. Each is BIM with more parts."""

import dataclasses
import math
from typing import ClassVar

from tfadv.attacks import parts, transforms
from tfadv.attacks.sign import BIM, Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class MIFGSM(BIM):
    """The momentum method (Dong et al. 2018): `g ← momentum · g + ∇ / mean|∇|`, then a sign step.

    It takes all its steps unless a run asks for early stopping, since the later ones are what
    transfers. The default step is the budget over `steps`.
    """

    transfers: ClassVar[bool] = True

    momentum: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0 <= self.momentum < math.inf, "momentum to be at least 0")

    def recipe(self) -> Recipe:
        return Recipe(momentum=self.momentum)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DIM(MIFGSM):
    """Diverse inputs (Xie et al. 2019): MI-FGSM that resizes and pads with `probability`."""

    probability: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0 <= self.probability <= 1, "a probability from 0 to 1")

    def recipe(self) -> Recipe:
        return super().recipe().plus(transform=transforms.resize_and_pad(self.probability))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TIM(MIFGSM):
    """Translation invariance (Dong et al. 2019): MI-FGSM with a Gaussian over the gradient.

    Args:
        kernel_size: The Gaussian's width in points, which is odd. At 1 this is MI-FGSM.
    """

    kernel_size: int = 15

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.kernel_size % 2 == 1, "an odd kernel_size")

    def recipe(self) -> Recipe:
        return super().recipe().plus(process=parts.smoothing(self.kernel_size))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DITIM(DIM, TIM):
    """DI-TIM: resize-and-pad, smoothing and momentum together."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PERTOM(DITIM):
    """PE&RTOM (Zhang and Li): DI-TIM from `x + beta · mean colour · Perlin noise`.

    The start is projected, so the budget holds from the clean sample.
    """

    beta: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0 <= self.beta < math.inf, "beta to be at least 0")

    def recipe(self) -> Recipe:
        return super().recipe().plus(start=parts.perlin_start(self.beta))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SIA(MIFGSM):
    """The structure-invariant attack (Wang, Zhang and Zhang 2023).

    Each step sums the gradients of `copies`, each cut into `blocks` an axis and changed by block.
    """

    copies: int = 20
    blocks: int = 3

    def recipe(self) -> Recipe:
        transform = transforms.block_operations(self.blocks)
        return super().recipe().plus(transform=transform, copies=self.copies)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BSR(MIFGSM):
    """Block shuffle and rotation (Wang et al. 2024).

    Each step sums the gradients of `copies`, whose `blocks` an axis are shuffled and turned by up
    to `degrees`.
    """

    copies: int = 20
    blocks: int = 3
    degrees: float = 24.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0 <= self.degrees < math.inf, "degrees to be at least 0")

    def recipe(self) -> Recipe:
        transform = transforms.shuffle_and_rotate(self.blocks, self.degrees)
        return super().recipe().plus(transform=transform, copies=self.copies)
