"""The parts that sign-gradient attacks are composed of."""

import math

import tensorflow as tf

from tfadv import random
from tfadv.attacks.base import Task


def clean_start(task: Task) -> tf.Tensor:
    """Start at the row itself."""
    return task.zeros()


def random_start(task: Task) -> tf.Tensor:
    """Start at a point drawn uniformly from the budget's ball."""
    region = task.region
    if region.norm == "linf":
        return region.eps * (2 * random.uniform(task.keys, region.shape) - 1)
    radius = random.uniform(task.keys, (), draw=1) ** (1 / math.prod(region.shape))
    return region.per_row(radius) * random_edge(task)


def random_edge(task: Task) -> tf.Tensor:
    """Start at the full budget, in a random direction."""
    region = task.region
    return region.eps * region.steepest(region.movable(random.normal(task.keys, region.shape)))
