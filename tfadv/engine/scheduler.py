"""Keep a kernel's batch full: finished rows leave it, and waiting rows take their places."""

import threading
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.engine.kernel import Batch, Kernel, Progress


def take(structure: Any, rows: NDArray[np.intp]) -> Any:
    return tf.nest.map_structure(lambda a: a if a is None else a[rows], structure)


def search(
    kernel: Kernel, numbers: dict[str, Any], batch: Batch, cancelled: threading.Event
) -> tuple[Progress, NDArray[np.float32]]:
    """Run every row of `batch` to its end. Returns the progress and the last perturbations."""
    size, total = kernel.logits.size, len(batch.label)
    starts = [
        kernel("start", numbers, take(batch, np.arange(first, first + size) % total))
        for first in range(0, total, size)
    ]
    state = tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:total], *starts)
    last = np.zeros_like(state["delta"])
    progress = Progress(
        state=state,
        step=np.zeros(total, np.int32),
        done=np.zeros(total, bool),
        best=np.zeros_like(last),
        score=np.full(total, -np.inf, np.float32),
        found=np.zeros(total, bool),
        peak=np.zeros(total, np.float32),
        blind=np.ones(total, bool),
    )
    stored = tf.nest.flatten((progress, last))

    rows, admitted = np.arange(0), 0
    while len(rows) or admitted < total:
        if cancelled.is_set():
            raise KeyboardInterrupt
        new = np.arange(admitted, min(admitted + size - len(rows), total))
        rows, admitted = np.concatenate([rows, new]), admitted + len(new)
        padded = np.resize(rows, size)
        # While rows wait, come back for them once a quarter of the batch is idle.
        live = np.int32(size * 3 // 4 if admitted < total else 0)
        advanced = kernel("advance", numbers, take(batch, padded), take(progress, padded), live)
        for array, values in zip(stored, tf.nest.flatten(advanced), strict=True):
            array[rows] = values[: len(rows)]
        rows = rows[~progress.done[rows]]
    return progress, last
