"""A run's budgets: reading them, picking them, and refusing those in the wrong units."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfadv import radio
from tfadv.data.dataset import Dataset
from tfadv.data.kinds import pixel_range
from tfadv.encoding import Encoding
from tfadv.errors import InputError
from tfadv.result import UNITS, Index, Unit
from tfadv.storage.schema import Norm
from tfadv.threat.threat import Typed, read_budget
from tfadv.utils.arrays import Floats

_SHARES = (0.003, 0.01, 0.03, 0.1, 0.3)
_GREY_LEVELS = (1, 2, 4, 8, 16)


@dataclasses.dataclass(frozen=True)
class Budgets:
    """Rising budgets. Each level is a number, infinite for none, or an array with one a sample.

    `typed` has the text of each level that came as text.
    """

    levels: tuple[Any, ...]
    unit: Unit
    typed: Mapping[float, str] = dataclasses.field(default_factory=dict)

    @property
    def in_decibels(self) -> bool:
        return self.unit in ("psr", "pnr")

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite(self.levels[-1]).all())

    def for_samples(
        self, index: Index, x: np.ndarray, snr: np.ndarray | None, norm: Norm
    ) -> Floats:
        """Each sample's budget (down) at each level (across)."""
        if self.in_decibels:
            over_noise = self.unit == "pnr" and snr is not None
            reference = radio.noise_power(x, np.asarray(snr)) if over_noise else radio.power(x)
            columns = [radio.budget(x, level, reference, norm) for level in self.levels]
        else:
            columns = [np.asarray(e)[index] if np.ndim(e) else e for e in self.levels]
        return np.stack([np.broadcast_to(column, len(index)) for column in columns], 1, dtype=float)


def in_units(
    given: Sequence[ArrayLike | None], data: Dataset, span: float | None
) -> tuple[list[Any], dict[float, str]]:
    """The budgets as numbers, and the text of those that came as text."""
    levels = []
    typed: dict[float, str] = {}
    for eps in map(read_budget, given):
        if isinstance(eps, Typed):
            level = _in_grey_levels(eps, data, span)
            typed[level] = eps.text
            eps = level
        levels.append(eps)
    return levels, typed


def _in_grey_levels(eps: Typed, data: Dataset, span: float | None) -> float:
    """8/255 is 8 grey levels of pixels that `span` so much. Any other text is just its number."""
    if eps.grey_levels is None:
        return float(eps)
    if span is None and data.kind == "image":
        raise InputError(
            f"{eps.text} is {eps.grey_levels:g} grey levels, but the images of {data.source} are "
            "not known to lie in 0–1 or 0–255. Give the --mean and --std that they were "
            "normalised with, or as --bounds the values of black and white."
        )
    if span is None and data.kind == "array" and pixel_range(data.sample()) == (0, 255):
        span = 255
    return eps.grey_levels * (span or 1) / 255


def read_levels(
    given: Sequence[ArrayLike | None], data: Dataset, *, per_sample: bool
) -> tuple[list[Any], Floats | None]:
    """The levels; and if they are for each feature, the unit that they are multiples of."""
    levels: list[Any] = [np.asarray(np.inf if e is None else e, float) for e in given]
    by_feature = [_is_per_feature(level, data, per_sample) for level in levels]
    unit = None
    if any(by_feature):
        unit = levels[-1]
        shares = [level.max() / unit.max() if unit.any() else 0.0 for level in levels]
        if not all(
            np.allclose(level, share * unit, rtol=1e-6, atol=0)
            for level, share in zip(levels, shares, strict=True)
        ):
            raise InputError("Expected budgets for each feature to be multiples of one another.")
        levels = shares
    levels = [np.ravel(e) if np.size(e) > 1 else np.asarray(e).item() for e in levels]
    if any(np.any(a > b) for a, b in itertools.pairwise(levels)):
        raise InputError(f"Expected budgets in rising order, received {given}.")
    return levels, unit


def _is_per_feature(eps: Floats, data: Dataset, per_sample: bool) -> bool:
    """Whether a budget differs between features, and not only between samples."""
    count, *shape = data.x.shape
    if eps.size == 1:
        return False
    fits_samples = per_sample and eps.shape in ((count,), (count, *[1] * len(shape)))
    whole = (count if per_sample else 1, *shape)
    fits_features = eps.ndim <= len(whole) and all(
        size in (1, wanted) for size, wanted in zip(eps.shape[::-1], whole[::-1], strict=False)
    )
    # A frame's I and Q always share a budget.
    is_ambiguous = fits_samples and fits_features and eps.ndim == 1 and data.kind != "radio"
    if is_ambiguous and np.ptp(eps):
        raise InputError(
            f"The {count} budgets could be for the {count} samples or for the {count} features; "
            f"give eps the shape {(count, *[1] * len(shape))} or {(*[1] * len(shape), count)}."
        )
    if not (fits_samples or fits_features):
        samples = f"{count} samples" if per_sample else "any number of samples"
        raise InputError(
            f"The budget has the shape {eps.shape}, which does not fit {samples} of shape "
            f"{tuple(shape)}."
        )
    return not fits_samples


def in_decibels(levels: Sequence[Any], unit: Unit, data: Dataset, norm: Norm) -> Budgets:
    if norm in ("l0", "l1"):
        raise InputError(f"An {norm.upper()} budget sets no power, so it cannot be given in dB.")
    if data.kind != "radio" or (unit == "pnr" and data.snr is None):
        need = "I/Q frames with their SNRs" if unit == "pnr" else "I/Q frames"
        raise InputError(f"A budget in dB needs {need}, which {data.source} does not hold.")
    if not np.isfinite(levels).all():
        raise InputError(f"Expected finite budgets in dB, received {levels}.")
    return Budgets(tuple(sorted(set(map(float, levels)))), unit)


def default_sweep(
    data: Dataset, encoding: Encoding, norm: Norm, unit: Unit, span: float | None
) -> tuple[Budgets, str]:
    """Five budgets that suit the data, and a sentence that says so."""
    values = encoding.values(data.sample())
    width = values[0].size
    if norm == "l0":
        levels = sorted({float(math.ceil(share / 3 * width)) for share in _SHARES})
        why = "0.1% to 10% of a sample's values"
    elif unit not in ("data", "pixel"):
        levels = list(_SHARES)
        why = f"in {UNITS[unit]}"
    elif span:
        levels = [count * span / 255 for count in _GREY_LEVELS]
        why = "1 to 16 grey levels"
    else:
        spread = float(np.std(values[np.isfinite(values)])) or 1.0
        levels = [_rounded(share * spread) for share in _SHARES]
        why = f"0.3% to 30% of the data's standard deviation ({spread:.3g})"
        if encoding.integer_range():
            levels = sorted({float(math.ceil(level)) for level in levels})
    if norm == "l2":
        levels = [_rounded(level * math.sqrt(width)) for level in levels]
        why = f"{why}, as an RMS change"
    if norm == "l1":
        levels = [_rounded(level * max(width / 10, 1)) for level in levels]
        why = f"{why}, for a tenth of the values"
    typed = {}
    if norm == "linf" and span and unit in ("data", "pixel"):
        typed = {level: f"{n}/255" for level, n in zip(levels, _GREY_LEVELS, strict=True)}
    shown = ", ".join(typed.get(level, f"{level:.3g}") for level in levels)
    return Budgets(tuple(levels), unit, typed), f"Picked the budgets {shown}: {why}."


def _rounded(level: float) -> float:
    return float(f"{level:.2g}")


def check_budget(eps: float, norm: Norm, span: float | None, *, grey_levels: bool) -> None:
    """Refuse a largest budget `eps` that was plainly meant for other units than the data's.

    `span` is the width of the data's range. With `grey_levels`, it moves in steps of 1.
    """
    if norm == "l0" and 0 < eps < 1:
        raise InputError(f"An L0 budget counts values, so {eps:g} allows none.")
    if norm == "linf" and span is not None and eps < math.inf:
        check_span(eps, span)
    if grey_levels and 0 < eps < 1:
        likely = round(eps * 255, 0 if norm == "linf" else 1)
        raise InputError(
            f"A budget of {eps:.3g} is under one step of this integer data, so nothing could "
            f"change; did you mean {max(likely, 1):g}?"
        )


def check_not_in_model_units(budgets: Budgets) -> None:
    """For 0–255 images and a model of a smaller range, whose usual L2 budgets are under 10."""
    eps = float(np.max(budgets.levels[-1]))
    if 0 < eps < 10 and "/" not in budgets.typed.get(eps, ""):
        raise InputError(
            f"The images are in 0–255 and the model's input is not, so an L2 budget of {eps:g} "
            f"could mean either. Write {eps * 255:g}/255 for {eps:g} in 0–1, or {eps:g}/255 for "
            f"{eps:g} grey levels."
        )


def check_span(eps: float, span: float) -> None:
    """Refuse an L∞ budget that is wider than the data's range."""
    if eps > span > 0:
        likely = f"{eps:g}/255" if 0.9 < span <= 1 else f"{eps * span / 255:.3g}"
        raise InputError(
            f"A budget of {eps:g} is wider than the data's whole range of {span:g}; "
            f"did you mean {likely}?"
        )
