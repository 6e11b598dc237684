"""An attack as one TensorFlow function, for training and export. It has no scheduler."""

import dataclasses

import tensorflow as tf
from numpy.typing import DTypeLike

from tfadv.attacks.base import Attack, Method
from tfadv.classifier.classifier import Classifier
from tfadv.classifier.model import SearchModel
from tfadv.classifier.stand_in import made_up_data
from tfadv.data.dataset import Shape
from tfadv.engine.kernel import Batch, Kernel, Progress
from tfadv.engine.prepare import prepare
from tfadv.engine.problem import Problem
from tfadv.engine.restarts import Outcome, search_with_restarts
from tfadv.errors import InputError
from tfadv.ops.batch import choose, map_batches
from tfadv.threat.constraints import Constraints
from tfadv.threat.threat import Threat, checked_threat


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

    With `judged`, it keeps what `tfadv.run` keeps. Without, every sample takes every step.
    """

    def __init__(self, problem: Problem, search: SearchModel, attack: Method, judged: bool = True):
        if not isinstance(attack, Attack):
            raise InputError(f"{type(attack).__name__} is a suite; choose one attack, such as pgd.")
        attack.check_threat(problem.threat.norm, problem.budgets.are_finite)
        self.problem = problem
        self.attack = attack
        self.judged = judged
        early_stop = judged and not attack.transfers
        search = dataclasses.replace(search, xla=False, fuse=False)
        self.kernel = Kernel(problem, search, attack, early_stop)

    def __call__(self, x: tf.Tensor, y: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def attack(x: tf.Tensor, y: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
            return self._batch(x, tf.cast(y, tf.int32), index, tf.cast(seed, tf.int64))

        index = tf.range(tf.shape(x, tf.int64)[0])
        return map_batches(attack, self.kernel.search.batch_size, x.dtype, x, y, index)

    def _batch(self, x: tf.Tensor, y: tf.Tensor, index: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        problem = self.problem
        kernel = self.kernel
        constraints = Constraints(x, problem.threat, problem.budgets.levels[0], problem.encoding)
        region = tf.nest.map_structure(
            lambda array: array if array is None else tf.convert_to_tensor(array),
            constraints.arrays,
        )

        def fools(examples: tf.Tensor) -> tf.Tensor:
            features = tf.cast(problem.encoding.encode(examples), tf.float32)
            return problem.goal.reached(problem.traced.labels_in_graph(features), y)

        examples = x
        success = fools(x)  # TensorFlow prunes the verdicts that nothing reads.

        def search(restart: int, which: tf.Tensor) -> Outcome:
            batch = Batch(region, y, tf.stack([seed + 0 * index, index, restart + 0 * index], 1))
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
        return examples
