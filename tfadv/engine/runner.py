"""Attack a shard, and let the user's own model judge every example."""

import concurrent.futures
import dataclasses
import functools
import math
import numbers
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfadv import radio
from tfadv.attacks.base import Attack, Method
from tfadv.classifier.failures import failures_of_the_model
from tfadv.classifier.model import Access, SearchModel
from tfadv.engine.channel_judge import ChannelJudge
from tfadv.engine.compiled import CompiledKernel, Phase
from tfadv.engine.judge import Judge, verdicts
from tfadv.engine.kernel import Batch, Kernel, dynamic_settings
from tfadv.engine.problem import Problem
from tfadv.engine.restarts import Outcome, search_with_restarts
from tfadv.engine.scheduler import Loop, first_states, run_to_end, take
from tfadv.engine.shard import Shard
from tfadv.errors import InputError, NoGradient
from tfadv.result import Flags, Index, Labels, Result, Sign, has_no_class
from tfadv.threat.constraints import Constraints
from tfadv.threat.region import RegionArrays
from tfadv.utils.arrays import Features, Floats
from tfadv.utils.hardware import full_precision, thread_count


class Runner:
    """Runs attacks on a problem's shards.

    Args:
        problem: From `prepare`.
        seed: Random draws depend on this and on the sample's number alone.
        batch_size: The default suits the model and the machine.
        early_stop: Stop each sample at its first success. None leaves it to the attack.
        has_other_attacks: If so, one that needs a gradient and gets none leaves its samples
            untested. Otherwise that is an error.

    Attributes:
        is_short: Whether all the samples together are too few to repay compiling Auto's loops.
        fallbacks: Where a search took a slower way than usual, and why.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int = 0,
        batch_size: int | None = None,
        early_stop: bool | None = None,
        has_other_attacks: bool = False,
    ):
        check_seed(seed)
        count = len(problem.index)
        if batch_size is None:
            share = math.ceil(count / thread_count()) * problem.draws
            batch_size = max(problem.model.batch_sizes.for_samples(share) // problem.draws, 1)
        elif batch_size < 1:
            raise InputError(f"Expected a batch size of at least 1, received {batch_size}.")
        else:  # No larger than the next power of two above the samples.
            batch_size = min(batch_size, 1 << (count - 1).bit_length())
        self.problem = problem
        self.sample_count = count
        self.seed = seed
        self.is_short = problem.model.batch_sizes.is_short(count)
        self.batch_size = batch_size
        self.early_stop = early_stop
        self.has_other_attacks = has_other_attacks
        self.fallbacks: set[str] = set()

    def check_access(self, attack: Method, needs: Access | None = None) -> None:
        """Refuse an attack that needs more than a model outside TensorFlow gives."""
        model = self.problem.model
        needs = attack.needs if needs is None else needs
        if model.is_opaque and needs > (access := model.access(self.batch_size)):
            choices = (
                "auto, rays or cgba" if access is Access.LABELS else "auto, square, rays or cgba"
            )
            raise InputError(
                f"{type(attack).__name__} needs {needs.name.lower()}, but the model runs "
                f"outside TensorFlow and gives only {access.name.lower()}. Use {choices}, or give "
                "a Keras twin as --surrogate."
            )

    def without_random_channel(self) -> Runner:
        """For the same problem with only the channel's band."""
        threat = self.problem.threat
        channel = threat.band and radio.Channel(band=threat.band)
        threat = dataclasses.replace(threat, channel=channel)
        return self.for_problem(dataclasses.replace(self.problem, threat=threat))

    def for_problem(self, problem: Problem) -> Runner:
        """For the same samples under a narrower threat."""
        batch_size = self.batch_size if problem.draws == self.problem.draws else None
        runner = Runner(problem, self.seed, batch_size, self.early_stop, self.has_other_attacks)
        runner.fallbacks = self.fallbacks
        return runner

    def judge(self, shard: Shard, constraints: Constraints, result: Result) -> Judge:
        if self.problem.threat.random_channel:
            return ChannelJudge(
                self.problem, shard, constraints, result, self.batch_size, self.seed
            )
        return Judge(self.problem, shard, constraints, result, self.batch_size)

    def stops_early(self, attack: Method) -> bool:
        if self.problem.threat.random_channel:  # The first success would be a lucky draw.
            return False
        return not attack.transfers if self.early_stop is None else self.early_stop

    def predict(self, x: np.ndarray) -> Labels:
        features = self.problem.encoding.encode(x)
        return verdicts(self.problem.model, features, self.batch_size)[0]

    def predicted(self, shard: Shard, clean: Labels | None = None) -> Shard:
        """The shard with its clean predictions, which also serve as labels where it has none."""
        if shard.clean_prediction is not None:
            return shard
        clean = self.predict(shard.x) if clean is None else clean
        if np.any(clean < 0):
            number = shard.index[has_no_class(clean)][0]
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
            proved=np.zeros(len(shard), bool),
            signs=np.zeros(len(shard), np.uint16),
            steps=np.zeros(len(shard), np.int64),
            weight=shard.weight,
            evades=self.problem.benign is not None,
        )

    @full_precision()
    def attack(
        self, shard: Shard, attack: Attack, budget: Floats, early_stop: bool | None = None
    ) -> Result:
        """One attack at each sample's `budget`. The result of a random channel has its draws."""
        early_stop = self.stops_early(attack) if early_stop is None else early_stop
        in_threads = functools.partial(self._in_threads, shard, attack, budget, early_stop)
        return self.within_memory(self.batch_size, in_threads)

    def within_memory[T](self, batch_size: int, job: Callable[[int], T]) -> T:
        """`job(batch_size)`, or with a smaller one if memory runs out."""
        sizes = self.problem.model.batch_sizes
        with failures_of_the_model():
            outcome = sizes.within_memory(batch_size, job)
        if sizes.most < batch_size:
            self.fallbacks.add(f"Memory ran out, so batches were cut to {sizes.most:,} samples.")
        return outcome

    def tuned(self, batch_size: int) -> SearchModel:
        """For a kernel of so many samples."""
        return self.problem.searched(self.tuned_for, batch_size)

    def tuned_for(self, count: int) -> SearchModel:
        """For so many points at once."""
        tuned = self.problem.model.tuned(count, self.problem.classifier.bfloat16)
        if tuned.fallback:
            self.fallbacks.add(
                "The search ran on the model itself and not on a faster, rewritten copy, since "
                f"{tuned.fallback}."
            )
        return tuned

    def exact(self, batch_size: int) -> SearchModel:
        """For the samples whose examples the judge did not confirm."""
        self.fallbacks.add(
            "Some examples fooled the search but not the model as they would be saved, so those "
            "samples were attacked again on the model itself."
        )
        return self.problem.model.exact(batch_size)

    def batch(self, shard: Shard, region: RegionArrays, index: Index, restart: ArrayLike) -> Batch:
        """The samples `index` of a shard, whose `region` is already theirs alone."""
        label = shard.label[index].astype(np.int32)
        return Batch(region, label, self.identity(shard, index, restart))

    def identity(self, shard: Shard, index: Index, restart: ArrayLike) -> np.ndarray:
        """What keys these samples' random draws."""
        return np.stack(np.broadcast_arrays(self.seed, shard.index[index], restart), axis=1)

    def loop(
        self,
        kernel_at: Callable[[int], Kernel],
        batch_size: int,
        like: Batch,
        cancelled: threading.Event,
    ) -> Loop:
        """The loop of an attack's kernel at each batch size, on samples `like` these."""

        @functools.cache
        def at_size(size: int) -> Callable[..., Any]:
            kernel = kernel_at(size)
            compiled = CompiledKernel.of(kernel, like)
            settings = dynamic_settings(kernel.attack)

            def call(phase: Phase, *arguments: object) -> Any:
                outputs = compiled(phase, settings, *arguments)
                if compiled.fallback:
                    self.fallbacks.add(
                        f"The loop of {kernel.attack.name} ran in graph mode, since XLA rejected "
                        f"it: {compiled.fallback}."
                    )
                return outputs

            return call

        return Loop(at_size, batch_size, self.problem.model.batch_sizes, cancelled)

    def _searched_by(self, attack: Attack) -> Callable[[int], SearchModel]:
        """The model for each batch size: the tuned copy, unless the job would end before that."""
        problem = self.problem
        steps = self.sample_count * problem.draws * attack.restarts
        repays = problem.classifier.bfloat16 or problem.model.batch_sizes.repays_tuning(steps)
        if repays or not attack.is_one_step:
            return self.tuned
        return functools.partial(problem.searched, problem.model.exact)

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
                model_at = self._searched_by(attack)
                model = model_at(batch_size)
                results = list(pool.map(lambda search: search.run(model_at, model), searches))
            finally:
                cancelled.set()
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
            clean, _ = verdicts(self.problem.model, self.constraints.features, runner.batch_size)
            shard = runner.predicted(shard, clean)
        self.shard = shard
        self.result = runner.unattacked(shard)
        self.judge = runner.judge(shard, self.constraints, self.result)
        self.saw_gradient = np.zeros(len(shard), bool)

    def run(self, model_at: Callable[[int], SearchModel], model: SearchModel) -> Result:
        result = self.result
        draws = self.problem.draws
        may_differ = (model.rewritten or model.xla) and draws == 1
        models = [model_at] + [self.runner.exact] * may_differ
        batch_size = model.batch_size // draws
        searches = [functools.partial(self._search, each, batch_size) for each in models]
        tried = np.zeros(len(result), bool)
        try:
            search_with_restarts(
                self.attack, self.early_stop, result.success, searches, self._judge
            )
        except NoGradient:
            if not self.runner.has_other_attacks:
                raise
            tried = ~result.success
        # A sample with nothing to change has no gradient to hide.
        tried = (tried | (result.steps > 0)) & self.constraints.can_change()
        result.signs[tried & ~self.saw_gradient] |= Sign.ZERO_GRADIENT.value
        self.judge.finish()
        result.masked = (result.signs != 0) & ~result.success
        return result

    def _search(
        self, model_at: Callable[[int], SearchModel], batch_size: int, restart: int, which: Flags
    ) -> Outcome:
        def kernel_at(size: int) -> Kernel:
            return Kernel(self.problem, model_at(size), self.attack, self.early_stop)

        index = np.flatnonzero(which)
        batch = self.runner.batch(self.shard, take(self.constraints.arrays, index), index, restart)
        loop = self.runner.loop(kernel_at, batch_size, batch, self.cancelled)
        progress, last = run_to_end(loop, batch, first_states(loop, batch), self.attack.steps)
        self.result.steps[index] += progress.step
        self.saw_gradient[index] |= ~progress.zero_gradient
        if self.attack.needs is Access.GRADIENTS:  # NaN stops a gradient, but not a random search.
            self.result.signs[index[progress.saw_nan]] |= Sign.NAN.value
        promising = progress.promising & (not self.attack.minimises)
        return Outcome(
            *(_spread(a, which) for a in (last, progress.best, progress.found, promising))
        )

    def _judge(self, which: Flags, deltas: Features, keep_failures: bool) -> Flags:
        index = np.flatnonzero(which)
        self.judge(index, deltas[index], keep_failures)
        is_frail = self.attack.needs is Access.LABELS or self.problem.threat.random_channel
        if self.attack.minimises and is_frail:
            self.judge.a_little_farther(index, deltas[index])
        return self.result.success


def _spread(array: np.ndarray, which: Flags) -> np.ndarray:
    """An entry for every sample, from one for each of `which`."""
    if len(array) == len(which):
        return array
    spread = np.zeros((len(which), *array.shape[1:]), array.dtype)
    spread[which] = array
    return spread
