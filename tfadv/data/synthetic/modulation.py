"""The 24 modulations of RadioML 2018.01A, as clean baseband waveforms."""

import numpy as np
from numpy.typing import NDArray

Waves = NDArray[np.complexfloating]

SAMPLES_PER_SYMBOL = 8

# The order of the real file's one-hot labels. Its own classes.txt lists them in another order.
CLASSES = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK"),
    *("16APSK", "32APSK", "64APSK", "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM"),
    *("AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)


def _rings(*rings: tuple[int, float]) -> Waves:
    """Concentric rings, each given as (points, radius)."""
    return np.concatenate([r * np.exp(1j * np.pi * (2 * np.arange(n) + 1) / n) for n, r in rings])


def _grid(side: int, corner: int = 0) -> Waves:
    """A square lattice, less `corner` × `corner` points at each corner."""
    levels = np.arange(1 - side, side, 2)
    points = (levels[:, None] + 1j * levels).ravel()
    return points[np.minimum(abs(points.real), abs(points.imag)) < side - 2 * corner]


CONSTELLATIONS: dict[str, Waves] = {
    "OOK": np.arange(2) + 0j,
    "4ASK": np.arange(4) + 0j,
    "8ASK": np.arange(8) + 0j,
    "BPSK": _rings((2, 1)),
    "QPSK": _rings((4, 1)),
    "8PSK": _rings((8, 1)),
    "16PSK": _rings((16, 1)),
    "32PSK": _rings((32, 1)),
    "16APSK": _rings((4, 1), (12, 2.85)),
    "32APSK": _rings((4, 1), (12, 2.84), (16, 5.27)),
    "64APSK": _rings((4, 1), (12, 2.4), (20, 4.3), (28, 7)),
    "128APSK": _rings((16, 1), (16, 1.715), (16, 2.118), (16, 2.681), (16, 2.75), (48, 3.819)),
    "16QAM": _grid(4),
    "32QAM": _grid(6, corner=1),
    "64QAM": _grid(8),
    "128QAM": _grid(12, corner=2),
    "256QAM": _grid(16),
    "OQPSK": _rings((4, 1)),
}


def modulate(
    name: str, frames: int, length: int, rng: np.random.Generator
) -> tuple[Waves, dict[str, np.ndarray]]:
    """Draw `frames` waveforms of one class, `length` samples each, and what they carry."""
    if name not in CONSTELLATIONS:
        return _continuous(name, frames, length, rng), {}
    symbols = rng.choice(len(CONSTELLATIONS[name]), (frames, length // SAMPLES_PER_SYMBOL))
    roll_off = rng.uniform(0.4, 0.55, frames)
    return _linear(name, symbols, roll_off[:, None]), {"symbols": symbols, "roll_off": roll_off}


def constellation(name: str) -> Waves:
    """A class's points as they are sent: at nearly unit variance."""
    return 0.975 * CONSTELLATIONS[name] / CONSTELLATIONS[name].std()


def _continuous(name: str, frames: int, length: int, rng: np.random.Generator) -> Waves:
    if name == "GMSK":
        bits = rng.choice([-1.0, 1.0], (frames, length // SAMPLES_PER_SYMBOL))
        gaussian = np.exp(-np.log(2) / 2 * (_symbol_rates(length) / 0.3) ** 2)  # BT = 0.3
        frequency = _filter(np.repeat(bits, SAMPLES_PER_SYMBOL, axis=1), gaussian).real
        return np.exp(0.5j * np.pi / SAMPLES_PER_SYMBOL * np.cumsum(frequency, axis=1))
    return _analogue(name, frames, length, rng)


def _linear(name: str, symbols: np.ndarray, roll_off: np.ndarray) -> Waves:
    """Symbols on raised-cosine pulses, as a matched filter leaves them.

    The roll-off and the gain are those at which a model trained on the real set does best.
    """
    length = SAMPLES_PER_SYMBOL * symbols.shape[1]
    impulses = np.zeros((len(symbols), length), complex)
    impulses[:, ::SAMPLES_PER_SYMBOL] = constellation(name)[symbols]
    if name == "OQPSK":
        impulses.imag = np.roll(impulses.imag, SAMPLES_PER_SYMBOL // 2, axis=1)
    edge = np.clip((abs(_symbol_rates(length)) - (1 - roll_off) / 2) / roll_off, 0, 1)
    return SAMPLES_PER_SYMBOL * _filter(impulses, np.cos(np.pi / 2 * edge) ** 2)


def _analogue(name: str, frames: int, length: int, rng: np.random.Generator) -> Waves:
    """Textbook AM or FM of unit power, carrying low-pass Gaussian noise."""
    rates = _symbol_rates(length)
    band = (rates > 0) & (rates < rng.uniform(0.1, 0.3, (frames, 1)))
    analytic = _filter(rng.normal(size=(frames, length)), band)
    analytic /= analytic.real.std(axis=1, keepdims=True)
    if name == "FM":
        return np.exp(0.1j * np.cumsum(analytic.real, axis=1))
    wave = analytic if "SSB" in name else analytic.real + 0j
    if name.endswith("WC"):
        wave = 1 + 0.35 * wave
    return wave / np.sqrt(np.mean(abs(wave) ** 2, axis=1, keepdims=True))


def _symbol_rates(length: int) -> NDArray[np.floating]:
    """Each FFT bin's frequency, in multiples of the symbol rate."""
    return np.fft.fftfreq(length) * SAMPLES_PER_SYMBOL


def _filter(waves: np.ndarray, response: np.ndarray) -> Waves:
    return np.fft.ifft(np.fft.fft(waves) * response)
