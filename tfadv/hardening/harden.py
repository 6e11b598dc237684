"""The steps of hardening, in order."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfadv.classifier.classifier import Classifier, ModelLike, as_classifier
from tfadv.classifier.split import Split
from tfadv.engine.problem import Problem
from tfadv.engine.runner import check_seed
from tfadv.errors import InputError
from tfadv.evaluation.evaluate import Evaluation, evaluate
from tfadv.evaluation.options import Options
from tfadv.evaluation.samples import Selection
from tfadv.evaluation.setup import problem_for
from tfadv.evaluation.threshold import with_threshold
from tfadv.hardening import model_file
from tfadv.hardening.checkpoint import Checkpoint, Round
from tfadv.hardening.destination import Destination
from tfadv.hardening.loop import best_of, train
from tfadv.hardening.options import HardenOptions
from tfadv.hardening.plan import Plan
from tfadv.hardening.rows import Rows
from tfadv.hardening.samples import about_the_test, for_the_report, for_the_threshold, shared_out
from tfadv.reporting.report import report
from tfadv.storage.folder import read_results


@dataclasses.dataclass(frozen=True)
class Hardening:
    """The outcome of `harden`.

    Attributes:
        model: The new classifier, as it is saved.
        before: The original's evaluation.
        after: The new model's, on the same samples.
        report: The page that compares the two.
        rows: The numbers of the data's training, validation and test samples.
        plan: The settings that it was trained with.
        rounds: The scores on the validation samples as the training went on.
        notes: What a reader of the comparison must know, one sentence each.
    """

    model: Classifier
    before: Evaluation
    after: Evaluation
    report: Path
    rows: Rows
    plan: Plan
    rounds: list[Round]
    notes: list[str]

    @property
    def best(self) -> Round:
        """The round whose weights are saved."""
        return best_of(self.rounds)


def harden(
    model: ModelLike,
    data: object,
    *,
    out: str | Path,
    command: Sequence[str] | None = None,
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
    on_round: Callable[[Round], None] = lambda scores: None,
    **options: Any,
) -> Hardening:
    """Train a copy of a model against a threat, and compare the two, as `tfadv harden` does.

    Args:
        model: A Keras model, its file, or a `Classifier` of one. It is not changed.
        data: Labelled samples, as anything that `tfadv.data.load` opens.
        out: The new `.keras` file. A stopped call carries on when it is repeated.
        command: The command line to record, for the report.
        progress: Called with the stage, the work done and the work in all.
        on_round: Called with each round's scores on the validation samples.
        options: `evaluate`'s for the threat and the data, and those of
            `tfadv.hardening.options`; `tfadv harden --help` describes each.
    """
    chosen = HardenOptions.of(options | {"out": out})
    check_seed(chosen.seed)
    if chosen.baseline is not None:
        read_results(chosen.baseline)  # A missing one is refused before the training.
    original = as_classifier(model)
    destination = Destination.of(chosen, original)
    with destination.held():
        selection, rows = shared_out(data, original, chosen)
        about_samples = about_the_test(original, selection.data, rows, chosen)
        problem = _problem(model_file.copied(original), selection, rows, chosen)
        plan = Plan.of(chosen, problem, chosen.false_positive_rate)
        checkpoint = Checkpoint(destination.model, problem, rows, plan, chosen.overwrite)
        if not checkpoint.state.rounds:
            destination.check_free()

        validation = for_the_threshold(selection, rows)
        before = model_file.pinned(problem)
        before.model = original.model
        before = with_threshold(before, validation, chosen)
        after = model_file.pinned(problem)
        after.source = str(destination.model)
        after.split = Split.of(selection.data, rows.used, original.split)
        test, reporting = for_the_report(selection.data, rows, after, problem, chosen)

        def on_step(step: int) -> None:
            progress("Training", step, plan.steps)

        rounds = train(problem, rows, plan, checkpoint, on_step, on_round)
        after = with_threshold(after, validation, chosen)
        model_file.save(after, destination.model)

        def judged(classifier: Classifier, name: str) -> Evaluation:
            own = dataclasses.replace(reporting, out=destination.report / name, overwrite=True)
            if name == "before":  # A gate is for the new model.
                levels: Any = dict.fromkeys(
                    ("min_robust_accuracy", "min_certified_accuracy", "baseline")
                )
                own = dataclasses.replace(own, prove=own.seconds_to_prove, **levels)
            shown = functools.partial(progress, f"Attacking, {name}")
            return evaluate(
                classifier,
                test,
                command=command,
                about_samples=about_samples,
                progress=shown,
                **vars(own),
            )

        runs = judged(before, "before"), judged(after, "after")
        page = report(*destination.runs, out=destination.comparison, overwrite=True)
        checkpoint.remove()
    notes = [about_samples, *_notes(after, reporting)]
    return Hardening(after, *runs, page, rows, plan, rounds, notes)


def _problem(
    classifier: Classifier, selection: Selection, rows: Rows, chosen: HardenOptions
) -> Problem:
    """That of the samples which the training uses."""
    options = dataclasses.replace(chosen.evaluation, false_positive_rate=None)
    selection = dataclasses.replace(selection, index=rows.used)
    problem = problem_for(with_threshold(classifier, selection, options), selection, options)
    is_given = chosen.budgets or problem.budgets.unit == "amount"
    if not is_given or len(problem.budgets.levels) > 1:
        raise InputError("Expected exactly one budget to train at: --eps, --psr, --pnr or amounts.")
    return problem


def _notes(hardened: Classifier, options: Options) -> list[str]:
    notes = []
    if hardened.threshold is not None:
        notes.append(
            f"The new threshold is {hardened.threshold:.6g}. tfadv reads it from the file; apply "
            "it wherever else the model runs."
        )
    if options.scale is not None and hardened.scaling is not hardened.saved_scaling:
        notes.append("The model scales its own columns, so give the same --scale to evaluate it.")
    if hardened.preprocess is not None:
        notes.append("The new file does not hold the preprocessing; give that again to use it.")
    if not model_file.holds_unit(hardened):
        notes.append(
            "The new file cannot hold the unit of every column. To evaluate it on other data in "
            "the same unit, give this data as --scale."
        )
    return notes
