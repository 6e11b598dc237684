"""Each part of the transfer attacks, against a NumPy version written from its definition."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.stats
import tensorflow as tf
from helpers import body, rows, sequential

import tfadv
from tfadv.attacks import Task, parts, perlin, transforms
from tfadv.ops import random, spatial
from tfadv.threat.region import Region, RegionArrays

SHAPES = [(40, 33, 3), (3, 40, 33), (64, 2), (2, 64), (50,)]


def task_for(x, bounds=None):
    low, high = (None, None) if bounds is None else (bounds[0] - x, bounds[1] - x)
    limits = RegionArrays(tf.constant(x), tf.ones(len(x)), None, low, high)
    keys = tf.constant(np.arange(len(x)) + 7, tf.uint64)
    return Task(Region("linf", limits, None), None, None, keys, None, False, None, None)


def pixels(shape, count=12):
    return np.random.default_rng(0).uniform(1, 255, (count, *shape)).astype(np.float32)


def long_axes(shape):
    return [axis for axis, size in enumerate(shape) if size > 4]


@pytest.mark.parametrize("shape", SHAPES)
def test_smoothing_is_a_zero_padded_gaussian(shape):
    gradient, taps = rows(2, shape), scipy.stats.norm.pdf(np.linspace(-3, 3, 15))
    kernel = np.outer(taps, taps) if len(long_axes(shape)) == 2 else taps
    kernel = kernel.reshape(1, *(15 if size > 4 else 1 for size in shape)) / kernel.sum()
    expected = scipy.ndimage.convolve(gradient, kernel, mode="constant")
    found = parts.smoothing(15)(task_for(gradient), tf.constant(gradient))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def nearest(x, size, axis):
    return x.take(((np.arange(size) + 0.5) * x.shape[axis] / size + 1e-9).astype(int), axis)


@pytest.mark.parametrize("shape", SHAPES)
def test_resize_and_pad(shape):
    x, axes = pixels(shape), long_axes(shape)
    task = task_for(x, (0, 255))
    found = transforms.resize_and_pad(0.5)(task, tf.constant(x), task.keys)
    draws = random.uniform(task.keys, (2 + len(axes),)).numpy()
    assert 0 < np.mean(draws[:, 0] < 0.5) < 1
    for row, got, (chance, zoom, *shifts) in zip(x, found, draws, strict=True):
        for axis, shift in zip(axes, shifts, strict=True) if chance < 0.5 else ():
            side = row.shape[axis]
            canvas = round(side * 330 / 299)
            size = side + int(zoom * (canvas - side))
            before = int(shift * (canvas - size))
            pads = [
                (before, canvas - size - before) if i == axis else (0, 0) for i in range(row.ndim)
            ]
            row = nearest(np.pad(nearest(row, size, axis), pads, constant_values=127.5), side, axis)
        np.testing.assert_allclose(got, row, atol=1e-4)


@pytest.mark.parametrize("sides", [(50,), (12, 17)])
def test_gradient_noise_is_perlins(sides):
    cells, slopes = 3, rows(1, (*[5] * len(sides), len(sides)))
    expected = np.zeros(sides)
    for index in np.ndindex(sides):
        point = (np.array(index) + 0.5) / sides * cells
        t = point % 1
        fade = 6 * t**5 - 15 * t**4 + 10 * t**3
        for side in map(np.array, itertools.product((0, 1), repeat=len(sides))):
            corner = point.astype(int) + side
            weight = np.where(side, fade, 1 - fade).prod()
            expected[index] += weight * slopes[0][tuple(corner)] @ (point - corner)
    found = perlin.gradient_noise(tf.constant(slopes), sides, tf.constant([cells]))
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_the_perlin_start_is_four_octaves_tinted_with_the_mean_colour():
    x = pixels((40, 33, 3), 200) * np.float32([1, 0.5, 0.25])
    task = task_for(x)
    keys, cells = random.mix(task.keys, 2**32), 1 + np.floor(random.uniform(task.keys, ()) * 10)
    assert set(cells) == set(range(1, 11))
    noise = 0
    for octave in range(4):
        slopes = random.normal(keys, (10 * 2**octave + 1,) * 2 + (2,), octave).numpy()
        slopes /= np.linalg.norm(slopes, axis=-1, keepdims=True)
        noise += perlin.gradient_noise(slopes, (40, 33), cells * 2**octave).numpy() / 2**octave
    noise -= noise.mean((1, 2), keepdims=True)
    expected = 0.2 * x.mean((1, 2), keepdims=True) * noise[..., None]
    np.testing.assert_allclose(parts.perlin_start()(task), expected, atol=1e-3)


def cut(x, shares, turns, axis):
    """Blocks with lengths in the ratios 1 + `shares`, read from `x` in the order `turns`."""
    shares = 1 + shares
    lengths = np.diff(np.rint(np.r_[0, np.cumsum(shares) / shares.sum()] * x.shape[axis])).astype(
        int
    )
    pieces = np.split(x, np.cumsum(lengths[np.argsort(turns)])[:-1], axis)
    return [pieces[rank] for rank in np.argsort(np.argsort(turns))]


def test_shuffle_and_rotate():
    x = pixels((40, 33, 3))
    task = task_for(x)
    found = transforms.shuffle_and_rotate(3, 24)(task, tf.constant(x), task.keys).numpy()
    down, across = (random.uniform(task.keys, (2, 3**axis, 3), axis).numpy() for axis in (0, 1))
    angles = 24 * (2 * random.uniform(task.keys, (3, 3), 2).numpy() - 1)

    def turned(block, angle):
        options = {"reshape": False, "order": 0, "mode": "grid-constant"}
        return scipy.ndimage.rotate(block, -angle, **options)

    for r, image in enumerate(x):
        strips = [
            np.hstack(list(map(turned, cut(strip, *across[r, :, i], 1), angles[r, i], strict=True)))
            for i, strip in enumerate(cut(image, *down[r, :, 0], 0))
        ]
        assert np.mean(found[r] == np.vstack(strips)) > 0.995  # A tie may round either way.


def test_a_signal_is_only_shuffled():
    x = pixels((2, 64))
    task = task_for(x)
    found = transforms.shuffle_and_rotate()(task, tf.constant(x), task.keys)
    draws = random.uniform(task.keys, (2, 3)).numpy()
    expected = [np.hstack(cut(frame, *draw, 1)) for frame, draw in zip(x, draws, strict=True)]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("side", "shortest"), [(5, 1), (299, 59)])
def test_no_shuffled_block_is_under_a_fifth_of_the_side(side, shortest):
    x = np.tile(np.arange(side, dtype=np.float32), (300, 1))
    task = task_for(x)
    found = transforms.shuffle_and_rotate(3)(task, tf.constant(x), task.keys).numpy()
    runs = [np.diff(np.r_[-1, np.flatnonzero(np.diff(row) != 1), side - 1]) for row in found]
    assert min(map(min, runs)) >= shortest
    assert np.mean([len(each) == 3 for each in runs]) > 0.4  # Half the orders part all neighbours.


def test_turning_zooming_and_shifting_is_an_affine_map():
    x = pixels((40, 33))
    task = task_for(x)
    found = transforms.bend_and_turn(0, 20, 1.35, 0.05)(task, tf.constant(x), task.keys).numpy()
    draws = 2 * random.uniform(task.keys, (6,)).numpy() - 1
    sides = np.array(x.shape[1:])
    middle = (sides - 1) / 2
    for image, got, draw in zip(x, found, draws, strict=True):
        scale = 1.35 ** draw[0]
        matrix = scale * scipy.linalg.expm(np.radians(20 * draw[1]) * np.array([[0, -1], [1, 0]]))
        offset = middle - matrix @ middle + sides * (abs(1 - scale) / 2 + 0.05) * draw[4:]
        options = {"order": 0, "mode": "grid-constant"}
        expected = scipy.ndimage.affine_transform(image, matrix, offset, **options)
        assert np.mean(got == expected) > 0.995


def test_a_bend_holds_the_edges_and_moves_the_centre():
    x = np.tile(np.indices((41, 61), np.float32), (12, 1, 1, 1))  # Each point holds its place.
    task = task_for(x)
    moved = transforms.bend_and_turn(0.15, 0, 1, 0)(task, tf.constant(x), task.keys).numpy() - x
    assert not moved[:, :, [0, -1]].any() and not moved[..., [0, -1]].any()
    draws = 2 * random.uniform(task.keys, (6,)).numpy() - 1
    np.testing.assert_array_equal(moved[..., 20, 30], np.rint(0.15 * draws[:, 2:4] * (41, 61)))


def test_a_delay_rolls_i_and_q_together():
    x = pixels((2, 64), 100)
    task = task_for(x)
    found = transforms.delay(1 / 16)(task, tf.constant(x), task.keys).numpy()
    matches = np.array([(found == np.roll(x, lag, 2)).all((1, 2)) for lag in range(-4, 5)])
    assert matches.any(axis=0).all() and matches.any(axis=1).all()


def test_block_operations():
    x = pixels((40, 33, 3))
    task = task_for(x, (0, 255))
    found = transforms.block_operations()(task, tf.constant(x), task.keys).numpy()
    cuts = [random.uniform(task.keys, (2,), axis).numpy() for axis in (0, 1)]
    draws, seen = random.uniform(task.keys, (2, 3, 3), 2).numpy(), set()
    for r, (i, j) in itertools.product(range(len(x)), np.ndindex(3, 3)):
        ys, xs = (
            [0, *sorted(1 + (c[r] * (n - 1)).astype(int)), n]
            for c, n in zip(cuts, (40, 33), strict=True)
        )
        place = r, slice(*ys[i : i + 2]), slice(*xs[j : j + 2])
        block, way, amount = x[place], int(draws[r, 0, i, j] * 7), draws[r, 1, i, j]
        rolls = [np.roll(block, -int(amount * block.shape[axis]), axis) for axis in (0, 1)]
        ways = [*rolls, block[::-1], block[:, ::-1], block[::-1, ::-1], amount * block, block]
        np.testing.assert_allclose(found[place], ways[way], atol=16.001 if way == 6 else 1e-4)
        assert way < 6 or not block.size or (found[place] != block).any()
        seen.add(way)
    assert len(seen) == 7 and 0 <= found.min() <= found.max() <= 255


def test_a_warp_has_the_gradient_of_a_gather():
    x = tf.constant(pixels((40, 33, 3), 2))
    task, weights = task_for(x.numpy()), rows(2, (40, 33, 3))
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(weights * transforms.shuffle_and_rotate()(task, x, task.keys))
    # The map is linear, so its transpose must give the same sum.
    assert np.sum(tape.gradient(total, x) * x) == pytest.approx(float(total), rel=1e-4)


@pytest.mark.parametrize("sides", [(24, 24), (50, 20)])
def test_resize_is_tensorflows(sides):
    x = tf.constant(pixels((40, 33, 3), 2))
    np.testing.assert_allclose(spatial.resize(x, sides), tf.image.resize(x, sides), atol=2e-3)


@pytest.mark.parametrize("kernel_size", [1, 5])
def test_the_order_is_smooth_normalise_momentum_sign_project(kernel_size):
    model, x, eps, steps = sequential(*body()), rows(8), 0.3, 6
    y, taps = np.argmax(model(x), 1), scipy.stats.norm.pdf(np.linspace(-3, 3, kernel_size))
    point, velocity = x, 0
    for _ in range(steps):
        with tf.GradientTape() as tape:
            tape.watch(tensor := tf.constant(point))
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(tensor))
        gradient = tape.gradient(loss, tensor).numpy()
        gradient = scipy.ndimage.convolve1d(gradient, taps / taps.sum(), 1, mode="constant")
        velocity = 0.9 * velocity + gradient / abs(gradient).mean((1, 2), keepdims=True)
        point = np.clip(point + np.float32(eps / steps) * np.sign(velocity), x - eps, x + eps)
    attack = tfadv.TIM(steps=steps, momentum=0.9, kernel_size=kernel_size)
    found = tfadv.run(model, x, y, attack=attack, threat=tfadv.Threat("linf", eps))
    np.testing.assert_allclose(found.adversarial, point, atol=1e-5)


def test_parts_that_do_nothing_leave_mifgsm():
    model, x, threat = sequential(*body()), rows(), tfadv.Threat("linf", 0.3)
    plain, *others = (
        tfadv.run(model, x, attack=attack, threat=threat)
        for attack in (
            tfadv.MIFGSM(),
            tfadv.TIM(kernel_size=1),
            tfadv.PERTOM(kernel_size=1, probability=0, beta=0),
            tfadv.BSR(blocks=1, copies=3),
        )
    )
    for other in others:
        np.testing.assert_array_equal(other.adversarial, plain.adversarial)
    assert set(plain.steps) == {10} and set(others[-1].steps) == {30}
