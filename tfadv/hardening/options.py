"""The options that `tfadv.harden` and the command share. It imports no TensorFlow."""

import dataclasses
import numbers
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from tfadv.errors import InputError, check_number
from tfadv.evaluation.options import DataFlag, Options

TrainingFlag = Parameter(group="Training")
_Hidden = Parameter(show=False)

_NOT_FOR_HARDENING = ("target", "labels", "workers", "scheduler")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """How to train.

    Attributes:
        attack: What makes the examples: nfgsm, which takes one gradient, or any single attack of
            evaluate. The default is pgd.
        attack_steps: The steps of an iterative attack. The default is 5, or 2 for a large model.
        loss: madry is the cross-entropy of the examples. trades is that of the clean samples, plus
            beta times the divergence between the two predictions. The default is madry.
        clean_share: For madry, the share of each batch that is not attacked. More gives up robust
            accuracy for clean accuracy. The default is 0.1 for a small model, and else 0.125.
        beta: For trades. More gives up clean accuracy for robust accuracy. The default is 1.
        average: Keep a moving average of the weights, and judge and save that.
        augment: Turn each radio frame by a fresh carrier phase, if the model is about as accurate
            on turned frames.
        steps: Batches to train on. The default suits the model's size.
        batch_size: Samples in each training batch. The default suits the model's size.
        learning_rate: The highest that it reaches. The default suits the model's size.
        ramp: The share of the steps over which the budget grows from 0. The default is 0.1.
        seed: Fixes the choice of samples and all random draws.
    """

    attack: Annotated[Any, TrainingFlag, Parameter(n_tokens=1, accepts_keys=False)] = None
    attack_steps: Annotated[int | None, TrainingFlag] = None
    loss: Annotated[Literal["madry", "trades"], TrainingFlag] = "madry"
    clean_share: Annotated[float | None, TrainingFlag] = None
    beta: Annotated[float, TrainingFlag] = 1.0
    average: Annotated[bool, TrainingFlag, Parameter(negative="--no-average")] = True
    augment: Annotated[bool, TrainingFlag, Parameter(negative="--no-augment")] = True
    steps: Annotated[int | None, TrainingFlag] = None
    batch_size: Annotated[int | None, TrainingFlag] = None
    learning_rate: Annotated[float | None, TrainingFlag] = None
    ramp: Annotated[float, TrainingFlag] = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("attack_steps", "steps", "batch_size"):
            count = getattr(self, name)
            if not (count is None or (isinstance(count, numbers.Integral) and int(count) > 0)):
                raise InputError(f"Expected {name} to be an integer above 0, received {count!r}.")
        if self.loss not in ("madry", "trades"):
            raise InputError(f"Expected the loss madry or trades, received {self.loss!r}.")
        check_number("the clean share", self.clean_share or 0, 0, 0.99)
        check_number("beta", self.beta, 0)
        check_number("the ramp's share of the steps", self.ramp, 0, 1)
        if self.learning_rate is not None:
            check_number("the learning rate", self.learning_rate, 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HardenOptions(TrainingOptions, Options):
    """How to train, and `evaluate`'s options for the threat, the data and the report.

    Attributes:
        eps: The budget, such as 0.03, or 8/255 for 8 grey levels. For a table, in the model's
            scaled units, or if it has none in standard deviations of each column.
        false_positive_rate: Set each model's threshold so that this fraction of the benign
            validation samples raise an alarm.
        test: Other data to report on. By default a fifth of DATA is held out for that.
        limit: The most samples to report on. The default is 2,000.
        out: The new .keras file. If the command is stopped, repeat it to carry on.
        report: The folder of the two evaluations and their comparison. The default is beside the
            new file, and ends in -report.
        overwrite: Replace an earlier new file and its report. MODEL itself is never replaced.
    """

    test: Annotated[Any, DataFlag, Parameter(n_tokens=1, accepts_keys=False)] = None
    limit: Annotated[int | None, DataFlag] = 2000
    false_positive_rate: Annotated[float | None, DataFlag] = None
    report: Path | None = None
    target: Annotated[str | int | None, _Hidden] = None
    labels: Annotated[bool, _Hidden] = True
    workers: Annotated[int | None, _Hidden] = None
    scheduler: Annotated[str | None, _Hidden] = None

    @property
    def evaluation(self) -> Options:
        """Those that `evaluate` knows, with no folder."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(Options)}
        return dataclasses.replace(Options(**own), batch_size=None, out=None)

    def _check(self) -> None:
        super()._check()
        for name in _NOT_FOR_HARDENING:
            if getattr(self, name) != getattr(Options, name):
                raise InputError(f"The option {name} is for evaluate, and not for harden.")
        if (self.beta != 1 and self.loss != "trades") or (
            self.clean_share and self.loss != "madry"
        ):
            raise InputError("--beta is for --loss trades, and --clean-share for --loss madry.")
        if self.limit is not None and self.limit < 1:
            raise InputError(f"Expected a limit of at least 1 sample, received {self.limit}.")
