"""Make a model's tuned copy, and check it against the model."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.errors import summary
from tfadv.graph import kernels, rewrites, smoothing
from tfadv.graph.freeze import Traced, calls_others, freeze
from tfadv.graph.program import Node, Unsupported, nodes
from tfadv.graph.reading import read
from tfadv.ops.batch import Function
from tfadv.utils.arrays import Features

# A ReLU at zero may fall either way, so gradients get more room than logits.
_TOLERANCES = {"logits": 1e-4, "gradients": 2e-2}


class TunedCopy(NamedTuple):
    """A model's frozen graph, and its rewritten form."""

    frozen: Node
    rewritten: Node


def trace(function: Callable[[tf.Tensor], object], shape: tuple[int | None, ...]) -> Traced:
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))


def tuned_copy(logits: Function, batch: Features, checked: int) -> TunedCopy:
    """The copy, if it agrees with `logits` on the first `checked` samples.

    Raises:
        Unsupported: With the reason why there is none.
    """
    # In a flat patch, rounding decides which cell wins a pooling, and so moves the gradient.
    x = tf.constant(batch * np.random.default_rng(0).uniform(0.98, 1, batch.shape), tf.float32)
    with _or_unsupported():
        frozen = _frozen(logits, batch.shape)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pending = pool.submit(trace(with_gradient(logits), x[:checked].shape), x[:checked])
            rewritten = rewrites.optimise(frozen)
            found = _with_gradient_at(rewritten, x)
            expected = pending.result()
    for name, ours, theirs in zip(_TOLERANCES, found, expected, strict=True):
        if ours is None or theirs is None:
            raise Unsupported("no gradient reaches its input")
        if not _near(ours, theirs, _TOLERANCES[name]):
            raise Unsupported(f"the copy's {name} differ from the model's")
    return TunedCopy(frozen, rewritten)


def smoothed_copy(logits: Function, batch: Features, frozen: Node | None) -> Node:
    """A copy with the same logits, and other gradients where the model's are rough or its own.

    `frozen` is that of the tuned copy, if there is one.

    Raises:
        Unsupported: With the reason why there is none.
    """
    x = tf.constant(batch)
    with _or_unsupported():
        smoothed = smoothing.with_secants(frozen or _frozen(logits, batch.shape))
        if smoothed is frozen:
            raise Unsupported("it has nothing to smooth")
        rewritten = rewrites.optimise(smoothed)
        found, gradient = _with_gradient_at(rewritten, x)
    if gradient is None or not np.isfinite(found).all():
        raise Unsupported("no gradient reaches its input")
    return rewritten


def frozen(logits: Function, shape: tuple[int, ...]) -> Node:
    """The untouched graph.

    Raises:
        Unsupported: With the reason why it cannot be read.
    """
    with _or_unsupported():
        return _frozen(logits, shape)


def _frozen(logits: Function, shape: tuple[int, ...]) -> Node:
    traced = trace(logits, shape)
    return read(freeze(traced) if calls_others(traced) else traced)


@contextlib.contextmanager
def _or_unsupported() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise
    except (LookupError, TypeError, ValueError, tf.errors.OpError) as error:
        raise Unsupported(
            f"rewriting it raised {type(error).__name__}: {summary(error)}"
        ) from error


def _with_gradient_at(root: Node, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
    """One call ends sooner untraced, unless it would take a loop's every step in Python."""
    both = with_gradient(functools.partial(kernels.execute, root))
    has_loop = any(node.op == "loop" for node in nodes(root))
    return (trace(both, x.shape) if has_loop else both)(x)


def _near(found: tf.Tensor, expected: tf.Tensor, tolerance: float) -> bool:
    expected = np.float64(expected)
    with np.errstate(invalid="ignore"):
        error = np.float64(found[: len(expected)]) - expected
        return bool(np.linalg.norm(error) <= tolerance * np.linalg.norm(expected))


def with_gradient(function: Function) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor | None]]:
    """Logits, and the gradient of a fixed mixture of them."""

    def both(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            logits = function(x)
        mixture = np.random.default_rng(0).normal(size=(x.shape[0], logits.shape[1]))
        return logits, tape.gradient(logits, x, tf.constant(mixture, tf.float32))

    return both
