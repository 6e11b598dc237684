"""A channel as the command spells it, such as delay=4,phase,band=-0.1:0.1."""

import dataclasses
from typing import Any

from tfadv import images, radio
from tfadv.errors import InputError, listed

_KINDS = radio.Channel, images.Channel


def read_channel(given: Any) -> Any:
    """Anything but text is left as it is."""
    if not isinstance(given, str):
        return given
    pairs = [part.partition("=") for part in given.replace(",", " ").split()]
    settings = {name.lower(): _value(name, text) if sign else True for name, sign, text in pairs}
    known = [[field.name for field in dataclasses.fields(kind)] for kind in _KINDS]
    for kind, names in zip(_KINDS, known, strict=True):
        if pairs and len(settings) == len(pairs) and settings.keys() <= set(names):
            return kind(**settings)
    raise InputError(
        f"Expected a channel such as delay=4,phase, with each setting once: {listed(known[0])} for "
        f"radio, or {listed(known[1])} for images. Received {given!r}."
    )


def _value(name: str, text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        numbers = [int(part) if part.isdecimal() else float(part) for part in text.split(":")]
    except ValueError:
        raise InputError(
            f"Expected a number for the channel's {name}, received {text!r}."
        ) from None
    return numbers[0] if len(numbers) == 1 else tuple(numbers)
