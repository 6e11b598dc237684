"""`AdversarialTraining` on a prepared problem, with the loss and the optimiser of a plan."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfadv.api.training import (
    AdversarialTraining,
    Inputs,
    live_attack,
    steps_per_execution,
    with_live_weights,
)
from tfadv.data.dataset import Shape
from tfadv.engine.problem import Problem
from tfadv.graph import tuning, xla
from tfadv.hardening.average import MovingAverage
from tfadv.hardening.optimiser import optimiser
from tfadv.hardening.plan import Plan
from tfadv.hardening.small_layers import restated
from tfadv.ops.batch import in_batches
from tfadv.result import Index
from tfadv.utils.hardware import on_gpu

_WORTH_COMPILING = 500  # Steps.


class Trainer(AdversarialTraining):
    """Its outputs are the model's true logits, whatever its head and its threshold."""

    def __init__(self, problem: Problem, plan: Plan):
        super().__init__(
            problem.classifier,
            threat=problem.threat,
            attack=plan.attack,
            ramp=plan.ramp,
            seed=plan.seed,
        )
        self.plan = plan
        self._is_training = False  # For the model's next call alone.
        self._encoding = problem.encoding
        replicas = self.distribute_strategy.num_replicas_in_sync
        self._is_restated = replicas == 1 and not on_gpu() and _suits_xla(problem, plan)
        live = with_live_weights(problem, self._forward)
        batch_size = -(-plan.batch_size // replicas)
        self._left_clean = int(plan.clean_share * batch_size)
        self._craft = live_attack(live, plan.attack, batch_size - self._left_clean)
        self._validating = live_attack(live, plan.validation_attack, plan.batch_size)
        self._clean_and_attacked = tf.function(self._both_logits, autograph=False)
        at_once = steps_per_execution(self.distribute_strategy)
        compiles = self._is_restated or "auto"
        self.compile(optimiser(plan), steps_per_execution=at_once, jit_compile=compiles)
        self.optimizer.build(self.trainable_variables)
        self.average = MovingAverage(self.model.weights if plan.average else [], plan.steps)
        weights = set(map(id, self.model.weights))
        seeds = [variable for variable in self.model.variables if id(variable) not in weights]
        for number, variable in enumerate(seeds):  # Those of dropout, which no file holds.
            variable.assign([np.random.default_rng([plan.seed, number]).integers(2**31), 0])

    @property
    def changing_variables(self) -> list[keras.Variable]:
        """All that the next step depends on."""
        return [*self.model.variables, *self.optimizer.variables, *self.average.means]

    def take_steps(self, batches: tf.data.Dataset, on_step: Callable[[int], None]) -> float:
        """Train on each batch, and return the mean loss."""
        callback = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: on_step(int(self.optimizer.iterations.numpy()))
        )
        fit = functools.partial(
            keras.Model.fit, self, callbacks=[callback], shuffle=False, verbose=0
        )
        try:
            history = fit(batches)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if "XLA" not in error.message:
                raise
            self.jit_compile = False  # It rejects the attack or the loss, before any step.
            self.train_function = None
            history = fit(batches)
        return float(history.history["loss"][0])

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        logs = super().train_step(data)
        self.average.update()
        return logs

    def call(self, x: Inputs, training: bool = False) -> tf.Tensor:
        self._is_training = training
        return self._prepared.problem.traced.logits(self._features(x))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """Madry et al. (2018), or TRADES (Zhang et al. 2019); with the model's own penalties."""
        logits = y_pred
        if self._prepared.problem.model.multi_label:  # Each label is a choice of two.
            logits = tf.stack([tf.zeros_like(logits), logits], axis=-1)
        logs = tf.nn.log_softmax(logits)
        truth = tf.one_hot(tf.cast(y, tf.int32), logits.shape[-1])
        if self.plan.beta is None:
            terms = -truth * logs
        else:
            clean, attacked = tf.split(logs, 2)
            terms = -truth * clean + self.plan.beta * tf.exp(clean) * (clean - attacked)
        losses = tf.reduce_sum(terms, axis=list(range(1, len(terms.shape))))
        mean = tf.reduce_mean(losses if sample_weight is None else losses * sample_weight)
        return (mean + sum(self.losses)) / self.distribute_strategy.num_replicas_in_sync

    def logits_on(self, problem: Problem, index: Index) -> tuple[np.ndarray, np.ndarray]:
        """The present model's on these samples: clean, and under the validation attack."""
        data = problem.data
        assert data.y is not None
        arrays = [data.x[index], data.y[index]]
        arrays += [data.snr[index]] if data.snr is not None else []
        both = in_batches(self._clean_and_attacked, self.plan.batch_size, *arrays)
        return both[:, 0], both[:, 1]

    def _forward(self, features: tf.Tensor) -> tf.Tensor:
        training = self._is_training
        self._is_training = False  # At once, since another device's attack may be traced next.
        inputs = self._encoding.layout(features)
        with restated(self.model) if self._is_restated else contextlib.nullcontext():
            return self.classifier.forward(inputs, self._encoding, training)

    def _both_logits(self, x: tf.Tensor, y: tf.Tensor, snr: tf.Tensor | None = None) -> tf.Tensor:
        inputs = x if snr is None else (x, snr)
        examples = self._examples(self._validating, inputs, y, tf.constant(0, tf.int64))
        return tf.stack([self.call(x), self.call(examples)], axis=1)

    def _inputs_to_train_on(self, x: Inputs, y: tf.Tensor) -> tf.Tensor:
        """Some samples as they are, and then the examples: of the others, or for TRADES of all."""
        clean = self._samples(x)
        if self.plan.beta is not None:
            return tf.concat([clean, super()._inputs_to_train_on(x, y)], axis=0)
        others = tf.nest.map_structure(lambda batch: batch[self._left_clean :], (x, y))
        return tf.concat([clean[: self._left_clean], super()._inputs_to_train_on(*others)], axis=0)

    def _share_of_budget(self, step: tf.Tensor) -> tf.Tensor | float:
        return getattr(self.attack, "reach", 1.0) * super()._share_of_budget(step)

    def _needs_data(self, shape: Shape | None) -> bool:
        return True


def _suits_xla(problem: Problem, plan: Plan) -> bool:
    """Whether a CPU runs the restated model faster compiled, for long enough to repay that."""
    if plan.steps < _WORTH_COMPILING or problem.threat.channel:
        return False
    traced = problem.traced
    with restated(problem.classifier.model):
        graph = tuning.trace(traced.forward, (None, *traced.shape)).graph
    return xla.suits_loop(graph)
