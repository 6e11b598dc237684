"""An earlier run, from which a gate allows no significant fall."""

import dataclasses
from pathlib import Path

from tfadv.errors import InputError
from tfadv.reporting import differences
from tfadv.storage import folder
from tfadv.storage.schema import Difference, Run, read_run
from tfadv.utils.arrays import Floats


@dataclasses.dataclass(frozen=True)
class Baseline:
    """Each sample's part in its robust accuracy at the gate's budget."""

    shares: Floats

    @classmethod
    def read(cls, path: Path, planned: Run, eps: float) -> Baseline:
        """It must be like the `planned` run, of which only the threat and the data are known."""
        stored = folder.read_results(path)
        if "unit" not in stored:
            raise InputError(f"Expected a run of tfadv evaluate as the baseline, received {path}.")
        run = read_run(stored, path)
        if unlike := differences.threat_differences(run, planned):
            raise InputError(f"The baseline {path} differs in {', '.join(unlike)}.")
        if differences.scores_at(run, eps) is None or "auto" not in differences.attack_names(run):
            raise InputError(f"The baseline {path} has no run of auto at the budget {eps:.4g}.")
        if not differences.have_same_samples(run, planned):
            raise InputError(
                f"The baseline {path} is on other samples; give the same data, --limit and --seed."
            )
        if (verdicts := differences.saved_verdicts(run, path, eps)) is None:
            raise InputError(f"The baseline {path} needs its examples, of which some are gone.")
        return cls(differences.shares(verdicts))

    def difference(self, shares: Floats, weights: Floats | None) -> Difference:
        return differences.paired(self.shares, shares, weights)
