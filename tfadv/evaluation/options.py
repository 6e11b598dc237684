"""The options that `tfadv.evaluate` and the command share. It imports no TensorFlow."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from cyclopts import Parameter, Token

from tfadv import radio
from tfadv.errors import InputError, check_number, listed
from tfadv.evaluation.channel_flag import read_channel
from tfadv.storage.schema import Kind, Norm

ThreatFlag = Parameter(group="Threat")
DataFlag = Parameter(group="Data")
ScaleFlag = Parameter(group="Scale")
ScriptFlag = Parameter(group="Scripts and CI")


def _as_typed(_: type, tokens: Sequence[Token]) -> str:
    return tokens[0].value


# Python may give these as objects; the command has only their text.
_Text = Parameter(converter=_as_typed, n_tokens=1, accepts_keys=False)
BoundsFlag = Annotated[tuple[float, float] | None, ThreatFlag, Parameter(allow_leading_hyphen=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What to evaluate, and how. From Python, one value may stand for a list of one.

    Attributes:
        norm: The default is linf, or l2 where the attack or the unit needs it.
        eps: A budget such as 0.03, or 8/255 for 8 grey levels; repeat it for several. For a table,
            in the model's scaled units, or if it has none in standard deviations of each column.
            The default is a sweep that suits the data.
        scale: The unit of each column of a table: an earlier run's folder, or a table whose
            standard deviations are taken. 1 is the columns' own units.
        psr: A budget for radio frames, as the perturbation-to-signal ratio in dB, such as -20.
        pnr: A budget for radio frames, as the perturbation-to-noise ratio in dB.
        channel: What lies between the attacker and the model, such as delay=4,phase,band for radio
            (also frequency, fading and noise), or rotation=10,shift=2 for images. Attacks search
            over its draws, and accuracies are rates on fresh ones.
        rotation: Also report the accuracy under each image's worst rotation, up to so many degrees.
        shift: The same for a shift of up to so many pixels, together with any rotation.
        corruptions: Also report the accuracy under noise, blur, low contrast and JPEG.
        bounds: The lowest and the highest value that the data can have.
        rules: A TOML file of a table's rules, or nsl-kdd, cicflowmeter, moore, iscx-tor or
            iscx-vpn.
        allow: A column that may change, and then no other does: COLUMN, COLUMN=100 in its own
            units, or COLUMN=10% of its value; +100 is one way only. A nominal column or a one-hot
            group may take any category. A budget is then a multiple of the amounts, by default 1.
        weak_features: Report the accuracy when only one column may change, for each column. That is
            the default with --allow.
        freeze: A table's column that may not change.
        integer: A table's column that changes by whole numbers only.
        goal: With evade, only samples that are not --benign are attacked, success is the benign
            class, and the robust accuracy is the detection rate.
        target: The class to reach, by name or number.
        kind: What the samples are. By default the file's format tells, or else their shape.
        label: A table's class column, or "" if it has none.
        drop: A table's column to leave out of the features.
        encoding: That of a CSV or ARFF file's text, such as cp1252. The default is utf-8.
        labels: Use the data's labels, or judge against the model's own predictions.
        benign: A detector's benign class. Reports how many other samples are taken for it.
        false_positive_rate: Set the threshold so that this fraction of the benign samples raise
            an alarm.
        rows: A file of the numbers of the samples to use, from 0.
        only: A class to keep, by name or number.
        snr: The lowest and the highest SNR to keep, in dB.
        limit: Use this many samples, drawn at random and stratified by class.
        image_size: The height and width to read images at.
        batch_size: Samples in each batch. The default suits the model and the machine.
        workers: Start a local Dask cluster of this many workers, at most one for each GPU.
        scheduler: The address of your own Dask scheduler.
        shard_rows: Samples in each shard, the unit of resuming and of a worker's work.
        min_robust_accuracy: Exit with 3 unless the run shows at least this fraction. It needs one
            budget and real labels, and always runs auto.
        min_certified_accuracy: The same for the fraction that is proved. It implies --prove 60.
        baseline: Exit with 3 if the robust accuracy is significantly below that of this earlier
            run, or may be over 10 points below. That run must have the same threat and samples.
        prove: Also report the certified accuracy, for a network of any size. Spends up to this many
            seconds on the samples that neither the attacks nor the linear bounds settle.
        seed: Fixes the choice of samples and the attacks' random draws.
        out: The run folder; a stopped run in it carries on. The command's default is a new one
            under runs/, and from Python nothing is written.
        overwrite: Replace the run that is in that folder.
    """

    norm: Annotated[Norm | None, ThreatFlag] = None
    eps: Annotated[Sequence[str | float], ThreatFlag] = ()
    scale: Annotated[Any, ThreatFlag, _Text] = None
    psr: Annotated[Sequence[float], ThreatFlag] = ()
    pnr: Annotated[Sequence[float], ThreatFlag] = ()
    channel: Annotated[Any, ThreatFlag, _Text] = None
    rotation: Annotated[float, ThreatFlag] = 0.0
    shift: Annotated[float, ThreatFlag] = 0.0
    corruptions: Annotated[bool, ThreatFlag] = False
    bounds: BoundsFlag = None
    rules: Annotated[Any, ThreatFlag, _Text] = None
    allow: Annotated[Sequence[str], ThreatFlag] = ()
    weak_features: Annotated[bool | None, ThreatFlag, Parameter(negative="--no-weak-features")] = (
        None
    )
    freeze: Annotated[Sequence[str], ThreatFlag] = ()
    integer: Annotated[Sequence[str], ThreatFlag] = ()
    goal: Annotated[Literal["misclassify", "evade"], ThreatFlag] = "misclassify"
    target: Annotated[str | int | None, ThreatFlag] = None
    kind: Annotated[Kind | None, DataFlag] = None
    label: Annotated[str | None, DataFlag] = None
    drop: Annotated[Sequence[str], DataFlag] = ()
    encoding: Annotated[str, DataFlag] = "utf-8"
    labels: Annotated[bool, DataFlag, Parameter(negative="--no-labels")] = True
    benign: Annotated[str | int | None, DataFlag] = None
    false_positive_rate: Annotated[float | None, DataFlag] = None
    rows: Annotated[Any, DataFlag, _Text] = None
    only: Annotated[Sequence[str | int], DataFlag] = ()
    snr: Annotated[tuple[float, float] | None, DataFlag] = None
    limit: Annotated[int | None, DataFlag] = None
    image_size: Annotated[tuple[int, int] | None, DataFlag] = None
    batch_size: Annotated[int | None, ScaleFlag] = None
    workers: Annotated[int | None, ScaleFlag] = None
    scheduler: Annotated[str | None, ScaleFlag] = None
    shard_rows: Annotated[int | None, ScaleFlag] = None
    min_robust_accuracy: Annotated[float | None, ScriptFlag] = None
    min_certified_accuracy: Annotated[float | None, ScriptFlag] = None
    baseline: Annotated[Path | None, ScriptFlag] = None
    prove: Annotated[float | None, ThreatFlag] = None
    seed: int = 0
    out: Path | None = None
    overwrite: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """From Python's keywords, checked against each other."""
        hints = typing.get_type_hints(cls)
        if unknown := given.keys() - hints.keys():
            raise InputError(f"Expected options among {', '.join(hints)}; got {listed(unknown)}.")
        lists = {name for name in given if typing.get_origin(hints.get(name)) is Sequence}
        tidied: dict[str, Any] = {name: several(given[name]) for name in lists}
        if isinstance(given.get("allow"), Mapping):
            del tidied["allow"]
        tidied |= {name: Path(given[name]) for name in ("out", "baseline") if given.get(name)}
        tidied["channel"] = read_channel(given.get("channel"))
        options = cls(**(given | tidied))
        options._check()
        return options

    @property
    def budgets(self) -> dict[str, Sequence[str | float]]:
        """The budgets that are given, by their unit."""
        given = {"eps": self.eps, "psr": self.psr, "pnr": self.pnr}
        return {unit: levels for unit, levels in given.items() if levels}

    @property
    def has_gate(self) -> bool:
        levels = self.min_robust_accuracy, self.min_certified_accuracy, self.baseline
        return any(level is not None for level in levels)

    @property
    def seconds_to_prove(self) -> float | None:
        return 60 if self.prove is None and self.min_certified_accuracy is not None else self.prove

    @property
    def reading(self) -> dict[str, Any]:
        """Those that `tfadv.data.load` takes."""
        is_radio = self.psr or self.pnr or isinstance(self.channel, radio.Channel)
        kind = self.kind or ("radio" if is_radio else None)
        return {"label": self.label, "drop": self.drop, "encoding": self.encoding, "kind": kind}

    def _check(self) -> None:
        if len(self.budgets) > 1:
            raise InputError(f"Give budgets in one unit, not as {' and '.join(self.budgets)}.")
        if any(map(np.ndim, self.eps)):
            raise InputError("Expected each budget as one number; give each feature's as `scale`.")
        for name, count in (("workers", self.workers), ("shard_rows", self.shard_rows)):
            if count is not None and count < 1:
                raise InputError(f"Expected {name} to be at least 1, received {count}.")
        if self.goal not in ("misclassify", "evade"):
            raise InputError(f"Expected the goal misclassify or evade, received {self.goal!r}.")
        rate = self.false_positive_rate
        if self.benign is None and (self.goal == "evade" or rate is not None):
            raise InputError("--goal evade and --false-positive-rate need the --benign class.")
        if rate is not None:
            check_number("the false-positive rate", rate, 1e-9, 0.999)
        if self.workers and self.scheduler:
            raise InputError("Give --workers for a new local cluster or --scheduler, not both.")
        if not self.has_gate:
            return
        for least in filter(None, (self.min_robust_accuracy, self.min_certified_accuracy)):
            if not 0 <= least <= 1:
                raise InputError(
                    f"Expected a gate's accuracy as a fraction from 0 to 1, received {least:g}."
                )
        if self.baseline and self.out and self.baseline.resolve() == self.out.resolve():
            raise InputError("A run that fails would replace its baseline; give another --out.")
        if self.rotation or self.shift or self.corruptions:
            raise InputError(
                "A gate judges attacks; run --rotation, --shift and --corruptions apart."
            )
        if self.target is not None:
            raise InputError("A gate cannot have a target, which would leave other errors untried.")


def several(value: Any) -> list[Any]:
    """A list, from one value or from several."""
    is_several = isinstance(value, list | tuple | range) or np.ndim(value) > 0
    return list(value) if is_several else [] if value is None else [value]
