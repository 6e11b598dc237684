"""Keep a kernel's batch full: finished samples leave it, and waiting ones take their places."""

import threading
import time
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfadv.engine.compiled import CompiledKernel
from tfadv.engine.kernel import Batch, Progress, Settings
from tfadv.result import Index
from tfadv.utils.arrays import Features

T = TypeVar("T")

_SECONDS_A_CALL = 5  # Python sees an interrupt only between calls.


def take(structure: T, index: Index) -> T:
    """Some samples of every array in a structure."""
    return tf.nest.map_structure(lambda a: a if a is None else a.take(index, axis=0), structure)


def _copy(target: object, to: Index, source: object, index: Index) -> None:
    for into, array in zip(tf.nest.flatten(target), tf.nest.flatten(source), strict=True):
        if into is not None:
            into[to] = array.take(index, axis=0)


def run_to_end(
    kernel: CompiledKernel, settings: Settings, samples: Batch, cancelled: threading.Event
) -> tuple[Progress, Features]:
    """Search for every sample. Returns the progress and the last perturbations."""
    batch_size = kernel.kernel.search.batch_size
    total = len(samples.label)
    starts = [
        kernel("start", settings, take(samples, np.arange(first, first + batch_size) % total))
        for first in range(0, total, batch_size)
    ]
    state = tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:total], *starts)
    progress = Progress.fresh(state)
    last = np.zeros_like(state["delta"])

    occupants = np.arange(batch_size) % total  # The sample in each slot.
    admitted = min(batch_size, total)
    batch, slots = take((samples, progress), occupants)
    slots.done[admitted:] = True
    most_steps = 20
    while (busy := ~slots.done).any():
        if cancelled.is_set():
            raise KeyboardInterrupt
        # While samples wait, come back for them once a quarter of the batch is idle.
        unfinished = np.int32(batch_size * 3 // 4 if admitted < total else 0)
        began = time.perf_counter()
        slots, deltas = kernel("advance", settings, batch, slots, unfinished, np.int32(most_steps))
        affordable = most_steps * _SECONDS_A_CALL / (time.perf_counter() - began)
        most_steps = int(np.clip(affordable, 4, 2 * min(most_steps, 500)))

        free = np.flatnonzero(busy & slots.done)
        _copy((progress[1:], last), occupants[free], (slots[1:], deltas), free)  # Not the state.
        waiting = np.arange(admitted, min(admitted + len(free), total))
        free = free[: len(waiting)]
        admitted += len(waiting)
        occupants[free] = waiting
        _copy((batch, slots), free, (samples, progress), waiting)
    return progress, last
