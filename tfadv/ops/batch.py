"""Operations on batches, which treat each sample apart from the others."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.utils.arrays import ArrayOrTensor
from tfadv.utils.hardware import full_precision

Function = Callable[[tf.Tensor], tf.Tensor]


def flatten(batch: tf.Tensor) -> tf.Tensor:
    return tf.reshape(batch, [batch.shape[0], -1])


def length(batch: tf.Tensor) -> tf.Tensor:
    """Each sample's Euclidean length."""
    return tf.norm(flatten(batch), axis=1)


def choose(which: ArrayOrTensor, chosen: ArrayOrTensor, otherwise: ArrayOrTensor) -> tf.Tensor:
    """Whole samples of `chosen` where `which` is true, and of `otherwise` elsewhere."""
    library = np if isinstance(which, np.ndarray) else tf
    which = library.reshape(which, [-1] + [1] * (len(chosen.shape) - 1))
    return library.where(which, chosen, otherwise)


def on_active(function: Function, batch: tf.Tensor, active: tf.Tensor) -> tf.Tensor:
    """`function` of the `active` samples alone, with zeros for the others."""
    places = tf.where(active)
    found = function(tf.gather_nd(batch, places))
    return tf.scatter_nd(places, found, tf.constant((batch.shape[0], *found.shape[1:]), tf.int64))


def largest(scores: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """True for the `count` highest scores of each sample. The first of equal scores wins."""
    bits = tf.bitcast(flatten(scores), tf.int32)
    ranks = tf.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # In the order of the scores.
    count = tf.reshape(tf.cast(tf.minimum(count, ranks.shape[1]), tf.int32), [-1, 1])

    def raised(edge: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        reach = tf.reduce_sum(tf.cast(ranks >= tf.cast(edge + step, tf.int32), tf.int32), 1, True)
        return tf.where(reach >= count, edge + step, edge), step // 2

    # Under XLA, 32 steps of bisection are many times faster than a sort.
    lowest = tf.constant(-(2**31), tf.int64, (ranks.shape[0], 1))
    edge, _ = tf.while_loop(
        lambda _, step: step > 0, raised, (lowest, tf.constant(2**31, tf.int64))
    )
    edge = tf.cast(edge, tf.int32)
    above = ranks > edge
    ties = ranks == edge
    left = count - tf.reduce_sum(tf.cast(above, tf.int32), axis=1, keepdims=True)
    chosen = above | (ties & (tf.cumsum(tf.cast(ties, tf.int32), axis=1) <= left))
    return tf.reshape(chosen, scores.shape)


def least(fits: Function, low: tf.Tensor, high: tf.Tensor, halvings: int) -> tf.Tensor:
    """For each sample, about the least number from `low` to `high` that `fits`, as `high` must."""

    def halved(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) / 2
        is_enough = fits(middle)
        return tf.where(is_enough, low, middle), tf.where(is_enough, middle, high)

    return tf.while_loop(lambda *_: True, halved, (low, high), maximum_iterations=halvings)[1]


@full_precision()
def in_batches(
    function: Callable[..., tf.Tensor], batch_size: int, *arrays: np.ndarray, pad: bool = True
) -> np.ndarray:
    """Call `function` on batches of NumPy arrays. `pad` fills the last one up."""
    total = len(arrays[0])
    outputs = []
    for start in range(0, total, batch_size):
        batch = [array[start : start + batch_size] for array in arrays]
        if pad and len(batch[0]) < batch_size:
            batch = [np.resize(array, (batch_size, *array.shape[1:])) for array in batch]
        outputs.append(function(*map(tf.constant, batch)).numpy())
    return np.concatenate(outputs)[:total]


def map_batches(
    function: Callable[..., tf.Tensor], batch_size: int, dtype: tf.DType, *tensors: tf.Tensor
) -> tf.Tensor:
    """Inside a graph, apply a function of exactly `batch_size` samples to any number of them."""
    total = tf.shape(tensors[0])[0]
    padded = -(-total // batch_size) * batch_size
    batches = tf.reshape(tf.range(padded) % tf.maximum(total, 1), (-1, batch_size))

    def one(index: tf.Tensor) -> tf.Tensor:
        return function(*(tf.gather(tensor, index) for tensor in tensors))

    outputs = tf.map_fn(one, batches, fn_output_signature=dtype, parallel_iterations=1)
    return tf.reshape(outputs, (-1, *outputs.shape[2:]))[:total]
