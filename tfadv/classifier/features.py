"""A search model that also shows the features of a hidden layer."""

import dataclasses
import functools
from collections.abc import Callable

import tensorflow as tf

from tfadv.classifier.model import SearchModel
from tfadv.graph.features import feature_layer
from tfadv.graph.kernels import execute_with_features
from tfadv.graph.program import Node


@dataclasses.dataclass(eq=False, kw_only=True)
class FeatureModel(SearchModel):
    """A rewritten copy that has a `feature_layer`.

    Attributes:
        feature_shape: That layer's shape for one sample.
        with_features: `softened`, which also returns that layer's tensor.
    """

    feature_shape: tuple[int, ...]
    with_features: Callable[[tf.Tensor, tf.Tensor | None], tuple[tf.Tensor, tf.Tensor]]


def showing_features(search: SearchModel, root: Node, bfloat16: bool) -> SearchModel:
    """`search`, which runs the graph `root`, as a `FeatureModel` if that has such a layer."""
    if (layer := feature_layer(root)) is None:
        return search
    fields = (field.name for field in dataclasses.fields(search) if field.init)
    return FeatureModel(
        **{name: getattr(search, name) for name in fields},
        feature_shape=layer.shape[1:],
        with_features=functools.partial(execute_with_features, root, layer, bfloat16=bfloat16),
    )
