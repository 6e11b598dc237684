"""Random changes of the model's input, under which a gradient generalises to other models.

A transform takes the task, the points and a fresh key for each sample. It works along a sample's
long axes, so on signals as on images.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Task
from tfadv.ops import random
from tfadv.ops.batch import choose
from tfadv.ops.spatial import Grid, warp

Transform = Callable[[Task, tf.Tensor, tf.Tensor], tf.Tensor]

_ONE_BEFORE = [(0, 0), (0, 0), (1, 0)]


def resize_and_pad(probability: float = 0.5, growth: float = 330 / 299) -> Transform:
    """DIM's transform: with `probability`, enlarge, pad with mid-grey, and resize back.

    The padded canvas is `growth` times the sample. Both resizes take the nearest point.
    """

    def transform(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        sources = []
        inside = tf.constant(True)
        chance, zoom, *shifts = tf.unstack(random.uniform(keys, (2 + len(grid.sides), 1)), axis=1)
        for axis, (side, shift) in enumerate(zip(grid.sides, shifts, strict=True)):
            canvas = max(round(side * growth), side + 1)
            size = side + _below(zoom, canvas - side)
            at = _nearest(tf.range(side), side, canvas) - _below(shift, canvas - size)
            sources.append(grid.along(axis, _nearest(at, size, side)))
            inside &= grid.along(axis, (at >= 0) & (at < size))
        low, high = task.region.extent()
        padded = warp(grid.arrange(x), sources, inside, grid.per_sample((low + high) / 2))
        return choose(chance[:, 0] < probability, grid.restore(padded), x)

    return transform


def shuffle_and_rotate(blocks: int = 3, degrees: float = 24.0) -> Transform:
    """BSR's transform: cut each axis at random into `blocks`, shuffle them, and turn each a little.

    The blocks' lengths are in the ratios of uniform draws from 1 to 2. Each strip of an image is
    cut in its own way. A signal's blocks are only shuffled.
    """

    def transform(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        block = grid.zeros(keys)
        offsets = list[tf.Tensor]()
        lengths = list[tf.Tensor]()
        corners = []
        for axis, side in enumerate(grid.sides):
            shares, turns = tf.unstack(
                random.uniform(keys, (2, blocks**axis, blocks), axis), axis=1
            )
            ends = tf.cumsum(1 + shares, axis=2)
            ends /= ends[..., -1:]
            edges = tf.cast(tf.round(tf.pad(ends, _ONE_BEFORE) * side), tf.int32)
            block, offset, length = _locate(grid, axis, edges, block)
            # A block is read from behind those that draw an earlier turn.
            earlier = tf.cast(turns[..., None, :] < turns[..., None], tf.int32)
            corner = tf.reduce_sum(earlier * (edges[..., 1:] - edges[..., :-1])[..., None, :], -1)
            offsets = [*offsets, offset]
            lengths = [*lengths, length]
            corners.append(_look_up(corner, block))
        if len(grid.sides) == 2:
            angles = math.radians(degrees) * (2 * random.uniform(keys, (blocks**2,), 2) - 1)
            cos = _look_up(tf.cos(angles), block)
            sin = _look_up(tf.sin(angles), block)
            middle = [(tf.cast(length, tf.float32) - 1) / 2 for length in lengths]
            u, v = (tf.cast(o, tf.float32) - m for o, m in zip(offsets, middle, strict=True))
            turned = middle[0] + cos * u - sin * v, middle[1] + sin * u + cos * v
            offsets = [tf.cast(tf.round(offset), tf.int32) for offset in turned]
        within = [(o >= 0) & (o < n) for o, n in zip(offsets, lengths, strict=True)]
        inside = functools.reduce(tf.logical_and, within, tf.constant(True))
        sources = [corner + offset for corner, offset in zip(corners, offsets, strict=True)]
        return grid.restore(warp(grid.arrange(x), sources, inside, 0.0))

    return transform


def block_operations(blocks: int = 3) -> Transform:
    """SIA's transform: cut each axis at random into `blocks`, and change each block in one way.

    The ways are a roll along an axis, a flip of an axis or of all, a fading, and uniform noise
    of 16/255 of the range.
    """

    def transform(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        block = grid.zeros(keys)
        places = []
        rank = len(grid.sides)
        for axis, side in enumerate(grid.sides):
            cuts = tf.sort(1 + _below(random.uniform(keys, (1, blocks - 1), axis), side - 1))
            edges = tf.pad(tf.pad(cuts, [(0, 0), (0, 0), (0, 1)], "CONSTANT", side), _ONE_BEFORE)
            block, *place = _locate(grid, axis, tf.tile(edges, (1, blocks**axis, 1)), block)
            places.append(place)
        draws = tf.unstack(random.uniform(keys, (2, blocks**rank), rank), axis=1)
        way = _look_up(_below(draws[0], 2 * rank + 3), block)
        amount = _look_up(draws[1], block)
        sources = []
        for axis, (offset, length) in enumerate(places):
            rolled = (offset + _below(amount, length)) % length
            flips = (way == rank + axis) | (way == 2 * rank)
            new = tf.where(way == axis, rolled, tf.where(flips, length - 1 - offset, offset))
            sources.append(grid.along(axis, tf.range(grid.sides[axis])) - offset + new)
        moved = warp(grid.arrange(x), sources, tf.constant(True), 0.0)
        moved *= tf.where(way == 2 * rank + 1, amount, 1.0)[..., None]
        low, high = map(grid.per_sample, task.region.extent())
        noise = (2 * random.uniform(keys, moved.shape[1:], rank + 1) - 1) * (high - low) * 16 / 255
        noisy = tf.minimum(tf.maximum(moved + noise, low), high)
        return grid.restore(tf.where((way == 2 * rank + 2)[..., None], noisy, moved))

    return transform


def bend_and_turn(
    bend: float = 0.15, degrees: float = 20.0, zoom: float = 1.35, shift: float = 0.05
) -> Transform:
    """Bend an image as DeCowA does, then turn, zoom and shift it, each by a random amount.

    The bend holds the edges, and moves the centre by up to `bend` of a side. The zoom is by up to
    that factor either way. The shift is up to `shift` of a side beyond the room that the zoom
    leaves. It takes the nearest point, and leaves a sample without two long axes as it is.
    """

    def transform(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        if len(grid.sides) != 2:
            return x
        draws = 2 * random.uniform(keys, (6, 1, 1)) - 1
        zooming, turning, *moves = tf.unstack(draws, axis=1)
        scale = zoom**zooming
        angle = math.radians(degrees) * turning
        height, width = grid.sides
        u = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
        v = np.arange(width, dtype=np.float32) - (width - 1) / 2
        bulge = bend * np.cos(np.pi * u / (height - 1)) * np.cos(np.pi * v / (width - 1))
        u = u + height * moves[0] * bulge
        v = v + width * moves[1] * bulge
        turned = tf.cos(angle) * u - tf.sin(angle) * v, tf.sin(angle) * u + tf.cos(angle) * v
        room = abs(1 - scale) / 2 + shift
        sources = []
        inside = tf.constant(True)
        for side, offset, move in zip(grid.sides, turned, moves[2:], strict=True):
            at = tf.round((side - 1) / 2 + scale * offset + side * room * move)
            sources.append(tf.cast(at, tf.int32))
            inside &= (at >= 0) & (at < side)
        return grid.restore(warp(grid.arrange(x), sources, inside, 0.0))

    return transform


def delay(share: float = 1 / 16) -> Transform:
    """Roll each long axis by up to `share` of its length, either way."""

    def transform(task: Task, x: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        grid = Grid(task.region.shape)
        sources = []
        for axis, side in enumerate(grid.sides):
            most = round(share * side)
            lag = _below(random.uniform(keys, (1,), axis), 2 * most + 1) - most
            sources.append(grid.along(axis, (tf.range(side) - lag) % side))
        return grid.restore(warp(grid.arrange(x), sources, tf.constant(True), 0.0))

    return transform


def _below(uniform: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """A whole number from 0 to `count` - 1."""
    return tf.minimum(tf.cast(uniform * tf.cast(count, tf.float32), tf.int32), count - 1)


def _nearest(at: tf.Tensor, new: tf.Tensor | int, old: tf.Tensor | int) -> tf.Tensor:
    """Which of `old` points lies under the centre of point `at` of `new`."""
    return tf.cast((2 * _wide(at) + 1) * _wide(old) // (2 * _wide(new)), tf.int32)


def _wide(number: tf.Tensor | int) -> tf.Tensor:
    return tf.cast(number, tf.int64)


def _look_up(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(table, [table.shape[0], -1]), index, batch_dims=1)


def _locate(
    grid: Grid, axis: int, edges: tf.Tensor, strip: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each point's block, its offset in the block, and the block's length along `axis`.

    `edges` is (rows, strips, blocks + 1), and `strip` numbers each point's block so far.
    """
    at = grid.along(axis, tf.range(grid.sides[axis]))
    count = edges.shape[2] - 1
    block = strip * count + 0 * at
    for i in range(1, count):
        block += tf.cast(at >= _look_up(edges[..., i], strip), tf.int32)
    start = _look_up(edges[..., :-1], block)
    return block, at - start, _look_up(edges[..., 1:], block) - start
