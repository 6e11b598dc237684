"""Call the user's own `file.py:function`."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfadv.errors import InputError, explained
from tfadv.utils.startup import import_tensorflow

MODULE_PREFIX = "_user_"


def is_reference(source: object) -> bool:
    return isinstance(source, str | Path) and ".py:" in str(source)


def find(reference: str | Path) -> Callable[..., Any]:
    """Run the file, with its folder importable as under `python file.py`; return the function."""
    if not is_reference(reference):
        raise InputError(f"Expected file.py:function, received {reference}.")
    file, _, name = str(reference).rpartition(":")
    import_tensorflow()
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    spec = importlib.util.spec_from_file_location(MODULE_PREFIX + Path(file).stem, file)
    if spec is None or spec.loader is None:
        raise InputError(f"Expected file.py:function, received {reference}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with explained(f"{file} failed"):
        spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{file} defines no function named {name!r}.")
    return getattr(module, name)


def call(reference: str | Path) -> object:
    function = find(reference)
    with explained(f"{reference} failed"):
        return function()
