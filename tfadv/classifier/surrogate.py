"""A shipped model with a twin: the twin gives the gradients, and the shipped one every verdict."""

import contextlib
import dataclasses
import functools
import hashlib
import threading

import numpy as np
import tensorflow as tf

from tfadv.classifier.model import Access, SearchModel
from tfadv.classifier.traced import TracedModel
from tfadv.errors import InputError
from tfadv.ops.batch import on_active
from tfadv.result import Labels
from tfadv.utils.arrays import Features

_LEAD = 1e-3  # Of the largest logit: well clear of the search's noise.


class WithSurrogate:
    """The `Model` whose logits are the twin's, but with the shipped model's class on top.

    So a search goes on until the shipped model is fooled, and stops once it is.
    """

    multi_label = False
    has_sigmoids = False
    is_opaque = False
    is_open_ended = False
    has_surrogate = True

    def __init__(self, shipped: TracedModel, twin: TracedModel):
        if shipped.multi_label:
            raise InputError("A model of several labels cannot have a surrogate.")
        if shipped.class_count != twin.class_count:
            raise InputError(
                f"The model has {shipped.class_count} classes, its surrogate {twin.class_count}."
            )
        self.shipped = shipped
        self.twin = twin
        self.class_count = twin.class_count
        self.probe = shipped.probe
        self.is_random = shipped.is_random
        self.batch_sizes = twin.batch_sizes
        is_safe = all(isinstance(m.lock, contextlib.nullcontext) for m in (shipped, twin))
        self.lock: contextlib.AbstractContextManager[object] = (
            contextlib.nullcontext() if is_safe else threading.RLock()
        )
        self._agreeing = functools.cache(self._with_shipped_class)

    def labels(self, features: np.ndarray, batch_size: int) -> Labels:
        with self.lock:
            return self.shipped.labels(features, batch_size)

    def numpy_logits(self, features: Features, batch_size: int) -> Features:
        with self.lock:
            return self.twin.numpy_logits(features, batch_size)

    def access(self, batch_size: int) -> Access:
        return self.twin.access(batch_size)

    def exact(self, batch_size: int) -> SearchModel:
        return self._agreeing(self.twin.exact(batch_size))

    def tuned(self, batch_size: int, bfloat16: bool = False) -> SearchModel:
        return self._agreeing(self.twin.tuned(batch_size))

    def smoothed(self, batch_size: int) -> SearchModel | None:
        smoothed = self.twin.smoothed(batch_size)
        return smoothed and self._agreeing(smoothed)

    def fingerprint(self) -> str:
        both = self.shipped.fingerprint() + self.twin.fingerprint()
        return hashlib.sha256(both.encode()).hexdigest()

    def _with_shipped_class(self, search: SearchModel) -> SearchModel:
        def logits(x: tf.Tensor, softness: tf.Tensor | None, active: tf.Tensor) -> tf.Tensor:
            is_soft = softness is not None and search.softened is not None
            z = search.softened(x, softness) if is_soft else search.logits(x)  # type: ignore[misc]
            labels = on_active(self.shipped.labels_in_graph, tf.stop_gradient(x), active)
            is_own = labels[:, None] == tf.range(self.class_count)
            lead = _LEAD * (tf.reduce_max(abs(z), axis=1, keepdims=True) + 1)
            top = tf.reduce_max(tf.where(is_own, -np.inf, z), axis=1, keepdims=True) + lead
            return z + tf.stop_gradient(tf.where(is_own, tf.nn.relu(top - z), 0.0))

        return dataclasses.replace(search, for_active=logits, xla=False, rewritten=False)
