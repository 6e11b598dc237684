"""Pretrained ImageNet classifiers over RGB pixels in 0–255."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from tfadv.classifier.pretrained import timm_weights
from tfadv.classifier.pretrained.inception import inception_v4
from tfadv.classifier.pretrained.resnet import resnet
from tfadv.errors import InputError, explained
from tfadv.ops import spatial
from tfadv.ops.batch import Function


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network, the input that it was trained on, and its huggingface.co repository if any."""

    build: Callable[..., keras.Model]
    side: int
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    repository: str | None = None
    bgr: bool = False

    def after(self, own: Function | None) -> Function:
        """The model's preprocessing, after a user's own from their data to pixels."""
        return self.preprocess if own is None else lambda x: self.preprocess(own(x))

    def preprocess(self, pixels: tf.Tensor) -> tf.Tensor:
        if len(pixels.shape) != 4 or pixels.shape[3] != 3:
            raise InputError(
                f"Expected RGB images of shape (height, width, 3), received {pixels.shape[1:]}."
            )
        x = spatial.resize(pixels, (self.side, self.side))
        x = (x - tf.constant(self.mean)) / tf.constant(self.deviation)
        return tf.reverse(x, [3]) if self.bgr else x


def _application(name: str) -> Callable[..., keras.Model]:
    return functools.partial(getattr(keras.applications, name), weights=None)


_CAFFE = (123.68, 116.779, 103.939), (1.0, 1.0, 1.0)
_SIGNED = (127.5, 127.5, 127.5), (127.5, 127.5, 127.5)
_STANDARD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
ARCHITECTURES = {
    "vgg19": Architecture(_application("VGG19"), 224, *_CAFFE, bgr=True),
    "resnet152": Architecture(_application("ResNet152"), 224, *_CAFFE, bgr=True),
    "inception_v4": Architecture(inception_v4, 299, *_SIGNED, "timm/inception_v4.tf_in1k"),
    "inception_resnet_v2": Architecture(
        _application("InceptionResNetV2"), 299, *_SIGNED, "timm/inception_resnet_v2.tf_in1k"
    ),
    "resnet50": Architecture(
        functools.partial(resnet, 50), 224, *_STANDARD, "timm/resnet50.a1_in1k"
    ),
    "resnet18": Architecture(
        functools.partial(resnet, 18), 224, *_STANDARD, "timm/resnet18.a1_in1k"
    ),
}


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A pretrained model as users name it: `resnet50`, or `resnet50=FILE` for local weights."""

    name: str
    weights: Path | None = None

    @classmethod
    def read(cls, text: object) -> "Pretrained | None":
        """None for anything else, such as a file that happens to have a model's name."""
        if not isinstance(text, str):
            return None
        name, _, weights = text.partition("=")
        if (
            name not in ARCHITECTURES
            or Path(text).is_file()
            or Path(text, "saved_model.pb").exists()
        ):
            return None
        return cls(name, Path(weights) if weights else None)

    def __str__(self) -> str:
        return self.name if self.weights is None else f"{self.name}={self.weights}"

    def load(self) -> keras.Model:
        architecture = ARCHITECTURES[self.name]
        weights = self.weights
        if weights is None:
            advice = f"Give a local file, as {self.name}=FILE or with `weights`."
            with explained(f"Cannot download the weights of {self.name}", advice):
                if architecture.repository is None:
                    return architecture.build(weights="imagenet")
                weights = _downloaded(architecture.repository, "model.safetensors")
        if not weights.is_file():
            raise InputError(f"There are no weights at {weights}.")
        model = architecture.build()
        with explained(f"Cannot load {weights} into {self.name}"):
            if weights.suffix == ".safetensors":
                timm_weights.load(model, weights)
            else:
                model.load_weights(weights)
        return model


def _downloaded(repository: str, name: str) -> Path:
    """A download asks the hub for news even where the file is cached, so look there first."""
    import huggingface_hub as hub  # Slow to import.

    cached = hub.try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hub.hf_hub_download(repository, name))
