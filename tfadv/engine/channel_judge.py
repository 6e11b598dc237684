"""The verdict under a random channel: the model's class on each of some fresh draws."""

import functools

import numpy as np
import tensorflow as tf

from tfadv.engine.judge import Judge
from tfadv.engine.problem import Problem
from tfadv.engine.shard import Shard
from tfadv.graph.freeze import Traced
from tfadv.ops import random
from tfadv.ops.batch import in_batches
from tfadv.result import Flags, Index, Labels, Result, Sign
from tfadv.threat.channel import Channel, received
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features, Floats

FRESH_DRAWS = 32

_CHOOSING_DRAWS = 16
# No search has these restart numbers, so none has seen their draws.
_CHOOSING = 2**60
_FRESH = 2**61
_VALUES_AT_ONCE = 2**19


class ChannelJudge(Judge):
    """Keeps the example that fools the model on most draws. Other draws then give the verdict."""

    def __init__(
        self,
        problem: Problem,
        shard: Shard,
        constraints: Constraints,
        result: Result,
        batch_size: int,
        seed: int,
    ):
        super().__init__(problem, shard, constraints, result, batch_size * problem.draws)
        self.seed = seed
        self._has_example = np.zeros(len(shard), bool)
        self._fooled = np.full(len(shard), np.nan)

    def __call__(self, index: Index, deltas: Features, keep_failures: bool = False) -> Flags:
        """Returns the samples whose example is known to fool the model on every draw."""
        if len(index):
            self.offer(index, self.constraints.examples(index, deltas))
        return self.result.success[index]

    def offer(self, index: Index, examples: np.ndarray) -> Flags:
        """Keep each example that does better than its sample's present one. Returns those."""
        result = self.result
        better = ~self._has_example[index]  # A first example needs no draws until it has a rival.
        if len(rivals := index[~better]):
            if len(unknown := rivals[np.isnan(self._fooled[rivals])]):
                self._fooled[unknown] = self._share_fooled(unknown, result.adversarial[unknown])
            fooled = self._share_fooled(rivals, examples[~better])
            better[~better] = fooled > self._fooled[rivals]
            self._fooled[rivals] = np.maximum(self._fooled[rivals], fooled)
        self._has_example[index] = True
        distance = self.constraints.distance(index, self.problem.encoding.encode(examples))
        result.adversarial[index[better]] = examples[better]
        result.distance[index[better]] = distance[better]
        result.success[index] = self._fooled[index] == 1
        return better

    def a_little_farther(self, index: Index, deltas: Features) -> None:
        """The smallest example is the frailest, so this goes on to the whole budget."""
        if len(index) and self.constraints.norm != "l0":
            sizes = np.maximum(self.constraints.magnitude(deltas), 1e-30)
            self(
                index,
                np.asarray(deltas.T * (self.constraints.arrays.eps[index] / sizes), np.float32).T,
            )

    def finish(self) -> None:
        result = self.result
        index = np.arange(len(result))
        features = self.problem.encoding.encode(result.adversarial)
        result.draws = self._classes(index, features, _FRESH, FRESH_DRAWS)
        result.clean_draws = np.repeat(result.clean_prediction[:, None], FRESH_DRAWS, axis=1)
        if self._channel.changes_clean:
            features = self.constraints.features
            result.clean_draws = self._classes(index, features, _FRESH, FRESH_DRAWS)
        result.signs[np.any(result.draws < 0, axis=1)] |= Sign.NAN.value
        reached = self._reached(result.draws, index)
        result.success = reached.mean(axis=1) >= 0.5
        votes = (result.draws[:, :, None] == result.draws[:, None]).sum(axis=2)
        commonest = np.argmax(votes * (reached == result.success[:, None]), axis=1)
        result.prediction = result.draws[index, commonest]

    @property
    def _channel(self) -> Channel:
        assert self.problem.threat.channel is not None
        return self.problem.threat.channel

    def _share_fooled(self, index: Index, examples: np.ndarray) -> Floats:
        classes = self._classes(
            index, self.problem.encoding.encode(examples), _CHOOSING, _CHOOSING_DRAWS
        )
        return np.asarray(self._reached(classes, index).mean(axis=1))

    def _reached(self, classes: Labels, index: Index) -> Flags:
        return self.problem.goal.reached(classes, self.shard.label[index, None]) & (classes >= 0)

    def _classes(self, index: Index, features: Floats, stream: int, draws: int) -> Labels:
        origin = self.constraints.features[index]
        count = max(_VALUES_AT_ONCE // (draws * origin[0].size), 1)
        numbers = self.shard.index[index]
        classes = []
        for start in range(0, len(index), count):
            part = slice(start, start + count)
            versions = draw(
                self._channel, origin[part], features[part], numbers[part], self.seed, stream, draws
            )
            classes.append(self.problem.model.labels(versions, self.batch_size))
        return np.concatenate(classes).reshape(len(index), draws)


def draw(
    channel: Channel,
    origin: Floats,
    features: Floats,
    numbers: Index,
    seed: int,
    stream: int = _FRESH,
    draws: int = 1,
) -> Features:
    """What the model receives of the examples with these `features`, by each sample's number."""
    identity = np.stack(np.broadcast_arrays(seed, numbers, stream), axis=1)
    arrays = np.asarray(origin, np.float32), np.asarray(features - origin, np.float32), identity
    size = max(_VALUES_AT_ONCE // (draws * origin[0].size), 1)
    versions = in_batches(_traced(channel, draws, (size, *origin.shape[1:])), size, *arrays)
    return versions.reshape(-1, *origin.shape[1:])


@functools.lru_cache(8)
def _traced(channel: Channel, draws: int, shape: tuple[int, ...]) -> Traced:
    def function(origin: tf.Tensor, change: tf.Tensor, identity: tf.Tensor) -> tf.Tensor:
        versions = received(channel, origin, change, random.keys_of(identity), draws)
        return tf.reshape(versions, (origin.shape[0], draws, *origin.shape[1:]))

    specs = tf.TensorSpec(shape), tf.TensorSpec(shape), tf.TensorSpec((shape[0], 3), tf.int64)
    return tf.function(function, autograph=False).get_concrete_function(*specs)
