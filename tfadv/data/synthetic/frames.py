"""Generated radio frames in the layout of RadioML 2018.01A."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfadv.data.dataset import Dataset
from tfadv.data.synthetic.modulation import CLASSES, SAMPLES_PER_SYMBOL, Waves, modulate
from tfadv.errors import InputError

FRAME = 1024
MARGIN = 128  # Samples cut from each end, where the circular filters wrap around.
_BLOCK = 256  # Frames made at once, which bounds the memory in use.
# What a receiver needs to know of a frame. The roll-off is 0 where it has no symbols to read.
_SENT = np.dtype(
    [
        ("label", "u1"),
        ("symbols", "u1", (FRAME + 2 * MARGIN) // SAMPLES_PER_SYMBOL),
        *((name, "f8") for name in ("roll_off", "delay", "clock", "offset", "phase")),
    ]
)


def generate_radio(
    rows: int,
    snr_db: ArrayLike = 30,
    seed: int = 0,
    *,
    offset: float = 1e-4,
    delay_spread: float = 0.0,
) -> Dataset:
    """Generate frames of 1024 × 2 (I and Q), with the 24 classes in equal shares.

    The channel follows O'Shea, Roy and Clancy (2018), and the defaults resemble the real set.

    Args:
        rows: The number of frames.
        snr_db: Es/N0 in dB, which is 9 dB above the ratio per sample. Given several values, each
            frame draws one.
        seed: The same seed and settings give the same frames.
        offset: The standard deviation of the carrier and sample-rate offsets, per sample.
        delay_spread: The mean delay of the Rayleigh paths in samples; 0 is a single path.

    >>> generate_radio(48).x.shape
    (48, 1024, 2)
    """
    if rows < 1:
        raise InputError(f"Expected at least 1 frame to generate, received rows={rows}.")
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize(rng.permutation(len(CLASSES)), rows))
    snr = rng.choice(np.atleast_1d(np.asarray(snr_db, np.float32)), rows)
    x = np.empty((rows, FRAME, 2), np.float32)
    sent = np.zeros(rows, _SENT)
    sent["label"] = y
    for label, name in enumerate(CLASSES):
        members = np.flatnonzero(y == label)
        for start in range(0, len(members), _BLOCK):
            block = members[start : start + _BLOCK]
            waves, carried = modulate(name, len(block), FRAME + 2 * MARGIN, rng)
            waves, drawn = _channel(waves, snr[block], offset, delay_spread, rng)
            for field, values in (carried | drawn).items():
                sent[field][block] = values
            x[block] = np.stack([waves.real, waves.imag], axis=-1)
    return Dataset(
        x=x,
        y=y,
        classes=CLASSES,
        kind="radio",
        snr=snr,
        samples_per_symbol=SAMPLES_PER_SYMBOL,
        sent=None if delay_spread else sent,  # The receiver has no equaliser.
        source="generated radio frames",
    )


def _channel(
    waves: Waves,
    snr_db: NDArray[np.float32],
    offset: float,
    delay_spread: float,
    rng: np.random.Generator,
) -> tuple[Waves, dict[str, np.ndarray]]:
    """Apply delay, multipath, sample-rate and carrier offsets, phase and white noise, as drawn."""
    frames, length = waves.shape
    omega = 2j * np.pi * np.fft.fftfreq(length)
    delay = rng.uniform(0, 16, (frames,))
    spectrum = np.fft.fft(waves) * np.exp(-omega * delay[:, None])
    if delay_spread:
        gains = _noise((4, frames, 1), rng)
        gains /= np.linalg.norm(gains, axis=0)
        spectrum *= (gains * np.exp(-omega * rng.exponential(delay_spread, gains.shape))).sum(0)

    # A drifting clock reads between samples: step from the nearest one along the derivatives.
    time = np.arange(FRAME) - FRAME // 2
    clock = rng.normal(1, offset, (frames,))
    position = np.clip(length // 2 + time * clock[:, None], 0, length - 1)
    nearest = np.rint(position).astype(int)
    value, slope, curve = (
        np.take_along_axis(np.fft.ifft(spectrum * omega**order), nearest, 1) for order in range(3)
    )
    waves = value + slope * (position - nearest) + curve * (position - nearest) ** 2 / 2

    carrier = rng.normal(0, offset, (frames,))
    phase = rng.uniform(0, 1, (frames,))
    cycles = carrier[:, None] * time + phase[:, None]
    noise_power = SAMPLES_PER_SYMBOL * 10 ** (-snr_db[:, None] / 10)
    waves = waves * np.exp(2j * np.pi * cycles) + np.sqrt(noise_power) * _noise(waves.shape, rng)
    return waves, {"delay": delay, "clock": clock, "offset": carrier, "phase": phase}


def _noise(shape: tuple[int, ...], rng: np.random.Generator) -> Waves:
    """Circular Gaussian noise of unit power."""
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)
