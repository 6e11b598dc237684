"""What a model brings to a `Classifier` by itself, as that class's attributes."""

from pathlib import Path
from typing import Any

from tfadv.classifier import metadata
from tfadv.classifier.files import open_model
from tfadv.classifier.opaque.base import Opaque
from tfadv.classifier.opaque.estimator import Estimator, is_estimator
from tfadv.classifier.pretrained import class_names
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES, Pretrained
from tfadv.classifier.scaling import layers_of
from tfadv.encoding.pixels import Pixels
from tfadv.errors import InputError
from tfadv.threat.threat import read_bounds

Attributes = dict[str, Any]

_OF_PIXELS = {"bounds": (0, 255), "pixels": Pixels((0, 255)), "usual_shape": (299, 299, 3)}


def brought_by(model: Any) -> Attributes:
    if pretrained := model if isinstance(model, Pretrained) else Pretrained.read(model):
        return {
            "model": pretrained.load(),
            "source": str(pretrained),
            "inner_preprocess": (ARCHITECTURES[pretrained.name].preprocess,),
            "classes": class_names.names(download=pretrained.weights is None),
            "is_imagenet": True,
            **_OF_PIXELS,
        }
    if isinstance(model, str | Path):
        opened = open_model(Path(model))
        known = metadata.read(Path(model))
        classes = known.classes and tuple(map(str, known.classes))
        stored = vars(known) | {"classes": classes, "bounds": read_bounds(known.bounds)}
        own = stored | brought_by(opened) | {"source": str(model)}
        return {name: value for name, value in own.items() if value is not None}
    if is_estimator(model):
        model = Estimator(model)
    if isinstance(model, Opaque):
        return {"model": model, "classes": model.classes}
    if not callable(model):
        raise InputError(f"Expected a model, a function or a path, received {type(model)}.")
    recurrent = [layer for layer in layers_of(model) if hasattr(layer, "reset_states")]
    if any(getattr(layer, "stateful", False) for layer in recurrent):
        raise InputError(
            "The model is stateful, so a sample's class depends on those before it. Build it with "
            "stateful=False, load its weights, and pass that."
        )
    return {"model": model}


def combined(own: Attributes, given: Attributes) -> Attributes:
    """The user's settings over the model's own. A new `preprocess` runs before any that it has."""
    own = dict(own)
    if own.get("is_imagenet"):
        if "pixels" in given:
            raise InputError(
                f"{own['source']} scales its own pixels; give it those in 0–1 or 0–255."
            )
        if "preprocess" in given:
            own |= dict.fromkeys(_OF_PIXELS)
        own["is_imagenet"] = "classes" not in given
    if "preprocess" in given and own.get("preprocess") is not None:
        own["inner_preprocess"] = (own["preprocess"], *own.get("inner_preprocess", ()))
    return own | given
