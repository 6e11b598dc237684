"""The parts that sign-gradient attacks are composed of."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Task
from tfadv.attacks.perlin import fractal_noise
from tfadv.classifier.gradcam import grad_cam
from tfadv.ops import random
from tfadv.ops.batch import flatten, largest
from tfadv.ops.spatial import Grid, blur
from tfadv.threat.goal import log_odds, split

Start = Callable[[Task], tf.Tensor]
Mask = Callable[[Task, tf.Tensor], tf.Tensor]

_PERLIN = 2**32  # Sets the noise's keys apart from those of the steps.


def clean_start(task: Task) -> tf.Tensor:
    """Start at the sample itself."""
    return task.zeros()


def random_start(task: Task) -> tf.Tensor:
    """Start at a point drawn uniformly from the budget's ball."""
    region = task.region
    if region.norm == "linf":
        return region.eps * (2 * random.uniform(task.keys, region.shape) - 1)
    radius = random.uniform(task.keys, (), draw=1) ** (1 / math.prod(region.shape))
    return region.per_sample(radius) * random_edge(task)


def random_edge(task: Task) -> tf.Tensor:
    """Start at the full budget, in a random direction."""
    region = task.region
    return region.edge(region.movable(random.normal(task.keys, region.shape)))


def perlin_start(beta: float = 0.2, sizes: tuple[int, int] = (1, 10)) -> Start:
    """Start at `beta` times Perlin noise, tinted with each channel's mean size.

    Each sample draws its texture size, the lattice cells across it, from `sizes` inclusive.
    """

    def start(task: Task) -> tf.Tensor:
        grid = Grid(task.region.shape)
        keys = random.mix(task.keys, _PERLIN)
        cells = sizes[0] + tf.floor(random.uniform(task.keys, ()) * (sizes[1] - sizes[0] + 1))
        noise = fractal_noise(keys, grid.sides, cells, sizes[1]) if grid.sides else 0 * cells
        x = grid.arrange(task.region.origin)
        tint = tf.reduce_mean(abs(x), range(1, len(grid.sides) + 1), keepdims=True)
        return grid.restore(beta * tint * noise[..., None]) / task.region.scale

    return start


def smoothing(size: int = 15) -> Callable[[Task, tf.Tensor], tf.Tensor]:
    """Blur a gradient with the normal density on `size` points from -3 to 3."""
    density = np.exp(-(np.linspace(-3, 3, size) ** 2) / 2)

    def process(task: Task, gradient: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        blurred = blur(grid.arrange(gradient), (density / density.sum()).astype(np.float32))
        return task.region.movable(grid.restore(blurred))

    return process


def runner_up(task: Task) -> tf.Tensor:
    """Aim at the likeliest class other than the true one."""
    _, others = split(task.logits(task.region.origin), task.label)
    return tf.argmax(others, axis=1, output_type=tf.int32)


def grad_cam_mask(threshold: float, fraction: float | None, layer: str | None) -> Mask:
    """Where the Grad-CAM map reaches `threshold` of its maximum, or its top `fraction`."""

    def mask(task: Task, label: tf.Tensor) -> tf.Tensor:
        region = task.region
        heat = grad_cam(task.model, region.encoding, region.origin, label, layer)
        if fraction is not None:
            return top_share(task, heat, fraction)
        heat = _among_movable(task, heat)
        highest = region.per_sample(tf.reduce_max(flatten(heat), axis=1))
        return tf.cast(heat >= tf.minimum(threshold * highest, highest), tf.float32)

    return mask


def first_gradient(task: Task, label: tf.Tensor) -> tf.Tensor:
    """The gradient of `label`'s log-odds at the clean sample."""
    x = task.region.origin
    with tf.GradientTape() as tape:
        tape.watch(x)
        odds = log_odds(task.logits(x), label)
    return tape.gradient(odds, x)


def top_share(task: Task, scores: tf.Tensor, fraction: float | tf.Tensor) -> tf.Tensor:
    """A mask of the `fraction` of each sample's points that score highest; at least one."""
    count = tf.maximum(tf.round(fraction * float(math.prod(scores.shape[1:]))), 1)
    return tf.cast(largest(_among_movable(task, scores), count), tf.float32)


def _among_movable(task: Task, scores: tf.Tensor) -> tf.Tensor:
    return tf.where(task.region.movable(tf.ones_like(scores)) > 0, scores, -math.inf)
