"""All that is done to one shard. It runs here or on a Dask worker, and returns plain arrays."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfadv import radio
from tfadv.api.transfer import TransferTarget
from tfadv.attacks import Method
from tfadv.engine.problem import Problem
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.engine.sweep import at_budgets
from tfadv.errors import InputError
from tfadv.evaluation import radio_measures
from tfadv.evaluation.distortions import Distortions
from tfadv.evaluation.usual_values import UsualValues
from tfadv.result import Index, Result
from tfadv.storage.checkpoints import Arrays
from tfadv.utils.hardware import device_name, unused_gpu


@dataclasses.dataclass(frozen=True)
class Worker:
    """A run's attacks and models.

    Attributes:
        runner: Runs them on the source model.
        attacks: Each is tried at every budget.
        targets: The models that examples transfer to.
        doubts: Why the figures for those may mislead.
        measured: The numbers of the radio frames whose examples are measured.
        band: For radio, the threat's band or else the signal's.
        distortions: What is tried on images beside the attacks.
        usual: For a table, what its columns hold.
        expected: On another machine, the fingerprints that the models must have.
    """

    runner: Runner
    attacks: tuple[Method, ...]
    targets: tuple[TransferTarget, ...]
    doubts: tuple[str, ...]
    measured: Index
    band: radio.Band | None
    distortions: Distortions
    usual: UsualValues | None
    expected: list[str] | None = None

    @property
    def problem(self) -> Problem:
        return self.runner.problem

    @property
    def entries(self) -> list[tuple[Method, float]]:
        """Each attack at each budget, in the order of the results."""
        return [(attack, eps) for attack in self.attacks for eps in self.problem.budgets.levels]

    def fingerprints(self) -> list[str]:
        problems = self.problem, *(target.problem for target in self.targets)
        return [problem.model.fingerprint() for problem in problems]

    def __call__(self, shard: Shard, advance: Callable[[], None] = lambda: None) -> Arrays:
        """A section for each entry, by its number, and the section "shard" for the rest."""
        if self.expected is not None and self.expected != self.fingerprints():
            source = self.problem.classifier.source
            raise InputError(f"A worker has other weights under the name {source}.")
        sections = []
        for attack in self.attacks:
            for result in at_budgets(self.runner, shard, attack):
                shard = self.runner.predicted(shard, result.clean_prediction)
                sections.append(self._section(shard, result))
                advance()
        own = {
            "index": shard.index,
            "first budget": shard.budgets[:, 0],
            "device": np.array([device_name()]),
            "notes": np.array([note] if (note := unused_gpu()) else [], str),
            "fallbacks": np.array(sorted(self.runner.fallbacks), str),
            **self._transferred(shard.x),
            **self.distortions.arrays(self.runner, shard),
        }
        named = {"shard": own} | {str(number): arrays for number, arrays in enumerate(sections)}
        return {f"{section}/{k}": v for section, arrays in named.items() for k, v in arrays.items()}

    def _section(self, shard: Shard, result: Result) -> Arrays:
        arrays = {
            **result.verdicts().arrays(),
            **self._transferred(result.adversarial),
            "x": result.adversarial,
            "seconds": np.array([result.seconds]),
        }
        if self.usual is not None:
            arrays["impossible"] = self.usual.are_unlike(result.adversarial, result.original)
        which = result.attacked & (result.distance > 0) & np.isin(shard.index, self.measured)
        if self.band is not None and which.any():
            measures = radio_measures.measured(self.runner, shard[which], result[which], self.band)
            arrays |= {f"radio {name}": values for name, values in measures.items()}
        return arrays

    def _transferred(self, x: np.ndarray) -> Arrays:
        return {f"transfer {k}": target.predict(x) for k, target in enumerate(self.targets)}
