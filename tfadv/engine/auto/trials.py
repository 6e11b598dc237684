"""Run trials: searches of which a sample may have several at once, each with its own settings."""

import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Attack, State, Task
from tfadv.attacks.climb import Climb
from tfadv.classifier.model import Access, SearchModel
from tfadv.engine.judge import Judge
from tfadv.engine.kernel import Kernel, Progress
from tfadv.engine.proofs.prover import Prover
from tfadv.engine.runner import Runner
from tfadv.engine.scheduler import run_to_end, take
from tfadv.engine.shard import Shard
from tfadv.result import Flags, Index
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features, Floats
from tfadv.utils.hardware import thread_count

ModelAt = Callable[[int], SearchModel]  # For each batch size.
# From some trials' task and their positions among all the trials, to their first state.
Start = Callable[[Task, slice], State]

_FEW_STEPS = 500
_NOISE_WINDOWS = 2**16
_VALUES_AT_ONCE = 2**20  # For each thread.


class Ends(NamedTuple):
    """How each trial ended."""

    best: Features  # The nearest success, or else the perturbation of the highest margin.
    margin: Features  # That margin; infinite for a success.
    noise: Features
    zero_gradient: Flags
    saw_nan: Flags
    state: dict[str, np.ndarray]


class Trials:
    """Runs trials on a shard whose clean predictions are known, and judges what they find.

    Attributes:
        climb: The one gradient search, so that only one loop is compiled for it.
        result: Each sample's nearest example so far.
        region: The samples' limits. Each trial has a budget of its own.
        prover: Proves samples, if the problem allows that and it is wanted.
        unconfirmed: The samples for which a search was fooled, but not the judge.
    """

    def __init__(self, runner: Runner, shard: Shard, limit: Floats, batch_size: int):
        self.runner = runner
        self.problem = runner.problem
        self.shard = shard
        self.batch_size = batch_size
        self.constraints = Constraints(shard.x, shard.threat, limit, self.problem.encoding)
        self.region = self.constraints.arrays
        self.result = runner.unattacked(shard)
        self.result.found_by = np.full(len(shard), "", "U16")
        self.judge = Judge(self.problem, shard, self.constraints, self.result, runner.batch_size)
        self.climb = Climb(seeks=bool(np.isinf(limit).any()) and shard.threat.norm != "l0")
        self.prover: Prover | None = None
        self.unconfirmed = np.zeros(len(shard), bool)
        self.nearest_delta = np.zeros_like(self.region.origin)
        rng = np.random.default_rng(runner.seed)
        self._noise = rng.standard_normal(self.width + _NOISE_WINDOWS, np.float32)

    @property
    def width(self) -> int:
        """The values in a sample."""
        return math.prod(self.region.origin.shape[1:])

    def noise(self, task: Task) -> tf.Tensor:
        """Normal noise for each trial. A window of one long draw costs far less than a new one."""
        windows = np.lib.stride_tricks.sliding_window_view(self._noise, self.width)
        noise = windows[task.keys.numpy() % _NOISE_WINDOWS]
        return task.region.movable(tf.constant(noise.reshape(task.region.origin.shape)))

    def repaired(self, index: Index, budget: Floats, delta: Features) -> Features:
        """What a search shows the model in place of each `delta`."""
        if self.region.integer is None:
            return delta
        region = self.constraints.region(index, budget, self.region)
        return np.asarray(region.repair(tf.constant(delta)))

    def run(
        self,
        attack: Attack,
        model_at: ModelAt,
        index: Index,
        budget: Floats,
        draw: Index | int,
        start: Start,
        *,
        steps: int,
        name: str | None = None,
        rounded: bool = True,
    ) -> Ends:
        """One trial for each entry of `index`, which must not be empty.

        Args:
            attack: What they all run.
            model_at: What they search on.
            index: The samples, by their places in the shard.
            budget: Each trial's.
            draw: What sets a trial's randomness apart from the sample's other trials.
            start: Makes the first states.
            steps: The most that a trial takes.
            name: What a success is credited to. Without one, nothing is judged.
            rounded: Whether integer values keep to whole steps.
        """
        eps = self.constraints.in_float32(budget, len(index))
        draws = np.broadcast_to(draw, len(index))
        cancelled = threading.Event()
        building = threading.Lock()
        compiles = steps > _FEW_STEPS or not self.runner.is_short

        def kernel_at(size: int) -> Kernel:
            with building:
                return Kernel(self.problem, model_at(size), attack, True, compiles)

        def some(batch_size: int, part: slice) -> Progress:
            region = take(self.region, index[part])._replace(eps=eps[part])
            if not rounded and region.integer is not None:
                region = region._replace(integer=np.zeros_like(region.integer))
            batch = self.runner.batch(self.shard, region, index[part], draws[part])
            state = start(kernel_at(batch_size).task(_as_tensors(batch)), part)
            loop = self.runner.loop(kernel_at, batch_size, batch, cancelled)
            state = tf.nest.map_structure(np.array, state)
            return run_to_end(loop, batch, state, steps, keep_state=True)[0]

        def everything(batch_size: int) -> Progress:
            with concurrent.futures.ThreadPoolExecutor(thread_count()) as pool:
                try:
                    each = functools.partial(some, batch_size)
                    parts = list(pool.map(each, self._parts(len(index), batch_size)))
                finally:
                    cancelled.set()
            return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)

        progress = self.runner.within_memory(self.batch_size, everything)
        np.add.at(self.result.steps, index, progress.step)
        if name is not None:
            self._judge(index, progress, name, attack.needs is Access.LABELS)
        margin = np.where(progress.found, np.inf, progress.score)
        flags = progress.zero_gradient, progress.saw_nan
        return Ends(progress.best, margin, progress.noise, *flags, progress.state)

    def _parts(self, count: int, batch_size: int) -> list[slice]:
        """Even shares for the threads, each of a size that fits in memory."""
        widest = max(self.width, self.problem.model.class_count)
        most = max(_VALUES_AT_ONCE // widest, batch_size)
        threads = min(thread_count(), math.ceil(count / batch_size))
        size = math.ceil(count / (threads * math.ceil(count / (threads * most))))
        return [slice(first, first + size) for first in range(0, count, size)]

    def _judge(self, index: Index, progress: Progress, name: str, is_frail: bool) -> None:
        """Judge each sample's most promising trial."""
        result = self.result
        assert result.found_by is not None
        chosen = best_of_each(index, progress.score, progress.found)
        chosen = chosen[progress.promising[chosen]]
        samples = index[chosen]
        before = result.nearest[samples]
        success = self.judge(samples, progress.best[chosen])
        if is_frail:
            self.judge.a_little_farther(samples[~success], progress.best[chosen[~success]])
        self.unconfirmed[samples] |= progress.found[chosen] & ~success
        nearer = result.nearest[samples] < before
        result.found_by[samples[nearer]] = name
        self.nearest_delta[samples[nearer]] = progress.best[chosen[nearer]]


def _as_tensors[T](structure: T) -> T:
    return tf.nest.map_structure(lambda a: a if a is None else tf.constant(a), structure)


def best_of_each(index: Index, *keys: np.ndarray) -> Index:
    """For each sample in `index`, the position of its highest key. Later keys count for more."""
    order = np.lexsort((*keys, index))
    return order[np.diff(index[order], append=-1) != 0]


def chosen(part: slice, settings: dict[str, Any]) -> dict[str, Any]:
    """Some trials' settings, from those for all or for each."""
    return {name: value[part] if np.ndim(value) else value for name, value in settings.items()}
