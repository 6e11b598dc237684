"""The recipe that transfers best, for each kind of data."""

import dataclasses

import tensorflow as tf

from tfadv.attacks import parts, transforms
from tfadv.attacks.base import Feedback, State, Task
from tfadv.attacks.sign import Recipe
from tfadv.attacks.transfer import MIFGSM
from tfadv.ops.batch import choose, length

_SOFTNESS = 1.5
_PROBE_LENGTH = 2.25  # In Euclidean lengths of a perturbation that spends the whole budget.


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoTransfer(MIFGSM):
    """MI-FGSM with the parts that make its examples fool other models most often.

    It climbs `loss(T(x + delta))` with a fresh `T` at each step, and its backward pass rounds the
    corners of ReLUs, after BPA (Wang et al. 2023). For an image, `T` is a random warp after DeCowA
    (Lin et al. 2024), and the gradient is blurred a little. For a radio frame `T` is a random
    delay. Other data stay as they are.

    On images, the first quarter of the gradients weigh the features `h` of a hidden layer, as in
    BFA (Wang et al. 2024): `w = Σ ∂loss/∂h`, each at a probe beyond the budget along the
    gradient before. Every second step after those climbs `w · h(x + delta)`.

    The rounding and the features need the model's rewritten copy, and are left out without one.

    Args:
        steps: How many gradients a sample takes in all.
        step_size: In the budget's units. The default is 2 budgets over the root of `steps`.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> crafted = tfadv.run(lambda x: x, x, attack=AutoTransfer(steps=50), threat=threat)
    >>> tfadv.transfer(crafted, lambda x: 3 * x).success
    array([ True, False])
    """

    steps: int = 200

    def recipe(self) -> Recipe:
        return super().recipe().plus(transform=_distorted, process=_blurred)

    def step_share(self) -> tf.Tensor:
        return tf.minimum(2 * tf.math.rsqrt(tf.cast(self.steps, tf.float32)), 1.0)

    def softness(self, state: State) -> tf.Tensor:
        return tf.fill(state["delta"].shape[:1], _SOFTNESS)

    def init(self, task: Task) -> State:
        state = super().init(task)
        if task.kind != "image" or task.feature_shape is None:
            return state
        count = state["delta"].shape[0]
        return {
            **state,
            "weights": tf.zeros((count, *task.feature_shape)),
            "probe": task.zeros(),
            "on_features": tf.zeros(count, tf.bool),
        }

    def view(self, point: tf.Tensor, state: State, step: tf.Tensor, task: Task) -> tf.Tensor:
        distorted = super().view(point, state, step, task)
        if "weights" not in state:
            return distorted
        # The weights belong to places in the sample, so their steps must not move it.
        stays = self._is_weighing(step) | state["on_features"]
        return choose(stays, point + task.region.scale * state["probe"], distorted)

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        loss = super().objective(logits, state, task)
        return tf.where(state.get("on_features", False), 0.0, loss)

    def feature_weights(self, state: State) -> tf.Tensor | None:
        if "weights" not in state:
            return None
        return choose(state["on_features"], state["weights"], 0.0)

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        moved, done = super().update(state, feedback, task)
        if "weights" not in state:
            return moved, done
        weighed = {**state, "weights": state["weights"] + feedback.feature_gradient}
        new = {
            name: choose(self._is_weighing(feedback.step), weighed[name], moved[name])
            for name in state
        }
        step = feedback.step + 1
        new["probe"] = choose(self._is_weighing(step), _probe(task, feedback.gradient), 0.0)
        has_weights = self._is_weighing(0) & ~self._is_weighing(step)
        new["on_features"] = has_weights & (step % 2 == 0)
        return new, done

    def _is_weighing(self, step: tf.Tensor | int) -> tf.Tensor:
        return tf.less(step, self.steps // 4)


def _probe(task: Task, gradient: tf.Tensor) -> tf.Tensor:
    region = task.region
    reach = _PROBE_LENGTH * region.per_sample(length(region.edge(gradient)))
    return region.clip(reach * region.unit(gradient))


def _distorted(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    if task.kind == "image":
        return transforms.bend_and_turn()(task, x, keys)
    if task.kind == "radio":
        return transforms.delay()(task, x, keys)
    return x


def _blurred(task: Task, gradient: tf.Tensor) -> tf.Tensor:
    return parts.smoothing(7)(task, gradient) if task.kind == "image" else gradient
