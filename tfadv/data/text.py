"""Open a text file as users save it."""

from pathlib import Path
from typing import TextIO

import charset_normalizer

from tfadv.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_text(path: Path) -> TextIO:
    match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return path.open(encoding=match.encoding.replace("utf_8", "utf_8_sig"), newline="")
