"""The steps of an evaluation, in order."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tfadv import diagnosis
from tfadv.attacks import Method, as_method, defaults
from tfadv.classifier.classifier import ModelLike
from tfadv.engine.runner import check_seed
from tfadv.errors import NoGradient
from tfadv.evaluation import cluster, examples, gate, shards, summary
from tfadv.evaluation.baseline import Baseline
from tfadv.evaluation.options import Options, several
from tfadv.evaluation.samples import Selection
from tfadv.evaluation.setup import set_up
from tfadv.evaluation.threshold import false_positives
from tfadv.evaluation.weak_features import weak_features
from tfadv.evaluation.worker import Worker
from tfadv.reporting import redraw, words
from tfadv.reporting import run as run_page
from tfadv.reporting.paths import without_folders
from tfadv.result import Verdicts
from tfadv.storage import folder
from tfadv.storage.schema import Json, Run, plain


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The outcome of `evaluate`. `evaluation["clean_accuracy"]` reads `results`.

    Attributes:
        results: The contents of `results.json`.
        verdicts: Each sample's outcome, for each entry of `results["attacks"]`.
        folder: The run folder, if one was written.
    """

    results: Run
    verdicts: list[Verdicts]
    folder: Path | None

    def __getitem__(self, key: str) -> Any:
        return dict(self.results)[key]

    def __repr__(self) -> str:
        return "\n".join([words.verdict(self.results), *run_page.summary(self.results).sentences()])

    def _repr_html_(self) -> str:
        run = without_folders(self.results)
        return run_page.notebook_html(run)


def evaluate(
    model: ModelLike,
    data: object,
    *,
    attacks: Sequence[Method | str] | Method | str | None = None,
    transfer: ModelLike = (),
    mask: ArrayLike | None = None,
    command: Sequence[str] | None = None,
    about_samples: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> Evaluation:
    """Attack a model on a data set over a sweep of budgets, as `tfadv evaluate` does.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        data: Anything that `tfadv.data.load` opens, such as a file, (x, y) or a DataFrame.
        attacks: Attacks, or their names. The default is Auto, and with `transfer` AutoTransfer too.
        transfer: Other models to score the examples on.
        mask: True where a value may change.
        command: The command line to record, for the report.
        about_samples: A sentence on where the samples come from, for the report's first screen.
        progress: Called with the work done and the work in all.
        options: The command's, such as `eps`, `limit` and `out`; `tfadv evaluate --help` and
            `tfadv.evaluation.options.Options` describe each. `rules` may also be `Rules`, `rows`
            the numbers themselves, and `scale` an array or a dict of each column's spread.
    """
    chosen = Options.of(options)
    check_seed(chosen.seed)
    if chosen.workers or chosen.scheduler:
        cluster.leave_gpu_memory()
    others = several(transfer)
    named = several(defaults(transfers=bool(others)) if attacks is None else attacks)
    methods = list(map(as_method, named))

    with contextlib.ExitStack() as held:
        if chosen.out is not None:
            held.enter_context(folder.claimed(chosen.out, chosen.overwrite, "run"))
            folder.check_spares(chosen.out, data if isinstance(data, list | tuple) else [data])
        worker, selection = set_up(model, data, methods, others, mask, chosen)
        settings = summary.settings(worker, chosen, mask)
        baseline = _baseline(worker, chosen, settings)
        checkpoints = shards.open_checkpoints(worker, chosen, settings | {"command": command})
        data_hash = shards.attack_all(worker, checkpoints, chosen, progress)

        try:
            run, verdicts = summary.summarise(worker, checkpoints, settings, data_hash)
        except NoGradient:  # The run tested nothing, so there is nothing to carry on from.
            checkpoints.remove()
            raise
        run["command"] = plain(command)
        run["about_samples"] = about_samples
        _add_findings(run, worker, selection, chosen)
        if baseline is not None:
            run["warnings"] += baseline.doubts(run)
        if chosen.has_gate:
            run["gate"] = gate.outcome(
                chosen.min_robust_accuracy,
                worker.attacks,
                verdicts,
                selection,
                bool(run["warnings"]),
                chosen.min_certified_accuracy,
                baseline,
            )

        if chosen.out is not None:
            with folder.replacing(chosen.out) as scratch:
                examples.save(run, verdicts, worker.problem, checkpoints, scratch)
                examples.save_others(run, worker, checkpoints, scratch)
                redraw(run, scratch)
                folder.write_results(scratch, run)
        checkpoints.remove()
    return Evaluation(run, verdicts, chosen.out)


def _baseline(worker: Worker, options: Options, settings: Json) -> Baseline | None:
    if options.baseline is None:
        return None
    planned = summary.planned(worker, settings, shards.data_hash(worker, options))
    return Baseline.read(options.baseline, planned, worker.problem.budgets.levels[0])


def _add_findings(run: Run, worker: Worker, selection: Selection, options: Options) -> None:
    """Those that need the model once more: a detector's false positives, and weak features."""
    run["false_positives"] = alarms = plain(false_positives(worker.problem, selection.benign))
    if alarms and (warning := diagnosis.indiscriminate(run["clean_accuracy"], alarms["rate"])):
        run["warnings"].append(warning)
    is_wanted = run["settings"]["allow"] if options.weak_features is None else options.weak_features
    run["weak_features"] = plain(weak_features(worker.runner)) if is_wanted else None
