"""The pure part of the engine: start a batch, and advance it some steps."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.attacks.label_only import LabelOnly
from tfadv.classifier.features import FeatureModel
from tfadv.classifier.model import SearchModel
from tfadv.engine.gradients import gradients, usable
from tfadv.engine.problem import Problem
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten
from tfadv.threat.channel import received, repeated
from tfadv.threat.goal import pooled
from tfadv.threat.region import Region, RegionArrays
from tfadv.utils.arrays import ArrayOrTensor, module_of

Settings = dict[str, ArrayOrTensor]  # The values of an attack's dynamic fields.

_WORTH_FUSING = 2**17  # Values in a batch; fewer for a search of thousands of steps.
_CHANNEL = 2**40  # Sets its draws apart from an attack's own.


class Batch(NamedTuple):
    """What stays the same through a sample's search."""

    region: RegionArrays
    label: ArrayOrTensor
    identity: ArrayOrTensor  # (seed, sample number, restart)


class Progress(NamedTuple):
    """How far each sample's search has come."""

    state: State
    step: tf.Tensor
    done: tf.Tensor
    best: tf.Tensor  # The feasible perturbation to keep.
    score: tf.Tensor  # Its margin; for the smallest success, minus its norm.
    found: tf.Tensor  # Whether `best` fools the searched model by more than its rounding noise.
    noise: tf.Tensor  # That noise, which grows with the largest logit so far.
    zero_gradient: tf.Tensor  # Whether every gradient so far was zero.
    saw_nan: tf.Tensor

    @classmethod
    def fresh(cls, state: State) -> Self:
        delta = state["delta"]
        xp = module_of(delta)
        count = delta.shape[0]
        return cls(
            state=state,
            step=xp.zeros(count, np.int32),
            done=xp.zeros(count, bool),
            best=xp.zeros_like(delta),
            score=xp.full(count, -np.inf, np.float32),
            found=xp.zeros(count, bool),
            noise=xp.zeros(count, np.float32),
            zero_gradient=xp.ones(count, bool),
            saw_nan=xp.zeros(count, bool),
        )

    @property
    def promising(self) -> ArrayOrTensor:
        """Whether `best` is near enough to the boundary for the user's model to judge it."""
        return self.found | (self.score >= -self.noise)


class Kernel:
    """One attack's loop over one way of computing logits. It keeps none of the problem's data."""

    def __init__(
        self,
        problem: Problem,
        search: SearchModel,
        attack: Attack,
        early_stop: bool,
        compiles: bool = True,
    ):
        self.kept = search.kernels
        self.model = problem.model
        self.kind = problem.data.kind
        self.goal = problem.goal
        self.encoding = problem.encoding
        self.norm = problem.threat.norm
        self.book = problem.threat.book
        self.band = problem.threat.band
        self.channel = problem.threat.random_channel
        self.draws = problem.draws
        self.batch_size = search.batch_size // problem.draws
        self.search = search if compiles else dataclasses.replace(search, xla=False)
        self.attack = attack
        self.early_stop = early_stop

    def start(self, settings: Settings, batch: Batch) -> State:
        return self._attack_with(settings).init(self.task(batch))

    def advance(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        unfinished: tf.Tensor,
        most_steps: tf.Tensor | None,
    ) -> tuple[Progress, tf.Tensor]:
        """Take up to `most_steps`, until at most `unfinished` samples are not done.

        Also returns each sample's last perturbation, made feasible.
        """
        attack = self._attack_with(settings)
        task = self.task(batch)

        def step(progress: Progress) -> Progress:
            return self._step(attack, task, progress)

        if attack.is_one_step and most_steps is not None:
            progress = step(progress)  # Tracing a loop around it would take as long again.
        else:
            progress = self._loop(step, progress, unfinished, most_steps)
        # A minimum-norm attack may end outside the budget, and a user's own attack anywhere.
        last = task.region.project(progress.state["delta"])
        progress = progress._replace(best=task.region.project(progress.best))
        return progress, self._fused(task.region.repair, task)(last)

    def _loop(
        self,
        step: Callable[[Progress], Progress],
        progress: Progress,
        unfinished: tf.Tensor,
        most_steps: tf.Tensor | None,
    ) -> Progress:
        if not self.search.xla:  # Inlined into a loop, pooling loses its fast gradient.
            step = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
        (progress,) = tf.while_loop(
            lambda progress: tf.reduce_sum(tf.cast(~progress.done, tf.int32)) > unfinished,
            lambda progress: (step(progress),),
            (progress,),
            maximum_iterations=most_steps,
        )
        return progress

    def _step(self, attack: Attack, task: Task, old: Progress) -> Progress:
        region = task.region
        delta = self._fused(region.repair, task)(old.state["delta"])
        logits, objective, gradient, feature_gradient = self._query(attack, task, old, delta)

        def settle(
            old: Progress,
            delta: tf.Tensor,
            logits: tf.Tensor,
            objective: tf.Tensor | None,
            gradient: tf.Tensor | None,
            feature_gradient: tf.Tensor | None,
        ) -> Progress:
            zero_gradient = tf.zeros_like(old.zero_gradient)
            if gradient is not None:
                gradient = usable(gradient, old.state["delta"], region)
                zero_gradient = old.zero_gradient & tf.reduce_all(flatten(gradient) == 0, axis=1)
            new, fooled, noise = self._record(attack, task, old, delta, logits)
            if attack.distorts:  # These logits say nothing of the point itself.
                new = old
            feedback = Feedback(
                old.step, logits, objective, gradient, fooled, noise, feature_gradient
            )
            state, done = attack.update(old.state, feedback, task)
            state = {**state, "delta": region.onto_sums(state["delta"])}
            new = new._replace(
                state=state, step=old.step + 1, done=new.done | done, zero_gradient=zero_gradient
            )
            return _unless_done(old, new)

        new = self._fused(settle, task)(old, delta, logits, objective, gradient, feature_gradient)
        if attack.looks_ahead or (attack.distorts and task.early_stop):
            delta = self._fused(region.repair, task)(new.state["delta"])
            logits = self._logits(task, old, region.point(delta))
            new, fooled, _ = self._record(attack, task, new, delta, logits)
            new = _unless_done(old, new._replace(done=new.done | fooled))
        return new

    def _query(
        self, attack: Attack, task: Task, old: Progress, delta: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor | None, tf.Tensor | None]:
        """The logits, the objective, and its gradients by `delta` and by the hidden features."""
        state = old.state
        softness = attack.softness(state)
        weights = attack.feature_weights(state)
        model = None if weights is None else self._feature_model
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(delta)
            point = task.region.point(delta)
            if attack.distorts:
                view = self._fused(lambda x, state, step: attack.view(x, state, step, task), task)
                point = view(point, state, old.step)
            if model is None:
                logits = self._logits(task, old, point, softness)
            else:
                logits, features = model.with_features(point, softness)
            objective = attack.objective(logits, state, task)
            if model is not None:
                objective += tf.reduce_sum(flatten(weights * tf.cast(features, tf.float32)), axis=1)
        if model is None:
            gradient = None if objective is None else gradients(tape, objective, delta)
            return logits, objective, gradient, None
        gradient, hidden = tape.gradient(objective, (delta, features))
        hidden = tf.cast(hidden, tf.float32)
        return logits, objective, gradient, tf.where(tf.math.is_finite(hidden), hidden, 0.0)

    @property
    def _feature_model(self) -> FeatureModel | None:
        """The search model, if it shows features and nothing stands between them and a sample."""
        search = self.search
        is_direct = self.channel is None and search.for_active is None
        return search if is_direct and isinstance(search, FeatureModel) else None

    def _record(
        self, attack: Attack, task: Task, old: Progress, delta: tf.Tensor, logits: tf.Tensor
    ) -> tuple[Progress, tf.Tensor, tf.Tensor]:
        """Keep `delta` where it is the best so far. Also returns if it fools, and the noise."""
        margin = task.margin(logits)
        peak = tf.reduce_max(tf.where(tf.math.is_finite(logits), abs(logits), 0.0), axis=1)
        noise = self.search.relative_noise * peak + self.search.absolute_noise
        noise = tf.maximum(noise, old.noise)
        is_nan = tf.math.is_nan(margin)
        margin = tf.where(is_nan, -math.inf, margin)
        found = enough = fooled = margin > noise + attack.confidence
        score = margin
        if attack.minimises:
            magnitude = task.region.magnitude(delta)
            fits = magnitude <= task.region.budget
            found = fooled & fits
            score = tf.where(found, -magnitude, tf.where(fits, margin, -math.inf))
            enough = found & tf.math.is_finite(task.region.budget)
        better = tf.where(found == old.found, score > old.score, found)
        new = old._replace(
            done=old.done | enough if task.early_stop else old.done,
            best=choose(better, delta, old.best),
            score=tf.where(better, score, old.score),
            found=found | old.found,
            noise=noise,
            saw_nan=old.saw_nan | is_nan,
        )
        return new, fooled, noise

    def _logits(
        self, task: Task, old: Progress, point: tf.Tensor, softness: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Under a random channel, those of the mean probabilities over this step's draws."""
        if self.channel is None:
            return self._of_model(point, ~old.done, softness)
        origin = task.region.origin
        keys = random.mix(task.keys_at(old.step), _CHANNEL)
        versions = received(self.channel, origin, point - origin, keys, self.draws)
        softness = None if softness is None else repeated(softness, self.draws)
        return pooled(
            self._of_model(versions, repeated(~old.done, self.draws), softness), self.draws
        )

    def _direct_logits(self, point: tf.Tensor) -> tf.Tensor:
        """With no channel between. The searched model takes whole batches only."""
        return self.search.logits(repeated(point, self.draws))[:: self.draws]

    def _of_model(
        self, point: tf.Tensor, active: tf.Tensor, softness: tf.Tensor | None
    ) -> tf.Tensor:
        if self.search.for_active is not None:
            logits = self.search.for_active(point, softness, active)
        elif softness is None or self.search.softened is None:
            logits = self.search.logits(point)
        else:
            logits = self.search.softened(point, softness)
        return tf.ensure_shape(logits, (point.shape[0], self.model.class_count))

    def _fused[F: Callable[..., object]](self, function: F, task: Task) -> F:
        """Work on large batches is compiled even where the model is not, as it is elementwise."""
        values = task.region.origin.shape.num_elements()
        is_large = values * (32 if isinstance(self.attack, LabelOnly) else 1) >= _WORTH_FUSING
        is_brief = self.attack.is_one_step and not self.search.rewritten
        if self.search.xla or is_brief or not (is_large and self.search.fuse):
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def _attack_with(self, settings: Settings) -> Attack:
        return dataclasses.replace(self.attack, **settings) if settings else self.attack

    def task(self, batch: Batch) -> Task:
        return Task(
            region=Region(self.norm, batch.region, self.encoding, self.book, self.band),
            goal=self.goal,
            label=batch.label,
            keys=random.keys_of(batch.identity),
            restart=tf.cast(batch.identity[:, 2], tf.int32),
            early_stop=self.early_stop,
            logits=self.search.logits if self.channel is None else self._direct_logits,
            model=self.model,
            kind=self.kind,
            feature_shape=self._feature_model.feature_shape if self._feature_model else None,
        )


def dynamic_settings(attack: Attack) -> Settings:
    """The attack's dynamic fields that are set, as arrays."""
    if "__init__" in vars(type(attack)) and "__dataclass_fields__" not in vars(type(attack)):
        return {}  # With a constructor of its own, it cannot be made again from its fields.
    fields = {field.name for field in dataclasses.fields(attack) if field.init}
    return {
        name: np.asarray(value, np.int32 if name in ("steps", "queries") else np.float32)
        for name, value in vars(attack).items()
        if name in fields and name in attack.dynamic and value is not None
    }


def _unless_done(old: Progress, new: Progress) -> Progress:
    return tf.nest.map_structure(
        lambda was, now: was if was is now else choose(old.done, was, now), old, new
    )
