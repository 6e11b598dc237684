"""TensorFlow operations on batches that several parts share."""

from tfadv.ops import random

__all__ = ["random"]
