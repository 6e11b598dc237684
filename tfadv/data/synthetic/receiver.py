"""The intended receiver of a generated digital frame, which knows its timing and its carrier."""

import numpy as np

from tfadv import radio
from tfadv.data.synthetic.frames import FRAME, MARGIN
from tfadv.data.synthetic.modulation import CLASSES, SAMPLES_PER_SYMBOL, Waves, constellation
from tfadv.utils.arrays import Floats

_GUARD = 32  # Samples at each end of a frame, where the filter lacks its past or its future.


def reception(x: np.ndarray, sent: np.ndarray) -> dict[str, Floats]:
    """Each frame's error vector magnitude and symbol error rate, by what was `sent` in it.

    Frames that carry no known symbols are left out.
    """
    known = sent["roll_off"] > 0
    pairs = zip(radio.to_complex(x[known]), sent[known], strict=True)
    evm, ser = np.reshape([_errors(frame, record) for frame, record in pairs], (-1, 2)).T
    return {"evm": evm, "ser": ser}


def _errors(frame: Waves, record: np.void) -> tuple[float, float]:
    name = CLASSES[record["label"]]
    points = constellation(name)
    time = np.arange(FRAME) - FRAME // 2
    taper = np.sin(np.pi / 2 * np.clip((FRAME / 2 - abs(time + 0.5)) / (_GUARD - 8), 0, 1)) ** 2
    spectrum = np.fft.fft(
        taper * frame * np.exp(-2j * np.pi * (record["offset"] * time + record["phase"]))
    )
    frequencies = np.fft.fftfreq(FRAME)
    passed = abs(frequencies) <= (1 + record["roll_off"]) / 2 / SAMPLES_PER_SYMBOL

    def read(instants: Floats) -> Waves:
        waves = np.exp(2j * np.pi * np.outer(instants, frequencies[passed]))
        return waves @ spectrum[passed] / FRAME

    starts = SAMPLES_PER_SYMBOL * np.arange(len(record["symbols"])) + record["delay"]
    instants = (starts - MARGIN - FRAME // 2) / record["clock"] + FRAME // 2
    inside = (instants >= _GUARD) & (instants < FRAME - _GUARD)
    values = read(instants[inside])
    if name == "OQPSK":
        values.imag = read(instants[inside] + SAMPLES_PER_SYMBOL / 2).imag
    symbols = record["symbols"][inside]
    evm = np.sqrt(np.mean(abs(values - points[symbols]) ** 2) / np.mean(abs(points) ** 2))
    return evm, np.mean(abs(values[:, None] - points).argmin(axis=1) != symbols)
