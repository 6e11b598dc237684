"""The settings of a simulated radio channel. `tfadv.threat.channel` draws from it."""

import dataclasses
import math
import numbers

import numpy as np

from tfadv.errors import InputError, check_number
from tfadv.result import Flags

Band = tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Channel:
    """What happens to a perturbation on its way to the receiver, which the attacker cannot know.

    The model gets `x + exp(j(φ + 2πft)) · (h * delta)(t - τ) + n`, with new draws each time. The
    perturbation repeats, so a delay is circular.

    Args:
        delay: The longest delay τ, in samples. It is uniform from 0, and need not be whole.
        phase: True for any angle φ, or the largest either way in radians.
        frequency: The largest offset f either way, in cycles a sample.
        fading: The number of Rayleigh paths in h, a sample apart and of mean power 1 together.
            True is one path, which is flat fading.
        noise: The frame's power over that of the fresh white noise n, in dB.
        band: Where the perturbation's spectrum must lie, in cycles a sample: (lowest, highest), or
            a width around 0. True is the band that holds 99% of the data's power above its noise.

    >>> Channel(delay=4, phase=True, band=0.25).band
    (-0.125, 0.125)
    """

    delay: float = 0.0
    phase: bool | float = False
    frequency: float = 0.0
    fading: bool | int = False
    noise: float | None = None
    band: bool | float | Band | None = None

    def __post_init__(self) -> None:
        check_number("the channel's delay in samples", self.delay, 0)
        check_number("the channel's frequency offset in cycles a sample", self.frequency, 0, 0.5)
        if not isinstance(self.phase, bool):
            check_number("the channel's phase in radians", self.phase, 0, 3.1416)
        if not (isinstance(self.fading, numbers.Integral) and self.fading >= 0):
            raise InputError(
                f"Expected fading as True or a count of paths, received {self.fading!r}."
            )
        if self.noise is not None:
            check_number("the channel's SNR in dB", self.noise, -100, 200)
        object.__setattr__(self, "band", True if self.band is True else read_band(self.band))

    @property
    def largest_phase(self) -> float:
        return math.pi if self.phase is True else float(self.phase)

    @property
    def is_random(self) -> bool:
        return bool(self.delay or self.phase or self.frequency or self.fading or self.changes_clean)

    @property
    def changes_clean(self) -> bool:
        """Whether it changes a sample that has no perturbation."""
        return self.noise is not None


def read_band(given: object) -> Band | None:
    """(lowest, highest), from that or from a width around 0."""
    if given is None or given is False:
        return None
    match given.tolist() if isinstance(given, np.ndarray) else given:
        case numbers.Real() as width if 0 < float(width) <= 1:
            return -float(width) / 2, float(width) / 2
        case (numbers.Real() as low, numbers.Real() as high):
            if -0.5 <= float(low) < float(high) <= 0.5:
                return float(low), float(high)
    raise InputError(
        "Expected a band in cycles a sample, as a width up to 1 or as its two ends from -0.5 to "
        f"0.5; received {given!r}."
    )


def in_band(band: Band, length: int) -> Flags:
    """Which bins of a frame's FFT lie in the band."""
    frequencies = np.fft.fftfreq(length)
    return (band[0] <= frequencies) & (frequencies <= band[1])
