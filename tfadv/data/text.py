"""Open a text file as users save it."""

import math
from pathlib import Path
from typing import TextIO

import charset_normalizer

from tfadv.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_text(path: Path) -> TextIO:
    fitting = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fitting:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    # Its own best guess can take valid UTF-8 with rare characters for Windows-1252.
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding))
    return path.open(encoding=match.encoding.replace("utf_8", "utf_8_sig"), newline="")
