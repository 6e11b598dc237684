"""Keep a kernel's batch full: finished samples leave it, and waiting ones take their places.

When none is left waiting, the batch shrinks wherever that repays compiling a smaller one.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import State
from tfadv.classifier.batch_size import BatchSizes
from tfadv.engine.kernel import Batch, Progress
from tfadv.result import Index
from tfadv.utils.arrays import Features

_SECONDS_A_CALL = 5  # Python sees an interrupt only between calls.


def take[T](structure: T, index: Index) -> T:
    """Some samples of every array in a structure."""
    return tf.nest.map_structure(lambda a: a if a is None else a.take(index, axis=0), structure)


def _copy(target: object, to: Index, source: object, index: Index) -> None:
    for into, array in zip(tf.nest.flatten(target), tf.nest.flatten(source), strict=True):
        if into is not None:
            into[to] = array.take(index, axis=0)


class Loop(NamedTuple):
    """An attack's loop, which can be compiled for batches of several sizes."""

    at_size: Callable[[int], Callable[..., Any]]
    batch_size: int
    sizes: BatchSizes
    cancelled: threading.Event


def first_states(loop: Loop, samples: Batch) -> State:
    """What the attack's own `init` gives each sample."""
    size = loop.batch_size
    total = len(samples.label)
    kernel = loop.at_size(size)
    starts = [
        kernel("start", take(samples, np.arange(first, first + size) % total))
        for first in range(0, total, size)
    ]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts)[:total], *starts)


def run_to_end(
    loop: Loop, samples: Batch, state: State, steps: int, *, keep_state: bool = False
) -> tuple[Progress, Features]:
    """Search for every sample, for about `steps`. Returns the progress and the last perturbations.

    With `keep_state`, the progress has each sample's last state, written over `state`.
    """
    size = loop.batch_size
    total = len(samples.label)
    progress = Progress.fresh(state)
    last = np.zeros_like(state["delta"])

    occupants = np.arange(size) % total  # The sample in each slot.
    admitted = min(size, total)
    batch, slots = take((samples, progress), occupants)
    slots.done[admitted:] = True
    smaller = loop.sizes.smaller(size, steps)
    fields = slice(0 if keep_state else 1, None)
    most_steps = 20
    while (busy := ~slots.done).any():
        if loop.cancelled.is_set():
            raise KeyboardInterrupt
        if admitted == total and busy.sum() <= smaller:
            left = steps - int(slots.step[busy].min())
            if loop.sizes.smaller(size, left) >= smaller:
                size = smaller
                kept = np.argsort(slots.done, kind="stable")[:size]
                batch, slots, occupants = take((batch, slots, occupants), kept)
            smaller = loop.sizes.smaller(size, left)
            continue
        # While samples wait, come back for them once a quarter of the batch is idle.
        unfinished = np.int32(size * 3 // 4 if admitted < total else smaller)
        began = time.perf_counter()
        slots, deltas = loop.at_size(size)(
            "advance", batch, slots, unfinished, np.int32(most_steps)
        )
        affordable = most_steps * _SECONDS_A_CALL / (time.perf_counter() - began)
        most_steps = int(np.clip(affordable, 4, 2 * min(most_steps, 500)))

        free = np.flatnonzero(busy & slots.done)
        _copy((progress[fields], last), occupants[free], (slots[fields], deltas), free)
        waiting = np.arange(admitted, min(admitted + len(free), total))
        free = free[: len(waiting)]
        admitted += len(waiting)
        occupants[free] = waiting
        _copy((batch, slots), free, (samples, progress), waiting)
    return progress, last
