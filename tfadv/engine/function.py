"""An attack as one TensorFlow function, for training and export. It has no scheduler."""

import dataclasses

import tensorflow as tf
from numpy.typing import DTypeLike

from tfadv import radio
from tfadv.attacks.base import Attack, Method
from tfadv.classifier.classifier import Classifier
from tfadv.classifier.model import SearchModel
from tfadv.classifier.stand_in import made_up_data
from tfadv.data.dataset import Shape
from tfadv.engine.categories import worst_categories
from tfadv.engine.kernel import Batch, Kernel, Progress
from tfadv.engine.prepare import prepare
from tfadv.engine.problem import Problem
from tfadv.engine.restarts import Outcome, search_with_restarts
from tfadv.errors import InputError
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten, map_batches
from tfadv.threat.channel import received
from tfadv.threat.constraints import Constraints
from tfadv.threat.threat import Threat, checked_threat

_ROUNDING = 1 - 2.0**-22  # Keeps a product of two float32 numbers under the exact one.


def prepare_for_any_samples(
    classifier: Classifier,
    data: object,
    threat: Threat | None,
    shape: Shape | None,
    dtype: DTypeLike = "float32",
) -> Problem:
    """`prepare` for samples that come later, which `data` stands for. It may be None."""
    stand_in = data
    threat = None if threat is None else checked_threat(threat)
    if data is None:
        stand_in = made_up_data(classifier, shape, dtype, threat.bounds if threat else None)
    problem = prepare(classifier, stand_in, threat, per_sample=False)
    if threat and data is None and problem.budgets.unit == "scale":
        raise InputError(
            "The model does not scale its columns, so a budget is in their standard deviations; "
            "give the table (--data), or the threat a scale."
        )
    return problem


class AttackFunction:
    """From (x, y, seed) to adversarial x, inside a traced function, for any number of samples.

    With `judged`, it keeps what `tfadv.run` keeps. Without, every sample takes every step, and
    comes back as the model receives it: after one draw of any channel. Categories change first,
    each to its worst. Where the goal is to evade a detector, benign samples stay as they are.
    """

    def __init__(self, problem: Problem, search: SearchModel, attack: Method, judged: bool = True):
        if not isinstance(attack, Attack):
            raise InputError(f"{type(attack).__name__} is a suite; choose one attack, such as pgd.")
        attack.check_threat(problem.threat.norm, problem.budgets.are_finite)
        self.problem = problem
        self.attack = attack
        self.judged = judged
        # One draw of a channel says little about the others.
        early_stop = judged and not attack.transfers and not problem.threat.random_channel
        search = dataclasses.replace(search, xla=False, fuse=False)
        self.kernel = Kernel(problem, search, attack, early_stop)

    def __call__(
        self,
        x: tf.Tensor,
        y: tf.Tensor,
        seed: tf.Tensor,
        snr: tf.Tensor | None = None,
        share: tf.Tensor | float = 1.0,
    ) -> tf.Tensor:
        """A budget in PNR needs each frame's `snr` in dB. `share` multiplies the budget."""
        problem = self.problem
        benign = problem.benign
        if snr is None and problem.budgets.unit == "pnr":
            raise InputError(
                "A budget in PNR needs each frame's SNR, and only frames come here; give it as PSR."
            )

        def attack(x: tf.Tensor, y: tf.Tensor, index: tf.Tensor, *snr: tf.Tensor) -> tf.Tensor:
            factor = share * self._reference_amplitude(x, *snr)
            y = tf.cast(y, tf.int32)
            label = y if benign is None else tf.fill(y.shape, benign)
            start = worst_categories(problem, problem.traced.logits, x, label)
            examples = self._batch(start, label, index, tf.cast(seed, tf.int64), factor)
            return examples if benign is None else choose(y == benign, x, examples)

        index = tf.range(tf.shape(x, tf.int64)[0])
        tensors = (x, y, index) if snr is None else (x, y, index, snr)
        return map_batches(attack, self.kernel.batch_size, x.dtype, *tensors)

    @property
    def _budget(self) -> float:
        """If it is in dB, for a reference power of 1."""
        problem = self.problem
        level = problem.budgets.levels[0]
        if not problem.budgets.in_decibels:
            return level
        return float(radio.budget(problem.data.x[:1], level, 1.0, problem.threat.norm))

    def _reference_amplitude(self, x: tf.Tensor, snr: tf.Tensor | None = None) -> tf.Tensor | float:
        """The root of the power that each frame's budget in dB is measured against; or else 1."""
        budgets = self.problem.budgets
        if not budgets.in_decibels:
            return 1.0
        power = 2 * tf.reduce_mean(flatten(self.problem.encoding.values(x)) ** 2, axis=1)
        if budgets.unit == "pnr":
            power /= 1 + 10 ** (tf.cast(snr, tf.float64) / 10)
        return tf.cast(tf.sqrt(power) * _ROUNDING, tf.float32)

    def _batch(
        self,
        x: tf.Tensor,
        y: tf.Tensor,
        index: tf.Tensor,
        seed: tf.Tensor,
        factor: tf.Tensor | float,
    ) -> tf.Tensor:
        problem = self.problem
        kernel = self.kernel
        constraints = Constraints(x, problem.threat, self._budget, problem.encoding)
        region = tf.nest.map_structure(
            lambda array: array if array is None else tf.convert_to_tensor(array),
            constraints.arrays,
        )
        region = region._replace(eps=region.eps * factor)

        def fools(examples: tf.Tensor) -> tf.Tensor:
            features = tf.cast(problem.encoding.encode(examples), tf.float32)
            return problem.goal.reached(problem.traced.labels_in_graph(features), y)

        examples = x
        success = fools(x)  # TensorFlow prunes the verdicts that nothing reads.

        def identity(restart: int) -> tf.Tensor:
            return tf.stack([seed + 0 * index, index, restart + 0 * index], 1)

        def search(restart: int, which: tf.Tensor) -> Outcome:
            batch = Batch(region, y, identity(restart))
            progress = Progress.fresh(kernel.start({}, batch))._replace(done=~which)
            progress, last = kernel.advance({}, batch, progress, 0, None)
            promising = progress.promising if self.judged and not self.attack.minimises else None
            return Outcome(last, progress.best, progress.found, promising)

        def judge(which: tf.Tensor, deltas: tf.Tensor, keep_failures: bool) -> tf.Tensor:
            nonlocal examples, success
            new = constraints.examples(slice(None), deltas)
            fooled = fools(new)
            keep = which if keep_failures else which & fooled
            examples = choose(keep, new, examples)
            success = tf.where(keep, fooled, success)
            return success

        search_with_restarts(self.attack, kernel.early_stop, success, [search], judge)
        if self.judged or not problem.threat.random_channel:
            return examples
        return self._received(x, examples, random.keys_of(identity(self.attack.restarts)))

    def _received(self, x: tf.Tensor, examples: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        encoding = self.problem.encoding
        channel = self.problem.threat.random_channel
        assert channel is not None
        origin, sent = (tf.cast(encoding.encode(each), tf.float32) for each in (x, examples))
        features = received(channel, origin, sent - origin, keys)
        return encoding.samples(encoding.unscale(tf.cast(features, tf.float64)), x)
