"""Call the user's own `file.py:function`."""

import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable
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
    if spec is None:
        raise InputError(f"Expected file.py:function, received {reference}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with explained(f"{file} failed"):
        # Python's cached bytecode would hide an edit that keeps the file's size and its second.
        exec(compile(Path(file).read_bytes(), str(spec.origin), "exec"), vars(module))
    if not callable(getattr(module, name, None)):
        raise InputError(f"{file} defines no function named {name!r}.")
    return getattr(module, name)


def call(reference: str | Path) -> object:
    return _value_of(find(reference), reference)


def function_or_its_value(reference: str | Path) -> Any:
    """The function; or if it takes no arguments, what it returns."""
    function = find(reference)
    takes_none = inspect.isfunction(function) and not inspect.signature(function).parameters
    return _value_of(function, reference) if takes_none else function


def _value_of(function: Callable[[], object], reference: str | Path) -> object:
    with explained(f"{reference} failed"):
        return function()


def digests(parts: Iterable[object]) -> dict[str, str]:
    """A hash of each file behind these references and functions, and of its imported neighbours."""
    files = set()
    for part in parts:
        module = sys.modules.get(getattr(part, "__module__", None) or "")
        if is_reference(part):
            files.add(Path(str(part).rpartition(":")[0]).resolve())
        elif module and module.__name__.startswith(MODULE_PREFIX):
            files.add(Path(str(module.__file__)).resolve())
    folders = {str(file.parent) for file in files}
    for name, module in list(sys.modules.items()) if folders else ():
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        stem = file.removesuffix(".py").removesuffix(f"{os.sep}__init__")
        is_near = stem.removesuffix(os.sep + name.replace(".", os.sep)) in folders
        if is_near and name.partition(".")[0] != "tfadv":
            files.add(Path(file))
    readable = sorted(filter(Path.is_file, files))
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in readable}
