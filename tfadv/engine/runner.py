"""Attack samples, and let the user's own model judge every example."""

import concurrent.futures
import dataclasses
import os
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.attacks.base import Attack, Method
from tfadv.classifier.traced import SearchModel, TracedModel, full_precision, on_gpu
from tfadv.encoding import Encoding
from tfadv.engine.kernel import Batch, Kernel, Mode, settings
from tfadv.engine.scheduler import search, take
from tfadv.errors import InputError
from tfadv.result import Result
from tfadv.threat.constraints import Constraints
from tfadv.threat.threat import Threat

Index = NDArray[np.intp]


def lanes() -> int:
    """How many batches run at once. On a CPU, one a core beats one batch split over them all."""
    if on_gpu():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("TFADV_LANES", min(cores or 1, 8)))


def check_pairing(attack: Method, threat: Threat) -> None:
    if threat.norm not in attack.norms:
        name = type(attack).__name__
        norms = " or ".join(attack.norms)
        raise InputError(f"{name} works under {norms}, but the norm is {threat.norm}.")
    if threat.eps is None and not attack.minimises:
        raise InputError(f"{type(attack).__name__} needs a budget: Threat({threat.norm!r}, eps).")


@dataclasses.dataclass(frozen=True)
class Shard:
    """Samples that are in memory together. `index` numbers them, and keys their randomness."""

    x: NDArray[Any]
    y: NDArray[np.int64]
    index: NDArray[np.int64]
    target: NDArray[np.int64] | None = None
    clean: NDArray[np.int64] | None = None  # The model's predictions, where already known.

    def check(self, clean: NDArray[np.int64]) -> None:
        if np.any(clean < 0):
            raise InputError(f"The model returns NaN for the clean row {self.index[clean < 0][0]}.")

    def __getitem__(self, rows: Any) -> "Shard":
        known = {name: array[rows] for name, array in vars(self).items() if array is not None}
        return Shard(**known)


@dataclasses.dataclass(frozen=True)
class Runner:
    """A model and the settings that hold for every shard, attack and budget of a run."""

    network: TracedModel
    encoding: Encoding
    size: int
    seed: int = 0
    early_stop: bool | None = None  # None leaves it to the attack.
    bfloat16: bool = False

    def stops_early(self, attack: Method) -> bool:
        return not attack.transfers if self.early_stop is None else self.early_stop

    def predict(self, x: NDArray[Any]) -> NDArray[np.int64]:
        return self.network.predict(self.encoding.encode(x).astype(np.float32), self.size)

    def shard(self, x: NDArray[Any], y: Any, index: Index, target: Any) -> Shard:
        """Samples with no labels are judged against the model's own predictions."""
        clean = self.predict(x) if y is None else None
        return Shard(x, y if clean is None else clean, index, target, clean)

    @full_precision()
    def attack(self, shard: Shard, attack: Attack, threat: Threat) -> Result:
        check_pairing(attack, threat)
        rows = -(-len(shard.x) // lanes())
        steps = getattr(attack, "steps", 1)
        return self.network.fitted(
            self.network.smaller(self.size, rows, steps),
            lambda size: dataclasses.replace(self, size=size)._deal(shard, attack, threat),
        )

    def _deal(self, shard: Shard, attack: Attack, threat: Threat) -> Result:
        """Deal the shard's samples out to the lanes, and put their results back in order."""
        began = time.perf_counter()
        total = len(shard.x)
        count = min(lanes(), -(-total // self.size))
        hands = [slice(lane, None, count) for lane in range(count)]
        cancelled = threading.Event()

        def lane(hand: slice) -> _Lane:
            own = threat.select(hand, total, shard.x.ndim)
            return _Lane(self, shard[hand], attack, own, cancelled)

        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            try:
                ready = pool.map(lane, hands)  # They judge their clean samples meanwhile.
                logits = self.network.tuned(self.size, self.bfloat16)
                first, *others = pool.map(lambda lane: lane.run(logits), ready)
            finally:
                cancelled.set()
        result = first.resized(total)
        for hand, part in zip(hands, (first, *others), strict=True):
            result.put(hand, part)
        return dataclasses.replace(result, seconds=time.perf_counter() - began)


class _Lane:
    """One thread's samples, from the clean verdict to the last restart."""

    def __init__(
        self, job: Runner, shard: Shard, attack: Attack, threat: Threat, cancelled: threading.Event
    ):
        self.job = job
        self.shard = shard
        self.attack = attack
        self.cancelled = cancelled
        self.rows = Constraints(shard.x, threat, job.encoding)
        targeted = shard.target is not None
        early_stop = job.stops_early(attack)
        self.mode = Mode(threat.norm, targeted, early_stop, job.encoding, threat.rules)
        clean = shard.clean
        if clean is None:
            clean = job.network.predict(self.rows.limits.origin, job.size)
        shard.check(clean)
        self.result = Result.unattacked(shard.x, shard.y, shard.target, clean)

    def run(self, logits: SearchModel) -> Result:
        result = self.result
        skip_wrong = self.mode.early_stop or self.attack.minimises
        todo = np.flatnonzero(~result.success) if skip_wrong else np.arange(len(result))
        zero_gradient = np.zeros(len(result), bool)
        zero_gradient[todo] = True
        for restart in range(getattr(self.attack, "restarts", 1)):
            rejected = self._try(todo, restart, logits, zero_gradient)
            if logits is not (plain := self.job.network.plain(logits.size)):
                self._try(rejected, restart, plain, zero_gradient)
            todo = todo[~result.success[todo]]
        limits = self.rows.limits
        if limits.low is not None:  # A sample with nothing to change has no gradient to hide.
            zero_gradient &= (limits.low < limits.high).reshape(len(result), -1).any(axis=1)
        result.masked[:] = (result.masked | zero_gradient) & ~result.success
        return result

    def _try(
        self, todo: Index, restart: int, logits: SearchModel, zero_gradient: NDArray[np.bool_]
    ) -> Index:
        """Search, and judge. Returns the samples that fooled `logits` but not the user's model."""
        if not len(todo):
            return todo
        shard = self.shard
        result = self.result
        label = (shard.y if shard.target is None else shard.target)[todo].astype(np.int32)
        identity = np.stack(np.broadcast_arrays(self.job.seed, shard.index[todo], restart), axis=1)
        batch = Batch(take(self.rows.limits, todo), label, identity)
        kernel = Kernel.of(self.job.network, logits, self.attack, self.mode, batch)
        progress, delta = search(kernel, settings(self.attack), batch, self.cancelled)
        result.steps[todo] += progress.step
        zero_gradient[todo] &= progress.zero_gradient

        best_first = progress.found & (self.mode.early_stop or self.attack.minimises)
        delta[best_first] = progress.best[best_first]
        self._judge(todo, delta, keep_failures=True)
        again = ~result.success[todo] & ~best_first & np.isfinite(progress.score)
        self._judge(todo[again], progress.best[again], keep_failures=False)
        return todo[progress.found & ~result.success[todo]]

    def _judge(self, which: Index, delta: NDArray[np.float32], *, keep_failures: bool) -> None:
        """Record the user's model's verdict on the examples, exactly as they will be saved."""
        if not len(which):
            return
        result = self.result
        job = self.job
        examples = self.rows.examples(which, delta)
        features = job.encoding.encode(examples)
        prediction = job.network.predict(features.astype(np.float32), job.size)
        success = result.fooled(prediction, which)
        result.masked[which] |= (
            prediction < 0
        )  # A NaN is no verdict, so the sample stays as it was.
        distance = self.rows.distance(which, features)
        keep = (prediction >= 0) & (success | keep_failures)
        keep &= self.rows.valid(which, examples, distance)
        result.adversarial[which[keep]] = examples[keep]
        result.prediction[which[keep]] = prediction[keep]
        result.success[which[keep]] = success[keep]
        result.distance[which[keep]] = distance[keep]
