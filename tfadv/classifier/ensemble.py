"""Several classifiers as one, which averages their logits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.data.labels import positions
from tfadv.encoding import Encoding, TableEncoding
from tfadv.errors import InputError
from tfadv.graph.tuning import Function

if TYPE_CHECKING:
    from tfadv.classifier.classifier import Classifier


def averaged(
    members: Sequence["Classifier"],
    classes: tuple[str, ...] | None,
    encoding: Encoding,
    probe: NDArray[np.float32],
) -> Function:
    """From features under `encoding` to the mean logits. Classes are matched by name."""
    functions, widths = zip(*(_logits(m, classes, encoding, probe) for m in members), strict=True)
    if len(set(widths)) > 1:
        raise InputError(f"Expected models with the same classes, but they have {list(widths)}.")
    return lambda x: tf.add_n([function(x) for function in functions]) / len(functions)


def _logits(
    member: "Classifier",
    classes: tuple[str, ...] | None,
    encoding: Encoding,
    probe: NDArray[np.float32],
) -> tuple[Function, int]:
    own: Encoding = member.encoding_for(probe)
    if isinstance(encoding, TableEncoding):
        own = member.encoding.over(encoding.columns) if member.encoding else encoding

    def features(x: tf.Tensor) -> tf.Tensor:
        """A table's models may each have a scaling of their own."""
        if not isinstance(own, TableEncoding) or own == encoding:
            return x
        return tf.cast(own.scale(encoding.unscale(tf.cast(x, tf.float64))), tf.float32)

    network = member.network(own, features(tf.constant(probe)).numpy())
    if not (classes and member.classes) or member.classes == classes:
        return lambda x: network.logits(features(x)), network.classes
    order = positions(classes, member.classes, "the first model")
    return lambda x: tf.gather(network.logits(features(x)), order, axis=1), network.classes
