"""Fit one perturbation to many samples, each through a fresh draw of any channel."""

import concurrent.futures
import functools
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfadv.attacks import Universal
from tfadv.attacks.schedules import cosine
from tfadv.classifier.failures import failures_of_the_model
from tfadv.classifier.model import Access
from tfadv.data import Dataset, select
from tfadv.engine.gradients import gradients, usable
from tfadv.engine.kernel import Batch
from tfadv.engine.runner import Runner
from tfadv.engine.scheduler import take
from tfadv.engine.shard import Shard
from tfadv.engine.universal.scoring import Fitted
from tfadv.engine.universal.shapes import Shared, shape_for
from tfadv.errors import MASKED, InputError, NoGradient
from tfadv.graph.freeze import Traced
from tfadv.ops import random
from tfadv.result import Index
from tfadv.threat.channel import received, repeated
from tfadv.threat.constraints import Constraints
from tfadv.threat.region import Region
from tfadv.utils.arrays import LONG_AXIS, Features
from tfadv.utils.hardware import full_precision, thread_count

_BATCH = 32
_MOMENTUM = 0.9
_FIRST_STRIDE = 0.25
_LAST_STRIDE = 0.01
_TRIED = 0.25  # The share of the steps that each kind of pattern gets. The best then goes on.
_COMPARED = 256  # The samples on which two points are compared.


@full_precision()
def fitted(runner: Runner, index: Index, attack: Universal) -> Fitted:
    """The attack with its perturbation at each budget, from the samples with these numbers."""
    problem = runner.problem
    attack.check_threat(problem.threat.norm, problem.budgets.are_finite)
    runner.check_access(attack, Access.GRADIENTS)
    shared = shape_for(problem, attack)
    index = select(problem.data, index, limit=most_samples(problem.data), seed=runner.seed)
    shard = runner.predicted(problem.shard(index))
    points = []
    with concurrent.futures.ThreadPoolExecutor(thread_count()) as pool, failures_of_the_model():
        samples = _Samples(runner, shard, shared, pool)
        for level in range(len(problem.budgets.levels)):
            samples.begin(level)
            points.append(_principal(samples) if attack.pca else _ascent(samples, attack.steps))
    arrays = (
        shared.as_array(p, shard, each) for p, each in zip(points, shard.budgets.T, strict=True)
    )
    return Fitted(**attack.settings, points=tuple(points), arrays=tuple(arrays))


def most_samples(data: Dataset) -> int:
    """As many as a fit can use, and hold in memory."""
    return int(np.clip(2**24 // data.x[:1].size, 64, 4096))


class _Samples:
    """The samples that a point is fitted to: those that the model gets right."""

    def __init__(
        self, runner: Runner, shard: Shard, shared: Shared, pool: concurrent.futures.Executor
    ):
        problem = runner.problem
        index = np.flatnonzero(runner.unattacked(shard).attacked)
        if not len(index):
            raise InputError("The model is right on no sample that a perturbation could be fit to.")
        self.runner = runner
        self.shard = shard[index]
        self.shared = shared
        self.pool = pool
        self.draws = min(problem.draws, 2)
        self.size = max(problem.model.batch_sizes.for_samples(_BATCH) // self.draws, 1)
        self.search = runner.tuned_for(self.size * self.draws)
        features = np.asarray(problem.encoding.encode(self.shard.x[:_COMPARED]), np.float32)
        logits = tf.constant(problem.model.numpy_logits(features, runner.batch_size))
        gaps = problem.goal.margin(logits, np.int32(self.shard.label[:_COMPARED]))
        self.temperature = float(np.median(np.abs(gaps))) / 4 or 1.0  # Whatever the logits' scale.
        self._traces: dict[str, Traced] = {}

    def __len__(self) -> int:
        return len(self.shard)

    def begin(self, level: int) -> None:
        """Go on at one of the budgets."""
        shard = self.shard
        encoding = self.runner.problem.encoding
        self.arrays = Constraints(shard.x, shard.threat, shard.budgets[:, level], encoding).arrays
        self.rng = np.random.default_rng(self.runner.seed)

    def gradient(self, point: Features, step: int) -> Features:
        """That of the mean chance of success, on a new batch."""
        count = max(_BATCH // self.draws, self.size)
        index = self.rng.permutation(max(len(self), count))[:count] % len(self)
        return sum(self._each("shared", point, index, step))  # type: ignore[return-value]

    def success(self, point: Features) -> float:
        """That chance, on samples and draws that are the same for every point."""
        index = np.arange(_COMPARED // self.draws) % len(self)
        return float(np.mean(list(self._each("success", point, index, 0))))

    def own_gradients(self, like: Features) -> Features:
        """Each clean sample's, with no channel."""
        index = np.arange(math.ceil(len(self) / self.size) * self.size) % len(self)
        return np.concatenate(list(self._each("own", 0 * like, index, 0)))[: len(self)]

    def _each(self, output: str, point: Features, index: Index, step: int) -> Iterator[Features]:
        def batch(start: int) -> Batch:
            part = index[start : start + self.size]
            draw = (step << 16) + start + np.arange(self.size)
            return self.runner.batch(self.shard, take(self.arrays, part), part, draw)

        def run(batch: Batch) -> Features:
            with self.runner.problem.model.lock:
                return self._traces[output](point, batch).numpy()

        batches = [batch(start) for start in range(0, len(index), self.size)]
        if output not in self._traces:
            traced = tf.function(
                functools.partial(self._output, output),
                jit_compile=self.search.xla,
                autograph=False,
            )
            self._traces[output] = traced.get_concrete_function(point, batches[0])
        return self.pool.map(run, batches)

    def _output(self, output: str, point: tf.Tensor, batch: Batch) -> tf.Tensor:
        problem = self.runner.problem
        threat = problem.threat
        region = Region(threat.norm, batch.region, problem.encoding, threat.book, threat.band)
        keys = random.keys_of(batch.identity)
        with tf.GradientTape() as placing:
            placing.watch(point)
            wanted = self.shared.applied(point, region, keys)
        delta = region.repair(region.clip(wanted))
        with tf.GradientTape() as tape:
            tape.watch(delta)
            features = region.point(delta)
            if threat.random_channel and output != "own":
                change = features - region.origin
                features = received(threat.random_channel, region.origin, change, keys, self.draws)
            else:
                features = repeated(features, self.draws)
            label = repeated(batch.label, self.draws)
            logits = self.search.logits(features)
            if output == "own":
                objective = problem.goal.loss(logits, label)
            else:
                # The log-odds may pass the margin by the log of the number of classes. A small
                # temperature must not magnify that, or the sigmoid saturates.
                loss = problem.goal.loss(logits / min(self.temperature, 1), label)
                objective = tf.sigmoid(loss / max(self.temperature, 1))
        if output == "success":
            return tf.where(tf.math.is_nan(objective), 0.0, objective)
        gradient = usable(gradients(tape, objective, delta), delta, region)
        if output == "own":
            return gradient
        return placing.gradient(wanted, point, gradient)


def _ascent(samples: _Samples, steps: int) -> Features:
    """Projected ascent with momentum, whose stride falls along a cosine."""
    shared = samples.shared
    ball = shared.ball
    has_gradient = False

    def move(
        point: tf.Tensor, velocity: tf.Tensor, gradient: tf.Tensor, stride: tf.Tensor
    ) -> object:
        velocity = _MOMENTUM * velocity + ball.unit(gradient)
        return ball.project(point + stride * ball.steepest(velocity)), velocity

    specs = *[tf.TensorSpec((1, *ball.shape))] * 3, tf.TensorSpec(())
    moved = tf.function(move, autograph=False).get_concrete_function(*specs)

    def climbed(point: Features, period: int | None, numbers: range, first: float) -> Features:
        nonlocal has_gradient
        velocity = np.zeros_like(point)
        strides = cosine(first, _LAST_STRIDE, tf.range(len(numbers)), len(numbers)).numpy()
        for step, stride in zip(numbers, strides, strict=True):
            gradient = _periodic(samples.gradient(point, step + 1), period)
            has_gradient |= bool(gradient.any())
            point, velocity = map(np.asarray, moved(point, velocity, gradient, stride))
        return point

    tried = math.ceil(_TRIED * steps)
    found = {}
    for period in shared.periods:
        noise = _periodic(samples.rng.standard_normal((1, *ball.shape), np.float32), period)
        start = ball.project(0.5 * ball.edge(tf.constant(noise))).numpy()
        found[period] = climbed(start, period, range(tried), _FIRST_STRIDE)
    best = max(found, key=lambda period: samples.success(found[period]))
    point = climbed(found[best], best, range(len(found) * tried, steps), _FIRST_STRIDE / 2)
    if not has_gradient:
        raise NoGradient(MASKED)
    return point


def _periodic(values: Features, period: int | None) -> Features:
    """The mean of the values that are whole periods apart, along each long axis."""
    for axis, side in enumerate(values.shape):
        if period is not None and side > max(period, LONG_AXIS):
            phases = np.arange(side) % period
            means = np.eye(period, dtype=np.float32)[phases] / np.asarray(
                np.bincount(phases), np.float32
            )
            folded = np.tensordot(values, means, (axis, 0))
            values = np.moveaxis(folded[..., phases], -1, axis)
    return values


def _principal(samples: _Samples) -> Features:
    """The first right singular vector of the unit gradients, with the sign that does more."""
    ball = samples.shared.ball
    rows = samples.own_gradients(ball.origin.numpy()).reshape(len(samples), -1).astype(float)
    if not rows.any():
        raise NoGradient(MASKED)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny)
    direction = np.linalg.svd(rows, full_matrices=False)[2][0].reshape(1, *ball.shape)
    point = ball.project(ball.edge(tf.constant(direction, tf.float32))).numpy()
    return max((point, -point), key=samples.success)
