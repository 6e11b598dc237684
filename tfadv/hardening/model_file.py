"""A copy of the user's model to train, and the file that it is saved as."""

import dataclasses
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np

from tfadv.api.training import strategy, trainable
from tfadv.classifier import metadata
from tfadv.classifier.classifier import Classifier
from tfadv.classifier.metadata import Metadata
from tfadv.classifier.scaling import Scaling, layers_of
from tfadv.encoding import TableEncoding
from tfadv.engine.problem import Problem
from tfadv.errors import InputError, explained
from tfadv.storage.schema import plain


def copied(original: Classifier) -> Classifier:
    """The same classifier with weights of its own. Going through a file shows that it saves."""
    if original.is_imagenet or original.surrogate:
        raise InputError("Expected a Keras model by itself, and no pretrained name or surrogate.")
    copy = trainable(original)
    model = copy.model
    if not isinstance(model, keras.Model) or not model.trainable_weights:
        raise InputError("Expected a built Keras model with trainable weights.")
    own_layers = {type(layer).__name__: type(layer) for layer in layers_of(model)}
    with (
        tempfile.TemporaryDirectory() as folder,
        explained("Keras cannot save the model and open it again"),
        warnings.catch_warnings(action="ignore"),
        strategy().scope(),
    ):
        model.save(path := Path(folder, "copy.keras"))
        # Any code in that file is of a model that is running already.
        copy.model = keras.saving.load_model(path, own_layers, compile=False, safe_mode=False)
    return copy


def pinned(problem: Problem) -> Classifier:
    """The problem's classifier, with what the data settled, so that other data cannot change it."""
    classifier = Classifier(problem.classifier, classes=problem.data.classes)
    classifier.multi_label = problem.model.multi_label or classifier.multi_label
    encoding = problem.encoding
    if not isinstance(encoding, TableEncoding):
        return classifier
    classifier.encoding = classifier.encoding or encoding
    if classifier.scaling is None and not encoding.is_scaled:
        spreads = spreads_of(problem)
        cells = encoding.cells
        by_input = [spreads[name] if value is None else 0.0 for name, value in cells]
        classifier.saved_scaling = Scaling((0.0,) * len(cells), tuple(by_input))
    return classifier


def spreads_of(problem: Problem) -> dict[str, float]:
    """The unit of each column of a table."""
    names = problem.data.column_names or []
    scale = 1.0 if problem.threat.scale is None else problem.threat.scale
    spreads = np.broadcast_to(np.asarray(scale, float), len(names))
    return dict(zip(names, spreads.tolist(), strict=True))


def holds_unit(classifier: Classifier) -> bool:
    """Whether a table's budget means the same for it on any data."""
    if classifier.encoding is None or classifier.encoding.is_scaled:
        return True
    scaling = classifier.scaling
    return scaling is not None and not np.isnan(scaling.spreads).any()


def save(classifier: Classifier, out: Path) -> None:
    known = {field.name: getattr(classifier, field.name) for field in dataclasses.fields(Metadata)}
    known["bounds"] = plain(classifier.bounds)
    known["needs_preprocess"] = classifier.preprocess is not None
    metadata.write(classifier.model, out, Metadata(**known))
