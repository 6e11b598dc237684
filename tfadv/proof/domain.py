"""Where some samples' inputs may lie. It holds every example that an attack may save."""

import dataclasses
from typing import Self

import numpy as np

from tfadv.result import Which
from tfadv.utils.arrays import Floats


@dataclasses.dataclass(frozen=True)
class Domain:
    """The input is `origin + scale * delta`, for `delta` from `low` to `high`.

    Attributes:
        radius: Under L2, the longest `delta` of each sample.
    """

    origin: Floats
    scale: Floats
    low: Floats
    high: Floats
    radius: Floats | None

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, which: Which) -> Self:
        return dataclasses.replace(
            self, **{k: v[which] for k, v in vars(self).items() if v is not None}
        )

    def ends(self) -> tuple[Floats, Floats]:
        return self.origin + self.scale * self.low, self.origin + self.scale * self.high


def furthest(
    slopes: Floats, low: Floats, high: Floats, radius: Floats | None
) -> tuple[Floats, Floats]:
    """At least the most that each row of `slopes @ delta` reaches, and a `delta` that gives that.

    Under L2 it is the less of what the box allows, and what the ball does.
    """
    corner = np.where(slopes > 0, high, low)
    in_box = np.einsum("ij,ij->i", slopes, corner)
    if radius is None:
        return in_box, corner
    free = np.where(corner != 0, slopes, 0)
    length = np.sqrt(np.einsum("ij,ij->i", free, free))
    on_ball = free * (radius / np.maximum(length, 1e-300))[:, None]
    is_less = radius * length < in_box
    return np.where(is_less, radius * length, in_box), np.where(is_less[:, None], on_ball, corner)
