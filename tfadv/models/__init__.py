"""The papers' networks, and saving a model with what tfadv needs to know about it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from tfadv import card
from tfadv.card import Split
from tfadv.models.lenet import lenet5
from tfadv.models.radio import radio_cnn, radio_resnet

if TYPE_CHECKING:
    from tfadv.encoding import TableEncoding

__all__ = ["RADIO_CNN", "RADIO_RESNET", "Split", "lenet5", "radio_cnn", "radio_resnet", "save"]

# The GC-BIM paper's two models, trained by train/radio.py on generated frames.
RADIO_CNN = Path(__file__).with_name("radio_cnn.keras")
RADIO_RESNET = Path(__file__).with_name("radio_resnet.keras")


def save(
    model: keras.Model,
    path: str | Path,
    *,
    classes: Sequence[str] | None = None,
    encoding: "TableEncoding | None" = None,
    split: Split | None = None,
) -> None:
    """Save a `.keras` file that also holds the class names, a table's encoding and the split.

    `tfadv evaluate` then matches classes and columns by name, and skips the training rows.
    """
    names = None if classes is None else tuple(classes)
    card.write(model, path, card.Card(names, encoding.to_dict() if encoding else None, split))
