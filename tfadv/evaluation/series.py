"""One attack at one budget: gather its shards, save its examples and sum it up."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import metrics, radio
from tfadv.data import Dataset, write_images, write_table
from tfadv.evaluation.budgets import Budgets
from tfadv.evaluation.store import Store
from tfadv.evaluation.worker import Arrays
from tfadv.result import Verdicts
from tfadv.storage.folder import ExampleFile


@dataclasses.dataclass(frozen=True)
class Context:
    """What every series of a run shares. `targets` names the models that examples transfer to."""

    data: Dataset
    shards: list[NDArray[np.intp]]
    plan: Budgets
    store: Store
    folder: Path | None
    benign: int | None
    targets: list[str]

    @property
    def rows(self) -> NDArray[np.intp]:
        return np.concatenate(self.shards)

    def gathered(self, series: object) -> Arrays:
        return _joined([self.store.get(n, series) for n in range(len(self.shards))])


@dataclasses.dataclass(frozen=True)
class Entry:
    number: int
    attack: Any
    eps: float
    name: str  # The stem of its files.

    @classmethod
    def all_of(cls, attacks: Sequence[Any], plan: Budgets) -> Iterator["Entry"]:
        uses = collections.Counter[str]()
        unit = plan.unit if plan.unit in ("psr", "pnr") else ""
        for number, (attack, eps) in enumerate((a, e) for a in attacks for e in plan.budgets):
            stem = f"{attack.name}-{plan.threat.norm}-{unit}{eps:g}"
            uses[stem] += 1
            yield cls(number, attack, eps, stem if uses[stem] == 1 else f"{stem}-{uses[stem]}")

    def finish(self, context: Context) -> tuple[Verdicts, dict[str, Any]]:
        """All rows' verdicts, and their entry in `results.json`."""
        arrays = context.gathered(self.number) if context.folder is None else self._save(context)
        result = _verdicts(arrays)
        entry = self._entry(context, result)
        if measures := {k.removeprefix("radio "): v for k, v in arrays.items() if "radio " in k}:
            entry["radio"] = {"frames": len(measures["ssim"]), **radio.summarise(measures)}
        if context.targets:
            clean = context.gathered("clean")
            entry["transfer"] = [
                _transfer(name, result, clean[str(k)], arrays[f"transfer {k}"])
                for k, name in enumerate(context.targets)
            ]
        return result, entry

    def _save(self, context: Context) -> Arrays:
        """Write the examples a shard at a time. Returns the other arrays."""
        assert context.folder is not None
        data = context.data
        rows = context.rows
        parts = list[Arrays]()
        path = context.folder / "examples" / f"{self.name}.npz"
        with contextlib.closing(ExampleFile(path, len(rows))) as file:
            for number, own in enumerate(context.shards):
                parts.append(context.store.get(number, self.number))
                file.append(x := parts[-1].pop("x"))
                if data.columns is not None:
                    suffix = ".arff" if data.source.lower().endswith(".arff") else ".csv"
                    table = dataclasses.replace(data.take(own), x=x)
                    write_table(path.with_suffix(suffix), table, append=bool(number))
                if data.files is not None:
                    write_images(path.with_suffix(""), data.files[own], x)
            arrays = _joined(parts)
            snr = None if data.snr is None else data.snr[rows]
            rate = None if snr is None else data.samples_per_symbol
            about = {"row": rows, "classes": data.classes, "snr": snr, "samples_per_symbol": rate}
            file.finish({**_verdicts(arrays).arrays(), **about})
        return arrays

    def _entry(self, context: Context, result: Verdicts) -> dict[str, Any]:
        data = context.data
        fell = result.attacked & result.success
        by_class = metrics.by_group(result, result.y)
        entry = {
            "attack": self.attack.name,
            "norm": context.plan.threat.norm,
            "eps": self.eps,
            "robust_accuracy": result.robust_accuracy,
            "robust_accuracy_interval": metrics.interval(result.robust),
            "balanced_robust_accuracy": metrics.balanced_accuracy(result.y, result.robust),
            "success_rate": result.success_rate,
            "median_distance": metrics.median(result.distance[fell]),
            "masked_rows": result.masked.sum(),
            "seconds": result.seconds,
            "seconds_per_row": result.seconds / len(result),
            "settings": dataclasses.asdict(self.attack),
            "examples": context.folder and f"examples/{self.name}.npz",
            "by_class": {data.classes[k] if data.classes else k: v for k, v in by_class.items()},
        }
        if data.snr is not None:
            by_snr = metrics.by_group(result, data.snr[context.rows])
            entry["by_snr"] = {f"{k:g}": v for k, v in by_snr.items()}
        if context.benign is not None:
            entry["taken_for_benign"] = metrics.evasion(result, context.benign)
        if result.found_by is not None:
            entry["found_by"] = collections.Counter(result.found_by[fell].tolist())
        return entry


def _joined(parts: list[Arrays]) -> Arrays:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def _verdicts(arrays: Arrays) -> Verdicts:
    fields: dict[str, Any] = {f.name: arrays.get(f.name) for f in dataclasses.fields(Verdicts)}
    fields["seconds"] = float(arrays["seconds"].sum())
    return Verdicts(**fields)


def _transfer(name: str, source: Verdicts, clean: Any, prediction: Any) -> dict[str, Any]:
    result = source.judged(clean, prediction)
    return {
        "target": name,
        "clean_accuracy": result.clean_accuracy,
        "robust_accuracy": result.robust_accuracy,
        "success_rate": result.success_rate,
        "success_rate_interval": metrics.interval(result.success[result.attacked]),
    }
