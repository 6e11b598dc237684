"""The `Model` for one that runs outside TensorFlow. It enters the loop by `tf.numpy_function`."""

import contextlib
import dataclasses
import hashlib
import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.classifier.batch_size import AnyBatchSize
from tfadv.classifier.model import Access, Labelling, SearchModel
from tfadv.classifier.opaque.base import Opaque, Output
from tfadv.classifier.traced import TracedModel
from tfadv.data.labels import are_numbers, find
from tfadv.encoding import Encoding
from tfadv.errors import InputError, explained
from tfadv.ops.batch import Function, on_active
from tfadv.result import Labels
from tfadv.utils.arrays import Features

# From a batch and a weight for each of its scores, to the gradient of their weighted sum.
Gradient = Callable[[np.ndarray, np.ndarray], np.ndarray]


class OpaqueModel(TracedModel):
    """A label reaches the search as one-hot scores.

    Args:
        source: The model.
        encoding: How samples become its input.
        preprocess: What comes between the two, if anything.
        probe: A few samples' features.
        labelling: What is known of its classes.
        output: Which of several outputs holds the scores.
        gradient: The model's own, if it has one.
    """

    is_opaque = True
    _SUM_ERROR = 0.05  # Quantised probabilities add up to 1 only roughly.

    def __init__(
        self,
        source: Opaque,
        encoding: Encoding,
        preprocess: Function | None,
        probe: Features,
        labelling: Labelling,
        output: Output,
        gradient: Gradient | None,
    ):
        self._opaque = source
        self._encoding = encoding
        self._preprocess = preprocess
        self._output = output
        self._gradient = gradient
        self._names = source.classes or labelling.names
        self._has_run = False
        inputs = self._inputs(tf.constant(probe)).numpy()
        first = self._outputs_of(inputs)
        self._has_run = True
        self.gives_labels = _are_labels(first, labelling)
        self._width = first[0].size
        if self.gives_labels:
            if gradient is not None:
                raise InputError("A gradient is that of scores, but the model returns labels.")
            self.is_open_ended = not (labelling.is_complete or source.classes)
            self._width = max(labelling.count, len(self._names or ()), 2)
            if self.is_open_ended:  # The last column stands for every other class.
                self._width = max(self._width, 1 + self._numbered(first).max()) + 1
            labelling = dataclasses.replace(labelling, threshold=None)
        self._judges_by_scores = labelling.threshold is not None or bool(labelling.multi_label)
        super().__init__(source, self._scores, probe, labelling)
        self.lock = contextlib.nullcontext() if source.is_thread_safe else threading.RLock()
        self.batch_sizes = AnyBatchSize(self.batch_sizes.widest, shared=source.is_thread_safe)
        if gradient is not None:
            self._check_gradient(inputs)

    def labels(self, features: np.ndarray, batch_size: int) -> Labels:
        """Without preprocessing, the model gets the values as they are saved, in float64."""
        dtype = np.float32 if self._preprocess else features.dtype
        parts = []
        for start in range(0, len(features), batch_size):
            x = self._inputs(tf.constant(features[start : start + batch_size], dtype)).numpy()
            with self.lock:
                parts.append(self._labels_of(x))
        return np.concatenate(parts)

    def access(self, batch_size: int) -> Access:
        if self._gradient is not None:
            return Access.GRADIENTS
        return Access.LABELS if self.gives_labels else Access.SCORES

    def tuned(self, batch_size: int, bfloat16: bool = False) -> SearchModel:
        return self.exact(batch_size)

    def smoothed(self, batch_size: int) -> None:
        return None

    def tuned_copy(self, batch_size: int) -> None:
        return None

    def fingerprint(self) -> str:
        """A function's contents cannot be read, so its answers on a few samples count too."""
        answers = b"" if self.is_random else np.float16(self._outputs(self.probe)).tobytes()
        return hashlib.sha256(self._opaque.digest + self._graph_digest + answers).hexdigest()

    def _exact(self, batch_size: int) -> SearchModel:
        exact = super()._exact(batch_size)

        def some(x: tf.Tensor, _: tf.Tensor | None, active: tf.Tensor) -> tf.Tensor:
            return on_active(exact.logits, x, active)

        return dataclasses.replace(exact, xla=False, for_active=some)

    def _head_by_values(self, outputs: np.ndarray) -> str | None:
        if self.gives_labels or self.width == 1 or outputs.min() < 0 or outputs.max() > 1:
            return None
        is_softmax = np.allclose(outputs.sum(axis=1), 1, atol=self._SUM_ERROR)
        return None if is_softmax or self._leaves_0_to_1 else "Sigmoid"

    def _check_gradient(self, x: np.ndarray) -> None:
        """A small step along it should gain what it promises. A flat model cannot tell."""
        weights = np.random.default_rng(0).normal(size=(len(x), self._width)).astype(np.float32)
        gradient = self._gradient_of(x, weights)
        step = np.float32(1e-3 * (abs(x).mean() or 1)) * np.sign(gradient)
        gains = np.sum(weights * (self._scores_of(x + step) - self._scores_of(x - step)), axis=1)
        promises = 2 * np.sum((gradient * step).reshape(len(x), -1), axis=1)
        if not self.is_random and np.mean((gains != 0) & (gains < 0.5 * promises)) > 0.3:
            raise InputError(
                "The model's scores do not change as its gradient says. Expected gradient(x, "
                "weights) to be that of (weights * scores).sum() with respect to x."
            )

    def _inputs(self, features: tf.Tensor) -> tf.Tensor:
        x = self._encoding.layout(features)
        return x if self._preprocess is None else tf.convert_to_tensor(self._preprocess(x))

    def _scores(self, features: tf.Tensor) -> tf.Tensor:
        def forward(x: tf.Tensor) -> tf.Tensor:
            scores = tf.numpy_function(self._scores_of, [x], tf.float32)
            return tf.ensure_shape(scores, (x.shape[0], self._width))

        @tf.custom_gradient
        def with_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Function]:
            def backward(weights: tf.Tensor) -> tf.Tensor:
                found = tf.numpy_function(self._gradient_of, [x, weights], tf.float32)
                return tf.ensure_shape(found, x.shape)

            return forward(x), backward

        x = self._inputs(features)
        return forward(tf.stop_gradient(x)) if self._gradient is None else with_gradient(x)

    def _outputs_of(self, x: np.ndarray) -> np.ndarray:
        advice = (
            "If a changed sample is outside what it accepts, give --bounds, or ranges in --rules."
        )
        with explained(
            f"The model fails on samples of shape {x.shape[1:]}", advice * self._has_run
        ):
            found = self._opaque.outputs(x, self._encoding, self._output)
        if found.shape[:1] != x.shape[:1] or np.squeeze(found[0]).ndim > 1:
            raise InputError(
                "Expected a label or one score a class for each sample, received an output of "
                f"shape {found.shape} for {len(x)} samples."
            )
        return found

    def _scores_of(self, x: np.ndarray) -> Features:
        if not len(x):
            return np.zeros((0, self._width), np.float32)
        found = self._outputs_of(x)
        if not self.gives_labels:
            return found.reshape(len(x), -1).astype(np.float32)
        return (self._classes_of(found)[:, None] == np.arange(self._width)).astype(np.float32)

    def _gradient_of(self, x: np.ndarray, weights: np.ndarray) -> Features:
        assert self._gradient is not None
        with explained("The model's gradient fails"):
            found = self._gradient(x.copy(), weights.copy()) if len(x) else x
            return np.asarray(found, np.float32).reshape(x.shape)

    def _labels_of(self, x: np.ndarray) -> Labels:
        if not self._judges_by_scores:
            with explained("The model fails"):
                own = self._opaque.labels(x, self._encoding)
            if own is not None:
                return self._classes_of(own)
        found = self._outputs_of(x)
        return self._classes_of(found) if self.gives_labels else self._decided(found)

    def _classes_of(self, labels: np.ndarray) -> Labels:
        numbers = self._numbered(labels)
        count = max(self._width, 2)
        is_other = (numbers < 0) | (numbers >= count)
        if is_other.any() and not self.is_open_ended:
            raise InputError(
                f"The model returned the label {labels.ravel()[is_other][0]}, which is not among "
                f"its {count} classes."
            )
        return np.where(is_other, count - 1, numbers)

    def _numbered(self, labels: np.ndarray) -> Labels:
        """A number is a position, unless the classes are named by numbers. -1 is for no class."""
        labels = labels.ravel()
        is_text = labels.dtype.kind in "USO"
        if not is_text and np.any(labels != np.rint(labels.astype(float))):
            raise InputError("The model returned labels at first, and then other numbers.")
        if not (is_text or are_numbers(self._names or ())):
            return labels.astype(np.int64)
        if self._names is None:
            raise InputError("The model returns names, so give them all as its classes.")
        found, codes = np.unique(labels.astype(str if is_text else np.int64), return_inverse=True)
        return find(list(map(str, found)), self._names)[codes]


def _are_labels(outputs: np.ndarray, labelling: Labelling) -> bool:
    """One float a sample is a score, unless it has to be the number of a class."""
    if outputs[0].size > 1:
        return False
    if outputs.dtype.kind != "f":
        return labelling.threshold is None
    is_whole = bool(np.all(outputs == np.rint(outputs)))
    return is_whole and labelling.threshold is None and (labelling.count > 2 or outputs.max() > 1)
