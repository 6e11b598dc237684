"""What the engine asks of a model."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import tensorflow as tf

from tfadv.classifier.batch_size import BatchSizes
from tfadv.ops.batch import Function
from tfadv.result import Labels
from tfadv.utils.arrays import Features


class Access(enum.IntEnum):
    """How much a model tells an attacker. Each level includes those before it."""

    LABELS = 0
    SCORES = 1
    GRADIENTS = 2


@dataclasses.dataclass(eq=False)
class SearchModel:
    """One way to compute a batch's logits inside the engine's loop.

    Attributes:
        logits: From a batch of features to their logits.
        batch_size: The samples in every batch.
        softened: The same from features and each sample's `Attack.softness`, if it can be had.
        rounds: Whether it is known to round values, which hides their gradients.
        xla: Whether to compile it with XLA, where XLA accepts it.
        fuse: Whether the work around it may be compiled with XLA where it is not.
        rewritten: Whether it is the checked, rewritten copy and not the model itself.
        relative_noise: The share of the largest logit within which it may differ from the model.
        absolute_noise: The margin within which the model's own softmax may round to a tie, or a
            random model's draws may decide.
        fallback: Why it is not the rewritten copy, where that was asked for.
        kernels: The engine's compiled loops over it.
    """

    logits: Function
    batch_size: int
    softened: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None
    rounds: bool = False
    xla: bool = False
    fuse: bool = True
    rewritten: bool = False
    relative_noise: float = 2e-5
    absolute_noise: float = 0.0
    fallback: str | None = None
    kernels: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)


class Model(Protocol):
    """A classifier that is ready for one shape of sample.

    Attributes:
        class_count: How many classes it tells apart.
        is_random: Whether it gives different outputs for the same sample.
        batch_sizes: How many samples to give it at once.
        lock: What to hold while it runs. For a thread-safe model, that does nothing.
    """

    class_count: int
    is_random: bool
    batch_sizes: BatchSizes
    lock: contextlib.AbstractContextManager[object]

    def labels(self, features: Features, batch_size: int) -> Labels:
        """The untouched model's class for each sample, in float32; -1 where it returns NaN."""

    def access(self, batch_size: int) -> Access:
        """Whether it has scores, and gradients of them."""

    def exact(self, batch_size: int) -> SearchModel:
        """The untouched model's logits; for a random model, their mean over some draws."""

    def tuned(self, batch_size: int, bfloat16: bool = False) -> SearchModel:
        """The fastest logits that agree with those."""

    def smoothed(self, batch_size: int) -> SearchModel | None:
        """The same logits, with gradients that see past rounding and ripples; or None."""

    def fingerprint(self) -> str:
        """The same for the same model, in any process."""
