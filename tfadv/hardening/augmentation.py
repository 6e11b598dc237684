"""New radio frames from old ones."""

import numpy as np

from tfadv import radio
from tfadv.data import select
from tfadv.engine.problem import Problem

_TRIED = 256
_TOLERANCE = 0.1


def turned(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each frame at a random carrier phase, in its own layout."""
    frames = radio.to_complex(x) * np.exp(2j * np.pi * rng.random((len(x), 1)))
    if x.dtype.kind == "c":
        return frames.reshape(x.shape).astype(x.dtype)
    axis = 1 if x.shape.index(2, 1) < np.argmax(x.shape[1:]) + 1 else 2
    return np.stack([frames.real, frames.imag], axis).reshape(x.shape).astype(x.dtype)


def ignores_phase(problem: Problem) -> bool:
    """Whether these are frames that the model is about as accurate on once they are turned."""
    data = problem.data
    if data.kind != "radio" or data.x.dtype.kind not in "fc":
        return False
    index = select(data, problem.index, limit=_TRIED)

    def accuracy(x: np.ndarray) -> float:
        batch_size = problem.model.batch_sizes.for_samples(len(x))
        labels = problem.model.labels(problem.encoding.encode(x), batch_size)
        return float(np.mean(labels == np.asarray(data.y)[index]))

    x = data.x[index]
    return accuracy(turned(x, np.random.default_rng(0))) >= accuracy(x) - _TOLERANCE
