"""The commands and their flags."""

import contextlib
import dataclasses
import json as json_module
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import tfadv
from tfadv.cli.running import GateFailed, import_tensorflow_quietly, new_app, typed
from tfadv.errors import InputError
from tfadv.evaluation.cluster import leave_gpu_memory
from tfadv.evaluation.options import BoundsFlag, DataFlag, Options, ScriptFlag, ThreatFlag
from tfadv.result import UNITS
from tfadv.storage.folder import default_folder
from tfadv.storage.ownership import stopped_run
from tfadv.storage.schema import Norm
from tfadv.utils import usercode

app = new_app(
    "tfadv",
    help="Find out how easily a Keras classifier is fooled.",
    default_parameter=Parameter(negative=(), show_default=False),
)

ModelFlag = Parameter(group="Model")
Flags = Parameter(name="*")  # Each field of a dataclass is a flag.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How to open MODEL.

    Attributes:
        preprocess: A file.py:function from a batch of the data to the model's input; or one of no
            arguments that returns such a function, or a fitted scikit-learn transformer.
        input_range: The values of black and white that the model expects, such as 0 1.
        mean: The mean in the model's (pixel - mean) / std, for all channels or for each.
        std: The standard deviation in that normalisation.
        classes: The model's class names in order, with commas between them.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model with one output, the value above which it means class 1. For a
            multi-label model, the value above which a label is predicted.
        multi_label: Whether a sample has a set of labels. By default the data's labels tell.
    """

    preprocess: Annotated[str | None, ModelFlag] = None
    input_range: Annotated[
        tuple[float, float] | None, ModelFlag, Parameter(allow_leading_hyphen=True)
    ] = None
    mean: Annotated[Sequence[str], ModelFlag, Parameter(consume_multiple=True)] = ()
    std: Annotated[Sequence[str], ModelFlag, Parameter(consume_multiple=True)] = ()
    classes: Annotated[str | None, ModelFlag] = None
    output: Annotated[str | None, ModelFlag] = None
    threshold: Annotated[float | None, ModelFlag] = None
    multi_label: Annotated[bool | None, ModelFlag, Parameter(negative="--single-label")] = None

    def open(self, model: str, surrogate: str | None = None) -> tfadv.Classifier:
        import_tensorflow_quietly()
        return tfadv.Classifier(
            model,
            preprocess=usercode.function_or_its_value(self.preprocess) if self.preprocess else None,
            input_range=self.input_range,
            mean=",".join(self.mean).replace(",", " ").split() or None,
            std=",".join(self.std).replace(",", " ").split() or None,
            classes=[name.strip() for name in self.classes.split(",")] if self.classes else None,
            output=int(self.output) if self.output and self.output.isdigit() else self.output,
            threshold=self.threshold,
            multi_label=self.multi_label,
            surrogate=surrogate,
        )


@app.command
def demo(*, out: Path | None = None, overwrite: bool = False) -> None:
    """Run the whole job on the embedded radio model and generated signals.

    Args:
        out: The run folder. The default is a new one under runs/.
        overwrite: Replace the run that is in that folder.
    """
    import_tensorflow_quietly()
    _evaluate(
        tfadv.models.RADIO_CNN,
        tfadv.data.generate_radio(240, snr_db=range(20, 31, 2)),
        "demo",
        out=out,
        overwrite=overwrite,
    )


@app.command
def evaluate(
    model: str,
    /,
    *data: str,
    attack: Annotated[Sequence[str], ThreatFlag] = (),
    steps: Annotated[int | None, ThreatFlag] = None,
    restarts: Annotated[int | None, ThreatFlag] = None,
    rivals: Annotated[int | None, ThreatFlag] = None,
    queries: Annotated[int | None, ThreatFlag] = None,
    pca: Annotated[bool, ThreatFlag] = False,
    patch: Annotated[int | None, ThreatFlag] = None,
    transfer: Annotated[Sequence[str], ModelFlag] = (),
    ensemble: Annotated[Sequence[str], ModelFlag] = (),
    surrogate: Annotated[str | None, ModelFlag] = None,
    bfloat16: Annotated[bool, ModelFlag] = False,
    model_options: Annotated[ModelOptions, Flags] = ModelOptions(),
    options: Annotated[Options, Flags] = Options(),  # noqa: B008
    json: Annotated[bool, ScriptFlag] = False,
) -> None:
    """Attack a model on a data set, and report its accuracy at each budget.

    Args:
        model: A .keras, .h5, .tflite or .onnx file, a SavedModel folder, file.py:function, or a
            pretrained model such as resnet50.
        data: An .npz, ARFF, CSV, Parquet, IDX, RadioML or SigMF file, a folder of images, or
            file.py:function. Tables and recordings may come in several files.
        attack: auto, noise, fgsm, bim, pgd, apgd, capgd, gcbim, square, rays, cgba, deepfool,
            carliniwagner, ddn, fmn, sigmazero, mifgsm, dim, tim, ditim, pertom, sia, bsr,
            autotransfer or universal; repeat it for several. The default is auto, and with
            --transfer autotransfer too.
        steps: The most steps for each iterative attack.
        restarts: Random starts for the attacks that have them.
        rivals: The fewest wrong classes that auto aims at for each sample.
        queries: The most queries for each sample in rays, cgba and auto's gradient-free searches.
            Auto runs those if gradients are absent or misleading, or a sample is nearly broken.
        pca: For universal, the first principal component of the gradients, as a baseline.
        patch: For universal, a square of this side at a random place in each image.
        transfer: Another model to score the examples on; repeat it for several.
        ensemble: Another model whose logits are averaged with MODEL's; repeat it for several.
        surrogate: The Keras model that MODEL was converted from. Attacks follow its gradients, and
            MODEL judges the examples.
        bfloat16: Search in reduced precision. Verdicts are still taken in float32.
        json: Print results.json in place of the tables.
    """
    if not data:
        raise InputError("Expected a data set after the model: tfadv evaluate MODEL DATA.")
    if options.workers or options.scheduler:
        leave_gpu_memory()
    classifier = model_options.open(model, surrogate)
    members = [classifier, *ensemble] if ensemble else classifier
    names = (
        attack
        or ["universal"] * (pca or patch is not None)
        or tfadv.attacks.defaults(transfers=bool(transfer))
    )
    settings = _given(steps=steps, restarts=restarts, rivals=rivals, queries=queries)
    settings |= _given(pca=pca or None, patch=patch)
    stem = Path(model.partition(".py:")[0].partition("=")[0]).stem
    _evaluate(
        tfadv.Classifier(members, bfloat16=bfloat16),  # type: ignore[arg-type]
        list(data),
        stem,
        json=json,
        attacks=tfadv.attacks.each_named(names, **settings),
        transfer=list(transfer),
        **vars(options),
    )


@app.command
def report(*runs: Path, out: Path | None = None, overwrite: bool = False) -> None:
    """Redraw a saved run's page, tables and figures, or compare several runs.

    Args:
        runs: The folders of runs, or that of one study or comparison.
        out: A new folder to draw in. By default one run is redrawn in its own folder, and a
            comparison goes under runs/.
        overwrite: Replace the report that is in that folder.
    """
    from tfadv.cli import terminal  # Not needed for --help.
    from tfadv.reporting.report import drawn

    with _folder(out, "comparison") if len(set(runs)) > 1 else contextlib.nullcontext(out) as place:
        path, page = drawn(*runs, out=place, overwrite=overwrite)
    terminal.show_summary(page.lead, page.summary)
    print(f"The report is {path}")


@app.command
def rules(
    *data: str,
    out: Path | None = None,
    label: Annotated[str | None, DataFlag] = None,
    drop: Annotated[Sequence[str], DataFlag] = (),
    encoding: Annotated[str, DataFlag] = "utf-8",
) -> None:
    """Draft a rules file from a table of training data, for you to edit.

    Args:
        data: An ARFF, CSV or Parquet file, or several.
        out: A new file to write. The default is to print it.
        label: The class column, or "" if there is none.
        drop: A column to leave out of the features.
        encoding: That of the file's text, such as cp1252. The default is utf-8.
    """
    if not data:
        raise InputError("Expected a table: tfadv rules DATA.")
    if out is not None and out.exists():
        raise InputError(f"{out} exists; choose a new file.")
    import_tensorflow_quietly()
    text = tfadv.Rules.draft(list(data), label=label, drop=drop, encoding=encoding)
    if out is None:
        print(text, end="")
        return
    out.write_text(text, encoding="utf-8")
    print(f"The draft is in {out}. Delete any rule in it that an attacker could break.")


@app.command
def export(
    model: str,
    out: Path,
    /,
    *,
    attack: Annotated[str | None, ThreatFlag] = None,
    norm: Annotated[Norm | None, ThreatFlag] = None,
    eps: Annotated[str | None, ThreatFlag] = None,
    psr: Annotated[float | None, ThreatFlag] = None,
    bounds: BoundsFlag = None,
    rules: Annotated[str | None, ThreatFlag] = None,
    steps: Annotated[int | None, ThreatFlag] = None,
    model_options: Annotated[ModelOptions, Flags] = ModelOptions(),
    data: Annotated[str | None, DataFlag] = None,
    shape: Annotated[tuple[int, ...], DataFlag, Parameter(consume_multiple=True)] = (),
    dtype: Annotated[Literal["float32", "float64", "uint8"], DataFlag] = "float32",
) -> None:
    """Write a classifier, or one attack on it, as a SavedModel.

    Args:
        model: As for evaluate.
        out: The new folder.
        attack: Export this attack, from (x, y, seed) to adversarial x.
        norm: The default is linf, or the attack's own.
        eps: The attack's budget, such as 0.03 or 8/255, in the same unit as for evaluate.
        psr: In its place, each radio frame's budget in dB over its own power.
        bounds: The lowest and the highest value that the data can have.
        rules: A TOML file of a table's rules, or the name of shipped ones.
        steps: The attack's most steps.
        data: Samples like those that it will get, as for evaluate. They settle the shape, the
            type, the range of pixels, and a table's columns and units.
        shape: Without --data, the shape of a sample, where the model does not state it.
        dtype: Without --data, the samples' type. The default is float32; a table is float64.
    """
    opened = model_options.open(model)
    classifier = tfadv.Classifier(opened, bounds=bounds)
    method = threat = None
    if attack is not None:
        method = tfadv.attacks.named(attack, **_given(steps=steps))
        usual = method.norms[0] if psr is None else "l2"
        threat = tfadv.Threat(norm or usual, eps, rules=rules, psr=psr)
    elif _given(norm=norm, eps=eps, psr=psr, rules=rules, steps=steps):
        raise InputError("--norm, --eps, --psr, --rules and --steps need --attack.")
    unit = tfadv.export(
        classifier, out, attack=method, threat=threat, data=data, shape=shape or None, dtype=dtype
    )
    if threat is not None and threat.eps is not None and threat.norm != "l0":
        print(f"The budget of {eps} is in {UNITS[unit]}.")
    print(f"The SavedModel is in {out}")


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _folder(out: Path | None, name: str) -> contextlib.AbstractContextManager[Path]:
    return default_folder(name, typed) if out is None else contextlib.nullcontext(out)


def _evaluate(
    model: tfadv.Classifier | Path,
    data: object,
    name: str,
    out: Path | None,
    json: bool = False,
    **options: Any,
) -> None:
    from tfadv.cli import terminal  # Not needed for --help.

    with _folder(out, name) as place, terminal.progress_bar() as bar:
        try:
            run = tfadv.evaluate(model, data, out=place, progress=bar, command=typed, **options)
        except KeyboardInterrupt:
            if stopped_run(place) is not None:
                print(f"Stopped. Repeat the command to carry on in {place}.", file=sys.stderr)
            raise
    if json:
        print(json_module.dumps({**run.results, "folder": str(run.folder)}))
    else:
        terminal.show(run.results, run.folder)
    if "gate" in run.results and not run.results["gate"]["passed"]:
        raise GateFailed
