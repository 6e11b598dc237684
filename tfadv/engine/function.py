"""An attack as one TensorFlow function, for training and export. It has no scheduler."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Attack, Method
from tfadv.classifier.traced import SearchModel, TracedModel
from tfadv.encoding import Encoding
from tfadv.engine.kernel import Batch, Kernel, Mode, Progress, settings
from tfadv.engine.runner import check_pairing
from tfadv.errors import InputError
from tfadv.threat.constraints import Constraints
from tfadv.threat.region import choose
from tfadv.threat.threat import Threat


@dataclasses.dataclass(frozen=True)
class AttackFunction:
    """From (x, y, seed) to adversarial x, inside a traced function, for any number of samples.

    With `judged`, it keeps what `tfadv.run` keeps. Without, every sample takes every step.
    """

    network: TracedModel
    logits: SearchModel
    encoding: Encoding
    attack: Any
    threat: Threat
    judged: bool = True

    def __post_init__(self) -> None:
        attack: Method = self.attack
        if not isinstance(attack, Attack):
            raise InputError(f"{type(attack).__name__} is a suite; choose one attack, such as pgd.")
        check_pairing(attack, self.threat)
        if np.ndim(self.threat.eps):
            raise InputError("Expected one budget for all rows.")

    def __call__(self, x: tf.Tensor, y: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def attack(x: tf.Tensor, y: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
            return self._batch(x, tf.cast(y, tf.int32), index, tf.cast(seed, tf.int64))

        index = tf.range(tf.shape(x, tf.int64)[0])
        return mapped(attack, self.logits.size, x.dtype, x, y, index)

    def _batch(self, x: tf.Tensor, y: tf.Tensor, index: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        attack = self.attack
        threat = self.threat
        early_stop = self.judged and not attack.transfers
        mode = Mode(threat.norm, False, early_stop, self.encoding, threat.rules)
        kernel = Kernel(self.network, dataclasses.replace(self.logits, fuse=False), attack, mode)
        rows = Constraints(x, threat, self.encoding)
        limits = tf.nest.map_structure(
            lambda a: a if a is None else tf.convert_to_tensor(a), rows.limits
        )
        numbers = {name: tf.constant(value) for name, value in settings(attack).items()}

        def fools(examples: tf.Tensor) -> tf.Tensor:
            features = tf.cast(self.encoding.encode(examples), tf.float32)
            return tf.argmax(self.network.logits(features), 1, tf.int32) != y

        keeps_best = early_stop or attack.minimises
        restarts = getattr(attack, "restarts", 1)
        fallen = fools(x) if keeps_best else tf.zeros_like(y, tf.bool)
        for restart in range(restarts):
            identity = tf.stack([seed + 0 * index, index, restart + 0 * index], axis=1)
            batch = Batch(limits, y, identity)
            progress = Progress.fresh(kernel.start(numbers, batch))._replace(done=fallen)
            progress, last = kernel.advance(numbers, batch, progress, 0, None)
            best = rows.examples(slice(None), progress.best)
            new = rows.examples(slice(None), last)
            if keeps_best or self.judged:
                new = choose(progress.found & (keeps_best or ~fools(new)), best, new)
            x = choose(fallen, x, new)
            if restart + 1 < restarts:
                fallen |= fools(x)
        return x


def mapped(function: Callable[..., tf.Tensor], size: int, dtype: Any, *arrays: tf.Tensor) -> Any:
    """Apply a function of exactly `size` samples to any number of them."""
    total = tf.shape(arrays[0])[0]
    rows = tf.reshape(tf.range(-(-total // size) * size) % tf.maximum(total, 1), (-1, size))

    def one(rows: tf.Tensor) -> tf.Tensor:
        return function(*(tf.gather(array, rows) for array in arrays))

    parts = tf.map_fn(one, rows, fn_output_signature=dtype, parallel_iterations=1)
    return tf.reshape(parts, (-1, *parts.shape[2:]))[:total]
