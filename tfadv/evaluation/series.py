"""One attack at one budget: gather its shards' results, save its examples and sum it up."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import metrics, radio
from tfadv.attacks import Attack
from tfadv.data import Dataset, select, write_table
from tfadv.engine.job import Job, Shard
from tfadv.evaluation.budgets import Plan, noise_power
from tfadv.folder import ExampleFile
from tfadv.result import Result, Verdicts
from tfadv.threat import Threat

# SSIM and the simulated channel cost more than the attack, so they use a sample of the frames.
_MEASURED_FRAMES = 128


@dataclasses.dataclass(frozen=True)
class Context:
    """What every series of a run shares."""

    job: Job
    data: Dataset
    rows: NDArray[np.intp]
    plan: Plan
    folder: Path | None
    benign: int | None

    @functools.cached_property
    def measured_rows(self) -> NDArray[np.intp]:
        return select(self.data, self.rows, limit=_MEASURED_FRAMES, seed=self.job.seed)


class Series:
    def __init__(self, context: Context, attack: Attack, eps: float, name: str):
        self.context, self.attack, self.eps = context, attack, eps
        self.parts: list[Verdicts] = []
        self.measures: list[dict[str, NDArray[Any]]] = []
        self.path = context.folder and context.folder / "examples" / f"{name}.npz"
        self.file = self.path and ExampleFile(self.path, len(context.rows))

    def add(self, shard: Shard, threat: Threat, result: Result) -> None:
        data, rows = self.context.data, shard.index
        if self.path and self.file:
            self.file.append(result.adversarial)
            if data.columns is not None:
                suffix = ".arff" if data.source.lower().endswith(".arff") else ".csv"
                table = dataclasses.replace(data.take(rows), x=result.adversarial)
                write_table(self.path.with_suffix(suffix), table, append=bool(self.parts))
        self.parts.append(result.verdicts())
        if not radio.is_frames(result.original):
            return
        fell = result.attacked & result.success & np.isin(rows, self.context.measured_rows)
        if fell.any():
            threat = threat.select(fell, len(rows), shard.x.ndim)
            self.measures.append(self._radio(shard[fell], threat, result[fell]))

    def _radio(self, shard: Shard, threat: Threat, result: Result) -> dict[str, NDArray[Any]]:
        # An example that stopped at its first success is as frail as can be. Against a channel,
        # an attacker would spend the whole budget, as a single step does anyway.
        job = dataclasses.replace(
            self.context.job, early_stop=getattr(self.attack, "steps", 1) == 1
        )
        strongest = result if self.attack.minimises else job.attack(shard, self.attack, threat)
        noise = noise_power(self.context.data, shard.index, shard.x)
        kept = radio.survival(strongest, job.predict, noise, job.seed + len(self.parts))
        return radio.measure(result) | {f"survives_{name}": rows for name, rows in kept.items()}

    def close(self) -> None:
        if self.file:
            self.file.close()

    def finish(self) -> tuple[Verdicts, dict[str, Any]]:
        """All rows' verdicts, and their entry in `results.json`."""
        data, rows, plan = self.context.data, self.context.rows, self.context.plan
        result = Verdicts.concatenate(self.parts)
        snr = None if data.snr is None else data.snr[rows]
        if self.file:
            rate = None if snr is None else data.samples_per_symbol
            about = {"row": rows, "classes": data.classes, "snr": snr, "samples_per_symbol": rate}
            self.file.finish({**result.arrays(), **about})
        by_class = metrics.by_group(result, result.y)
        entry = {
            "attack": self.attack.name,
            "norm": plan.threat.norm,
            "eps": self.eps,
            "robust_accuracy": result.robust_accuracy,
            "robust_accuracy_interval": metrics.interval(result.robust),
            "balanced_robust_accuracy": metrics.balanced_accuracy(result.y, result.robust),
            "success_rate": result.success_rate,
            "median_distance": metrics.median(result.distance[result.attacked & result.success]),
            "masked_rows": result.masked.sum(),
            "seconds": result.seconds,
            "seconds_per_row": result.seconds / len(result),
            "settings": dataclasses.asdict(self.attack),
            "examples": self.path and f"examples/{self.path.name}",
            "by_class": {data.classes[k] if data.classes else k: v for k, v in by_class.items()},
        }
        if snr is not None:
            entry["by_snr"] = {f"{k:g}": v for k, v in metrics.by_group(result, snr).items()}
        if self.context.benign is not None:
            entry["taken_for_benign"] = metrics.evasion(result, self.context.benign)
        if self.measures:
            joined = {n: np.concatenate([m[n] for m in self.measures]) for n in self.measures[0]}
            entry["radio"] = {"frames": len(joined["ssim"]), **radio.summarise(joined)}
        return result, entry
