"""The papers' networks, and saving a model with what tfadv needs to know about it."""

from collections.abc import Sequence
from pathlib import Path

import keras

from tfadv.classifier import metadata
from tfadv.classifier.classifier import Classifier
from tfadv.classifier.metadata import Metadata
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES, Pretrained, own_name
from tfadv.classifier.pretrained.inception import inception_v4
from tfadv.classifier.pretrained.resnet import resnet
from tfadv.classifier.split import Split
from tfadv.encoding import TableEncoding
from tfadv.errors import InputError, listed
from tfadv.models.lenet import deep_flow_net, dense_flow_net, lenet5
from tfadv.models.radio import radio_cnn, radio_resnet

__all__ = [
    "RADIO_CNN",
    "RADIO_RESNET",
    "Split",
    "deep_flow_net",
    "dense_flow_net",
    "inception_v4",
    "lenet5",
    "pretrained",
    "radio_cnn",
    "radio_resnet",
    "resnet",
    "save",
]

# The GC-BIM paper's two models, trained by train/radio.py on generated frames.
RADIO_CNN = Path(__file__).with_name("radio_cnn.keras")
RADIO_RESNET = Path(__file__).with_name("radio_resnet.keras")


def pretrained(name: str, weights: str | Path | None = None) -> Classifier:
    """An ImageNet classifier over RGB pixels in 0–255 of any size.

    Args:
        name: vgg19, resnet152, inception_v4, inception_resnet_v2, resnet50 or resnet18; or the
            name of its repository.
        weights: A local `.safetensors` file from timm, or Keras weights. The default downloads
            the published ones.
    """
    name = own_name(name)
    if name not in ARCHITECTURES:
        raise InputError(f"Expected a model among {listed(ARCHITECTURES)}, received {name!r}.")
    return Classifier(Pretrained(name, None if weights is None else Path(weights)))


def save(
    model: keras.Model,
    path: str | Path,
    *,
    classes: Sequence[str] | None = None,
    encoding: TableEncoding | None = None,
    split: Split | None = None,
) -> None:
    """Save a `.keras` file that also holds the class names, a table's encoding and the split.

    `tfadv evaluate` then matches classes and columns by name, and skips the training rows.
    """
    names = None if classes is None else tuple(map(str, classes))
    metadata.write(model, path, Metadata(names, encoding, split))
