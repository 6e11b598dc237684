"""ResNet-18 and ResNet-50 (He et al. 2016), with the stride on the 3 × 3 convolution.

That is not the graph of `keras.applications`. Layers carry the names of timm's weights.
"""

import keras
from keras import layers

_UNITS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def resnet(depth: int = 50, classes: int = 1000) -> keras.Model:
    """From normalised 224 × 224 images to logits."""
    images = keras.Input((224, 224, 3), name="images")
    x = layers.ReLU()(_convolve(images, 64, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, units in enumerate(_UNITS[depth]):
        width = 64 << stage
        for unit in range(units):
            stride = 2 if stage and not unit else 1
            basic = [(width, 3, stride), (width, 3, 1)]
            bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            x = _unit(x, basic if depth == 18 else bottleneck, stride, f"layer{stage + 1}.{unit}")
    logits = layers.Dense(classes, name="fc")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, logits, name=f"resnet{depth}")


def _unit(
    skip: keras.KerasTensor, path: list[tuple[int, int, int]], stride: int, name: str
) -> keras.KerasTensor:
    x = skip
    for i, shape in enumerate(path, 1):
        x = _convolve(x if i == 1 else layers.ReLU()(x), *shape, f"{name}.conv{i}", f"{name}.bn{i}")
    if skip.shape != x.shape:
        name = f"{name}.downsample"
        skip = _convolve(skip, x.shape[-1], 1, stride, f"{name}.0", f"{name}.1")
    return layers.ReLU()(layers.Add()([x, skip]))


def _convolve(
    x: keras.KerasTensor, filters: int, taps: int, stride: int, name: str, norm: str
) -> keras.KerasTensor:
    # With a stride, "same" would pad one side only, and these weights expect both.
    if stride > 1 and taps > 1:
        x = layers.ZeroPadding2D(taps // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(filters, taps, stride, padding, use_bias=False, name=name)(x)
    return layers.BatchNormalization(epsilon=1e-5, name=norm)(x)
