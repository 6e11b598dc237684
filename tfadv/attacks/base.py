"""What an attack is: a state machine for each sample, which the engine drives."""

import abc
import dataclasses
import math
import numbers
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from tfadv.classifier.model import Access, Model
from tfadv.errors import InputError
from tfadv.ops import random
from tfadv.ops.batch import Function
from tfadv.storage.schema import Kind, Norm
from tfadv.threat.goal import Goal
from tfadv.threat.region import Region

State = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Task:
    """A batch of samples to attack.

    Attributes:
        region: Where each sample's perturbation may lie.
        goal: What counts as success.
        label: Each sample's true class, or its target in a targeted run.
        keys: Each sample's key for `tfadv.ops.random`.
        restart: How many times each sample has been started before.
        early_stop: Whether a sample may stop before its steps run out.
        logits: The searched model, for what an attack works out once at the start.
        model: The model as a whole, for more than its logits.
        kind: What kind of data the samples are.
        feature_shape: That of the hidden layer that `Attack.feature_weights` weighs, if the
            searched model shows one.
    """

    region: Region
    goal: Goal
    label: tf.Tensor
    keys: tf.Tensor
    restart: tf.Tensor
    early_stop: bool
    logits: Function
    model: Model
    kind: Kind | None = None
    feature_shape: tuple[int, ...] | None = None

    @property
    def targeted(self) -> bool:
        """Whether `label` is the class to reach and not the one to leave."""
        return self.goal.targeted

    def zeros(self) -> tf.Tensor:
        return tf.zeros_like(self.region.origin)

    def keys_at(self, step: tf.Tensor) -> tf.Tensor:
        """Fresh keys for each step, apart from the draws of the start."""
        return random.mix(self.keys, step + 2**16)

    def loss(self, logits: tf.Tensor) -> tf.Tensor:
        """The log-odds of the goal."""
        return self.goal.loss(logits, self.label)

    def margin(self, logits: tf.Tensor) -> tf.Tensor:
        """By how much each sample is past the boundary; negative until the model is fooled."""
        return self.goal.margin(logits, self.label)


class Feedback(NamedTuple):
    """What the engine found at the point that an attack gave."""

    step: tf.Tensor  # How many queries this sample made before.
    logits: tf.Tensor
    objective: tf.Tensor | None
    gradient: tf.Tensor | None
    fooled: tf.Tensor
    noise: tf.Tensor  # The margin within which rounding may decide the verdict.
    feature_gradient: tf.Tensor | None = None  # For an attack that gives `feature_weights`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """An attack or a suite of them: its name, its settings and what it can be asked."""

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2")
    # The least that a model must tell it.
    needs: ClassVar[Access] = Access.GRADIENTS
    # Keep the smallest success, which needs no budget, and not the first.
    minimises: ClassVar[bool] = False
    # Meant for other models too, so by default a sample takes every step.
    transfers: ClassVar[bool] = False

    def __post_init__(self) -> None:
        # Inside the engine's loop, some settings are tensors that stand for checked numbers.
        if not any(map(tf.is_symbolic_tensor, vars(self).values())):
            self.check()

    def check(self) -> None:
        """Refuse settings that make no sense."""

    def require(self, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"Expected {expected}, received {self}.")

    def require_counts(self, **counts: int) -> None:
        for name, count in counts.items():
            if not (isinstance(count, numbers.Integral) and count > 0):
                raise InputError(f"Expected {name} to be an integer above 0, received {count!r}.")

    def check_threat(self, norm: Norm, has_budget: bool = True) -> None:
        name = type(self).__name__
        if norm not in self.norms:
            raise InputError(
                f"{name} works under {' or '.join(self.norms)}, but the norm is {norm}."
            )
        if not (has_budget or self.minimises):
            raise InputError(f"{name} needs a budget: Threat({norm!r}, eps).")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def settings(self) -> dict[str, Any]:
        """For the results."""
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attack(Method, abc.ABC):
    """The mathematics of an attack. Every tensor in its state has a sample axis.

    `state["delta"]` is the perturbation to try next, and the result once the sample is done.
    """

    # Stop once a forward pass shows that the new point fools, which saves many gradients.
    looks_ahead: ClassVar[bool] = False
    # Each start asks the model once, which seldom repays rewriting and compiling it.
    is_one_step: ClassVar[bool] = False
    # Fields that reach the loop as tensors, so that changing them traces nothing.
    dynamic: ClassVar[tuple[str, ...]] = ()

    # The engine reads these. An attack makes one a setting by declaring it as a field.
    steps = 1  # Roughly how many steps a sample takes.
    restarts = 1  # How many starts a sample gets until it is misclassified.
    confidence = 0.0  # The margin in logits that an example must reach.

    def check(self) -> None:
        self.require_counts(steps=self.steps, restarts=self.restarts)

    def require_step_size(self, step_size: float | None) -> None:
        if step_size is None or (isinstance(step_size, numbers.Real) and 0 < step_size < math.inf):
            return
        raise InputError(f"Expected step_size to be a number above 0, received {step_size!r}.")

    @abc.abstractmethod
    def init(self, task: Task) -> State:
        """The first state."""

    @property
    def distorts(self) -> bool:
        """Whether gradients are taken through `view`."""
        return False

    def view(self, point: tf.Tensor, state: State, step: tf.Tensor, task: Task) -> tf.Tensor:
        """What the model is shown in place of `point`."""
        return point

    def softness(self, state: State) -> tf.Tensor | None:
        """How widely each sample's gradient rounds the corners of ReLUs, where the model allows."""
        return None

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor | None:
        """What to take the gradient of: a number a sample, k numbers a sample, or None for none."""
        return None

    def feature_weights(self, state: State) -> tf.Tensor | None:
        """Weights for a hidden layer's features, whose weighted sum is added to the objective."""
        return None

    @abc.abstractmethod
    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        """The next state, and which samples are done."""
