"""Call the user's own `file.py:function`."""

import runpy
import sys
from pathlib import Path
from typing import Any

from tfadv.errors import InputError, explained
from tfadv.startup import import_tensorflow


def is_reference(source: object) -> bool:
    return isinstance(source, str | Path) and ".py:" in str(source)


def call(reference: str | Path) -> Any:
    """Run the file, with its folder importable as under `python file.py`, and call the function."""
    file, _, name = str(reference).rpartition(":")
    import_tensorflow()
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with explained(f"{reference} failed"):
        namespace = runpy.run_path(file)
        if not callable(namespace.get(name)):
            raise InputError(f"{file} defines no function named {name!r}.")
        return namespace[name]()
