"""Check a channel against the data, and settle what it leaves to the data."""

import dataclasses

import numpy as np

from tfadv import images, radio
from tfadv.data.dataset import Dataset
from tfadv.errors import InputError
from tfadv.ops.spatial import Grid
from tfadv.radio.channel import in_band
from tfadv.threat.channel import Channel
from tfadv.threat.threat import Threat
from tfadv.utils.arrays import LONG_AXIS, Floats


def settled(threat: Threat, data: Dataset) -> Channel | None:
    """The completed threat's channel, with the data's own band or black."""
    channel = threat.channel
    if isinstance(channel, images.Channel):
        return for_images(channel, threat, data)
    return channel and _for_frames(channel, threat, data)


def for_images(channel: images.Channel, threat: Threat, data: Dataset) -> images.Channel:
    grid = image_grid(data, "A rotation or a shift")
    if channel.shift >= min(grid.sides):
        raise InputError(
            f"A shift of {channel.shift:g} pixels would take an image of {grid.sides[0]} × "
            f"{grid.sides[1]} out of view."
        )
    if channel.fill is None:
        black = grid.by_channel(threat.bounds[0] if threat.bounds else 0)
        return dataclasses.replace(channel, fill=tuple(np.nan_to_num(black, neginf=0).tolist()))
    if np.size(channel.fill) not in (1, grid.channels):
        raise InputError(f"Expected 1 fill or {grid.channels}, received {channel.fill}.")
    return channel


def image_grid(data: Dataset, subject: str) -> Grid:
    grid = Grid(tuple(data.x.shape[1:]))
    if data.kind != "image" or len(grid.sides) != 2:
        raise InputError(
            f"{subject} needs images with a height and a width, but {data.source} is of the kind "
            f"{data.kind} and the shape {grid.shape}; see --kind."
        )
    return grid


def black_and_white(threat: Threat, data: Dataset, subject: str) -> tuple[Floats, Floats]:
    """Their values in each colour."""
    grid = image_grid(data, subject)
    black, white = map(grid.by_channel, threat.bounds or (-np.inf, np.inf))
    if not np.isfinite([black, white]).all():
        raise InputError(f"{subject} needs the values of black and white; give them as --bounds.")
    return black, white


def _for_frames(channel: radio.Channel, threat: Threat, data: Dataset) -> radio.Channel:
    length = max(data.x.shape[1:])
    if data.kind != "radio" or length < LONG_AXIS:
        raise InputError(
            f"A radio channel needs I/Q frames, but {data.source} is of the kind {data.kind}; see "
            "--kind."
        )
    if max(channel.delay, channel.fading) > length:
        raise InputError(
            f"Expected a delay and paths within a frame's {length:,} samples, received "
            f"{max(channel.delay, channel.fading):g}."
        )
    if channel.band is None:
        return channel
    if threat.norm != "l2" or threat.mask is not None or threat.scale is not None:
        raise InputError("A band limits power, so it needs the norm l2, with no mask or scale.")
    band = radio.occupied_band(data.sample()) if channel.band is True else channel.band
    assert isinstance(band, tuple)
    if not in_band(band, length).any():
        raise InputError(
            f"The band {band[0]:g} to {band[1]:g} holds none of the frequencies of a frame of "
            f"{length:,} samples, which are {1 / length:.3g} apart."
        )
    return dataclasses.replace(channel, band=band)
