"""What an attack is: a state machine for each sample, which the engine drives."""

import abc
import dataclasses
import math
import numbers
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfadv.classifier.traced import TracedModel
from tfadv.errors import InputError
from tfadv.graph.tuning import Function
from tfadv.ops import random
from tfadv.threat.region import Region

State = dict[str, tf.Tensor]

_COUNTS = ("steps", "restarts", "copies", "blocks", "kernel_size", "rivals", "queries")


@dataclasses.dataclass(frozen=True)
class Task:
    """A batch of samples to attack.

    Attributes:
        region: Where each sample's perturbation may lie.
        label: Each sample's true class, or its target in a targeted run.
        targeted: Whether `label` is the class to reach and not the one to leave.
        keys: Each sample's key for `tfadv.ops.random`.
        restart: How many times each sample has been started before.
        early_stop: Whether a sample may stop before its steps run out.
        logits: The searched model, for what an attack works out once at the start.
        network: The model as a whole, for more than its logits.
    """

    region: Region
    label: tf.Tensor
    targeted: bool
    keys: tf.Tensor
    restart: tf.Tensor
    early_stop: bool
    logits: Function
    network: TracedModel

    def zeros(self) -> tf.Tensor:
        return tf.zeros_like(self.region.origin)

    def keys_at(self, step: tf.Tensor) -> tf.Tensor:
        """Fresh keys for each step, apart from the draws of the start."""
        return random.mix(self.keys, step + 2**16)

    def loss(self, logits: tf.Tensor) -> tf.Tensor:
        """The log-odds of the attack's goal: the target, or any class but the true one."""
        return log_odds(logits, self.label) * (1 if self.targeted else -1)

    def margin(self, logits: tf.Tensor) -> tf.Tensor:
        """By how much each sample is past the boundary; negative until the model is fooled."""
        own, others = split(logits, self.label)
        lead = own - tf.reduce_max(others, axis=1)
        return lead if self.targeted else -lead


class Feedback(NamedTuple):
    """What the engine found at the point that an attack gave."""

    step: tf.Tensor  # How many points this sample gave before.
    logits: tf.Tensor
    objective: tf.Tensor | None
    gradient: tf.Tensor | None
    fooled: tf.Tensor
    noise: tf.Tensor  # The margin within which rounding may decide the verdict.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """An attack or a suite of them: its name, its settings and what it can be asked."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    # Keep the smallest success, which needs no budget, and not the first.
    minimises: ClassVar[bool] = False
    # Meant for other models too, so by default a sample takes every step.
    transfers: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in (*_COUNTS, "step_size"):
            value = getattr(self, name, None)
            kind = numbers.Real if name == "step_size" else numbers.Integral
            if value is not None and not (isinstance(value, kind) and 0 < float(value) < math.inf):
                noun = "number" if name == "step_size" else "whole number"
                raise InputError(f"Expected {name} to be a {noun} above 0, received {value!r}.")

    def require(self, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"Expected {expected}, received {self}.")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attack(Method, abc.ABC):
    """The mathematics of an attack. Every tensor in its state has a sample axis.

    `state["delta"]` is the perturbation to try next, and the result once the sample is done.
    """

    # Stop once a forward pass shows that the new point fools, which saves many gradients.
    looks_ahead: ClassVar[bool] = False
    # Fields that reach the loop as tensors, so that changing them traces nothing.
    dynamic: ClassVar[tuple[str, ...]] = ("steps", "step_size")

    @abc.abstractmethod
    def init(self, task: Task) -> State:
        """The first state."""

    @property
    def distorts(self) -> bool:
        """Whether gradients are taken through `view`."""
        return False

    def view(self, point: tf.Tensor, step: tf.Tensor, task: Task) -> tf.Tensor:
        """What the model is shown in place of `point`."""
        return point

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor | None:
        """What to take the gradient of: a number a sample, k numbers a sample, or None for none."""
        return None

    @abc.abstractmethod
    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        """The next state, and which samples are done."""


def split(logits: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The logit of `label`, and all logits with that one at minus infinity."""
    chosen = label[:, None] == tf.range(logits.shape[1])
    own = tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=1)
    return own, tf.where(chosen, -math.inf, logits)


def log_odds(logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """log(p / (1 - p)) of `label`. It has cross-entropy's direction, and never underflows."""
    own, others = split(logits, label)
    return own - tf.reduce_logsumexp(others, axis=1)
