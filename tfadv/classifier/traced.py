"""A TensorFlow model traced for one shape of sample: its labels, true logits and tuned copy."""

import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfadv.classifier.batch_size import BatchSizes
from tfadv.classifier.failures import failures_of_the_model
from tfadv.classifier.features import showing_features
from tfadv.classifier.model import Access, Labelling, SearchModel
from tfadv.errors import InputError, NotTraceable, explained
from tfadv.graph import head, kernels, smoothing, threads, tuning, xla
from tfadv.graph.fingerprint import graph_digest
from tfadv.graph.freeze import CALLS, LOOPS, calls_others, freeze
from tfadv.graph.program import Node, Unsupported
from tfadv.graph.tuning import TunedCopy
from tfadv.ops.batch import Function, in_batches
from tfadv.result import Labels
from tfadv.utils.arrays import Features
from tfadv.utils.hardware import full_precision, on_gpu

_TINY = 1e-37  # Just above the smallest normal float32.
# A softmax may round to just under 1. Its gradient is then noise, which would pass for a real one.
_SATURATED = 1 - 2.0**-22
_BFLOAT16_NOISE = 2e-2
# What can make scores sum to 1, or hides its own operations.
_NORMALISING = {"Softmax", "Sigmoid", "Tanh", "Exp", "RealDiv", "DivNoNan", *CALLS, *LOOPS}
_DRAWS = 8  # Of a random model, for each point of a search.


class TracedModel:
    """The `Model` whose graph TensorFlow has traced.

    Args:
        source: The user's own model, whose layers Grad-CAM may read.
        forward: From features to its outputs, through the preprocessing.
        probe: A few samples' features.
        labelling: What is known of its classes.
        live_weights: Whether it is being trained, so that no copy of its weights may be kept.
    """

    is_opaque = False
    is_open_ended = False
    has_surrogate = False
    _SUM_ERROR = 1e-3

    def __init__(
        self,
        source: object,
        forward: Function,
        probe: Features,
        labelling: Labelling,
        live_weights: bool = False,
    ):
        self.source = source
        self.forward = forward
        self.probe = probe
        self.shape = probe.shape[1:]
        self._live_weights = live_weights

        self._outputs = tuning.trace(forward, (None, *self.shape))
        outputs = self._checked_outputs()
        tolerance = 1e-4 * np.max(abs(outputs))
        self.is_random = bool(np.any(abs(self._outputs(probe).numpy() - outputs) > tolerance))
        self.variables = self._outputs.variables
        self.width = outputs[0].size
        self.class_count = max(self.width, 2)
        self.lock = threads.lock_for(self._outputs)
        # A nested function may be marked for XLA, which compiles again for each batch size.
        self._nested = calls_others(self._outputs)

        self._graph, self._before_head, head_kind = self._cut_head()
        self.labelling = labelling
        head_kind = head_kind or self._head_by_values(outputs)
        self.has_sigmoids = head_kind == "Sigmoid" and self.width > 1
        self.multi_label = self._is_multi_label(labelling, head_kind)
        self._probabilities = self._before_head is None and self._gives_probabilities(outputs)
        self._squashed = self._before_head is not None or self._probabilities
        self.threshold = self._checked_threshold(labelling.threshold)
        self.batch_sizes = self._measured()

        self._cached_copy = functools.cache(self._copy_or_reason)
        self._cached_exact = functools.cache(self._exact)
        self._cached_tuned = functools.cache(self._tuned)
        self._cached_smoothed = functools.cache(self._smoothed)

    def labels(self, features: np.ndarray, batch_size: int) -> Labels:
        if batch_size * self.batch_sizes.widest <= 2**22:
            batch_size *= 4  # There are no activations to keep for a gradient.
        return self._decided(self._run(self._outputs, batch_size, np.asarray(features, np.float32)))

    def access(self, batch_size: int) -> Access:
        has_gradients = self.tuned(batch_size).rewritten or self._has_gradients
        return Access.GRADIENTS if has_gradients else Access.SCORES

    def exact(self, batch_size: int) -> SearchModel:
        return self._cached_exact(batch_size)

    def tuned(self, batch_size: int, bfloat16: bool = False) -> SearchModel:
        return self._cached_tuned(batch_size, bfloat16)

    def smoothed(self, batch_size: int) -> SearchModel | None:
        return self._cached_smoothed(batch_size)

    def fingerprint(self) -> str:
        """A hash of the graph and its weights, which a trace lists in no fixed order."""
        digests = sorted(hashlib.sha256(weights).digest() for weights in self.weights())
        return hashlib.sha256(b"".join([self._graph_digest, *digests])).hexdigest()

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """True logits of the untouched model, inside a traced function."""
        scores = (self._before_head or self.forward)(x)
        z = tf.cast(tf.reshape(scores, [-1, self.width]), tf.float32)
        if self._probabilities and self._has_threshold:
            z = tf.math.log(tf.maximum(z, _TINY)) - tf.math.log(tf.maximum(1 - z, _TINY))
        elif self._probabilities:
            z = tf.math.log(tf.clip_by_value(z, _TINY, _SATURATED))
        if self.width > 1:
            return z - self._threshold_logit if self.multi_label else z
        return tf.pad(z - self._threshold_logit, [[0, 0], [1, 0]])

    def labels_in_graph(self, x: tf.Tensor) -> tf.Tensor:
        """`labels`, inside a traced function."""
        if self.multi_label:
            return tf.cast(self.logits(x) > 0, tf.int32)
        return tf.argmax(self.logits(x), axis=1, output_type=tf.int32)

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        """One output's logit is measured from its threshold, which a probability must not be."""
        if self.multi_label:
            return tf.sigmoid(logits + self._threshold_logit)
        return tf.nn.softmax(logits + ([0.0, self._threshold_logit] if self.width == 1 else 0.0))

    def numpy_logits(self, features: Features, batch_size: int) -> Features:
        return self._run(self._logits, batch_size, features)

    def weights(self) -> Iterator[memoryview]:
        """The present value of each variable that the model reads."""
        floats = (variable for variable in self.variables if variable.dtype.is_floating)
        return (np.asarray(variable.value()).reshape(-1).view("u1").data for variable in floats)

    def tuned_copy(self, batch_size: int) -> TunedCopy | None:
        copy = self._cached_copy(batch_size)
        return copy if isinstance(copy, TunedCopy) else None

    @property
    def head_noise(self) -> float:
        """The lead in logits past which rounding in the head cannot change the class."""
        if not self._has_threshold:
            return 1e-5 * self.class_count
        if self._squashed:
            return 1e-5 / min(self.threshold, 1 - self.threshold)
        return 1e-6 * (1 + abs(self.threshold))

    @property
    def _has_threshold(self) -> bool:
        return self.width == 1 or self.multi_label

    def _decided(self, outputs: np.ndarray) -> Labels:
        outputs = outputs.reshape(len(outputs), self.width)
        is_nan = np.isnan(outputs).any(axis=1)
        if self.multi_label:
            return np.where(is_nan[:, None], -1, outputs > self.threshold)
        classes = outputs.argmax(axis=1) if self.width > 1 else outputs[:, 0] > self.threshold
        return np.where(is_nan, -1, classes)

    def _is_multi_label(self, labelling: Labelling, head_kind: str | None) -> bool:
        wanted = labelling.multi_label
        if wanted is None:
            wanted = head_kind == "Sigmoid"
        if wanted and head_kind not in (None, "Sigmoid"):
            raise InputError("A sample may have several labels, but the model ends in a softmax.")
        if wanted and self.is_random:
            raise InputError("A model of several labels must give the same outputs each time.")
        return wanted and self.width > 1

    def _run(self, function: Function, batch_size: int, features: Features) -> Features:
        with self.lock, failures_of_the_model():
            return self.batch_sizes.within_memory(
                batch_size, lambda size: in_batches(function, size, features, pad=self._nested)
            )

    def _exact(self, batch_size: int) -> SearchModel:
        if self.is_random:
            draws = np.stack([self.numpy_logits(self.probe, len(self.probe)) for _ in range(16)])
            spread = np.std(draws - draws.mean(axis=2, keepdims=True), axis=0).max(axis=1).mean()
            noise = float(4 * spread / math.sqrt(_DRAWS))
            return SearchModel(self._mean_logits, batch_size, xla=on_gpu(), absolute_noise=noise)
        noise = 1e-6 if self._squashed else 0.0
        return SearchModel(self.logits, batch_size, xla=on_gpu(), absolute_noise=noise)

    def _mean_logits(self, x: tf.Tensor) -> tf.Tensor:
        logits = self.logits(tf.concat([x] * _DRAWS, axis=0))
        return tf.reduce_mean(tf.reshape(logits, (_DRAWS, -1, self.class_count)), axis=0)

    def _tuned(self, batch_size: int, bfloat16: bool) -> SearchModel:
        exact = self.exact(batch_size)
        if self.batch_sizes.recurrent and xla.suits_loop(self._graph):
            return dataclasses.replace(exact, xla=True)  # No rewrite would make it faster.
        copy = self._cached_copy(batch_size)
        if isinstance(copy, str):
            return dataclasses.replace(exact, fallback=copy)
        search = self._of_copy(copy.rewritten, batch_size, bfloat16)
        search = dataclasses.replace(search, rounds=smoothing.rounds(copy.frozen))
        return showing_features(search, copy.rewritten, bfloat16)

    @full_precision()
    def _smoothed(self, batch_size: int) -> SearchModel | None:
        copy = self.tuned_copy(batch_size)
        batch = np.resize(self.probe, (batch_size, *self.shape))
        try:
            root = tuning.smoothed_copy(self.logits, batch, copy.frozen if copy else None)
        except Unsupported:
            return None
        return self._of_copy(root, batch_size)

    def _of_copy(self, root: Node, batch_size: int, bfloat16: bool = False) -> SearchModel:
        exact = self.exact(batch_size)
        sizes = self.batch_sizes
        logits = functools.partial(kernels.execute, root, bfloat16=bfloat16)
        # Wide matrix products leave XLA too little to fuse to repay its compiling. It has no fast
        # bfloat16 code for a CPU either; graph mode has oneDNN's.
        fuse = on_gpu() or sizes.weight_count < max(2**22, 2**11 * sizes.widest)
        return dataclasses.replace(
            exact,
            logits=logits,
            softened=logits,
            xla=on_gpu() or (fuse and xla.suits_copy(root) and not bfloat16),
            fuse=fuse,
            rewritten=True,
            relative_noise=_BFLOAT16_NOISE if bfloat16 else exact.relative_noise,
        )

    @full_precision()
    def _copy_or_reason(self, batch_size: int) -> TunedCopy | str:
        if self._live_weights:
            return "its weights are being trained"
        # The untouched model keeps every activation, so a large one is asked about few samples.
        checked = min(batch_size, 8, max(2**21 // self.batch_sizes.widest, 1))
        batch = np.resize(self.probe, (batch_size, *self.shape))
        try:
            return tuning.tuned_copy(self.logits, batch, checked)
        except Unsupported as reason:
            return str(reason)

    @functools.cached_property
    def _graph_digest(self) -> bytes:
        return graph_digest(self._outputs)

    @functools.cached_property
    def _logits(self) -> Function:
        return tuning.trace(self.logits, (None, *self.shape))

    @functools.cached_property
    def _has_gradients(self) -> bool:
        try:
            traced = tuning.trace(tuning.with_gradient(self.logits), self.probe.shape)
        except LookupError:  # An operation for which TensorFlow defines no gradient.
            return False
        return traced.structured_outputs[1] is not None

    def _checked_outputs(self) -> np.ndarray:
        with (
            explained(f"The model fails on samples of shape {self.shape}"),
            failures_of_the_model(),
        ):
            outputs = self._outputs(self.probe).numpy()
        if outputs.shape[:1] != self.probe.shape[:1] or np.squeeze(outputs[0]).ndim > 1:
            raise InputError(
                f"Expected one score a class for each sample, received an output of shape "
                f"{outputs.shape} for {len(self.probe)} samples."
            )
        if outputs.dtype.kind != "f" and outputs.dtype.name != "bfloat16":
            raise NotTraceable("The model returns labels, and no scores.")
        return outputs

    def _checked_threshold(self, threshold: float | None) -> float:
        if threshold is None:
            if self.width == 1 and not self._squashed and self._far_outputs.min() >= 0:
                raise InputError(
                    "The model's one score is never below 0, and is no probability. Give the "
                    "--threshold above which it means class 1."
                )
            return 0.5 if self._squashed else 0.0
        if not self._has_threshold:
            raise InputError(
                f"A threshold needs a model of one output, or of several labels; this has "
                f"{self.width} classes."
            )
        if self._squashed and not 0 < threshold < 1:
            raise InputError(f"Expected a threshold between 0 and 1, received {threshold}.")
        return threshold

    @property
    def _threshold_logit(self) -> float:
        return math.log(self.threshold / (1 - self.threshold)) if self._squashed else self.threshold

    def _measured(self) -> BatchSizes:
        operations = self._graph.get_operations()
        shapes = [tensor.shape for op in operations for tensor in op.outputs]
        return BatchSizes(
            widest=max(s[1:].num_elements() or 1 for s in shapes if s.rank and s[0] is None),
            weight_count=sum(variable.shape.num_elements() or 0 for variable in self.variables),
            products=sum(map(_products, operations)),
            recurrent=any(op.type in LOOPS for op in operations),
        )

    def _cut_head(self) -> tuple[tf.Graph, Function | None, str | None]:
        """Its graph; and if it ends in a softmax or sigmoid, the model up to that, and which."""
        (output,) = self._outputs.outputs
        if head.cut(output, self.width) is not None:
            kind = head.producer(output).type
            return self._outputs.graph, lambda x: head.cut(self.forward(x), self.width), kind
        if head.producer(output).type not in CALLS:
            return self._outputs.graph, None, None
        # The head is inside a nested function, as in a SavedModel.
        with explained("Cannot read the model's graph", "Pass a Keras model or return logits."):
            frozen = freeze(self._outputs)
        scores = head.cut(frozen.outputs[0], self.width)
        if scores is None:
            return frozen.graph, None, None
        kind = head.producer(frozen.outputs[0]).type
        return frozen.graph, frozen.prune(frozen.inputs[0], scores), kind

    def _gives_probabilities(self, outputs: Features) -> bool:
        if not self._has_threshold:
            if not self._may_normalise:
                return False  # Raw scores may sum to 1 on a few samples by chance.
            totals = outputs.reshape(-1, self.width).sum(axis=1)
            return bool(outputs.min() >= 0 and np.allclose(totals, 1, atol=self._SUM_ERROR))
        # A raw score leaves [0, 1] on extreme input; a probability cannot.
        return not (np.any(outputs < 0) or np.any(outputs > 1) or self._leaves_0_to_1)

    @property
    def _may_normalise(self) -> bool:
        types = {op.type for op in self._graph.get_operations()}
        return any(kind in _NORMALISING or "PyFunc" in kind for kind in types)

    @property
    def _leaves_0_to_1(self) -> bool:
        return bool(np.any(self._far_outputs < 0) or np.any(self._far_outputs > 1))

    @functools.cached_property
    def _far_outputs(self) -> np.ndarray:
        """For the first samples, and for extreme ones on every side."""
        far = [self.probe * factor + shift for factor in (-1e4, 1e4) for shift in (0, factor)]
        found = [self._outputs(self.probe).numpy()]
        for x in far:
            with contextlib.suppress(tf.errors.OpError):  # The model may refuse them.
                found.append(self._outputs(x).numpy())
        return np.concatenate(found)

    def _head_by_values(self, outputs: np.ndarray) -> str | None:
        """A graph shows its head, so only a model that has none needs this."""
        return None


def _products(op: tf.Operation) -> int:
    """The multiplications that a convolution makes for one sample."""
    if op.type not in threads.CONVOLUTIONS:
        return 0
    points = op.outputs[0].shape[1:-1].num_elements() or 0
    return int(points * (op.inputs[1].shape.num_elements() or 0))
