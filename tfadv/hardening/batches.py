"""Shuffled batches, read as needed. Each follows from the seed and its step alone."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.data import Dataset
from tfadv.hardening.augmentation import turned
from tfadv.result import Index


class Batches:
    """Full batches of the samples `rows`, pass after pass, as (x, y) or with weights too.

    Args:
        data: The data set, with the model's class numbers.
        rows: The samples to use.
        size: How many a batch has.
        seed: Fixes their order.
        turns: Whether each radio frame gets a fresh carrier phase.
        with_snr: Whether x is the frames and their SNRs.
    """

    def __init__(
        self,
        data: Dataset,
        rows: Index,
        size: int,
        seed: int,
        turns: bool = False,
        with_snr: bool = False,
    ):
        self.data = data
        self.rows = np.asarray(rows)
        self.size = size
        self.seed = seed
        self.turns = turns and data.x.dtype.kind in "fc"
        self.with_snr = with_snr
        self._order = functools.lru_cache(2)(self._shuffled)

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        passes, places = np.divmod(step * self.size + np.arange(self.size), len(self.rows))
        parts = [self._order(number)[places[passes == number]] for number in np.unique(passes)]
        index = np.concatenate(parts)
        data = self.data
        assert data.y is not None
        rising, places = np.unique(index, return_inverse=True)  # As a file is read.
        x = data.x[rising][places]
        if self.turns:
            x = turned(x, np.random.default_rng([self.seed, 1, step]))
        inputs = (x, data.snr[index]) if self.with_snr and data.snr is not None else x
        if data.weights is None:
            return inputs, data.y[index]
        return inputs, data.y[index], np.float32(data.weights[index] / self._mean_weight)

    def between(self, start: int, stop: int) -> tf.data.Dataset:
        """The batches of those steps, for `fit`."""
        spec = tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), self[start])
        stream = tf.data.Dataset.from_generator(
            lambda: (self[step] for step in range(start, stop)), output_signature=spec
        )
        return stream.apply(tf.data.experimental.assert_cardinality(stop - start)).prefetch(2)

    @functools.cached_property
    def _mean_weight(self) -> float:
        return float(np.mean(np.asarray(self.data.weights)[self.rows])) or 1.0

    def _shuffled(self, number: int) -> Index:
        return np.random.default_rng([self.seed, 0, number]).permutation(self.rows)
