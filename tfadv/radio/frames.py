"""I/Q frames in any layout: their power, and budgets in dB."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfadv.errors import InputError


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
