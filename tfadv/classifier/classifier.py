"""The user's model, whatever its form, as one thing that gives true logits."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.classifier import calling, ensemble
from tfadv.classifier.detector import Detector, OpaqueDetector
from tfadv.classifier.files.keras_file import is_keras
from tfadv.classifier.gradcam import grad_cam
from tfadv.classifier.image_shapes import image_shape
from tfadv.classifier.model import Labelling, Model
from tfadv.classifier.opaque.base import Opaque
from tfadv.classifier.opaque.estimator import Estimator
from tfadv.classifier.opaque.function import NumpyFunction
from tfadv.classifier.opaque.model import Gradient, OpaqueModel
from tfadv.classifier.opening import Attributes, brought_by, combined
from tfadv.classifier.pipelines import check_transformer
from tfadv.classifier.pretrained.class_names import in_imagenet_order
from tfadv.classifier.pretrained.imagenet import Pretrained
from tfadv.classifier.scalers import Transformer, is_scaler, is_transformer
from tfadv.classifier.scaling import Scaling, own_scaling
from tfadv.classifier.split import Split
from tfadv.classifier.surrogate import WithSurrogate
from tfadv.classifier.tables import table_encoding, telling_rows
from tfadv.classifier.traced import TracedModel
from tfadv.data.dataset import Column, Dataset, Shape
from tfadv.data.kinds import as_table
from tfadv.data.labels import check_range
from tfadv.data.loading import load
from tfadv.encoding import ArrayEncoding, Encoding, TableEncoding
from tfadv.encoding.pixels import Pixels
from tfadv.errors import InputError, NotTraceable
from tfadv.graph import tuning
from tfadv.ops.batch import Function, in_batches
from tfadv.result import Labels
from tfadv.threat.threat import Bounds, GivenBounds, read_bounds
from tfadv.utils import usercode
from tfadv.utils.arrays import Features

type ModelLike = Classifier | str | Path | Pretrained | Callable[..., Any] | Sequence[ModelLike]

_SHARED = ("classes", "encoding", "pixels", "bounds", "split")  # With a surrogate.

PROBE_SIZE = 8  # The samples that a model is traced and checked on.


class Classifier:
    """A model to attack. It always runs in inference mode, and is never changed.

    Args:
        model: A `.keras`, `.h5`, `.tflite` or `.onnx` file, a SavedModel folder,
            `file.py:function`, a Keras model, a fitted scikit-learn estimator or Pipeline, or any
            function of TensorFlow operations or of NumPy arrays. It may give probabilities, logits
            or labels. Also a name that `tfadv.models.pretrained` knows, or a list of models, which
            is an ensemble that averages their logits.
        preprocess: From a float32 batch in the data's units to the model's input, or to a list
            or dict of inputs. It runs inside the gradient, so budgets are in the data's units.
            A fitted scikit-learn scaler, ColumnTransformer or Pipeline serves as well, and a
            table's budgets are then in its scaled units.
        input_range: The values of black and white that the model expects. Images in 0–1 or 0–255
            are brought to it, before any `preprocess`. Any others are taken to be there already.
        mean: What is then subtracted, for all channels or for each.
        std: What that is divided by. With either, the default `input_range` is 0–255 if a number
            passes 1, and else 0–1.
        classes: The name of each output.
        output: The name or position of the class scores, if the model has several outputs.
        threshold: For a model of one output, the value above which it means class 1; for one of
            several labels, that above which each holds. The default is 0.5 for a probability and
            0 for a raw score.
        benign: With a `threshold` on several classes, the number of the one that means no alarm.
            The threshold is then on the likeliest other class's probability as a share of the two,
            or on its lead in raw scores.
        multi_label: Whether a sample has a set of labels. By default the data's labels tell, and
            without any, a head of several sigmoids.
        gradient: For a NumPy function, `gradient(x, weights)` is that of `(weights * scores).sum()`
            with respect to the batch `x`.
        surrogate: A Keras twin of the model. Attacks follow its gradients, and the model judges.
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
    preprocess: Function | Transformer | None = None
    inner_preprocess: tuple[Function | Transformer, ...] = ()  # What runs after that.
    needs_preprocess: bool = False  # Its file says that it was trained behind one.
    is_imagenet: bool = False
    multi_label: bool | None = None
    gradient: Gradient | None = None
    surrogate: Classifier | None = None
    classes: tuple[str, ...] | None = None
    output: str | int | None = None
    threshold: float | None = None
    benign: int | None = None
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
        preprocess: Function | Transformer | None = None,
        input_range: tuple[float, float] | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        output: str | int | None = None,
        threshold: float | None = None,
        benign: int | None = None,
        multi_label: bool | None = None,
        gradient: Gradient | None = None,
        surrogate: ModelLike | None = None,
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
            "benign": benign,
            "multi_label": multi_label,
            "gradient": gradient,
            "surrogate": surrogate,
            "bounds": read_bounds(bounds),
            "encoding": encoding,
            "bfloat16": bfloat16 or None,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        pixels = Pixels.of(input_range, mean, std)
        for name, value in _opened(model, given | ({"pixels": pixels} if pixels else {})).items():
            setattr(self, name, value)
        self._arguments = model, given | (vars(pixels) if pixels else {})
        self._traces: dict[Hashable, tuple[int, TracedModel]] = {}
        self._twinned = functools.lru_cache(4)(WithSurrogate)

    def __reduce__(self) -> tuple[Callable[..., Classifier], tuple[ModelLike]]:
        """Another process opens a file again, since a model's own code may not pickle."""
        model, given = self._arguments
        return functools.partial(Classifier, **given), (model,)  # type: ignore[arg-type]

    def logits(self, x: object) -> Features:
        """True logits for each sample of `x`. One sigmoid output gives [0, z]."""
        model, features, _ = self._encoded(x)
        return model.numpy_logits(
            features.astype(np.float32), model.batch_sizes.for_samples(len(features))
        )

    def predict(self, x: object) -> Labels:
        """The model's own class for each sample; for several labels, a row of 0 and 1."""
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
        features = features.astype(np.float32)
        batch_size = model.batch_sizes.for_samples(len(features))
        if model.multi_label and label is None:
            raise InputError("The model has several labels, so give the one to explain.")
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
        keeps_shape = all(map(is_scaler, self._preprocessing))
        return self._stated_shape if keeps_shape else None

    @property
    def scaling(self) -> Scaling | None:
        """How the model scales a table's cells by itself, after any `encoding`."""
        if self._preprocessing:
            return own_scaling(self.model, self._preprocessing[0])
        own = (
            self.model.scaling if isinstance(self.model, Opaque) else own_scaling(self.model, None)
        )
        return own or self.saved_scaling

    def load(
        self, source: object, *, image_size: tuple[int, int] | None = None, **options: Any
    ) -> Dataset:
        """`tfadv.data.load`, in the sizes that the model takes, and with its columns if need be."""
        self._check_preprocess()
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
        if self.is_imagenet:
            return in_imagenet_order(data, self.classes)
        if self.encoding is not None:
            columns = self.encoding.columns
            return data.spelled_as(columns) if data.columns else as_table(data, columns)
        is_folder = data.files is not None and not isinstance(source, Dataset)
        is_traced = not (isinstance(self.model, Opaque) or self.gradient)
        if (
            is_folder
            and is_traced
            and callable(self.preprocess)
            and not self._accepts(data.x.shape[1:])
        ):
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
        return table_encoding(data, self.scaling, self.input_shape)

    def labelling_for(self, data: Dataset) -> Labelling:
        multi_label = self.multi_label
        if multi_label is None and data.y is not None:
            multi_label = data.y.ndim > 1
        elif multi_label is None and self.threshold is not None:
            multi_label = self.benign is None
        names = self.classes or data.classes
        count = len(names) if names else 0 if data.y is None else int(data.y.max()) + 1
        return Labelling(
            self.threshold, multi_label, names, count, self.classes is not None, self.benign
        )

    def check_on(self, data: Dataset, encoding: Encoding) -> None:
        """Hold a scikit-learn transformer against its own `transform`, on rows that tell."""
        if is_transformer(self.preprocess) and data.columns is not None:
            features = np.float32(encoding.encode(telling_rows(data)))
            check_transformer(
                self.preprocess, encoding.layout(tf.constant(features)).numpy(), encoding
            )

    def searched(self, encoding: Encoding, features: np.ndarray, labelling: Labelling) -> Model:
        """The model to attack: `traced`, with any surrogate."""
        if self.surrogate is None:
            return self.traced(encoding, features, labelling)
        twin = self.surrogate.as_part_of(self, encoding, features)
        labelling = dataclasses.replace(labelling, count=twin.class_count, is_complete=True)
        return self._twinned(self.traced(encoding, features, labelling), twin)

    def as_part_of(
        self, whole: Classifier, encoding: Encoding, features: np.ndarray
    ) -> TracedModel:
        """This model over the features of another, and in the order of its classes."""
        probe = features[:PROBE_SIZE].astype(np.float32)

        def make() -> TracedModel:
            forward = ensemble.averaged([self], whole.classes, encoding, probe)
            return TracedModel(self.model, forward, probe, Labelling())

        return self._kept((encoding, probe.shape[1:], whole.classes), make)

    def traced(
        self, encoding: Encoding, features: np.ndarray, labelling: Labelling | None = None
    ) -> TracedModel:
        """The model traced for such features. It is traced again once its weights have changed."""
        labelling = labelling or Labelling(self.threshold, names=self.classes, benign=self.benign)
        if is_keras(self.model):  # It tells its own classes, so one trace serves any labels.
            labelling = Labelling(
                labelling.threshold, labelling.multi_label, benign=labelling.benign
            )
        probe = features[:PROBE_SIZE].astype(np.float32)
        make = functools.partial(self._trace, encoding, probe, labelling)
        return self._kept((encoding, probe.shape[1:], labelling), make)

    def forward(self, x: tf.Tensor, encoding: Encoding, training: bool = False) -> tf.Tensor:
        """The model's own class scores, from the `encoding`'s layout through the preprocessing."""
        inputs = calling.as_inputs(self.model, self._preprocessed(x, encoding), encoding)
        return calling.scores(self.model, inputs, tuple(x.shape[1:]), self.output, training)

    def _kept(self, key: Hashable, make: Callable[[], TracedModel]) -> TracedModel:
        if key not in self._traces or self._traces[key][0] != _checksum(self._traces[key][1]):
            model = make()
            self._traces[key] = _checksum(model), model
        return self._traces[key][1]

    def _trace(self, encoding: Encoding, probe: Features, labelling: Labelling) -> TracedModel:
        self._check_preprocess()
        if is_transformer(self.preprocess):
            check_transformer(
                self.preprocess, encoding.layout(tf.constant(probe)).numpy(), encoding
            )
        model = None
        kinds = (
            (TracedModel, OpaqueModel) if labelling.benign is None else (Detector, OpaqueDetector)
        )
        in_graph, outside = kinds
        if isinstance(self.model, tuple):
            forward = ensemble.averaged(self.model, self.classes, encoding, probe)
            model = in_graph(self.model, forward, probe, labelling)
        elif not (isinstance(self.model, Opaque) or self.gradient):
            try:
                forward = lambda x: self.forward(encoding.layout(x), encoding)  # noqa: E731
                model = in_graph(self.model, forward, probe, labelling)
            except NotTraceable:
                if calling.inputs_of(self.model) or is_keras(self.model):
                    raise
        if model is None:
            opaque = self.model if isinstance(self.model, Opaque) else NumpyFunction(self.model)
            preprocess = functools.partial(self._preprocessed, encoding=encoding)
            steps = preprocess if self._preprocessing else None
            model = outside(opaque, encoding, steps, probe, labelling, self.output, self.gradient)
        if self.classes is not None and len(self.classes) != model.class_count:
            raise InputError(
                f"The model has {model.class_count} classes, but {len(self.classes)} are named."
            )
        return model

    def _check_preprocess(self) -> None:
        if self.needs_preprocess and not self._preprocessing:
            raise InputError(
                f"{self.source} was trained with preprocessing that the file does not hold; give "
                "the same as --preprocess, or as Classifier(preprocess=)."
            )

    def _preprocessed(self, x: tf.Tensor, encoding: Encoding) -> Any:
        return calling.preprocessed(self._preprocessing, self._stated_shape, x, encoding)

    def _encoded(self, x: object) -> tuple[TracedModel, np.ndarray, Encoding]:
        data = self.load(x)
        encoding = self.encoding_for(data)
        features = encoding.encode(data.x[:])
        return self.traced(encoding, features, self.labelling_for(data)), features, encoding

    def _accepts(self, shape: Shape) -> bool:
        """Whether the preprocessing and the model can be traced on such samples."""
        try:
            tuning.trace(
                lambda x: self.forward(x, ArrayEncoding(np.dtype(np.float32))), (None, *shape)
            )
        except InputError:
            return False
        return True

    @property
    def _known_columns(self) -> tuple[Column, ...]:
        if self.encoding is not None:
            return self.encoding.columns
        scaling = self.scaling
        names = enumerate(scaling.names or ()) if scaling else ()
        # Which values a column of text has does not matter to the reader.
        return tuple(
            Column(n.strip(), ("",) if scaling and i in scaling.text else None) for i, n in names
        )

    @property
    def _preprocessing(self) -> list[Function | Transformer]:
        return [step for step in (self.preprocess, *self.inner_preprocess) if step is not None]

    @property
    def _stated_shape(self) -> Shape | None:
        if isinstance(self.model, Opaque):
            return self.model.shape
        inputs = calling.inputs_of(self.model)
        return (
            None if len(inputs) != 1 or _is_unknown(inputs[0].shape) else tuple(inputs[0].shape[1:])
        )


def as_classifier(model: ModelLike) -> Classifier:
    """A Classifier for `model`. A Keras model keeps its own, so that later calls trace nothing."""
    if isinstance(model, Classifier):
        return model
    return _remembered(model) if is_keras(model) else Classifier(model)


_remembered = functools.lru_cache(maxsize=2)(Classifier)


def _opened(model: Any, given: Attributes) -> Attributes:
    """A classifier's attributes: what the model itself brings, and over that what is `given`."""
    if isinstance(model, Classifier):
        own = {name: value for name, value in vars(model).items() if name[0] != "_"}
    elif usercode.is_reference(model):
        own = _opened(usercode.call(model), {}) | {"source": str(model)}
    elif isinstance(model, list | tuple) and model:
        own = _as_ensemble(tuple(map(as_classifier, model)), given)
    else:
        own = brought_by(model)
    both = combined(own, given)
    return _with_surrogate(both) if "surrogate" in given else both


def _with_surrogate(own: Attributes) -> Attributes:
    """A twin takes the model's input. So each gets what only the other knows about that."""
    twin = as_classifier(own["surrogate"])
    if isinstance(twin.model, Opaque):
        raise InputError("Expected a surrogate with gradients, such as a Keras model.")
    if isinstance(model := own["model"], Estimator):  # It takes raw columns.
        is_bare = not (twin.preprocess or twin.scaling or twin.encoding)
        if is_bare and len(getattr(model.estimator, "steps", ())) > 1:
            twin = Classifier(twin, preprocess=model.estimator[:-1])
        return own | {"surrogate": twin}
    settings: Attributes = {
        "preprocess": own.get("preprocess") if twin.preprocess is None else None
    }
    if twin.pixels is None and own.get("pixels"):
        settings |= vars(own["pixels"])
    twin = Classifier(twin, **settings)
    known = {name: getattr(twin, name) for name in _SHARED if own.get(name) is None}
    if own.get("preprocess") is None:
        known["saved_scaling"] = own.get("saved_scaling") or own_scaling(twin.model, None)
    return own | known | {"surrogate": twin}


def _is_unknown(shape: Any) -> bool:
    return shape is None or getattr(shape, "rank", 0) is None


def _as_ensemble(members: tuple[Classifier, ...], given: Attributes) -> Attributes:
    has_threshold = "threshold" in given and "benign" not in given
    if given.keys() & {"preprocess", "pixels", "output"} or has_threshold:
        raise InputError("Give the preprocessing, `output` and `threshold` to each member.")
    own: Attributes = {
        "model": members,
        "source": "+".join(member.source or "model" for member in members),
    }
    scaling = members[0].scaling
    own["saved_scaling"] = None if scaling and scaling.by_column else scaling
    for name in ("bounds", "pixels", "encoding", "classes"):
        own[name] = next(filter(None, (getattr(member, name) for member in members)), None)
    return own


def _checksum(model: TracedModel) -> int:
    return functools.reduce(lambda total, weights: zlib.crc32(weights, total), model.weights(), 0)
