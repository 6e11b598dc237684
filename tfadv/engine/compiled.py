"""Trace a kernel once, compile it where XLA accepts it, and run it on NumPy arrays."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Hashable
from typing import Any, Literal, Self

import tensorflow as tf

from tfadv.engine.kernel import Batch, Kernel, dynamic_settings
from tfadv.errors import summary
from tfadv.graph.freeze import Traced

Phase = Literal["start", "advance"]

_KERNELS_KEPT = 32
_TRACING = threading.Lock()


class CompiledKernel:
    """A kernel's traces. `fallback` says why they are not compiled, once XLA has rejected them."""

    def __init__(self, kernel: Kernel):
        self.kernel = kernel
        self.fallback: str | None = None
        self._traces: dict[tuple[Phase, Kernel], Traced] = {}

    @classmethod
    def of(cls, kernel: Kernel, batch: Batch) -> Self:
        """The kernel's traces, which are an earlier one's if that differed only in numbers."""
        key = _trace_key(kernel), tuple(array is None for array in batch.region)
        kept = kernel.kept
        with _TRACING:
            compiled = kept[key] = kept.pop(key, None) or cls(kernel)
            if len(kept) > _KERNELS_KEPT:
                del kept[next(iter(kept))]
        return compiled

    def __call__(self, phase: Phase, *arguments: object) -> Any:
        kernel = self.kernel
        try:
            return self._run(kernel, phase, arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if not (kernel.search.xla or kernel.search.fuse):
                raise
            # XLA may have rejected an operation of the model, or of a user's own attack.
            plain = copy.copy(kernel)
            plain.search = dataclasses.replace(kernel.search, xla=False, fuse=False)
            outputs = self._run(plain, phase, arguments)
            self.kernel = plain
            self.fallback = _reason(error)
            return outputs

    def _run(self, kernel: Kernel, phase: Phase, arguments: tuple[object, ...]) -> Any:
        tensors = [tf.constant(a) for a in tf.nest.flatten(arguments) if a is not None]
        with _TRACING:
            if (phase, kernel) not in self._traces:
                self._traces[phase, kernel] = self._trace(kernel, phase, arguments, tensors)
        runs_the_model = phase == "start" or not kernel.search.rewritten
        with kernel.model.lock if runs_the_model else contextlib.nullcontext():
            outputs = self._traces[phase, kernel](*tensors)
            return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    def _trace(
        self, kernel: Kernel, phase: Phase, like: tuple[object, ...], tensors: list[tf.Tensor]
    ) -> Traced:
        def call(*tensors: tf.Tensor) -> object:
            rest = iter(tensors)
            arguments = tf.nest.map_structure(lambda a: a if a is None else next(rest), like)
            return (kernel.start if phase == "start" else kernel.advance)(*arguments)

        # A start may call the untouched model, which XLA can run very slowly on a CPU.
        xla = kernel.search.xla and phase == "advance"
        return tf.function(call, jit_compile=xla, autograph=False).get_concrete_function(*tensors)


def _trace_key(kernel: Kernel) -> Hashable:
    """All that a trace depends on, beside the search model."""
    dynamic = dynamic_settings(kernel.attack)
    settings = tuple(
        (name, ... if name in dynamic else _hashable(value))
        for name, value in vars(kernel.attack).items()
        if name != "restarts"  # The loop runs one start at a time.
    )
    rules = kernel.book and kernel.book.key
    threat = kernel.norm, rules, kernel.band, kernel.channel, kernel.encoding, kernel.goal
    return type(kernel.attack), settings, kernel.early_stop, threat, kernel.kind, kernel.search.xla


def _hashable(value: object) -> Hashable:
    """A kept kernel holds its attack, so the identity of any other setting stays its own."""
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def _reason(error: tf.errors.OpError) -> str:
    """TensorFlow's message, without the stack that it puts before it and the advice after it."""
    lines = [line for line in error.message.splitlines() if "unsupported" in line.lower()]
    return summary(Exception(lines[0] if lines else error.message.strip().splitlines()[-1]))
