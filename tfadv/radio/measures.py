"""How far an example is from its frame, by the field's measures."""

import numpy as np
from numpy.typing import NDArray

from tfadv import metrics
from tfadv.radio.channel import Band, in_band
from tfadv.radio.frames import power, to_complex
from tfadv.result import Result, mean

_OCCUPIED = 0.99


def psr_db(result: Result) -> NDArray[np.float64]:
    """Each example's perturbation-to-signal ratio."""
    change = to_complex(result.adversarial) - to_complex(result.original)
    with np.errstate(divide="ignore", invalid="ignore"):
        return 10 * np.log10(np.mean(abs(change) ** 2, axis=1) / power(result.original))


def ssim(result: Result) -> NDArray[np.float64]:
    """Each example's SSIM to its frame, with I and Q as channels and the frame's own range."""
    from skimage.metrics import structural_similarity  # Slow to import, and seldom needed.

    was, now = (to_complex(x)[..., None].view(float) for x in (result.original, result.adversarial))
    length = was.shape[1]
    window = min(7, length if length % 2 else length - 1)
    return np.array(
        [
            structural_similarity(a, b, win_size=window, data_range=np.ptp(a) or 1, channel_axis=-1)
            for a, b in zip(was, now, strict=True)
        ]
    )


def out_of_band(result: Result, band: Band) -> NDArray[np.float64]:
    """The share of each perturbation's power that lies outside the band."""
    spectrum = abs(np.fft.fft(to_complex(result.adversarial) - to_complex(result.original))) ** 2
    outside = spectrum[:, ~in_band(band, spectrum.shape[1])].sum(axis=1)
    return outside / np.maximum(spectrum.sum(axis=1), np.finfo(float).tiny)


def occupied_band(x: np.ndarray) -> Band:
    """The band that holds 99% of these frames' power above their noise, in cycles a sample."""
    frames = to_complex(x)
    length = frames.shape[1]
    spectra = abs(np.fft.fft(frames * np.hanning(length + 2)[1:-1])) ** 2
    spectra /= np.maximum(spectra.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    density = np.fft.fftshift(spectra.mean(axis=0))
    floor = np.quantile(density, 0.25)
    # A mean of few spectra is rough, so its peaks must stand higher to count as signal.
    signal = np.where(density > floor * (2 + 40 / len(frames)), density - floor, 0)
    if not signal.any():
        return -0.5, 0.5
    tail = (1 - _OCCUPIED) / 2
    first, last = np.searchsorted(np.cumsum(signal) / signal.sum(), [tail, 1 - tail])
    edges = (np.array([first - 0.5, last + 0.5]) - length // 2) / length
    low, high = edges.clip(-0.5, 0.5).tolist()
    return low, high


def measure(result: Result) -> dict[str, np.ndarray]:
    """Each example's SSIM, share of changed values and PSR."""
    shares = metrics.changed_share(result)
    return {"ssim": ssim(result), "changed_share": shares, "psr_db": psr_db(result)}


def summarise(measures: dict[str, np.ndarray]) -> dict[str, float]:
    """The mean of each measure; for the ratio in dB, the median."""
    return {
        name: metrics.median(values) if name == "psr_db" else mean(values)
        for name, values in measures.items()
    }
