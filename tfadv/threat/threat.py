"""What an attacker may change."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tfadv.errors import InputError
from tfadv.rules import Rules

if TYPE_CHECKING:
    from tfadv.encoding import Encoding

Norm = Literal["linf", "l2", "l0"]


@dataclasses.dataclass(frozen=True, eq=False)
class Threat:
    """A norm, a budget, and the limits that every example keeps to.

    Each array broadcasts against one sample, or has a leading axis with an entry for every sample.

    Args:
        norm: How a perturbation is measured. L0 counts scalars.
        eps: The budget, as a number, a fraction such as "8/255", or a number for each sample.
            None asks a minimum-norm attack for the smallest perturbation that it can find.
        bounds: The lowest and highest value, in the data's units; either may be None. With
            none, the classifier's range applies, or that of the samples' integer type.
        mask: True where a value may change.
        scale: The unit in which each feature's change is measured.
        integer: True where a value may change only by whole numbers.
        rules: What makes a table's sample possible: `Rules`, a TOML file or a shipped file's name.

    >>> Threat("linf", "8/255", bounds=(0, 1)).eps == 8 / 255
    True
    """

    norm: Norm
    eps: Any = None
    bounds: tuple[ArrayLike, ArrayLike] | None = None
    mask: ArrayLike | None = None
    scale: ArrayLike | None = dataclasses.field(default=None, kw_only=True)
    integer: ArrayLike | None = dataclasses.field(default=None, kw_only=True)
    rules: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.rules, Rules | None):
            object.__setattr__(self, "rules", Rules.load(self.rules))
        if self.norm not in ("linf", "l2", "l0"):
            raise InputError(f"Expected the norm linf, l2 or l0, received {self.norm!r}.")
        if isinstance(self.eps, str):
            object.__setattr__(self, "eps", number(self.eps))
        for name in ("eps", "scale"):
            value = getattr(self, name)
            if value is not None and not np.all(np.isfinite(value) & (np.asarray(value) >= 0)):
                raise InputError(f"Expected {name} to be finite and at least 0, received {value}.")
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _sides(self.bounds))

    def completed(self, bounds: Any, columns: Sequence[str] | None) -> "Threat":
        """With the model's bounds if it has none, and its rules matched to a table's columns."""
        rules = self.rules and self.rules.over(columns)
        return dataclasses.replace(self, bounds=self.bounds or bounds, rules=rules)

    def select(self, rows: Any, total: int, rank: int) -> "Threat":
        """The threat to some of `total` samples, in an array with `rank` axes."""

        def pick(value: Any, rank: int = rank) -> Any:
            if np.ndim(value) != rank or len(value) == 1:
                return value
            if len(value) != total:
                raise InputError(f"The threat has entries for {len(value)} rows, not {total}.")
            return np.asarray(value)[rows]

        low, high = self.bounds or (None, None)
        return Threat(
            self.norm,
            pick(self.eps, 1),
            self.bounds and (pick(low), pick(high)),
            pick(self.mask),
            scale=pick(self.scale),
            integer=pick(self.integer),
            rules=self.rules,
        )

    def spread(self, name: str, value: Any, shape: Any, encoding: "Encoding") -> Any:
        """One of the threat's arrays, checked against the samples and shaped for their values."""
        try:
            np.broadcast_to(value, shape)
        except ValueError:
            raise InputError(
                f"The {name} has the shape {np.shape(value)}, which does not fit rows of shape "
                f"{shape[1:]}."
            ) from None
        return encoding.per_value(np.asarray(value))

    def check_budget(self, span: float, *, grey_levels: bool) -> None:
        """Refuse a budget that was plainly meant for other units than data of range `span`."""
        if self.norm == "l0" and self.eps is not None and 0 < np.max(self.eps) < 1:
            raise InputError(f"An L0 budget counts values, so {np.max(self.eps):g} allows none.")
        if self.eps is None or self.norm != "linf" or self.scale is not None:
            return
        eps = float(np.max(self.eps))
        if eps > span > 0:
            likely = f"{eps:g}/255" if 0.9 < span <= 1 else f"{eps * span / 255:.3g}"
            raise InputError(
                f"A budget of {eps:g} is wider than the data's whole range of {span:g}; "
                f"did you mean {likely}?"
            )
        if grey_levels and 0 < eps < 1:
            raise InputError(
                f"A budget of {eps:.3g} is under one step of this whole-number data, so nothing "
                f"could change; did you mean {max(round(eps * 255), 1)}?"
            )


def number(text: str) -> float:
    """Read a budget such as 0.03 or 8/255."""
    above, slash, below = text.partition("/")
    try:
        return float(above) / float(below if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"Expected a budget such as 0.03 or 8/255, received {text!r}.") from None


def _sides(bounds: Any) -> tuple[Any, Any]:
    if isinstance(bounds, Collection) and len(bounds) == 2:
        low, high = (
            far if side is None else side
            for side, far in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        if np.all(np.less_equal(low, high)):
            return low, high
    raise InputError(f"Expected bounds as (lowest, highest), received {bounds}.")
