"""Keep a sample's values to where the model does not return NaN, as log1p does below -1."""

import numpy as np

from tfadv.engine.auto.trials import Trials
from tfadv.result import Index
from tfadv.utils.arrays import Features, Floats

_MOST_VALUES_APART = 128  # A wider sample has one limit for all its values.
_HALVINGS = 28
_ROUNDING = 4e-7  # The share of a value by which float32 may miss the limit.


def avoid_nan(trials: Trials, index: Index, reach: Floats) -> None:
    """Narrow the samples' limits, as far as NaN lies within `reach` of any of their values."""
    region = trials.region
    if region.low is None:
        everywhere = np.full_like(region.origin, np.inf)
        region = region._replace(low=-everywhere, high=everywhere)
    low = np.array(region.low)
    high = np.array(region.high)
    low[index] = -_room(trials, index, -1, -low[index], reach)
    high[index] = _room(trials, index, 1, high[index], reach)
    trials.region = region._replace(low=low, high=high)


def _room(trials: Trials, index: Index, way: int, room: Features, reach: Floats) -> Features:
    """How far each value may move one `way`. The limit is a level that no value moves past."""
    region = trials.region
    shape = room.shape
    flat = (len(index), -1)
    start = way * region.origin[index].reshape(flat).astype(float)
    scale = np.ones_like(start) if region.scale is None else region.scale[index].reshape(flat)
    room = room.reshape(flat).copy()
    farthest = start + scale * np.minimum(room, reach[:, None])

    def fails(ends: Floats) -> np.ndarray:
        features = np.float32(way * ends).reshape(-1, *shape[1:])
        return trials.problem.model.labels(features, trials.runner.batch_size) < 0

    width = start.shape[1]
    for group in (
        np.eye(width, dtype=bool) if width <= _MOST_VALUES_APART else [np.ones(width, bool)]
    ):
        which = np.flatnonzero(fails(np.where(group, farthest, start)))
        if not len(which):
            continue
        first = start[which]
        last = np.where(group, farthest[which], first)
        # On this scale, halving finds a limit of any size to a few parts in ten million.
        good = np.asinh(first[:, group].min(axis=1, keepdims=True))
        bad = np.asinh(last[:, group].max(axis=1, keepdims=True))
        for _ in range(_HALVINGS):
            middle = (good + bad) / 2
            is_bad = fails(np.clip(np.sinh(middle), first, last))[:, None]
            good = np.where(is_bad, good, middle)
            bad = np.where(is_bad, middle, bad)
        limit = np.sinh(good)
        safe = limit - first - _ROUNDING * (abs(first) + abs(limit))
        room[which] = np.where(group, np.clip(safe / scale[which], 0, room[which]), room[which])
    return room.reshape(shape)
