"""All that is done to one shard. It runs here or on a worker, and returns plain arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import radio
from tfadv.api.run import prepare
from tfadv.api.transfer import Target
from tfadv.attacks import PGD, Auto
from tfadv.classifier.classifier import Classifier, weights_hash
from tfadv.data import Dataset
from tfadv.diagnosis import Sign
from tfadv.encoding import Encoding
from tfadv.engine.runner import Runner, Shard
from tfadv.engine.sweep import at_budgets
from tfadv.errors import InputError
from tfadv.evaluation.budgets import noise_power
from tfadv.result import Result
from tfadv.threat.threat import Threat

Arrays = dict[str, NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Piece:
    """A shard's rows with their numbers, their threat at each budget, and which to measure."""

    data: Dataset
    index: NDArray[np.intp]
    threats: list[Threat]
    measured: NDArray[np.bool_]


@dataclasses.dataclass(frozen=True)
class Worker:
    """A run's models and settings. `sample` is a few rows to trace the models on."""

    classifier: Classifier
    others: tuple[Classifier, ...]
    sample: Dataset
    encoding: Encoding
    attacks: tuple[Any, ...]
    target: int | None
    seed: int
    size: int
    hashes: list[str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def job(self) -> Runner:
        job = prepare(self.classifier, self.sample, self.encoding, self.seed, None)
        # An example for other models is not finished when this one is fooled.
        return dataclasses.replace(job, size=self.size, early_stop=False if self.others else None)

    @functools.cached_property
    def targets(self) -> list[Target]:
        return [Target(other, self.sample, self.job.network.classes) for other in self.others]

    @functools.cached_property
    def own_hashes(self) -> list[str]:
        return [weights_hash(job.network) for job in (self.job, *(t.job for t in self.targets))]

    def __call__(self, piece: Piece, advance: Callable[[], None] = lambda: None) -> Arrays:
        """Arrays named "series/name", where a series is one attack at one budget."""
        if self.hashes not in (None, self.own_hashes):
            raise InputError(f"A worker has other weights under the name {self.classifier.source}.")
        x = piece.data.x[:]
        target = None if self.target is None else np.full(len(x), self.target)
        shard = self.job.shard(x, piece.data.y, piece.index, target)
        arrays = {f"clean/{k}": other.predict(x) for k, other in enumerate(self.targets)}
        for a, attack in enumerate(self.attacks):
            results = at_budgets(self.job, shard, attack, piece.threats)
            for b, (threat, result) in enumerate(zip(piece.threats, results, strict=True)):
                shard = dataclasses.replace(shard, clean=result.clean_prediction)
                own = {**result.verdicts().arrays(), "x": result.adversarial}
                own["seconds"] = np.array([result.seconds])
                for k, other in enumerate(self.targets):
                    own[f"transfer {k}"] = other.predict(result.adversarial)
                fell = result.attacked & result.success & piece.measured
                if radio.is_frames(x) and fell.any():
                    threat = threat.select(fell, len(x), x.ndim)
                    measures = self._radio(piece, fell, attack, shard[fell], threat, result[fell])
                    own |= {f"radio {name}": values for name, values in measures.items()}
                arrays |= {f"{a * len(piece.threats) + b}/{k}": v for k, v in own.items()}
                advance()
        return arrays

    def _radio(
        self, piece: Piece, fell: Any, attack: Any, shard: Shard, threat: Threat, result: Result
    ) -> Arrays:
        # An example that stopped at its first success is as frail as can be. Against a channel,
        # an attacker would spend the whole budget, as a single step does anyway.
        trusted = isinstance(attack, Auto) and not np.any(
            np.asarray(result.signs) & Sign.ZERO_GRADIENT
        )
        spender = PGD() if trusted and threat.norm != "l0" else attack
        spent = not self.job.stops_early(spender) and spender is attack
        job = dataclasses.replace(self.job, early_stop=getattr(spender, "steps", 1) == 1)
        strongest = result if spender.minimises or spent else job.attack(shard, spender, threat)
        noise = noise_power(piece.data, np.flatnonzero(fell), shard.x)
        kept = radio.survival(strongest, job.predict, noise, job.seed + int(piece.index[0]))
        return radio.measure(result) | {f"survives_{name}": rows for name, rows in kept.items()}
