"""The user's model, whatever its form, as one thing that gives true logits."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.classifier import ensemble, metadata
from tfadv.classifier.files import open_model
from tfadv.classifier.gradcam import grad_cam
from tfadv.classifier.image_shapes import image_shape
from tfadv.classifier.metadata import Metadata
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES, Pretrained
from tfadv.classifier.scalers import Scaler, apply_scaler, check_scaler, is_scaler
from tfadv.classifier.scaling import Scaling, own_scaling
from tfadv.classifier.split import Split
from tfadv.classifier.traced import TracedModel
from tfadv.data.dataset import Column, Dataset, Shape
from tfadv.data.kinds import as_table
from tfadv.data.labels import check_range
from tfadv.data.loading import load
from tfadv.encoding import ArrayEncoding, Encoding, TableEncoding
from tfadv.encoding.pixels import Pixels
from tfadv.errors import InputError, explained
from tfadv.graph import tuning
from tfadv.ops.batch import Function, in_batches
from tfadv.result import Labels
from tfadv.threat.threat import Bounds, GivenBounds, read_bounds
from tfadv.utils import usercode
from tfadv.utils.arrays import Features

ModelLike: TypeAlias = (
    "Classifier | str | Path | Pretrained | Callable[..., Any] | Sequence[ModelLike]"
)

PROBE_SIZE = 8  # The samples that a model is traced and checked on.


class Classifier:
    """A model to attack. It always runs in inference mode, and is never changed.

    Args:
        model: A `.keras` or `.h5` file, a SavedModel folder, `file.py:function`, a `keras.Model`
            or any function of TensorFlow operations. It may end in softmax, sigmoid or logits.
            Also a name that `tfadv.models.pretrained` knows, or a list of models, which is an
            ensemble that averages their logits.
        preprocess: From a float32 batch in the data's units to the model's input, or to a list
            or dict of inputs. It runs inside the gradient, so budgets are in the data's units.
            A fitted scikit-learn Standard, MinMax or Robust scaler serves as well, and a table's
            budgets are then in its scaled units.
        input_range: The values of black and white that the model expects. Images in 0–1 or 0–255
            are brought to it, before any `preprocess`. Any others are taken to be there already.
        mean: What is then subtracted, for all channels or for each.
        std: What that is divided by. With either, the default `input_range` is 0–255 if a number
            passes 1, and else 0–1.
        classes: The name of each output.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model of one output, the value above which it means class 1. The
            default is 0.5 for a probability and 0 for a raw score.
        bounds: The range of the data, used by threats that give none.
        encoding: How a table's rows become the model's input. A file saved by
            `tfadv.models.save` brings its own.
        bfloat16: Search in reduced precision. Verdicts are still taken in float32.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    >>> Classifier(model, preprocess=lambda x: x / 255).logits(np.ones((2, 4))).shape
    (2, 3)
    """

    model: Any
    source: str | None = None
    preprocess: Function | Scaler | None = None
    classes: tuple[str, ...] | None = None
    output: str | int | None = None
    threshold: float | None = None
    bounds: Bounds | None = None
    encoding: TableEncoding | None = None
    bfloat16: bool = False
    split: Split | None = None
    pixels: Pixels | None = None
    saved_scaling: Scaling | None = None  # Where the model's own can no longer be read from it.
    usual_shape: Shape | None = None  # For a model that takes any size.

    def __init__(
        self,
        model: ModelLike,
        *,
        preprocess: Function | Scaler | None = None,
        input_range: tuple[float, float] | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        output: str | int | None = None,
        threshold: float | None = None,
        bounds: GivenBounds | None = None,
        encoding: TableEncoding | None = None,
        bfloat16: bool = False,
    ):
        if keras.backend.backend() != "tensorflow":
            raise InputError("Keras is on another backend; set KERAS_BACKEND=tensorflow.")
        settings = {
            "preprocess": preprocess,
            "classes": None if classes is None else tuple(map(str, classes)),
            "output": output,
            "threshold": threshold,
            "bounds": read_bounds(bounds),
            "encoding": encoding,
            "bfloat16": bfloat16 or None,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        pixels = Pixels.of(input_range, mean, std)
        for name, value in _opened(model, given | ({"pixels": pixels} if pixels else {})).items():
            setattr(self, name, value)
        self._arguments = model, given | (vars(pixels) if pixels else {})
        self._traces: dict[tuple[Encoding, Shape], tuple[int, TracedModel]] = {}

    def __reduce__(self) -> tuple[Callable[..., "Classifier"], tuple[ModelLike]]:
        """Another process opens a file again, since a model's own code may not pickle."""
        model, given = self._arguments
        return functools.partial(Classifier, **given), (model,)  # type: ignore[arg-type]

    def logits(self, x: object) -> Features:
        """True logits for each sample of `x`. One sigmoid output gives [0, z]."""
        model, features, _ = self._encoded(x)
        return model.numpy_logits(features, model.batch_sizes.for_samples(len(features)))

    def predict(self, x: object) -> Labels:
        """The class that the model itself gives each sample."""
        model, features, _ = self._encoded(x)
        return model.labels(features, model.batch_sizes.for_samples(len(features)))

    def grad_cam(
        self, x: object, label: ArrayLike | None = None, layer: str | None = None
    ) -> Features:
        """Grad-CAM maps from 0 to 1, in the shape of `x`.

        Args:
            x: The samples.
            label: The class to explain, for all samples or for each. The default is the prediction.
            layer: The Keras layer to read. The default is the last convolution's block.
        """
        model, features, encoding = self._encoded(x)
        batch_size = model.batch_sizes.for_samples(len(features))
        label = model.labels(features, batch_size) if label is None else label
        labels = np.broadcast_to(label, len(features))
        check_range(labels, model.class_count, "labels")
        maps = tf.function(
            lambda x, label: grad_cam(model, encoding, x, label, layer), autograph=False
        )
        return np.maximum(in_batches(maps, batch_size, features, labels), 0)

    @property
    def input_shape(self) -> Shape | None:
        """The shape of a sample, where the model states it and no function comes first."""
        return None if callable(self.preprocess) else self._stated_shape

    @property
    def scaling(self) -> Scaling | None:
        """How the model scales a table's cells by itself, after any `encoding`."""
        saved = self.saved_scaling if self.preprocess is None else None
        return own_scaling(self.model, self.preprocess) or saved

    def load(
        self, source: object, *, image_size: tuple[int, int] | None = None, **options: Any
    ) -> Dataset:
        """`tfadv.data.load`, in the sizes that the model takes, and with its columns if need be."""
        shape = self.input_shape
        frame = max((size for size in shape or () if size and size > 2), default=1024)
        if self.encoding is not None:
            if (kind := options.get("kind")) not in (None, "table"):
                raise InputError(f"The model takes a table, so the data's kind cannot be {kind}.")
            shape = (len(self.encoding.columns),)
        read = functools.partial(
            load, source, frame=frame, sample_shape=shape, columns=self._known_columns, **options
        )
        data = read(image_shape=image_shape(shape, image_size))
        if self.encoding is not None:
            columns = self.encoding.columns
            return data.spelled_as(columns) if data.columns else as_table(data, columns)
        is_folder = data.files is not None and not isinstance(source, Dataset)
        if is_folder and callable(self.preprocess) and not self._accepts(data.x.shape[1:]):
            # The function leaves it to the reader to give the model's channels, or its size too.
            stated = image_shape(self._stated_shape, image_size)
            shapes = (*data.x.shape[1:3], stated[2]), stated
            return read(image_shape=next(filter(self._accepts, shapes), stated))
        return data

    def encoding_for(self, data: Dataset) -> Encoding:
        """How the data's samples become the model's input."""
        if self.pixels and data.kind not in (None, "image") and not data.pixel_range:
            raise InputError(
                f"The model takes pixels, but {data.source} is of the kind {data.kind}; see --kind."
            )
        if data.columns is None:
            fitting = ArrayEncoding.fitting(data.x.shape[1:], data.x.dtype, self.input_shape)
            pixels = None if isinstance(self.model, tuple) else self.pixels
            return dataclasses.replace(fitting, pixel_range=data.pixel_range, pixels=pixels)
        if self.encoding is not None:
            return self.encoding.matched(data)
        scaling = self.scaling
        names = scaling.names if scaling else None
        if names and not data.has_numbered_columns:
            encoding = TableEncoding.named(data, names, self.input_shape)
        else:
            encoding = TableEncoding.unscaled(data, self.input_shape)
        is_by_cell = scaling and len(scaling.centres) == len(encoding.cells)
        return encoding.filled_with(scaling.centres) if scaling and is_by_cell else encoding

    def traced(self, encoding: Encoding, features: np.ndarray) -> TracedModel:
        """The model traced for such features. It is traced again once its weights have changed."""
        key = encoding, features.shape[1:]
        if key in self._traces:
            checksum, model = self._traces[key]
            if checksum == _checksum(model):
                return model
        probe = features[:PROBE_SIZE].astype(np.float32)
        if is_scaler(self.preprocess):
            check_scaler(self.preprocess, encoding.layout(tf.constant(probe)).numpy())
        if isinstance(self.model, tuple):
            forward = ensemble.averaged(self.model, self.classes, encoding, probe)
        else:
            forward = lambda x: self.forward(encoding.layout(x))  # noqa: E731
        model = TracedModel(self.model, forward, probe, self.threshold)
        if self.classes is not None and len(self.classes) != model.class_count:
            raise InputError(
                f"The model has {model.class_count} classes, but {len(self.classes)} are named."
            )
        self._traces[key] = _checksum(model), model
        return model

    def forward(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The model's own class scores, through the preprocessing."""
        failure = f"The model cannot be traced on samples of shape {tuple(x.shape[1:])}"
        if is_scaler(self.preprocess):
            x = apply_scaler(self.preprocess, x)
        elif callable(self.preprocess):
            with explained(failure):
                x = self.preprocess(x)
        if len(self._inputs) > 1 and not tf.nest.is_nested(x):
            choices = {tensor.name: tuple(tensor.shape[1:]) for tensor in self._inputs}
            raise InputError(
                f"The model has the inputs {choices}; give a `preprocess` that makes all of them."
            )
        mode = {"training": training} if isinstance(self.model, keras.Layer) else {}
        with explained(failure):
            outputs = self.model(x, **mode)
            return tf.convert_to_tensor(self._scores_among(outputs))

    def _scores_among(self, outputs: Any) -> tf.Tensor:
        if not tf.nest.is_nested(outputs):
            return outputs
        if isinstance(outputs, dict):
            named = dict(outputs)
        else:
            named = dict(enumerate(outputs))
            named |= zip(getattr(self.model, "output_names", None) or (), outputs, strict=False)
        if self.output is None and len(outputs) == 1:
            return next(iter(named.values()))
        if self.output not in named:
            raise InputError(
                f"The model has several outputs; expected `output` to be one of {list(named)}, "
                f"received {self.output!r}."
            )
        return named[self.output]

    def _encoded(self, x: object) -> tuple[TracedModel, Features, Encoding]:
        data = self.load(x)
        encoding = self.encoding_for(data)
        features = encoding.encode(data.x[:]).astype(np.float32)
        return self.traced(encoding, features), features, encoding

    def _accepts(self, shape: Shape) -> bool:
        """Whether the preprocessing and the model can be traced on such samples."""
        try:
            tuning.trace(self.forward, (None, *shape))
        except InputError:
            return False
        return True

    @property
    def _known_columns(self) -> tuple[Column, ...]:
        if self.encoding is not None:
            return self.encoding.columns
        return tuple(map(Column, self.scaling.names or ())) if self.scaling else ()

    @property
    def _stated_shape(self) -> Shape | None:
        inputs = self._inputs
        return None if len(inputs) != 1 or inputs[0].shape is None else tuple(inputs[0].shape[1:])

    @property
    def _inputs(self) -> list[tf.TensorSpec]:
        return list(getattr(self.model, "inputs", None) or [])


def as_classifier(model: ModelLike) -> Classifier:
    """A Classifier for `model`. A Keras model keeps its own, so that later calls trace nothing."""
    if isinstance(model, Classifier):
        return model
    return _remembered(model) if isinstance(model, keras.Model) else Classifier(model)


_remembered = functools.lru_cache(maxsize=2)(Classifier)


def _opened(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A classifier's attributes: what the model itself brings, and over that what is `given`."""
    if isinstance(model, Classifier):
        return {name: value for name, value in vars(model).items() if name[0] != "_"} | given
    if pretrained := model if isinstance(model, Pretrained) else Pretrained.read(model):
        own = {"model": pretrained.load(), "source": str(pretrained)}
        if "pixels" in given:
            raise InputError(f"{pretrained} scales its own pixels; give it those in 0–1 or 0–255.")
        if "preprocess" not in given:
            own |= {"bounds": (0, 255), "pixels": Pixels((0, 255)), "usual_shape": (299, 299, 3)}
        preprocess = ARCHITECTURES[pretrained.name].after(given.get("preprocess"))
        return own | given | {"preprocess": preprocess}
    if usercode.is_reference(model):
        return _opened(usercode.call(model), given) | {"source": str(model)}
    if isinstance(model, str | Path):
        own = {"model": open_model(Path(model)), "source": str(model)}
        return own | _from_metadata(metadata.read(Path(model))) | given
    if isinstance(model, list | tuple) and model:
        return _as_ensemble(tuple(map(as_classifier, model)), given)
    if not callable(model):
        raise InputError(f"Expected a model, a function or a path, received {type(model)}.")
    return {"model": model} | given


def _from_metadata(known: Metadata) -> dict[str, Any]:
    classes = known.classes and tuple(map(str, known.classes))
    return vars(known) | {"classes": classes, "bounds": read_bounds(known.bounds)}


def _as_ensemble(members: tuple[Classifier, ...], given: dict[str, Any]) -> dict[str, Any]:
    if given.keys() & {"preprocess", "pixels", "output", "threshold"}:
        raise InputError("Give the preprocessing, `output` and `threshold` to each member.")
    own: dict[str, Any] = {
        "model": members,
        "source": "+".join(member.source or "model" for member in members),
    }
    own["saved_scaling"] = members[0].scaling
    for name in ("bounds", "pixels", "encoding", "classes"):
        own[name] = next(filter(None, (getattr(member, name) for member in members)), None)
    return own | given


def _checksum(model: TracedModel) -> int:
    return functools.reduce(lambda total, weights: zlib.crc32(weights, total), model.weights(), 0)
