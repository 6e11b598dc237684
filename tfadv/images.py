"""What happens to an image on its way to a model: a camera's pose, and common corruptions."""

import dataclasses
import io
from collections.abc import Callable

import numpy as np

from tfadv.errors import check_number
from tfadv.utils.arrays import Floats

# From an image of (height, width, channels) in 0–1, a strength and its own generator.
Corrupt = Callable[[Floats, float, np.random.Generator], Floats]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Channel:
    """A random rotation and shift of the whole image, which the attacker cannot know.

    Args:
        rotation: The largest angle either way, in degrees.
        shift: The largest shift either way along each axis, in pixels.
        fill: What comes in at the edges, for all colours or for each. The default is black.

    >>> Channel(rotation=10, shift=2).is_random
    True
    """

    rotation: float = 0.0
    shift: float = 0.0
    fill: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        check_number("the rotation in degrees", self.rotation, 0, 180)
        check_number("the shift in pixels", self.shift, 0)
        if self.fill is not None:
            values = np.ravel(self.fill).tolist()
            for value in values:
                check_number("the fill", value)
            object.__setattr__(self, "fill", tuple(values))

    @property
    def is_random(self) -> bool:
        return bool(self.rotation or self.shift)

    @property
    def changes_clean(self) -> bool:
        """Whether it changes a sample that has no perturbation."""
        return self.is_random


def _noise(image: Floats, deviation: float, rng: np.random.Generator) -> Floats:
    return image + rng.normal(0, deviation, image.shape)


def _blur(image: Floats, share: float, _: np.random.Generator) -> Floats:
    from scipy import ndimage  # Slow to import, as is Pillow.

    return ndimage.gaussian_filter(image, share * min(image.shape[:2]), mode="nearest", axes=(0, 1))


def _contrast(image: Floats, share: float, _: np.random.Generator) -> Floats:
    mean = image.mean(axis=(0, 1))
    return mean + share * (image - mean)


def _jpeg(image: Floats, quality: float, _: np.random.Generator) -> Floats:
    from PIL import Image

    def saved(plane: np.ndarray) -> np.ndarray:
        Image.fromarray(plane).save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return np.asarray(Image.open(file))

    levels = np.rint(255 * image).astype(np.uint8)
    planes = [levels] if levels.shape[2] == 3 else np.moveaxis(levels, 2, 0)
    return np.dstack([saved(plane) for plane in planes]) / 255


# Four kinds of Hendrycks and Dietterich (2019): each one's name, function and rising strengths.
CORRUPTIONS: tuple[tuple[str, Corrupt, tuple[float, ...]], ...] = (
    ("Gaussian noise of deviation {:.0%}", _noise, (0.04, 0.08, 0.18)),
    ("Gaussian blur over {:.1%} of the side", _blur, (0.005, 0.015, 0.03)),
    ("contrast cut to {:.0%}", _contrast, (0.5, 0.2, 0.1)),
    ("JPEG of quality {:g}", _jpeg, (50, 25, 10)),
)
