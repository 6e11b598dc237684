"""Attacks whose examples also fool other models. Each is BIM with more parts."""

import dataclasses
import math
from typing import ClassVar

from tfadv.attacks import parts, transforms
from tfadv.attacks.sign import BIM, Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class MIFGSM(BIM):
    """The momentum method (Dong et al. 2018).

    Repeats `g ← momentum · g + ∇ / mean|∇|` and `delta ← project(delta + step_size · sign(g))`. It
    takes all its steps unless a run asks for early stopping, since the later ones are what
    transfers. The default step is the budget over `steps`.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=MIFGSM(), threat=threat).success
    array([ True, False])
    """

    transfers: ClassVar[bool] = True

    momentum: float = 1.0

    def check(self) -> None:
        super().check()
        self.require(0 <= self.momentum < math.inf, "momentum to be at least 0")

    def recipe(self) -> Recipe:
        return Recipe(momentum=self.momentum)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DIM(MIFGSM):
    """Diverse inputs (Xie et al. 2019).

    It is MI-FGSM on `∇ loss(T(x + delta))`, where `T` resizes and pads with `probability`.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=DIM(), threat=threat).success
    array([ True])
    """

    probability: float = 0.5

    def check(self) -> None:
        super().check()
        self.require(0 <= self.probability <= 1, "a probability from 0 to 1")

    def recipe(self) -> Recipe:
        return super().recipe().plus(transform=transforms.resize_and_pad(self.probability))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TIM(MIFGSM):
    """Translation invariance (Dong et al. 2019).

    It is MI-FGSM on `W * ∇ loss`, the gradient convolved with a Gaussian `W`.

    Args:
        kernel_size: The Gaussian's width in points, which is odd. At 1 this is MI-FGSM.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=TIM(kernel_size=3), threat=threat).success
    array([ True])
    """

    kernel_size: int = 15

    def check(self) -> None:
        super().check()
        self.require_counts(kernel_size=self.kernel_size)
        self.require(self.kernel_size % 2 == 1, "an odd kernel_size")

    def recipe(self) -> Recipe:
        return super().recipe().plus(process=parts.smoothing(self.kernel_size))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DITIM(DIM, TIM):
    """DI-TIM (Dong et al. 2019): DIM and TIM together.

    It is MI-FGSM on `W * ∇ loss(T(x + delta))`, with DIM's `T` and TIM's `W`.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=DITIM(kernel_size=3), threat=threat).success
    array([ True])
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class PERTOM(DITIM):
    """PE&RTOM (Zhang and Li).

    It is DI-TIM from `delta = project(beta · mean colour · Perlin noise)`. The start is projected,
    so the budget holds from the clean sample.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=PERTOM(kernel_size=3), threat=threat).success
    array([ True])
    """

    beta: float = 0.2

    def check(self) -> None:
        super().check()
        self.require(0 <= self.beta < math.inf, "beta to be at least 0")

    def recipe(self) -> Recipe:
        return super().recipe().plus(start=parts.perlin_start(self.beta))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SIA(MIFGSM):
    """The structure-invariant attack (Wang, Zhang and Zhang 2023).

    It is MI-FGSM on `Σ ∇ loss(T(x + delta))` over `copies`. Each `T` cuts every axis into `blocks`,
    and changes each block in a way of its own.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=SIA(copies=4), threat=threat).success
    array([ True])
    """

    copies: int = 20
    blocks: int = 3

    def check(self) -> None:
        super().check()
        self.require_counts(copies=self.copies, blocks=self.blocks)

    def recipe(self) -> Recipe:
        transform = transforms.block_operations(self.blocks)
        return super().recipe().plus(transform=transform, copies=self.copies)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BSR(MIFGSM):
    """Block shuffle and rotation (Wang et al. 2024).

    It is MI-FGSM on `Σ ∇ loss(T(x + delta))` over `copies`. Each `T` cuts every axis into `blocks`,
    shuffles them, and turns each by up to `degrees`.

    >>> import numpy as np, tensorflow as tf, tfadv
    >>> x = np.full((1, 16, 16, 2), [0.55, 0.45], np.float32)
    >>> brighter_channel = lambda x: tf.reduce_mean(x, axis=(1, 2))
    >>> threat = tfadv.Threat("linf", 0.2)
    >>> tfadv.run(brighter_channel, x, attack=BSR(copies=4), threat=threat).success
    array([ True])
    """

    copies: int = 20
    blocks: int = 3
    degrees: float = 24.0

    def check(self) -> None:
        super().check()
        self.require_counts(copies=self.copies, blocks=self.blocks)
        self.require(0 <= self.degrees < math.inf, "degrees to be at least 0")

    def recipe(self) -> Recipe:
        transform = transforms.shuffle_and_rotate(self.blocks, self.degrees)
        return super().recipe().plus(transform=transform, copies=self.copies)
