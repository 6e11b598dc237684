"""An earlier run, from which a gate allows no significant fall."""

import dataclasses
from pathlib import Path

from tfadv.errors import InputError
from tfadv.reporting import differences
from tfadv.storage import folder
from tfadv.storage.schema import Difference, FalsePositives, Run, read_run
from tfadv.utils.arrays import Floats


@dataclasses.dataclass(frozen=True)
class Baseline:
    """Each sample's part in its robust accuracy at the gate's budget, and its false alarms."""

    shares: Floats
    false_positives: FalsePositives | None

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
        return cls(differences.shares(verdicts), run.get("false_positives"))

    def doubts(self, run: Run) -> list[str]:
        """A detector can buy any detection rate with false alarms."""
        before = self.false_positives
        now = run.get("false_positives")
        if not (before and now and now["rate"] > before["interval"][1]):
            return []
        return [
            f"False alarms rose from the baseline's {before['rate']:.1%} to {now['rate']:.1%}, so "
            "the two detection rates do not compare; see --false-positive-rate."
        ]

    def difference(self, shares: Floats, weights: Floats | None) -> Difference:
        return differences.paired(self.shares, shares, weights)
