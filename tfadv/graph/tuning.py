"""Make a model's tuned copy, and check it against the model."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.graph import kernels, program, rewrites
from tfadv.graph.freeze import calls_others, freeze
from tfadv.graph.program import Node

Function = Callable[[tf.Tensor], tf.Tensor]


def trace(function: Callable[[tf.Tensor], Any], shape: tuple[int | None, ...]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))


def programs(logits: Function, batch: NDArray[np.float32], few: int) -> tuple[Node, Node] | None:
    """The frozen graph and its rewritten form, if that agrees with `logits` on `few` samples."""
    # In a flat patch, rounding decides which cell wins a pooling, and so moves the gradient.
    x = tf.constant(batch * np.random.default_rng(0).uniform(0.98, 1, batch.shape), tf.float32)
    try:
        traced = trace(logits, batch.shape)
        source = program.read(freeze(traced) if calls_others(traced) else traced)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            expected = pool.submit(trace(with_gradient(logits), x[:few].shape), x[:few])
            root = rewrites.optimise(source)
            found = with_gradient(functools.partial(kernels.execute, root))(x)
            # A ReLU at zero may fall either way, so gradients get more room than logits.
            agrees = all(map(_near, found, expected.result(), (1e-4, 2e-2)))
    except tf.errors.ResourceExhaustedError:
        raise
    except (program.Unsupported, LookupError, TypeError, ValueError, tf.errors.OpError):
        return None
    return (source, root) if agrees else None


def _near(found: Any, expected: Any, room: float) -> bool:
    if found is None or expected is None:
        return False
    found = np.float64(found[: len(expected)])
    expected = np.float64(expected)
    return bool(np.linalg.norm(found - expected) <= room * np.linalg.norm(expected))


def with_gradient(function: Function) -> Callable[[tf.Tensor], tuple[tf.Tensor, Any]]:
    """Logits, and the gradient of a fixed mixture of them."""

    def both(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            logits = function(x)
        mixture = np.random.default_rng(0).normal(size=(x.shape[0], logits.shape[1]))
        return logits, tape.gradient(logits, x, tf.constant(mixture, tf.float32))

    return both
