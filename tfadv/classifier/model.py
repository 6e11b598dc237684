"""What the engine asks of a model."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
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


@dataclasses.dataclass(frozen=True)
class Labelling:
    """What the user and the data tell about a model's classes, before it is called.

    Attributes:
        threshold: For one output, or for each of several labels, the value above which it holds.
        multi_label: Whether a sample has a set of labels. None leaves it to the model's head.
        names: Those of the classes.
        count: How many there are at least.
        is_complete: Whether there are no others.
        benign: For a threshold on several classes, the one that means no alarm.
    """

    threshold: float | None = None
    multi_label: bool | None = False
    names: tuple[str, ...] | None = None
    count: int = 0
    is_complete: bool = False
    benign: int | None = None


@dataclasses.dataclass(eq=False)
class SearchModel:
    """One way to compute a batch's logits inside the engine's loop.

    Attributes:
        logits: From a batch of features to their logits.
        batch_size: The samples in every batch.
        softened: The same from features and each sample's `Attack.softness`, if it can be had.
        for_active: The same from those two and which samples are still searching, for a model
            whose every query costs.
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
    for_active: Callable[[tf.Tensor, tf.Tensor | None, tf.Tensor], tf.Tensor] | None = None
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
        multi_label: Whether a sample has a set of labels, each with a logit that is 0 at its
            threshold. A label is then a row of 0 and 1.
        has_sigmoids: Whether it ends in several sigmoids.
        is_opaque: Whether it runs outside TensorFlow, so that a missing gradient is no fault.
        is_open_ended: Whether its last class stands for all that are not known.
        has_surrogate: Whether its gradients are another model's.
        probe: A few samples' features.
        is_random: Whether it gives different outputs for the same sample.
        batch_sizes: How many samples to give it at once.
        lock: What to hold while it runs. For a thread-safe model, that does nothing.
    """

    class_count: int
    multi_label: bool
    has_sigmoids: bool
    is_opaque: bool
    is_open_ended: bool
    has_surrogate: bool
    probe: Features
    is_random: bool
    batch_sizes: BatchSizes
    lock: contextlib.AbstractContextManager[object]

    def labels(self, features: np.ndarray, batch_size: int) -> Labels:
        """The untouched model's class for each sample, in float32; -1 where it returns NaN."""

    def numpy_logits(self, features: Features, batch_size: int) -> Features:
        """The untouched model's."""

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
