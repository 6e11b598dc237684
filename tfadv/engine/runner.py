"""Attack a shard, and let the user's own model judge every example."""

import concurrent.futures
import dataclasses
import functools
import math
import numbers
import threading
import time

import numpy as np

from tfadv.attacks.base import Attack, Method
from tfadv.classifier.model import SearchModel
from tfadv.engine.compiled import CompiledKernel
from tfadv.engine.kernel import Batch, Kernel, dynamic_settings
from tfadv.engine.problem import Problem
from tfadv.engine.restarts import Outcome, search_with_restarts
from tfadv.engine.scheduler import run_to_end, take
from tfadv.engine.shard import Shard
from tfadv.errors import InputError
from tfadv.result import Flags, Labels, Result
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Features, Floats
from tfadv.utils.hardware import full_precision, thread_count


class Runner:
    """Runs attacks on a problem's shards.

    Args:
        problem: From `prepare`.
        seed: Random draws depend on this and on the sample's number alone.
        batch_size: The default suits the model and the machine.
        early_stop: Stop each sample at its first success. None leaves it to the attack.

    Attributes:
        fallbacks: Where a search took a slower way than usual, and why.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int = 0,
        batch_size: int | None = None,
        early_stop: bool | None = None,
    ):
        check_seed(seed)
        count = len(problem.index)
        if batch_size is None:
            batch_size = problem.model.batch_sizes.for_samples(math.ceil(count / thread_count()))
        elif batch_size < 1:
            raise InputError(f"Expected a batch size of at least 1, received {batch_size}.")
        else:  # No larger than the next power of two above the samples.
            batch_size = min(batch_size, 1 << (count - 1).bit_length())
        self.problem = problem
        self.seed = seed
        self.batch_size = batch_size
        self.early_stop = early_stop
        self.fallbacks: set[str] = set()

    def stops_early(self, attack: Method) -> bool:
        return not attack.transfers if self.early_stop is None else self.early_stop

    def predict(self, x: np.ndarray) -> Labels:
        features = self.problem.encoding.encode(x).astype(np.float32)
        return self.problem.model.labels(features, self.batch_size)

    def predicted(self, shard: Shard, clean: Labels | None = None) -> Shard:
        """The shard with its clean predictions, which also serve as labels where it has none."""
        if shard.clean_prediction is not None:
            return shard
        clean = self.predict(shard.x) if clean is None else clean
        if np.any(clean < 0):
            number = shard.index[clean < 0][0]
            raise InputError(f"The model returns NaN for the clean sample {number}.")
        y = clean if shard.y is None else shard.y
        return dataclasses.replace(shard, y=y, clean_prediction=clean)

    def unattacked(self, shard: Shard) -> Result:
        """The result in which each example is the clean sample."""
        shard = self.predicted(shard)
        assert shard.y is not None and shard.clean_prediction is not None
        return Result(
            original=shard.x,
            adversarial=shard.x.copy(),
            y=shard.y,
            target=shard.target,
            clean_prediction=shard.clean_prediction,
            prediction=shard.clean_prediction.copy(),
            success=self.problem.goal.reached(shard.clean_prediction, shard.label),
            distance=np.zeros(len(shard)),
            masked=np.zeros(len(shard), bool),
            steps=np.zeros(len(shard), np.int64),
        )

    @full_precision()
    def attack(
        self, shard: Shard, attack: Attack, budget: Floats, early_stop: bool | None = None
    ) -> Result:
        """One attack at each sample's `budget`."""
        early_stop = self.stops_early(attack) if early_stop is None else early_stop
        sizes = self.problem.model.batch_sizes
        each = math.ceil(len(shard) / thread_count())
        batch_size = sizes.for_remainder(self.batch_size, each, attack.steps)
        in_threads = functools.partial(self._in_threads, shard, attack, budget, early_stop)
        result = sizes.within_memory(batch_size, in_threads)
        if sizes.most < batch_size:
            self.fallbacks.add(f"Memory ran out, so batches were cut to {sizes.most:,} samples.")
        return result

    def _in_threads(
        self, shard: Shard, attack: Attack, budget: Floats, early_stop: bool, batch_size: int
    ) -> Result:
        """Split the shard over worker threads, and put their results back in order."""
        began = time.perf_counter()
        count = min(thread_count(), math.ceil(len(shard) / batch_size))
        shares = [slice(number, None, count) for number in range(count)]
        cancelled = threading.Event()

        def begin(share: slice) -> _Search:
            return _Search(self, shard[share], attack, budget[share], early_stop, cancelled)

        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            try:
                searches = pool.map(begin, shares)  # They judge their clean samples meanwhile.
                tuned = self.problem.model.tuned(batch_size, self.problem.classifier.bfloat16)
                results = list(pool.map(lambda search: search.run(tuned), searches))
            finally:
                cancelled.set()
        if tuned.fallback:
            self.fallbacks.add(
                "The search ran on the model itself and not on a faster, rewritten copy, since "
                f"{tuned.fallback}."
            )
        result = results[0].resized(len(shard))
        for share, own in zip(shares, results, strict=True):
            result.put(share, own)
        result.seconds = time.perf_counter() - began
        return result


def check_seed(seed: int) -> None:
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise InputError(f"Expected a seed from 0 to 2**63 - 1, received {seed!r}.")


class _Search:
    """One thread's samples, from the clean verdict to the last restart."""

    def __init__(
        self,
        runner: Runner,
        shard: Shard,
        attack: Attack,
        budget: Floats,
        early_stop: bool,
        cancelled: threading.Event,
    ):
        self.runner = runner
        self.problem = runner.problem
        self.attack = attack
        self.early_stop = early_stop
        self.cancelled = cancelled
        self.constraints = Constraints(shard.x, shard.threat, budget, self.problem.encoding)
        if shard.clean_prediction is None:
            clean = self.problem.model.labels(self.constraints.arrays.origin, runner.batch_size)
            shard = runner.predicted(shard, clean)
        self.shard = shard
        self.result = runner.unattacked(shard)
        self.saw_gradient = np.zeros(len(shard), bool)

    def run(self, tuned: SearchModel) -> Result:
        result = self.result
        searches = [functools.partial(self._search, tuned)]
        if tuned.rewritten or tuned.xla:
            searches.append(functools.partial(self._search_again, tuned.batch_size))
        search_with_restarts(self.attack, self.early_stop, result.success, searches, self._judge)
        # A sample with nothing to change has no gradient to hide.
        zero_gradient = (result.steps > 0) & ~self.saw_gradient & self.constraints.can_change()
        result.masked = (result.masked | zero_gradient) & ~result.success
        return result

    def _search(self, search: SearchModel, restart: int, which: Flags) -> Outcome:
        index = np.flatnonzero(which)
        identity = np.broadcast_arrays(self.runner.seed, self.shard.index[index], restart)
        batch = Batch(
            region=take(self.constraints.arrays, index),
            label=self.shard.label[index].astype(np.int32),
            identity=np.stack(identity, axis=1),
        )
        kernel = CompiledKernel.of(
            Kernel(self.problem, search, self.attack, self.early_stop), batch
        )
        progress, last = run_to_end(kernel, dynamic_settings(self.attack), batch, self.cancelled)
        if kernel.fallback:
            self.runner.fallbacks.add(
                f"The loop of {self.attack.name} ran in graph mode, since XLA rejected it: "
                f"{kernel.fallback}."
            )
        self.result.steps[index] += progress.step
        self.saw_gradient[index] |= ~progress.zero_gradient
        arrays = last, progress.best, progress.found, np.isfinite(progress.score)
        return Outcome(*(_spread(array, which) for array in arrays))

    def _search_again(self, batch_size: int, restart: int, which: Flags) -> Outcome:
        self.runner.fallbacks.add(
            "Some examples fooled the search but not the model as they would be saved, so those "
            "samples were attacked again on the model itself."
        )
        return self._search(self.problem.model.exact(batch_size), restart, which)

    def _judge(self, which: Flags, deltas: Features, keep_failures: bool) -> Flags:
        """Record the user's model's verdict on the examples, exactly as they will be saved."""
        result = self.result
        if not len(index := np.flatnonzero(which)):
            return result.success
        examples = self.constraints.examples(index, deltas[index])
        features = self.problem.encoding.encode(examples)
        prediction = self.problem.model.labels(features.astype(np.float32), self.runner.batch_size)
        success = self.problem.goal.reached(prediction, self.shard.label[index])
        distance = self.constraints.distance(index, features)
        is_nan = prediction < 0  # That is no verdict, so the sample stays as it was.
        result.masked[index] |= is_nan
        keep = ~is_nan & (success | keep_failures)
        keep &= self.constraints.valid(index, examples, distance)
        result.adversarial[index[keep]] = examples[keep]
        result.prediction[index[keep]] = prediction[keep]
        result.success[index[keep]] = success[keep]
        result.distance[index[keep]] = distance[keep]
        return result.success


def _spread(array: np.ndarray, which: Flags) -> np.ndarray:
    """An entry for every sample, from one for each of `which`."""
    if len(array) == len(which):
        return array
    spread = np.zeros((len(which), *array.shape[1:]), array.dtype)
    spread[which] = array
    return spread
