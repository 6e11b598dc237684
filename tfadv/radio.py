"""Radio's own units and checks: budgets in dB, SSIM, and what survives a channel."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfadv import metrics
from tfadv.errors import InputError
from tfadv.result import Flags, Result, mean

# The SNR per sample of the fresh noise, for frames whose own is unknown.
ASSUMED_SNR_DB = 20.0


def has_iq_layout(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether an array's samples could be I/Q frames: complex, (N, 2) or (2, N)."""
    *channels, length = sorted(size for size in shape[1:] if size > 1) or [1]
    return length > 2 and channels == ([] if dtype.kind == "c" else [2])


def to_complex(x: np.ndarray) -> NDArray[np.complex128]:
    """Frames in any layout, as (frames, length) of I + jQ."""
    if not has_iq_layout(x.shape, x.dtype):
        raise InputError(f"Expected I/Q frames, received samples of shape {x.shape[1:]}.")
    if x.dtype.kind != "c":
        i, q = np.moveaxis(x, x.shape.index(2, 1), 0)
        x = i + 1j * q
    return x.reshape(len(x), max(x.shape[1:])).astype(np.complex128)


def _like(frames: NDArray[np.complex128], x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":
        return frames.reshape(x.shape).astype(x.dtype)
    axis = x.shape.index(2, 1)
    frames = frames.reshape(x.shape[:axis] + x.shape[axis + 1 :])
    return np.stack([frames.real, frames.imag], axis).astype(x.dtype)


def power(x: np.ndarray) -> NDArray[np.float64]:
    """Each frame's mean of I² + Q²."""
    return np.mean(abs(to_complex(x)) ** 2, axis=1)


def noise_power(x: np.ndarray, snr_db: ArrayLike, samples_per_symbol: int = 1) -> np.ndarray:
    """The part of each frame's power that its SNR puts down to noise."""
    return power(x) / (1 + 10 ** (np.asarray(snr_db) / 10) / samples_per_symbol)


def budget(
    x: np.ndarray, db: float, reference: ArrayLike | None = None, norm: str = "l2"
) -> NDArray[np.float64]:
    """Each frame's budget for a perturbation `db` above a reference power.

    The reference is the frame's own power (a perturbation-to-signal ratio) unless one is given,
    such as `noise_power` for a perturbation-to-noise ratio. Under L∞, it is the budget at which
    a perturbation of ±eps everywhere has that power.

    >>> budget(np.ones((1, 100), complex), -20).round(6)
    array([1.])
    """
    allowed = (power(x) if reference is None else np.asarray(reference)) * 10 ** (db / 10)
    return np.sqrt(allowed * max(x.shape[1:]) if norm == "l2" else allowed / 2)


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


def survival(
    result: Result,
    fools: Callable[[np.ndarray], Flags],
    noise: ArrayLike | None = None,
    seed: int = 0,
) -> dict[str, Flags]:
    """Whether each example still `fools` the model after a simulated channel.

    "noise" adds fresh white noise of the power `noise`, "phase" turns the whole frame by a random
    angle, and "unsynchronised" turns the perturbation alone.
    """
    rng = np.random.default_rng(seed)
    x = result.original
    clean = to_complex(x)
    example = to_complex(result.adversarial)
    level = noise_power(x, ASSUMED_SNR_DB) if noise is None else np.asarray(noise)
    fresh = rng.normal(size=(*clean.shape, 2)).view(complex)[..., 0] * np.sqrt(level / 2)[..., None]
    turn = np.exp(2j * np.pi * rng.random((len(x), 1)))
    received = {
        "noise": example + fresh,
        "phase": example * turn,
        "unsynchronised": clean + (example - clean) * turn,
    }
    return {name: fools(_like(frames, x)) for name, frames in received.items()}


def measure(result: Result) -> dict[str, np.ndarray]:
    """How far each example is from its frame, by the field's measures."""
    shares = metrics.changed_share(result)
    return {"ssim": ssim(result), "changed_share": shares, "psr_db": psr_db(result)}


def summarise(measures: dict[str, np.ndarray]) -> dict[str, float]:
    """The mean of each measure; for the ratio in dB, the median."""
    return {
        name: metrics.median(values) if name == "psr_db" else mean(values)
        for name, values in measures.items()
    }
