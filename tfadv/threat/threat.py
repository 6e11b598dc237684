"""What an attacker may change."""

import dataclasses
import typing
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tfadv import radio
from tfadv.errors import InputError, check_number
from tfadv.result import Flags, Which
from tfadv.rules import Rulebook, Rules
from tfadv.storage.schema import Norm
from tfadv.threat.channel import Channel

Bounds = tuple[ArrayLike, ArrayLike]
GivenBounds = tuple[ArrayLike | None, ArrayLike | None]  # None leaves a side open.


class Typed(float):
    """A budget that came as text, and remembers it."""

    def __new__(cls, text: str) -> Typed:
        above, slash, below = text.partition("/")
        return super().__new__(cls, float(above) / float(below if slash else 1))

    def __init__(self, text: str):
        self.text = text.strip()

    def __getnewargs__(self) -> tuple[Any]:
        return (self.text,)

    @property
    def grey_levels(self) -> float | None:
        """The 8 of 8/255."""
        above, _, below = self.text.partition("/")
        return float(above) if float(below or 0) == 255 else None


@dataclasses.dataclass(eq=False, init=False)
class Threat:
    """A norm, a budget, and the limits that every example keeps to.

    Each array broadcasts against one sample, or has a leading axis with an entry for every sample.

    Args:
        norm: How a perturbation is measured. L0 counts scalars.
        eps: The budget: a number, or a number for each sample or for each feature. The text
            "8/255" is 8 grey levels of an image, whatever its range. None asks a minimum-norm
            attack for the smallest perturbation.
        bounds: The lowest and highest value, in the data's units; either may be None. By default
            the classifier's range applies, or that of the pixels or of the integer type.
        mask: True where a value may change.
        scale: The unit in which each feature's change is measured. A table's default is the
            model's own scaling, or without one each column's standard deviation.
        integer: True where a value may change only by whole numbers.
        rules: What makes a table's row feasible: `Rules`, a TOML file or a shipped file's name.
        psr: In place of `eps`, each radio frame's budget in dB over its own power.
        pnr: The same, in dB over its noise.
        channel: A `tfadv.radio.Channel` or `tfadv.images.Channel` between the attacker and the
            model. Attacks search over its draws, and accuracies are rates on fresh ones.

    >>> Threat("linf", "8/255", bounds=(0, 1)).eps == 8 / 255
    True
    """

    norm: Norm
    eps: ArrayLike | None
    bounds: Bounds | None
    mask: ArrayLike | None
    scale: ArrayLike | None
    integer: ArrayLike | None
    rules: Rules | None
    psr: float | None
    pnr: float | None
    channel: Channel | None

    def __init__(
        self,
        norm: Norm,
        eps: ArrayLike | None = None,
        bounds: GivenBounds | None = None,
        mask: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
        integer: ArrayLike | None = None,
        rules: Rules | str | Path | None = None,
        psr: float | None = None,
        pnr: float | None = None,
        channel: Channel | None = None,
    ):
        if norm not in typing.get_args(Norm):
            raise InputError(f"Expected the norm linf, l2, l1 or l0, received {norm!r}.")
        self.norm = norm
        self.eps = read_budget(eps)
        self.bounds = read_bounds(bounds)
        self.mask = mask
        self.scale = _not_negative("scale", scale)
        self.integer = integer
        self.rules = rules if isinstance(rules, Rules | None) else Rules.load(rules)
        if sum(budget is not None for budget in (eps, psr, pnr)) > 1:
            raise InputError("Give a budget in one unit: eps, psr or pnr.")
        for level in filter(None, (psr, pnr)):
            check_number("a budget in dB", level)
        self.psr = psr
        self.pnr = pnr
        if not isinstance(channel, Channel | None):
            raise InputError(
                f"Expected a tfadv.radio.Channel or a tfadv.images.Channel, received {channel!r}."
            )
        self.channel = channel

    @property
    def decibels(self) -> Literal["psr", "pnr"] | None:
        """What the budget is measured against, if it is in dB."""
        return "psr" if self.psr is not None else "pnr" if self.pnr is not None else None

    @property
    def band(self) -> radio.Band | None:
        band = self.channel.band if isinstance(self.channel, radio.Channel) else None
        return band if isinstance(band, tuple) else None

    @property
    def random_channel(self) -> Channel | None:
        """The channel, unless it is no more than a band."""
        return self.channel if self.channel and self.channel.is_random else None

    @property
    def book(self) -> Rulebook | None:
        return None if self.rules is None else self.rules.book

    @property
    def has_amount(self) -> Flags:
        """The columns whose budget is a multiple of an amount in the rules."""
        allowance = self.book and self.book.allowance
        return allowance.has_amount if allowance else np.array(False)

    def select(self, which: Which, shape: tuple[int, ...]) -> Threat:
        """The limits, without the budget, on some samples of an array of `shape`."""

        def pick(value: Any) -> Any:
            if np.ndim(value) != len(shape) or len(value) == 1:
                return value
            if len(value) != shape[0]:
                raise InputError(
                    f"The threat has entries for {len(value)} samples, not {shape[0]}."
                )
            return np.asarray(value)[which]

        return Threat(
            self.norm,
            bounds=self.bounds and (pick(self.bounds[0]), pick(self.bounds[1])),
            mask=pick(self.mask),
            scale=pick(self.scale),
            integer=pick(self.integer),
            rules=self.rules,
            channel=self.channel,
        )


def checked_threat(threat: object) -> Threat:
    if not isinstance(threat, Threat):
        raise InputError(f'Expected a threat such as Threat("linf", 0.03), received {threat!r}.')
    return threat


def read_budget(eps: ArrayLike | None) -> ArrayLike | None:
    """A budget as numbers, from such text as 0.03 or 8/255 too."""
    if isinstance(eps, str):
        try:
            eps = Typed(eps)
        except ValueError, ZeroDivisionError:
            raise InputError(
                f"Expected a budget such as 0.03 or 8/255, received {eps!r}."
            ) from None
    return _not_negative("eps", eps)


def read_bounds(bounds: GivenBounds | None) -> Bounds | None:
    """Bounds with infinity on each open side."""
    if bounds is None:
        return None
    if isinstance(bounds, Collection) and len(bounds) == 2:
        low = -np.inf if bounds[0] is None else bounds[0]
        high = np.inf if bounds[1] is None else bounds[1]
        if _are_numbers(low) and _are_numbers(high) and np.all(np.less_equal(low, high)):
            return low, high
    raise InputError(f"Expected bounds as (lowest, highest), received {bounds}.")


def _not_negative(name: str, value: ArrayLike | None) -> ArrayLike | None:
    if value is None:
        return None
    if not (_are_numbers(value) and np.all(np.isfinite(value) & np.greater_equal(value, 0))):
        raise InputError(f"Expected {name} to be finite and at least 0, received {value}.")
    return value


def _are_numbers(value: ArrayLike) -> bool:
    return np.asarray(value).dtype.kind in "fiub"
