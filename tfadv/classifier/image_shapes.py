"""The shape to read a folder's images in, for a model that states its own."""

from tfadv.data.dataset import Shape
from tfadv.errors import InputError

_CHANNELS = (1, 3, 4)


def image_shape(stated: Shape | None, size: tuple[int, int] | None) -> Shape:
    """(height, width, channels), from the model's shape for a sample and the user's `size`."""
    if size is not None and (len(size) != 2 or not 0 < min(size) <= max(size) <= 4096):
        raise InputError(f"Expected an image size of two sides up to 4096: {size}.")
    shape: Shape = (None, None, 3)
    if stated is not None and len(stated) == 2:
        shape = (*stated, 1)
    elif stated is not None and len(stated) == 3:
        channels_first = stated[0] in _CHANNELS and stated[2] not in _CHANNELS
        shape = (*stated[1:], stated[0]) if channels_first else stated
    return (*(size or shape[:2]), shape[2])
