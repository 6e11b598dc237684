"""A classifier traced for one shape of sample: its verdicts, its true logits and their tuned copy."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.errors import InputError, explained
from tfadv.graph import head, kernels, threads, tuning, xla
from tfadv.graph.freeze import CALLS, calls_others, freeze
from tfadv.graph.program import Node
from tfadv.graph.tuning import Function

T = TypeVar("T")

_TINY = 1e-37  # Just above the smallest normal float32.


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn TensorFloat-32 off. A GPU uses it by default, and it moves logits by 1 part in 1,000."""
    config = tf.config.experimental
    before = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(before)


@dataclasses.dataclass(frozen=True, eq=False)
class SearchModel:
    """One way to compute a batch's logits under a gradient tape.

    Attributes:
        function: From `size` samples of features to their logits.
        size: The samples in every batch.
        xla: Whether to compile it with XLA, where XLA accepts it.
        noise: The share of the largest logit within which it may differ from the user's model.
        rewritten: Whether it is the checked, rewritten copy and not the model itself.
        fuse: Whether the work around it may be compiled with XLA where it is not.
        kernels: The engine's compiled loops over it.
    """

    function: Function
    size: int
    xla: bool
    noise: float = 2e-5
    rewritten: bool = False
    fuse: bool = True
    kernels: dict[Any, Any] = dataclasses.field(default_factory=dict)


class TracedModel:
    """`forward`, the user's `model` with its preprocessing, traced for samples like `probe`."""

    def __init__(
        self, model: Any, forward: Function, probe: NDArray[np.float32], threshold: float | None
    ):
        self.model = model
        self.forward = forward
        self.probe = probe
        self.shape = probe.shape[1:]
        with explained(f"The model cannot be traced on rows of shape {self.shape}"):
            self._outputs = tuning.trace(forward, (None, *self.shape))
            outputs = self._outputs(probe).numpy()
        if outputs.shape[:1] != probe.shape[:1] or np.squeeze(outputs[0]).ndim > 1:
            raise InputError(
                f"Expected one score a class for each row, received an output of shape "
                f"{outputs.shape} for {len(probe)} rows."
            )
        if outputs.dtype.kind in "iub":
            raise InputError("The model returns labels, so gradients are masked; return scores.")
        room = 1e-4 * np.max(abs(outputs))
        self.random = bool(np.any(abs(self._outputs(probe).numpy() - outputs) > room))
        self.variables = self._outputs.variables
        self._most_rows = sys.maxsize
        self.width = outputs[0].size
        self.classes = max(self.width, 2)
        self._graph = self._outputs.graph
        # A nested function may be marked for XLA, which compiles again for each batch size.
        self._nested = calls_others(self._outputs)
        self.guard = threads.guard(self._outputs)
        self._scores = self._cut_head()
        self._recurrent = any(op.type in xla.LOOPS for op in self._graph.get_operations())
        self._probabilities = self._scores is None and self._gives_probabilities(outputs)
        self.squashed = self._scores is not None or self._probabilities
        if threshold is not None and self.width > 1:
            raise InputError(f"A threshold needs a model of one output; this has {self.width}.")
        if threshold is not None and self.squashed and not 0 < threshold < 1:
            raise InputError(f"Expected a threshold between 0 and 1, received {threshold}.")
        self.threshold = 0.5 * self.squashed if threshold is None else threshold
        # One output's logit at the threshold.
        self.offset = self.threshold
        if self.squashed:
            self.offset = math.log(self.threshold / (1 - self.threshold))
        rows = tf.TensorSpec((None, *self.shape))
        self._logits = tf.function(self.logits, [rows], autograph=False)
        self.programs: Callable[[int], tuple[Node, Node] | None] = functools.cache(self._programs)
        self.plain = functools.cache(self._plain)
        self.tuned = functools.cache(self._tuned)

    def predict(self, features: NDArray[np.float32], size: int) -> NDArray[np.int64]:
        """The untouched model's class for each sample; -1 where it returns NaN.

        With no activations to keep for a gradient, four small batches fit in one call.
        """
        size *= 4 if size * self._widest <= 2**22 else 1
        outputs = self._run(self._outputs, size, features)
        outputs = outputs.reshape(len(features), self.width)
        classes = outputs.argmax(axis=1) if self.width > 1 else outputs[:, 0] > self.threshold
        return np.where(np.isnan(outputs).any(axis=1), -1, classes)

    def numpy_logits(self, features: NDArray[np.float32], size: int) -> NDArray[np.float32]:
        return self._run(self._logits, size, features)

    def _run(self, function: Any, size: int, features: NDArray[np.float32]) -> NDArray[np.float32]:
        with self.guard:
            return self.fitted(size, lambda n: in_batches(function, n, features, pad=self._nested))

    def fitted(self, size: int, job: Callable[[int], T]) -> T:
        """`job(size)`, with the batch halved, now and from now on, whenever memory runs out."""
        while True:
            size = min(size, self._most_rows)
            try:
                return job(size)
            except (tf.errors.ResourceExhaustedError, MemoryError) as error:
                if size == 1:
                    raise MemoryError("Out of memory, even with one row at a time.") from error
                self._most_rows = size // 2

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """True logits of the untouched model, inside a traced function."""
        z = tf.cast(tf.reshape((self._scores or self.forward)(x), [-1, self.width]), tf.float32)
        if self._probabilities:
            rest = tf.math.log(tf.maximum(1 - z, _TINY)) if self.width == 1 else 0.0
            z = tf.math.log(tf.maximum(z, _TINY)) - rest
        if self.width > 1:
            return z
        return tf.pad(z - self.offset, [[0, 0], [1, 0]])

    def weights(self) -> Iterator[memoryview]:
        """The present value of each variable that the model reads."""
        floats = (variable for variable in self.variables if variable.dtype.is_floating)
        return (np.asarray(variable.value()).reshape(-1).view("u1").data for variable in floats)

    def batch_size(self, rows: int) -> int:
        """One of a few sizes: as large as keeps the widest layer in the cache, or fills a GPU."""
        # Weights that do not fit in the cache are read again for each batch, however small.
        room = max(2**25 if on_gpu() else 2**19, self._weight_count // 4)
        if self._recurrent:  # It keeps its activations at every time step.
            room = min(room, (512 if on_gpu() else 64) * self._widest)
        # Where no size fits, a few samples still share each operation's fixed cost.
        few = 8 if self._widest <= 2**18 else 4 if self._widest <= 2**22 else 1
        sizes = [n for n in (64, 512, 4096) if n * self._widest <= room and n <= 2 * rows]
        # A batch costs as much as some more samples would, and the last one is padded.
        fixed = max(32, 2**16 // self._widest)
        return min([few if rows >= 4 else 1, *sizes], key=lambda n: -(-rows // n) * (n + fixed))

    def smaller(self, size: int, rows: int, steps: int) -> int:
        """The batch for a few samples of a larger job: their own size, if that repays compiling it."""
        own = self.batch_size(rows)
        saved = steps * (size - own) * self._weight_count  # 2**36 of these take about a second.
        return own if saved > 2**36 and not on_gpu() else size

    @functools.cached_property
    def _weight_count(self) -> int:
        return sum(variable.shape.num_elements() or 0 for variable in self.variables)

    @functools.cached_property
    def _widest(self) -> int:
        """The most values that one sample has in any layer."""
        shapes = [tensor.shape for op in self._graph.get_operations() for tensor in op.outputs]
        return max(s[1:].num_elements() or 1 for s in shapes if s.rank and s[0] is None)

    def _plain(self, size: int) -> SearchModel:
        """The untouched model in float32."""
        return SearchModel(self.logits, size, xla=on_gpu())

    @full_precision()
    def _programs(self, size: int) -> tuple[Node, Node] | None:
        # The untouched model keeps every activation, so a large one is asked about few samples.
        few = min(size, 8, max(2**21 // self._widest, 1))
        return tuning.programs(self.logits, np.resize(self.probe, (size, *self.shape)), few)

    def _tuned(self, size: int, bfloat16: bool) -> SearchModel:
        """The rewritten model where there is one; else the untouched one."""
        if (programs := self.programs(size)) is None:
            loops = self._recurrent and not on_gpu() and xla.suits_loop(self._graph)
            return SearchModel(self.logits, size, xla=True) if loops else self.plain(size)
        _, root = programs
        function = functools.partial(kernels.execute, root, bfloat16=bfloat16)
        # Wide matrix products leave XLA too little to fuse to repay its compiling. It has no fast
        # bfloat16 code for a CPU either; graph mode has oneDNN's.
        fuse = on_gpu() or self._weight_count < max(2**22, 2**11 * self._widest)
        compiled = on_gpu() or (fuse and xla.suits_copy(root) and not bfloat16)
        noise = 2e-2 if bfloat16 else SearchModel.noise
        return SearchModel(function, size, compiled, noise, rewritten=True, fuse=fuse)

    def _cut_head(self) -> Function | None:
        """The model up to its softmax or sigmoid, or None if it ends in neither."""
        (output,) = self._outputs.outputs
        if head.cut(output, self.width) is not None:
            return lambda x: head.cut(self.forward(x), self.width)
        if head.producer(output).type not in CALLS:
            return None
        # The head is inside a nested function, as in a SavedModel.
        with explained("Cannot read the model's graph", "Pass a Keras model or return logits."):
            frozen = freeze(self._outputs)
        self._graph = frozen.graph
        source = head.cut(frozen.outputs[0], self.width)
        return None if source is None else frozen.prune(frozen.inputs[0], source)

    def _gives_probabilities(self, outputs: NDArray[np.float32]) -> bool:
        if self.width > 1:
            totals = outputs.reshape(-1, self.width).sum(axis=1)
            return bool(outputs.min() >= 0 and np.allclose(totals, 1, atol=1e-3))
        # A raw score leaves [0, 1] on extreme input; a probability cannot.
        far = [self._outputs(self.probe * factor + factor) for factor in (-1e4, 1e4)]
        return not any(np.any(values < 0) or np.any(values > 1) for values in (outputs, *far))


def on_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


@full_precision()
def in_batches(
    function: Callable[..., tf.Tensor], size: int, *arrays: NDArray[Any], pad: bool = True
) -> NDArray[Any]:
    """Call `function` on batches of `size` samples. `pad` fills the last one up."""
    total = len(arrays[0])
    outputs = []
    for start in range(0, total, size):
        batch = [array[start : start + size] for array in arrays]
        if pad and len(batch[0]) < size:
            batch = [np.resize(array, (size, *array.shape[1:])) for array in batch]
        outputs.append(function(*map(tf.constant, batch)).numpy())
    return np.concatenate(outputs)[:total]
