"""Several models as one, which averages their logits."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfadv.classifier.scaling import Scaling
from tfadv.classifier.traced import TracedModel
from tfadv.data.dataset import Dataset
from tfadv.data.labels import positions
from tfadv.encoding import ArrayEncoding, Encoding, TableEncoding
from tfadv.encoding.table import MISSING
from tfadv.errors import InputError
from tfadv.ops.batch import Function
from tfadv.utils.arrays import Features


class Member(Protocol):
    """What an ensemble needs of a `Classifier`."""

    classes: tuple[str, ...] | None
    encoding: TableEncoding | None

    @property
    def scaling(self) -> Scaling | None: ...

    def encoding_for(self, data: Dataset) -> Encoding: ...

    def traced(self, encoding: Encoding, features: np.ndarray) -> TracedModel: ...


def averaged(
    members: Sequence[Member], classes: tuple[str, ...] | None, encoding: Encoding, probe: Features
) -> Function:
    """From features under `encoding` to the mean logits. Classes are matched by name."""
    functions, counts = zip(*(_logits(m, classes, encoding, probe) for m in members), strict=True)
    if len(set(counts)) > 1:
        raise InputError(f"Expected models with the same classes, but they have {list(counts)}.")
    return lambda x: tf.add_n([function(x) for function in functions]) / len(functions)


def _logits(
    member: Member, classes: tuple[str, ...] | None, encoding: Encoding, probe: Features
) -> tuple[Function, int]:
    """One member's logits in the ensemble's order, and its number of classes."""
    columns = encoding.columns if isinstance(encoding, TableEncoding) else None
    own = encoding
    if isinstance(encoding, ArrayEncoding):
        own = member.encoding_for(Dataset(x=probe, pixel_range=encoding.pixel_range))
    elif (
        member.encoding is not None or (member.scaling and member.scaling.names) or encoding.groups
    ):
        own = member.encoding_for(Dataset(x=probe, columns=columns))

    def features(x: tf.Tensor) -> tf.Tensor:
        """A table's models may each have a scaling of their own."""
        if not isinstance(own, TableEncoding) or own is encoding:
            return x
        values = encoding.unscale(tf.cast(x, tf.float64))
        values = tf.where(values == MISSING, own.values(np.full((1, x.shape[1]), np.nan)), values)
        return tf.cast(own.scale(values), tf.float32)

    model = member.traced(own, features(tf.constant(probe)).numpy())
    if not (classes and member.classes) or member.classes == classes:
        return lambda x: model.logits(features(x)), model.class_count
    order = positions(classes, member.classes, "the first model")
    return lambda x: tf.gather(model.logits(features(x)), order, axis=1), model.class_count
