"""Call the user's own `file.py:function`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from tfadv.errors import InputError, explained
from tfadv.utils.startup import import_tensorflow


def is_reference(source: object) -> bool:
    return isinstance(source, str | Path) and ".py:" in str(source)


def find(reference: str | Path) -> Any:
    """Run the file, with its folder importable as under `python file.py`; return the function."""
    if not is_reference(reference):
        raise InputError(f"Expected file.py:function, received {reference}.")
    file, _, name = str(reference).rpartition(":")
    import_tensorflow()
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    spec: Any = importlib.util.spec_from_file_location(f"_user_{Path(file).stem}", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with explained(f"{file} failed"):
        spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{file} defines no function named {name!r}.")
    return getattr(module, name)


def call(reference: str | Path) -> Any:
    with explained(f"{reference} failed"):
        return find(reference)()
