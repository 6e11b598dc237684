"""The sign-gradient attacks: one attack, made of parts."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from tfadv.attacks import parts, transforms
from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.ops.batch import choose, flatten
from tfadv.threat.goal import TargetClass


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The parts of a sign-gradient attack.

    Attributes:
        start: The first perturbation.
        aim: A class to climb towards in an untargeted run; None descends from the true one.
        mask: Given the class aimed at, 1 for each value that may change and 0 for the rest.
        transform: A random change of the point, through which each gradient is taken.
        copies: How many gradients a step sums, each through a fresh transform.
        process: A change of the step's gradient, such as smoothing.
        momentum: The weight of the earlier gradients, each scaled to a mean size of 1.
    """

    start: parts.Start = parts.clean_start
    aim: Callable[[Task], tf.Tensor] | None = None
    mask: parts.Mask | None = None
    transform: transforms.Transform | None = None
    copies: int = 1
    process: Callable[[Task, tf.Tensor], tf.Tensor] | None = None
    momentum: float = 0.0

    def plus(self, **parts: Any) -> Recipe:
        """This recipe with other parts."""
        return dataclasses.replace(self, **parts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BIM(Attack):
    """The basic iterative method (Kurakin, Goodfellow and Bengio 2017).

    Repeats `delta ← project(delta + step_size · sign(∇ loss))`. Under L2 the step follows the
    normalised gradient. Subclass it and return another `recipe` to compose a new attack.

    Args:
        steps: The most gradients that a sample takes.
        step_size: In the budget's units. The default is 2.5 budgets over `steps`, but no less
            than a quarter of the budget and no more than all of it.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=BIM(steps=5), threat=threat).success
    array([ True, False])
    """

    dynamic: ClassVar[tuple[str, ...]] = ("steps", "step_size")

    steps: int = 10
    step_size: float | None = None

    def check(self) -> None:
        super().check()
        self.require_step_size(self.step_size)

    def recipe(self) -> Recipe:
        return Recipe()

    def step_share(self) -> tf.Tensor:
        """The default step, as a share of the budget."""
        share = 1 / tf.cast(self.steps, tf.float32)
        return share if self.transfers else tf.clip_by_value(2.5 * share, 0.25, 1)

    def init(self, task: Task) -> State:
        recipe = self.recipe()
        label = task.label if task.targeted or recipe.aim is None else recipe.aim(task)
        state = {"label": label}
        delta = task.region.movable(recipe.start(task))
        if recipe.mask is not None:
            state["mask"] = recipe.mask(task, label)
            delta *= state["mask"]
        state["delta"] = task.region.project(delta)
        if recipe.copies > 1:
            state["sum"] = task.zeros()
        if recipe.momentum:
            state["velocity"] = task.zeros()
        elif task.early_stop and recipe.transform is None and recipe.copies == 1:
            state["previous"] = state["delta"]
        return state

    @property
    def distorts(self) -> bool:
        return self.recipe().transform is not None

    def view(self, point: tf.Tensor, state: State, step: tf.Tensor, task: Task) -> tf.Tensor:
        transform = self.recipe().transform
        return point if transform is None else transform(task, point, task.keys_at(step))

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        goal = task.goal if self.recipe().aim is None else TargetClass()
        return goal.loss(logits, state["label"])

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        copies = self.recipe().copies
        done = feedback.step + 1 >= self.steps * copies
        if copies > 1:  # A sample stays where it is until its last copy is summed.
            summed = {**state, "sum": state["sum"] + feedback.gradient}
            moved = {**self._step(state, summed["sum"], task), "sum": task.zeros()}
            last = (feedback.step + 1) % copies == 0
            return {name: choose(last, moved[name], summed[name]) for name in state}, done
        moved = self._step(state, feedback.gradient, task)
        if "previous" in state:  # A sample that is back where it was will only repeat itself.
            done |= tf.reduce_all(flatten(moved["delta"] == state["previous"]), axis=1)
            moved["previous"] = state["delta"]
        return moved, done

    def _step(self, state: State, gradient: tf.Tensor, task: Task) -> State:
        region = task.region
        recipe = self.recipe()
        state = dict(state)
        if recipe.process is not None:
            gradient = recipe.process(task, gradient)
        if recipe.momentum:
            mean = region.per_sample(tf.reduce_mean(abs(flatten(gradient)), axis=1))
            gradient = recipe.momentum * state["velocity"] + tf.math.divide_no_nan(gradient, mean)
            state["velocity"] = gradient
        length = region.eps * self.step_share() if self.step_size is None else self.step_size
        direction = region.steepest(gradient * state.get("mask", 1.0))
        return {**state, "delta": region.project(state["delta"] + length * direction)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FGSM(BIM):
    """The fast gradient sign method (Goodfellow, Shlens and Szegedy 2015).

    One step: `delta = eps · sign(∇ loss)`.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=FGSM(), threat=threat).success
    array([ True, False])
    """

    is_one_step: ClassVar[bool] = True

    steps: int = dataclasses.field(default=1, init=False, repr=False)
    step_size: float | None = dataclasses.field(default=None, init=False, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PGD(BIM):
    """Projected gradient descent (Madry et al. 2018).

    From a uniform draw in the ball, it repeats `delta ← project(delta + step_size · sign(∇ loss))`.

    Args:
        restarts: How many starts a sample gets until it is misclassified.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=PGD(steps=10), threat=threat).success
    array([ True, False])
    """

    steps: int = 20
    restarts: int = 1

    def recipe(self) -> Recipe:
        return Recipe(start=parts.random_start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GCBIM(BIM):
    """GC-BIM (Zhou, Zhang and Zhang 2023): BIM towards a class, inside that class's Grad-CAM mask.

    Repeats `delta ← project(delta + step_size · mask · sign(∇ log-odds of the class))`. With no
    target given, it aims at each sample's runner-up.

    Args:
        threshold: The mask is where the map reaches this share of its maximum.
        fraction: In place of the threshold, the share of points in the mask.
        layer: The Keras layer whose output is read. The default is the last convolution's block.

    >>> import tfadv
    >>> frames = tfadv.data.generate_radio(4)
    >>> attack = GCBIM(steps=5, fraction=0.25)
    >>> threat = tfadv.Threat("linf", 0.1)
    >>> result = tfadv.run(tfadv.models.RADIO_CNN, frames.x, attack=attack, threat=threat)
    >>> bool(0 < tfadv.metrics.changed_share(result).max() <= 0.25)
    True
    """

    dynamic: ClassVar[tuple[str, ...]] = ("steps", "step_size", "threshold", "fraction")

    steps: int = 20
    threshold: float = 0.6
    fraction: float | None = None
    layer: str | None = None

    def check(self) -> None:
        super().check()
        shares = 0 <= self.threshold <= 1 and (self.fraction is None or 0 < self.fraction <= 1)
        self.require(shares, "a threshold and a fraction from 0 to 1")

    def recipe(self) -> Recipe:
        mask = parts.grad_cam_mask(self.threshold, self.fraction, self.layer)
        return Recipe(aim=parts.runner_up, mask=mask)
