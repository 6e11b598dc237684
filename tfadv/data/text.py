"""Open a text file, which may be gzipped."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tfadv.errors import InputError

_NAME_IT = "Save it as UTF-8, or give its --encoding: Excel on Windows writes cp1252 or utf-16."


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None = "utf-8") -> Iterator[TextIO]:
    """The text without a byte-order mark. An `encoding` of None is UTF-8, with no other choice."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    name = encoding or "utf-8"
    try:
        with opener(path, "rt", encoding=name, newline="") as file:
            if "\0" in (start := file.read(2)):
                raise UnicodeError
            file.seek(0)
            file.read(start.startswith("\ufeff"))
            yield file
    except UnicodeError:
        advice = _NAME_IT if encoding else "Save it as UTF-8."
        raise InputError(f"{path} is not {name.upper()} text. {advice}") from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(f"{path} is cut short, damaged or not gzipped.") from None


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError, UnicodeError:
        raise InputError(
            f"Expected an encoding such as utf-8, cp1252 or utf-16, received {encoding!r}."
        ) from None
