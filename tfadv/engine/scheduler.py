"""Keep a kernel's batch full: finished samples leave it, and waiting samples take their places."""

import threading
import time
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.engine.kernel import Batch, Kernel, Progress


def take(structure: Any, rows: NDArray[np.intp]) -> Any:
    return tf.nest.map_structure(lambda a: a if a is None else a.take(rows, axis=0), structure)


def _copy(target: Any, to: NDArray[np.intp], source: Any, rows: NDArray[np.intp]) -> None:
    for into, array in zip(tf.nest.flatten(target), tf.nest.flatten(source), strict=True):
        if into is not None:
            into[to] = array.take(rows, axis=0)


def search(
    kernel: Kernel, numbers: dict[str, Any], batch: Batch, cancelled: threading.Event
) -> tuple[Progress, NDArray[np.float32]]:
    """Run every sample of `batch` to its end. Returns the progress and the last perturbations."""
    size = kernel.logits.size
    total = len(batch.label)
    starts = [
        kernel("start", numbers, take(batch, np.arange(first, first + size) % total))
        for first in range(0, total, size)
    ]
    state = tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:total], *starts)
    progress = Progress.fresh(state)
    last = np.zeros_like(state["delta"])

    rows = np.arange(size) % total  # The sample in each slot.
    admitted = min(size, total)
    fixed, slots = take((batch, progress), rows)
    slots.done[admitted:] = True
    most = 20
    while (busy := ~slots.done).any():
        if cancelled.is_set():
            raise KeyboardInterrupt
        # While samples wait, come back for them once a quarter of the batch is idle.
        live = np.int32(size * 3 // 4 if admitted < total else 0)
        began = time.perf_counter()
        slots, points = kernel("advance", numbers, fixed, slots, live, np.int32(most))
        # Python sees an interrupt only between calls, so keep each to a few seconds.
        most = int(np.clip(most * 5 / (time.perf_counter() - began), 4, 2 * min(most, 500)))
        free = np.flatnonzero(busy & slots.done)
        _copy((progress[1:], last), rows[free], (slots[1:], points), free)
        new = np.arange(admitted, min(admitted + len(free), total))
        free = free[: len(new)]
        admitted = admitted + len(new)
        rows[free] = new
        _copy((fixed, slots), free, (batch, progress), new)
    return progress, last
