"""Pretrained ImageNet classifiers over RGB pixels in 0–255."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from tfadv.classifier.pretrained import timm_weights
from tfadv.classifier.pretrained.hub import downloaded
from tfadv.classifier.pretrained.inception import inception_v4
from tfadv.classifier.pretrained.resnet import resnet
from tfadv.errors import InputError, explained
from tfadv.ops import spatial


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network, the input that it was trained on, and its commit at huggingface.co if any."""

    build: Callable[..., keras.Model]
    side: int
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    repository: str | None = None
    revision: str | None = None
    bgr: bool = False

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
    "inception_v4": Architecture(
        inception_v4,
        299,
        *_SIGNED,
        "timm/inception_v4.tf_in1k",
        "ad5d294cda312745a9afa433e45d9ccd956a1548",
    ),
    "inception_resnet_v2": Architecture(
        _application("InceptionResNetV2"),
        299,
        *_SIGNED,
        "timm/inception_resnet_v2.tf_in1k",
        "836b07d7d599da247de92f148c7a07fda18afced",
    ),
    "resnet50": Architecture(
        functools.partial(resnet, 50),
        224,
        *_STANDARD,
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
    ),
    "resnet18": Architecture(
        functools.partial(resnet, 18),
        224,
        *_STANDARD,
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    ),
}


def own_name(name: str) -> str:
    """An architecture's name from its repository's. Any other stays as it is."""
    return next((k for k, known in ARCHITECTURES.items() if known.repository == name), name)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A pretrained model as users name it: `resnet50`, its repository, or `resnet50=FILE`."""

    name: str
    weights: Path | None = None

    @classmethod
    def read(cls, text: object) -> Pretrained | None:
        """None for anything else, such as a file that happens to have a model's name."""
        if not isinstance(text, str):
            return None
        name, _, weights = text.partition("=")
        name = own_name(name)
        is_folder = any(Path(text, part).exists() for part in ("saved_model.pb", "config.json"))
        if name not in ARCHITECTURES or is_folder or Path(text).is_file():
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
                weights = downloaded(
                    architecture.repository, "model.safetensors", architecture.revision
                )
        if not weights.is_file():
            raise InputError(f"There are no weights at {weights}.")
        model = architecture.build()
        with explained(f"Cannot load {weights} into {self.name}"):
            if weights.suffix == ".safetensors":
                timm_weights.load(model, weights)
            else:
                model.load_weights(weights)
        return model
