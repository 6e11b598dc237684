"""The pure part of the engine: start a batch, and advance it some steps."""

import contextlib
import copy
import dataclasses
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.classifier.traced import SearchModel, TracedModel
from tfadv.encoding import Encoding
from tfadv.errors import MASKED, NoGradient, explained
from tfadv.ops import random
from tfadv.rules import Rules
from tfadv.threat.constraints import RegionArrays
from tfadv.threat.region import Region, choose, flatten
from tfadv.threat.threat import Norm
from tfadv.utils.arrays import module_of

_KERNELS_KEPT = 32
_TRACING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Mode:
    """All that a traced loop depends on, beside the model and the attack."""

    norm: Norm
    targeted: bool
    early_stop: bool
    encoding: Encoding
    rules: Rules | None = None


class Batch(NamedTuple):
    """What stays the same through a sample's search."""

    limits: RegionArrays
    label: Any
    identity: Any  # (seed, sample, restart)


class Progress(NamedTuple):
    """How far each sample's search has come."""

    state: State
    step: Any
    done: Any
    best: Any  # The repaired perturbation to keep, where `score` is finite.
    score: Any
    found: Any  # Whether `best` fools the searched model by more than its rounding noise.
    peak: Any  # The largest logit seen, which scales that noise.
    zero_gradient: Any  # Whether every gradient so far was zero.

    @classmethod
    def fresh(cls, state: State) -> "Progress":
        xp = module_of(state["delta"])
        delta = state["delta"]
        rows = delta.shape[0]
        return cls(
            state=state,
            step=xp.zeros(rows, np.int32),
            done=xp.zeros(rows, bool),
            best=xp.zeros_like(delta),
            score=xp.full(rows, -np.inf, np.float32),
            found=xp.zeros(rows, bool),
            peak=xp.zeros(rows, np.float32),
            zero_gradient=xp.ones(rows, bool),
        )


class Kernel:
    """One attack's compiled loop over one way of computing logits."""

    def __init__(self, network: TracedModel, logits: SearchModel, attack: Attack, mode: Mode):
        self.network = network
        self.logits = logits
        self.attack = attack
        self.mode = mode
        self._traced: dict[tuple[str, bool], Any] = {}

    @classmethod
    def of(
        cls, network: TracedModel, logits: SearchModel, attack: Attack, mode: Mode, batch: Batch
    ) -> Any:
        """The kernel for this job, reused if an earlier one differed only in numbers."""
        blank = _with(attack, dict.fromkeys(settings(attack), 1))
        key = blank, mode, tuple(limit is None for limit in batch.limits)
        with _TRACING:
            kernel = logits.kernels.pop(key, None) or cls(network, logits, attack, mode)
            logits.kernels[key] = kernel
            if len(logits.kernels) > _KERNELS_KEPT:
                del logits.kernels[next(iter(logits.kernels))]
        return kernel

    def __call__(self, method: str, *arguments: Any) -> Any:
        """Run `start` or `advance` on NumPy arrays."""
        logits = self.logits
        try:
            return self._run(method, arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not logits.fuse:
                raise
            # XLA may have rejected an operation of the model, or of a user's own attack.
            self.logits = dataclasses.replace(logits, xla=False, fuse=False)
            return self._run(method, arguments)

    def _run(self, method: str, arguments: Any) -> Any:
        flat = [tf.constant(a) for a in tf.nest.flatten(arguments) if a is not None]
        with _TRACING:
            if (key := (method, self.logits.fuse)) not in self._traced:
                self._traced[key] = self._trace(method, arguments, flat)
        untouched = method == "start" or not self.logits.rewritten
        with self.network.guard if untouched else contextlib.nullcontext():
            return tf.nest.map_structure(lambda t: t.numpy(), self._traced[key](*flat))

    def _trace(self, method: str, like: Any, flat: list[tf.Tensor]) -> Any:
        def call(*tensors: tf.Tensor) -> Any:
            rest = iter(tensors)
            arguments = tf.nest.map_structure(lambda a: a if a is None else next(rest), like)
            return getattr(self, method)(*arguments)

        # A start may call the untouched model, which XLA can run very slowly on a CPU.
        xla = self.logits.xla and method != "start"
        return tf.function(call, jit_compile=xla, autograph=False).get_concrete_function(*flat)

    def start(self, numbers: dict[str, tf.Tensor], batch: Batch) -> State:
        return _with(self.attack, numbers).init(self._task(batch))

    def advance(
        self,
        numbers: dict[str, tf.Tensor],
        batch: Batch,
        progress: Progress,
        live: Any,
        most: Any,
    ) -> tuple[Progress, tf.Tensor]:
        """Take up to `most` steps, until at most `live` samples are unfinished.

        Also returns each sample's repaired point.
        """
        attack = _with(self.attack, numbers)
        task = self._task(batch)
        step: Any = lambda progress: self._step(attack, task, progress)  # noqa: E731
        if not self.logits.xla:  # Inlined into a loop, pooling loses its fast gradient.
            step = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
        (progress,) = tf.while_loop(
            lambda progress: tf.reduce_sum(tf.cast(~progress.done, tf.int32)) > live,
            lambda progress: (step(progress),),
            (progress,),
            maximum_iterations=most,
        )
        last = progress.state["delta"]
        last = task.region.project(last) if attack.minimises else last
        return progress, self._fused(task.region.repair)(last)

    def _fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Work on large samples is compiled even where the model is not, since it is elementwise."""
        large = self.network.probe[0].size * self.logits.size >= 2**17
        if self.logits.xla or not (large and self.logits.fuse):
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def _step(self, attack: Attack, task: Task, old: Progress) -> Progress:
        region = task.region
        delta = self._fused(region.repair)(old.state["delta"])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(delta)
            point = region.point(delta)
            if attack.distorts:
                point = self._fused(lambda x, step: attack.view(x, step, task))(point, old.step)
            logits = self._logits(point)
            objective = attack.objective(logits, old.state, task)
        gradient = None if objective is None else _gradient(tape, objective, delta)

        def settle(old: Progress, delta: Any, logits: Any, objective: Any, gradient: Any) -> Any:
            zero_gradient = tf.zeros_like(old.zero_gradient)
            if gradient is not None:
                gradient = _usable(gradient, region)
                zero_gradient = old.zero_gradient & tf.reduce_all(flatten(gradient) == 0, axis=1)
            new, fooled, noise = self._record(attack, task, old, delta, logits)
            if attack.distorts:  # These logits say nothing of the point itself.
                new = old
            seen = Feedback(old.step, logits, objective, gradient, fooled, noise)
            state, done = attack.update(old.state, seen, task)
            new = new._replace(
                state=state, step=old.step + 1, done=new.done | done, zero_gradient=zero_gradient
            )
            return _unless_done(old, new)

        new = self._fused(settle)(old, delta, logits, objective, gradient)
        if attack.looks_ahead or (attack.distorts and task.early_stop):
            delta = self._fused(region.repair)(new.state["delta"])
            logits = self._logits(region.point(delta))
            new, fooled, _ = self._record(attack, task, new, delta, logits)
            new = _unless_done(old, new._replace(done=new.done | fooled))
        return new

    def _logits(self, point: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(self.logits.function(point), (point.shape[0], self.network.classes))

    def _record(
        self, attack: Attack, task: Task, old: Progress, delta: tf.Tensor, logits: tf.Tensor
    ) -> tuple[Progress, tf.Tensor, tf.Tensor]:
        """Keep `delta` where it is the best so far. Also returns if it fools, and the noise."""
        margin = task.margin(logits)
        eps = task.region.budget
        peak = tf.maximum(old.peak, tf.reduce_max(abs(logits), axis=1))
        noise = self.logits.noise * peak + 1e-6 * self.network.squashed
        fooled = margin > noise + getattr(attack, "confidence", 0.0)
        if attack.minimises:
            size = task.region.magnitude(delta)
            found = fooled & (size <= eps)
            score = tf.where(found, -size, -math.inf)
            enough = found & tf.math.is_finite(eps)
        else:
            # A point within the noise of the boundary is kept for the user's model to judge.
            found = fooled
            enough = fooled
            score = tf.where(margin >= -noise, margin, -math.inf)
        new = old._replace(
            done=old.done | enough if task.early_stop else old.done,
            best=choose(score > old.score, delta, old.best),
            score=tf.maximum(score, old.score),
            found=found | old.found,
            peak=peak,
        )
        return new, fooled, noise

    def _task(self, batch: Batch) -> Task:
        seed, row, restart = tf.unstack(batch.identity, axis=1)
        keys = random.mix(random.mix(random.mix(tf.cast(seed, tf.uint64), 0), row), restart)
        mode = self.mode
        region = Region(
            mode.norm, batch.limits, mode.encoding, mode.rules.book if mode.rules else None
        )
        return Task(
            region,
            batch.label,
            mode.targeted,
            keys,
            tf.cast(restart, tf.int32),
            mode.early_stop,
            self.logits.function,
            self.network,
        )


def settings(attack: Attack) -> dict[str, Any]:
    """The attack's dynamic fields that are set."""
    values = {name: getattr(attack, name, None) for name in attack.dynamic}
    return {
        name: np.asarray(value, np.int32 if name == "steps" else np.float32)
        for name, value in values.items()
        if value is not None
    }


def _with(attack: Attack, fields: dict[str, Any]) -> Attack:
    """A copy with other fields, which skips the checks that expect plain numbers."""
    attack = copy.copy(attack)
    vars(attack).update(fields)
    return attack


def _unless_done(old: Progress, new: Progress) -> Progress:
    return tf.nest.map_structure(
        lambda was, now: was if was is now else choose(old.done, was, now), old, new
    )


def _usable(gradient: tf.Tensor, region: Region) -> tf.Tensor:
    """One or k gradients a sample, with 0 where they are NaN or the sample may not change."""
    if len(gradient.shape) > len(region.shape) + 1:
        return tf.stack([_usable(each, region) for each in tf.unstack(gradient, axis=1)], axis=1)
    return region.movable(tf.where(tf.math.is_nan(gradient), 0.0, gradient))


def _gradient(tape: tf.GradientTape, objective: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    """The gradient of each sample's objective; for k objectives, k backward passes of one forward."""

    def backward(weights: tf.Tensor) -> tf.Tensor:
        with explained("Gradients are masked, as the model has none", kind=NoGradient):
            gradient = tape.gradient(objective, delta, tf.broadcast_to(weights, objective.shape))
        if gradient is None:
            raise NoGradient(MASKED)
        return tf.ensure_shape(tf.convert_to_tensor(gradient), delta.shape)

    if len(objective.shape) == 1:
        return backward(tf.constant(1.0))
    if objective.shape[1] == 1:
        return backward(tf.constant(1.0))[:, None]
    each = tf.map_fn(backward, tf.eye(objective.shape[1]), parallel_iterations=1)
    return tf.transpose(each, [1, 0, *range(2, len(each.shape))])
