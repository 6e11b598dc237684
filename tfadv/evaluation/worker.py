"""All that is done to one shard. It runs here or on a Dask worker, and returns plain arrays."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfadv import radio
from tfadv.api.transfer import TransferTarget
from tfadv.attacks import PGD, Attack, Method
from tfadv.classifier.model import Access
from tfadv.engine.problem import Problem
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.engine.sweep import at_budgets
from tfadv.errors import InputError
from tfadv.result import Index, Result, Sign
from tfadv.storage.checkpoints import Arrays
from tfadv.utils.arrays import Floats
from tfadv.utils.hardware import device_name, unused_gpu


@dataclasses.dataclass(frozen=True)
class Worker:
    """A run's attacks and models.

    Attributes:
        runner: Runs them on the source model.
        attacks: Each is tried at every budget.
        targets: The models that examples transfer to.
        measured: The numbers of the radio frames whose examples are measured.
        expected: On another machine, the fingerprints that the models must have.
    """

    runner: Runner
    attacks: tuple[Method, ...]
    targets: tuple[TransferTarget, ...]
    measured: Index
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
            results = at_budgets(self.runner, shard, attack)
            for budget, result in zip(shard.budgets.T, results, strict=True):
                shard = self.runner.predicted(shard, result.clean_prediction)
                sections.append(self._section(shard, attack, budget, result))
                advance()
        own = {
            "index": shard.index,
            "first budget": shard.budgets[:, 0],
            "device": np.array([device_name()]),
            "notes": np.array([note] if (note := unused_gpu()) else [], str),
            "fallbacks": np.array(sorted(self.runner.fallbacks), str),
            **self._transferred(shard.x),
        }
        named = {"shard": own} | {str(number): arrays for number, arrays in enumerate(sections)}
        return {f"{section}/{k}": v for section, arrays in named.items() for k, v in arrays.items()}

    def _section(self, shard: Shard, attack: Method, budget: Floats, result: Result) -> Arrays:
        arrays = {
            **result.verdicts().arrays(),
            **self._transferred(result.adversarial),
            "x": result.adversarial,
            "seconds": np.array([result.seconds]),
        }
        which = result.broken & np.isin(shard.index, self.measured)
        if self.problem.data.kind == "radio" and which.any():
            measures = self._radio(shard[which], attack, budget[which], result[which])
            arrays |= {f"radio {name}": values for name, values in measures.items()}
        return arrays

    def _transferred(self, x: np.ndarray) -> Arrays:
        return {f"transfer {k}": target.predict(x) for k, target in enumerate(self.targets)}

    def _radio(self, shard: Shard, attack: Method, budget: Floats, result: Result) -> Arrays:
        def fools(x: np.ndarray) -> np.ndarray:
            return self.problem.goal.reached(self.runner.predict(x), shard.label)

        strongest = self._at_full_budget(shard, attack, budget, result).copy()
        failed = ~strongest.success
        strongest.adversarial[failed] = result.adversarial[failed]
        seed = self.runner.seed + int(shard.index[0])
        survives = radio.survival(strongest, fools, shard.noise_power, seed)
        return radio.measure(strongest) | {f"survives_{name}": v for name, v in survives.items()}

    def _at_full_budget(
        self, shard: Shard, attack: Method, budget: Floats, result: Result
    ) -> Result:
        """An example that stopped at its first success is as frail as can be.

        Against a channel, an attacker would spend the whole budget.
        """
        if not isinstance(attack, Attack):
            zero_gradient = np.any(result.signs & Sign.ZERO_GRADIENT)
            has_gradients = self.problem.model.access(self.runner.batch_size) is Access.GRADIENTS
            if zero_gradient or not has_gradients or shard.threat.norm not in PGD.norms:
                return result
            attack = PGD()
        elif attack.minimises or not self.runner.stops_early(attack):
            return result
        # A single step spends it anyway, and can use the loop that is compiled already.
        return self.runner.attack(shard, attack, budget, early_stop=attack.steps == 1)
