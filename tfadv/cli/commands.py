"""The `tfadv` command."""

import io
import itertools
import json as json_module
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import cyclopts
from cyclopts import Parameter

import tfadv
from tfadv.errors import InputError, summary
from tfadv.utils import usercode
from tfadv.utils.startup import import_tensorflow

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
Scale = Parameter(group="Scale")
Script = Parameter(group="Scripts and CI")
Bounds = Annotated[tuple[float, float] | None, Threat, Parameter(allow_leading_hyphen=True)]
GATE_FAILED = 3

_typed: list[str] = []  # The command line, as `main` received it.


class GateFailed(Exception):
    pass


@app.command
def demo(*, out: Path | None = None, overwrite: bool = False) -> None:
    """Run the whole job on the embedded radio model and generated signals.

    Args:
        out: The run folder. The default is a new one under runs/.
        overwrite: Replace the run that is in that folder.
    """
    import_tensorflow(own_process=True)
    frames = tfadv.data.generate_radio(240, snr_db=range(20, 31, 2))
    attacks = ("noise", "fgsm", "pgd")
    _job(tfadv.models.RADIO_CNN, frames, out or _new("demo"), overwrite, attacks=attacks)


@app.command
def evaluate(
    model: str,
    /,
    *data: str,
    attack: Annotated[Sequence[str], Threat] = (),
    norm: Annotated[Literal["linf", "l2", "l0"] | None, Threat] = None,
    eps: Annotated[Sequence[str], Threat] = (),
    psr: Annotated[Sequence[float], Threat] = (),
    pnr: Annotated[Sequence[float], Threat] = (),
    bounds: Bounds = None,
    rules: Annotated[str | None, Threat] = None,
    freeze: Annotated[Sequence[str], Threat] = (),
    integer: Annotated[Sequence[str], Threat] = (),
    target: Annotated[str | None, Threat] = None,
    steps: Annotated[int | None, Threat] = None,
    restarts: Annotated[int | None, Threat] = None,
    transfer: Annotated[Sequence[str], Model] = (),
    ensemble: Annotated[Sequence[str], Model] = (),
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
    image_size: Annotated[tuple[int, int] | None, Data] = None,
    workers: Annotated[int | None, Scale] = None,
    scheduler: Annotated[str | None, Scale] = None,
    shard_rows: Annotated[int | None, Scale] = None,
    min_robust_accuracy: Annotated[float | None, Script] = None,
    json: Annotated[bool, Script] = False,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Attack a model on a data set, and report its accuracy at each budget.

    Args:
        model: A .keras or .h5 file, a SavedModel folder, file.py:function, or a pretrained
            model such as resnet50.
        data: An .npz, ARFF, CSV, IDX, RadioML or SigMF file, a folder of images, or
            file.py:function. Tables and recordings may come in several files.
        attack: auto, noise, fgsm, bim, pgd, apgd, capgd, gcbim, square, deepfool,
            carliniwagner, ddn, fmn, sigmazero, mifgsm, dim, tim, ditim, pertom, sia or bsr; repeat
            it for several. The default is auto, and with --transfer mifgsm too.
        norm: The default is linf, or l2 where the attack or the unit needs it.
        eps: A budget such as 0.03 or 8/255; repeat it for several. For a table, in standard
            deviations of each column. The default is a sweep that suits the data.
        psr: A budget for each radio frame, in dB over its own power.
        pnr: A budget for each radio frame, in dB over its noise.
        bounds: The lowest and the highest value that the data can have.
        rules: A TOML file of a table's rules, or moore, iscx-tor or iscx-vpn.
        freeze: A table's column that may not change.
        integer: A table's column that changes by whole numbers only.
        target: The class to reach, by name or number.
        steps: The most steps for each iterative attack.
        restarts: Random starts for the attacks that have them.
        transfer: Another model to score the examples on; repeat it for several.
        ensemble: Another model whose logits are averaged with MODEL's; repeat it for several.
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
        image_size: The height and width to read images at.
        workers: Start a local Dask cluster of this many workers, at most one for each GPU.
        scheduler: The address of your own Dask scheduler.
        shard_rows: Rows in each shard, the unit of resuming and of a worker's work.
        min_robust_accuracy: Exit with 3 below this fraction, or if the result may mislead. It
            needs one budget and real labels.
        json: Print results.json in place of the tables.
        seed: Fixes the sample and the attacks' random draws.
        out: The run folder; a stopped run in it carries on. The default is one under runs/.
        overwrite: Replace the run that is in that folder.
    """
    if not data:
        raise InputError("Expected a data set after the model: tfadv evaluate MODEL DATA.")
    tuning = {key: v for key, v in {"steps": steps, "restarts": restarts}.items() if v is not None}
    classifier = _classifier(model, preprocess, classes, output, threshold)
    classifier = tfadv.Classifier(
        [classifier, *ensemble] if ensemble else classifier, bfloat16=bfloat16
    )
    usual = tfadv.attacks.defaults(transfers=bool(transfer))
    _job(
        classifier,
        list(data),
        out or _new(Path(model.partition(".py:")[0].partition("=")[0]).stem),
        overwrite,
        json,
        attacks=[tfadv.attacks.named(name, **tuning) for name in attack or usual],
        norm=norm,
        eps=eps,
        psr=psr,
        pnr=pnr,
        bounds=bounds,
        rules=rules,
        target=target,
        transfer=list(transfer),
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
        image_size=image_size,
        workers=workers,
        scheduler=scheduler,
        shard_rows=shard_rows,
        min_robust_accuracy=min_robust_accuracy,
    )


@app.command
def report(*runs: Path, out: Path | None = None, overwrite: bool = False) -> None:
    """Redraw a saved run's page, tables and figures, or compare several runs.

    Args:
        runs: The folders of runs, or the folder of one study.
        out: A new folder to draw in. By default one run is redrawn in its own folder, and a
            comparison goes under runs/.
        overwrite: Replace the report that is in that folder.
    """
    out = out or (_new("comparison") if len(set(runs)) > 1 else None)
    print(f"The report is {tfadv.report(*runs, out=out, overwrite=overwrite)}")


@app.command
def export(
    model: str,
    out: Path,
    /,
    *,
    attack: Annotated[str | None, Threat] = None,
    norm: Annotated[Literal["linf", "l2", "l0"] | None, Threat] = None,
    eps: Annotated[str | None, Threat] = None,
    bounds: Bounds = None,
    rules: Annotated[str | None, Threat] = None,
    steps: Annotated[int | None, Threat] = None,
    preprocess: Annotated[str | None, Model] = None,
    classes: Annotated[str | None, Model] = None,
    output: Annotated[str | None, Model] = None,
    threshold: Annotated[float | None, Model] = None,
    shape: Annotated[tuple[int, ...], Data, Parameter(consume_multiple=True)] = (),
    dtype: Annotated[Literal["float32", "float64", "uint8"], Data] = "float32",
) -> None:
    """Write a classifier, or one attack on it, as a SavedModel.

    Args:
        model: As for evaluate.
        out: The new folder.
        attack: Export this attack, from (x, y, seed) to adversarial x.
        norm: The default is linf, or the attack's own.
        eps: The attack's budget, such as 0.03 or 8/255. For a table, in the model's scaled units.
        bounds: The lowest and the highest value that the data can have.
        rules: A TOML file of a table's rules, or moore, iscx-tor or iscx-vpn.
        steps: The attack's most steps.
        preprocess: A file.py:function from a batch of the data to the model's input.
        classes: The model's class names in order, with commas between them.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model of one output, the value above which it means class 1.
        shape: The shape of a row, where the model does not state it.
        dtype: The type of the rows. The default is float32; a table is always float64.
    """
    classifier = _classifier(model, preprocess, classes, output, threshold)
    method = None
    threat = None
    if attack is not None:
        method = tfadv.attacks.named(attack, **({} if steps is None else {"steps": steps}))
        threat = tfadv.Threat(norm or method.norms[0], eps, rules=rules)
    elif any(option is not None for option in (norm, eps, rules, steps)):
        raise InputError("--norm, --eps, --rules and --steps need --attack.")
    classifier = tfadv.Classifier(classifier, bounds=bounds)
    tfadv.export(classifier, out, attack=method, threat=threat, shape=shape or None, dtype=dtype)
    print(f"The SavedModel is in {out}")


def _classifier(
    model: str, preprocess: str | None, classes: str | None, output: str | None, threshold: Any
) -> Any:
    import_tensorflow(own_process=True)
    return tfadv.Classifier(
        model,
        preprocess=usercode.find(preprocess) if preprocess else None,
        classes=[name.strip() for name in classes.split(",")] if classes else None,
        output=int(output) if output and output.isdigit() else output,
        threshold=threshold,
    )


def _new(name: str) -> Path:
    """The first of runs/name, runs/name-2, … that is free, or that this command left unfinished."""
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(
        p for p in paths if not p.exists() or tfadv.storage.folder.unfinished_command(p) == _typed
    )


def _job(
    model: Any, data: Any, out: Path, overwrite: bool, json: bool = False, **options: Any
) -> None:
    from tfadv.cli import terminal  # Not needed for --help.

    with terminal.progress_bar() as bar:
        run = tfadv.evaluate(
            model, data, out=out, overwrite=overwrite, progress=bar, command=_typed, **options
        )
    if json:
        print(json_module.dumps({**run.results, "folder": str(run.folder)}))
    else:
        terminal.show(run.results, run.folder)
    if "gate" in run.results and not run["gate"]["passed"]:
        raise GateFailed


def main(arguments: Sequence[str] | None = None, app: cyclopts.App = app) -> int:
    """Returns 0, 2 for bad input or failed I/O, 3 for a failed gate, or 130 after Ctrl-C."""
    _typed[:] = [app.name[0], *(sys.argv[1:] if arguments is None else arguments)]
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
    except GateFailed:
        return GATE_FAILED
    except KeyboardInterrupt:
        return 130
    return 0


def script(function: Callable[..., None]) -> NoReturn:
    """Run a function as a command with the same manners: one line for bad input."""
    name = Path(sys.argv[0]).name
    raise SystemExit(main(app=cyclopts.App(name=name, default_command=function, **_MANNERS)))
