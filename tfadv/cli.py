"""The `tfadv` command."""

import io
import itertools
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import cyclopts
from cyclopts import Parameter

import tfadv
from tfadv import usercode
from tfadv.errors import InputError, summary

_MANNERS: dict[str, Any] = {
    "version": tfadv.__version__,
    "suppress_keyboard_interrupt": False,
    "result_action": "return_none",
}
app = cyclopts.App(
    name="tfadv",
    help="Find out how easily a Keras classifier is fooled.",
    default_parameter=Parameter(negative=(), show_default=False),
    **_MANNERS,
)

Threat = Parameter(group="Threat")
Model = Parameter(group="Model")
Data = Parameter(group="Data")


@app.command
def demo(*, out: Path | None = None, overwrite: bool = False) -> None:
    """Run the whole job on the embedded radio model and generated signals.

    Args:
        out: The run folder. The default is a new one under runs/.
        overwrite: Replace the run that is in that folder.
    """
    frames = tfadv.data.generate_radio(240, snr_db=range(20, 31, 2))
    attacks = ("noise", "fgsm", "pgd")
    _job(tfadv.models.RADIO_CNN, frames, out or _new("demo"), overwrite, attacks=attacks)


@app.command
def evaluate(
    model: str,
    /,
    *data: str,
    attack: Annotated[Sequence[str], Threat] = ("noise", "pgd"),
    norm: Annotated[Literal["linf", "l2", "l0"] | None, Threat] = None,
    eps: Annotated[Sequence[str], Threat] = (),
    psr: Annotated[Sequence[float], Threat] = (),
    pnr: Annotated[Sequence[float], Threat] = (),
    bounds: Annotated[
        tuple[float, float] | None, Threat, Parameter(allow_leading_hyphen=True)
    ] = None,
    freeze: Annotated[Sequence[str], Threat] = (),
    integer: Annotated[Sequence[str], Threat] = (),
    target: Annotated[str | None, Threat] = None,
    steps: Annotated[int | None, Threat] = None,
    restarts: Annotated[int | None, Threat] = None,
    preprocess: Annotated[str | None, Model] = None,
    classes: Annotated[str | None, Model] = None,
    output: Annotated[str | None, Model] = None,
    threshold: Annotated[float | None, Model] = None,
    bfloat16: Annotated[bool, Model] = False,
    batch_size: Annotated[int | None, Model] = None,
    label: Annotated[str | None, Data] = None,
    no_labels: Annotated[bool, Data] = False,
    benign: Annotated[str | None, Data] = None,
    rows: Annotated[Path | None, Data] = None,
    only: Annotated[Sequence[str], Data] = (),
    snr: Annotated[tuple[float, float] | None, Data] = None,
    limit: Annotated[int | None, Data] = None,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Attack a model on a data set, and report its accuracy at each budget.

    Args:
        model: A .keras or .h5 file, a SavedModel folder, or file.py:function.
        data: An .npz, ARFF, CSV, IDX, RadioML or SigMF file, or file.py:function. Tables and
            recordings may come in several files.
        attack: noise, fgsm, bim, pgd, gcbim, deepfool or carliniwagner; repeat it for several.
            The default is noise and pgd.
        norm: The default is linf, or l2 where the attack or the unit needs it.
        eps: A budget such as 0.03 or 8/255; repeat it for several. For a table, in standard
            deviations of each column. The default is a sweep that suits the data.
        psr: A budget for each radio frame, in dB over its own power.
        pnr: A budget for each radio frame, in dB over its noise.
        bounds: The lowest and the highest value that the data can have.
        freeze: A table's column that may not change.
        integer: A table's column that changes by whole numbers only.
        target: The class to reach, by name or number.
        steps: The most steps for each iterative attack.
        restarts: Random starts for pgd, and draws for noise.
        preprocess: A file.py:function from a batch of the data to the model's input.
        classes: The model's class names in order, with commas between them.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model of one output, the value above which it means class 1.
        bfloat16: Search in reduced precision. Verdicts are still taken in float32.
        batch_size: Rows in each batch. The default suits the model and the machine.
        label: A table's class column, or "" if it has none.
        no_labels: Judge against the model's own predictions.
        benign: A detector's benign class. Reports how many other rows are taken for it.
        rows: A file of the row numbers to use, from 0.
        only: A class to keep, by name or number.
        snr: The lowest and the highest SNR to keep, in dB.
        limit: Use a sample of this many rows, in which each class has its share.
        seed: Fixes the sample and the attacks' random draws.
        out: The run folder. The default is a new one under runs/.
        overwrite: Replace the run that is in that folder.
    """
    if not data:
        raise InputError("Expected a data set after the model: tfadv evaluate MODEL DATA.")
    tuning = {key: v for key, v in {"steps": steps, "restarts": restarts}.items() if v is not None}
    classifier = tfadv.Classifier(
        model,
        preprocess=usercode.find(preprocess) if preprocess else None,
        classes=[name.strip() for name in classes.split(",")] if classes else None,
        output=int(output) if output and output.isdigit() else output,
        threshold=threshold,
        bfloat16=bfloat16,
    )

    _job(
        classifier,
        list(data),
        out or _new(Path(model).stem),
        overwrite,
        attacks=[tfadv.attacks.named(name, **tuning) for name in attack],
        norm=norm,
        eps=eps,
        psr=psr,
        pnr=pnr,
        bounds=bounds,
        target=target,
        freeze=freeze,
        integer=integer,
        benign=benign,
        label=label,
        labels=not no_labels,
        rows=rows,
        only=only,
        snr=snr,
        limit=limit,
        seed=seed,
        batch_size=batch_size,
    )


def _new(name: str) -> Path:
    """The first of runs/name, runs/name-2, … that is free."""
    names = (f"{name}-{n}" if n > 1 else name for n in itertools.count(1))
    return next(path for path in (Path("runs", name) for name in names) if not path.exists())


def _job(model: Any, data: Any, out: Path, overwrite: bool, **options: Any) -> None:
    from tfadv import terminal  # Not needed for --help.

    evaluate = tfadv.evaluate  # Imports TensorFlow, before the bar takes over the terminal.
    with terminal.progress_bar() as bar:
        run = evaluate(model, data, out=out, overwrite=overwrite, progress=bar, **options)
    terminal.show(run.results, run.folder)


def main(arguments: Sequence[str] | None = None, app: cyclopts.App = app) -> int:
    """Returns 0, 2 for bad input or a failed read or write, or 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="keras|tensorflow|matplotlib")
            app(arguments, exit_on_error=False, print_error=False)
    except (InputError, OSError, MemoryError, cyclopts.CycloptsError) as error:
        text = " ".join(str(error).split()) or summary(error)
        print(f"{app.name[0]}: {text}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def script(function: Callable[..., None]) -> NoReturn:
    """Run a function as a command with the same manners: one line for bad input."""
    name = Path(sys.argv[0]).name
    raise SystemExit(main(app=cyclopts.App(name=name, default_command=function, **_MANNERS)))
