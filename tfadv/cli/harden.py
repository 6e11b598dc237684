"""`tfadv harden`: its flags, its progress and its last words."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import tfadv
from tfadv.cli.commands import Flags, ModelOptions
from tfadv.cli.running import GateFailed, typed
from tfadv.errors import InputError
from tfadv.hardening.options import HardenOptions

if TYPE_CHECKING:
    from tfadv.hardening.harden import Hardening


def harden(
    model: str,
    /,
    *data: str,
    model_options: Annotated[ModelOptions, Flags] = ModelOptions(),  # noqa: B008
    options: Annotated[HardenOptions, Flags] = HardenOptions(),  # noqa: B008
) -> None:
    """Train a copy of a model against a threat, save it, and compare it with the original.

    Args:
        model: A .keras or .h5 file, or file.py:function for a Keras model.
        data: Labelled samples to train on, as for evaluate.
    """
    if not data or options.out is None:
        raise InputError("Expected tfadv harden MODEL DATA --eps E --out FILE.")
    classifier = model_options.open(model)
    try:
        with _progress_bar() as progress:
            outcome = tfadv.harden(
                classifier,
                list(data),
                command=typed,
                progress=progress,
                on_round=lambda scores: print(scores, file=sys.stderr, flush=True),
                **vars(options),
            )
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to carry on.", file=sys.stderr)
        raise
    _show(outcome)
    if "gate" in outcome.after.results and not outcome.after.results["gate"]["passed"]:
        raise GateFailed


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """On a terminal only, since a log has the line of each round."""
    from rich.console import Console  # Not needed for --help.
    from rich.progress import Progress

    console = Console(stderr=True)
    is_off = not console.is_terminal
    with Progress(
        console=console, transient=True, disable=is_off, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("Preparing", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def _show(outcome: Hardening) -> None:
    from tfadv.cli import terminal  # Not needed for --help.
    from tfadv.reporting import run, words

    print(*_about_the_training(outcome), sep="\n")
    for name, results in (("Before", outcome.before.results), ("After", outcome.after.results)):
        print()
        terminal.show_summary(f"{name}: {words.verdict(results)}", run.summary(results))
    print(f"\nThe new model is {outcome.model.source}, and the report is {outcome.report}")


def _about_the_training(outcome: Hardening) -> Iterator[str]:
    rows = outcome.rows
    plan = outcome.plan
    loss = "Madry's loss" if plan.beta is None else f"TRADES at a beta of {plan.beta:g}"
    yield (
        f"Trained on {len(rows.training):,} samples with {plan.attack.name} and {loss}, for "
        f"{plan.steps:,} steps of {plan.batch_size} at a learning rate of {plan.learning_rate:g}."
    )
    yield f"{len(rows.validation):,} validation samples chose step {outcome.best.step:,}."
    yield from (note for note in outcome.notes if note != outcome.after["about_samples"])
