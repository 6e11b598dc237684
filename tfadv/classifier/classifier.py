"""The user's model, whatever its form, as one thing that gives true logits."""

import functools
import hashlib
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from tfadv.classifier import ensemble
from tfadv.classifier import metadata as card
from tfadv.classifier.files import open_model
from tfadv.classifier.gradcam import grad_cam
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES, Named
from tfadv.classifier.scalers import apply_scaler, check_scaler, is_scaler
from tfadv.classifier.traced import TracedModel, in_batches
from tfadv.data.dataset import Dataset
from tfadv.data.labels import check_range
from tfadv.encoding import ArrayEncoding, Encoding, TableEncoding
from tfadv.errors import InputError
from tfadv.storage import folder
from tfadv.utils import usercode


class Classifier:
    """A model to attack. It always runs in inference mode, and is never changed.

    Args:
        model: A `.keras` or `.h5` file, a SavedModel folder, `file.py:function`, a `keras.Model`
            or any function of TensorFlow operations. It may end in softmax, sigmoid or logits.
            Also a name that `tfadv.models.pretrained` knows, or a list of models, which is an
            ensemble that averages their logits.
        preprocess: From a float32 batch in the data's units to the model's input, or to a list
            or dict of inputs. It runs inside the gradient, so budgets are in the data's units.
            A fitted scikit-learn Standard, MinMax or Robust scaler serves as well.
        classes: The name of each output.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model of one output, the value above which it means class 1. The
            default is 0.5 for a probability and 0 for a raw score.
        bounds: The range of the data, used by threats that give none.
        encoding: How a table's samples become the model's input. A file saved by
            `tfadv.models.save` brings its own.
        bfloat16: Search in reduced precision. Verdicts are still taken in float32.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    >>> Classifier(model, preprocess=lambda x: x / 255).logits(np.ones((2, 4))).shape
    (2, 3)
    """

    def __init__(
        self,
        model: Any,
        *,
        preprocess: Any = None,
        classes: Sequence[str] | None = None,
        output: str | int | None = None,
        threshold: float | None = None,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        encoding: TableEncoding | None = None,
        bfloat16: bool = False,
    ):
        if keras.backend.backend() != "tensorflow":
            raise InputError("Keras is on another backend; set KERAS_BACKEND=tensorflow.")
        self._given = model
        self._usual_shape = getattr(model, "_usual_shape", None)
        self._settings = {"preprocess": preprocess, "classes": classes, "output": output}
        self._settings |= {"threshold": threshold, "bounds": bounds, "encoding": encoding}
        self._settings["bfloat16"] = bfloat16
        self.source = str(model) if isinstance(model, str | Path) else None
        known = card.Metadata()
        if named := model if isinstance(model, Named) else Named.read(model):
            self.source = str(named)
            model = named.load()
            if preprocess is None:
                bounds = bounds or (0, 255)
                self._usual_shape = (299, 299, 3)
            preprocess = ARCHITECTURES[named.name].after(preprocess)
        elif usercode.is_reference(model):
            model = usercode.call(model)
        elif self.source is not None:
            model, known = open_model(Path(model)), card.read(Path(model))
        base = model if isinstance(model, Classifier) else None
        if isinstance(model, list | tuple) and model:
            if preprocess or output is not None or threshold is not None:
                raise InputError("Give `preprocess`, `output` and `threshold` to each member.")
            model = tuple(map(wrap, model))
            self.source = "+".join(member.source or "model" for member in model)
            shared: Any = (
                own or next(filter(None, (getattr(member, name) for member in model)), None)
                for name, own in (("bounds", bounds), ("encoding", encoding), ("classes", classes))
            )
            bounds, encoding, classes = shared
        elif base is None and not callable(model):
            raise InputError(f"Expected a model, a function or a path, received {type(model)}.")

        def setting(name: str, value: Any, default: Any = None) -> Any:
            return getattr(base, name, default) if value is None else value

        self.model: Any = setting("model", None, model)
        self.source = setting("source", self.source)
        self.preprocess: Any = setting("preprocess", preprocess)
        self.output: str | int | None = setting("output", output)
        self.threshold: float | None = setting("threshold", threshold)
        self.bounds: tuple[ArrayLike, ArrayLike] | None = setting("bounds", bounds, known.bounds)
        self.bfloat16: bool = setting("bfloat16", bfloat16 or None, False)
        self.split: card.Split | None = setting("split", known.split)
        stored = known.encoding and TableEncoding.from_dict(known.encoding)
        self.encoding: TableEncoding | None = setting("encoding", encoding, stored)
        names = setting("classes", classes, known.classes)
        self.classes = None if names is None else tuple(map(str, names))
        self._networks: dict[Any, tuple[int, TracedModel]] = {}

    def logits(self, x: ArrayLike) -> NDArray[np.float32]:
        """True logits, a sample for each sample of `x`. One sigmoid output gives [0, z]."""
        network, features, _ = self._prepared(x)
        return network.numpy_logits(features, network.batch_size(len(features)))

    def predict(self, x: ArrayLike) -> NDArray[np.int64]:
        """The class that the model itself gives each sample."""
        network, features, _ = self._prepared(x)
        return network.predict(features, network.batch_size(len(features)))

    def grad_cam(
        self, x: ArrayLike, label: ArrayLike | None = None, layer: str | None = None
    ) -> NDArray[np.float32]:
        """Grad-CAM maps from 0 to 1, in the shape of `x`.

        Args:
            x: The samples.
            label: The class to explain, for all samples or for each. The default is the prediction.
            layer: The Keras layer to read. The default is the last convolution's block.
        """
        network, features, encoding = self._prepared(x)
        size = network.batch_size(len(features))
        label = network.predict(features, size) if label is None else label
        labels = np.broadcast_to(label, len(features))
        check_range(labels, network.classes, "labels")
        maps = tf.function(
            lambda x, label: grad_cam(network, encoding, x, label, layer), autograph=False
        )
        return np.maximum(in_batches(maps, size, features, labels), 0)

    @property
    def input_shape(self) -> tuple[int | None, ...] | None:
        """The shape of a sample, where the model states it and no preprocessing comes first."""
        inputs = self._inputs
        if self.preprocess is not None or len(inputs) != 1 or inputs[0].shape is None:
            return None
        return tuple(inputs[0].shape[1:])

    @property
    def column_names(self) -> list[str] | None:
        return None if self.encoding is None else [column.name for column in self.encoding.columns]

    def card(self) -> card.Metadata:
        encoding = self.encoding.to_dict() if self.encoding else None
        return card.Metadata(self.classes, encoding, self.split, folder.plain(self.bounds))

    def made_up_rows(self, shape: Sequence[int] | None = None, dtype: Any = "float32") -> Any:
        """Samples to trace the model on, where there is no data."""
        rng = np.random.default_rng(0)
        if self.encoding is not None:
            return self.encoding.unscale(rng.random((8, len(self.encoding.features))))
        sizes: Any = shape or self.input_shape or self._usual_shape
        if sizes is None or None in sizes:
            raise InputError("The model does not state the shape of a row; give it (--shape).")
        low, high = np.nan_to_num(self.bounds or (-1.0, 1.0), posinf=1.0, neginf=-1.0)
        values = rng.uniform(low, high, (8, *sizes))
        return (values if np.dtype(dtype).kind == "f" else abs(values).round()).astype(dtype)

    def __reduce__(self) -> Any:
        """Another process opens a file again, since a model's own code may not pickle."""
        return functools.partial(Classifier, **self._settings), (self._given,)

    def encoding_for(self, x: NDArray[Any]) -> Encoding:
        return self.encoding or ArrayEncoding.fitting(x, self.input_shape)

    def network(self, encoding: Encoding, features: NDArray[np.floating]) -> TracedModel:
        """The model traced for such samples. It is traced again once its weights have changed."""
        key = encoding, features.shape[1:]
        if key in self._networks:
            stamp, network = self._networks[key]
            if stamp == _checksum(network):
                return network
        probe = features[:8].astype(np.float32)
        if is_scaler(self.preprocess):
            check_scaler(self.preprocess, encoding.layout(tf.constant(probe)).numpy())
        if isinstance(self.model, tuple):
            forward = ensemble.averaged(self.model, self.classes, encoding, probe)
        else:
            forward = lambda x: self.forward(encoding.layout(x))  # noqa: E731
        network = TracedModel(self.model, forward, probe, self.threshold)
        if self.classes is not None and len(self.classes) != network.classes:
            raise InputError(
                f"The model has {network.classes} classes, but {len(self.classes)} are named."
            )
        self._networks[key] = _checksum(network), network
        return network

    def _prepared(self, x: ArrayLike) -> tuple[TracedModel, NDArray[np.float32], Encoding]:
        rows = Dataset.of(x).x[:]
        encoding = self.encoding_for(rows)
        features = encoding.encode(rows).astype(np.float32)
        return self.network(encoding, features), features, encoding

    @property
    def _inputs(self) -> list[Any]:
        return list(getattr(self.model, "inputs", None) or [])

    def forward(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The model's own class scores, through the preprocessing."""
        if is_scaler(self.preprocess):
            x = apply_scaler(self.preprocess, x)
        elif self.preprocess is not None:
            x = self.preprocess(x)
        if len(self._inputs) > 1 and not tf.nest.is_nested(x):
            choices = {tensor.name: tuple(tensor.shape[1:]) for tensor in self._inputs}
            raise InputError(
                f"The model has the inputs {choices}; give a `preprocess` that makes all of them."
            )
        is_keras = isinstance(self.model, keras.Layer)
        outputs = self.model(x, training=training) if is_keras else self.model(x)
        if not tf.nest.is_nested(outputs):
            return outputs
        named = dict(outputs) if isinstance(outputs, dict) else dict(enumerate(outputs))
        if not isinstance(outputs, dict):
            named |= zip(getattr(self.model, "output_names", None) or (), outputs, strict=False)
        if self.output is None and len(outputs) == 1:
            return next(iter(named.values()))
        if self.output not in named:
            raise InputError(
                f"The model has several outputs; expected `output` to be one of {list(named)}, "
                f"received {self.output!r}."
            )
        return named[self.output]


def wrap(model: Any) -> Classifier:
    """A Classifier for `model`. A Keras model keeps its own, so that later calls trace nothing."""
    if isinstance(model, Classifier):
        return model
    return _remembered(model) if isinstance(model, keras.Model) else Classifier(model)


_remembered = functools.lru_cache(maxsize=2)(Classifier)


def weights_hash(network: TracedModel) -> str:
    """The same for the same weights. A trace lists its variables in no fixed order, so sort."""
    digests = sorted(hashlib.sha256(weights).digest() for weights in network.weights())
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _checksum(network: TracedModel) -> int:
    return functools.reduce(lambda total, w: zlib.crc32(w, total), network.weights(), 0)
