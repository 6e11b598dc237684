"""Draw from a channel: what the model receives, as a differentiable function of the change."""

import math

import numpy as np
import tensorflow as tf

from tfadv import images, radio
from tfadv.ops import random
from tfadv.ops.spatial import Grid, rotate_and_shift
from tfadv.radio.channel import in_band

Channel = radio.Channel | images.Channel

_STRIDES = (math.sqrt(5) - 1) / 2, math.sqrt(2) - 1


def received(
    channel: Channel, origin: tf.Tensor, change: tf.Tensor, keys: tf.Tensor, draws: int = 1
) -> tf.Tensor:
    """`draws` versions of each sample's features, one after another.

    They cover each setting evenly. Of an even number, each has a twin half a range away in angle
    and else the same. Under any phase, the first-order effects of the two cancel.
    """
    grid = Grid(tuple(origin.shape[1:]))
    number = np.arange(draws)
    pair = number % (draws // 2) if draws % 2 == 0 else number
    offsets = np.asarray(np.c_[number / draws, np.outer(pair, _STRIDES)], np.float32)
    spread = random.uniform(keys, (1, 3)) + offsets
    levels = 2 * tf.reshape(spread % 1, (-1, 3)) - 1  # Each is uniform from -1 to 1.
    own_keys = tf.reshape(random.mix(keys[:, None], tf.constant(pair + 1)), [-1])
    origin = grid.arrange(origin)
    change = grid.arrange(change)
    if isinstance(channel, radio.Channel):
        return grid.restore(_over_the_air(channel, origin, change, levels, own_keys, draws))
    image = repeated(origin + change, draws)
    degrees = channel.rotation * levels[:, 0]
    fill = np.asarray(channel.fill or 0, np.float32)
    return grid.restore(rotate_and_shift(image, degrees, channel.shift * levels[:, 1:], fill))


def band_limited(values: tf.Tensor, band: radio.Band) -> tf.Tensor:
    """The part of each frame whose spectrum lies in the band."""
    grid = Grid(tuple(values.shape[1:]))
    kept = in_band(band, *grid.sides).astype(np.complex64)
    return grid.restore(_real(tf.signal.ifft(tf.signal.fft(_complex(grid.arrange(values))) * kept)))


def repeated(batch: tf.Tensor, draws: int) -> tf.Tensor:
    """Each sample `draws` times in a row. The gradient of `tf.repeat` is slow."""
    count, *shape = batch.shape
    return tf.reshape(tf.broadcast_to(batch[:, None], (count, draws, *shape)), (-1, *shape))


def _over_the_air(
    channel: radio.Channel,
    origin: tf.Tensor,
    change: tf.Tensor,
    levels: tf.Tensor,
    keys: tf.Tensor,
    draws: int,
) -> tf.Tensor:
    length = origin.shape[1]
    phase, delay, offset = tf.unstack(levels[..., None], axis=1)
    wave = _complex(change)
    if channel.delay or channel.fading:
        omega = np.asarray(2 * np.pi * np.fft.fftfreq(length), np.float32)
        response = _turn(-omega * channel.delay * (delay + 1) / 2)
        if paths := int(channel.fading):
            gains = _complex(random.normal(keys, (paths, 2), 1) / math.sqrt(2 * paths))
            response *= gains @ np.exp(-1j * np.arange(paths)[:, None] * omega).astype(np.complex64)
        wave = tf.signal.ifft(repeated(tf.signal.fft(wave), draws) * response)
    else:
        wave = repeated(wave, draws)
    angle = channel.largest_phase * phase
    if channel.frequency:
        angle += 2 * math.pi * channel.frequency * offset * np.arange(length, dtype=np.float32)
    frames = repeated(origin, draws)
    if channel.noise is not None:
        variance = tf.reduce_mean(frames**2, (1, 2), keepdims=True) * 10 ** (-channel.noise / 10)
        frames += tf.sqrt(variance) * random.normal(keys, (length, 2), 2)
    return frames + _real(wave * _turn(angle))


def _turn(angle: tf.Tensor) -> tf.Tensor:
    return tf.complex(tf.cos(angle), tf.sin(angle))


def _complex(pairs: tf.Tensor) -> tf.Tensor:
    return tf.complex(*tf.unstack(pairs, axis=-1))


def _real(wave: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.math.real(wave), tf.math.imag(wave)], axis=-1)
