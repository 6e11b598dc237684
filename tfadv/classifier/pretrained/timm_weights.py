"""Put the weights of a timm `.safetensors` file into a Keras model."""

import re
from pathlib import Path

import keras
import safetensors.numpy
from keras import layers

_STORED = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_STAGES = ("conv2d", "mixed_5b", "repeat", "mixed_6a", "repeat_1", "mixed_7a", "repeat_2", "block8")


def load(model: keras.Model, path: Path) -> None:
    """Fill every weight of `model`. The file may hold nothing that the model has no place for."""
    stored = safetensors.numpy.load_file(path)
    from_keras = model.name == "inception_resnet_v2"
    names = _inception_resnet_names(model, list(stored)) if from_keras else {}
    for layer in model.layers:
        name = names.get(layer.name, layer.name)
        for weight in layer.weights:
            if (key := f"{name}.{_STORED[weight.name]}") not in stored:
                raise ValueError(f"it lacks {key}")
            array = stored.pop(key)
            # PyTorch keeps a kernel as (out, in, *taps), and Keras as (*taps, in, out).
            weight.assign(array.transpose(*range(2, array.ndim), 1, 0) if array.ndim > 1 else array)
        # A normalisation with no gamma equals one whose gamma is all ones.
        gamma = f"{name}.weight"
        if layer.weights and gamma in stored and (stored[gamma] == 1).all():
            del stored[gamma]
    if unused := [key for key in stored if not key.endswith("num_batches_tracked")]:
        raise ValueError(f"the model has no place for {min(unused)}")


def _inception_resnet_names(model: keras.Model, keys: list[str]) -> dict[str, str]:
    """timm's name for each layer of Keras's InceptionResNetV2.

    Keras numbers its unnamed layers as it makes them, which is in the order of the stages, and
    within a stage in the order of timm's names.
    """

    def place(key: str) -> tuple[int, list[str]]:
        stage = "conv2d" if key.startswith("conv2d") else key.split(".")[0]
        return _STAGES.index(stage), [part.zfill(2) for part in key.split(".")]

    def numbered(kind: type[keras.Layer], stem: str) -> list[str]:
        found = [layer.name for layer in model.layers if isinstance(layer, kind)]
        found = [name for name in found if re.fullmatch(rf"{stem}(_\d+)?", name)]
        return sorted(found, key=lambda name: (len(name), name))

    units = {key.removesuffix(".conv.weight") for key in keys if key.endswith(".conv.weight")}
    ordered = sorted(units - {"conv2d_7b"}, key=place)
    names = {"conv_7b": "conv2d_7b.conv", "conv_7b_bn": "conv2d_7b.bn", "predictions": "classif"}
    for kind, stem, end in (
        (layers.Conv2D, "conv2d", "conv"),
        (layers.BatchNormalization, "batch_normalization", "bn"),
    ):
        names |= {a: f"{b}.{end}" for a, b in zip(numbered(kind, stem), ordered, strict=True)}
    for block, stage, count in ((35, "repeat", 10), (17, "repeat_1", 20), (8, "repeat_2", 9)):
        names |= {f"block{block}_{i + 1}_conv": f"{stage}.{i}.conv2d" for i in range(count)}
    return names | {"block8_10_conv": "block8.conv2d"}
