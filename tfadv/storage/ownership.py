"""What tfadv provably wrote in a folder. Nothing else there is ever deleted or replaced."""

import json
import re
from pathlib import Path
from typing import Literal

from tfadv.storage.schema import Json

RESULTS = "results.json"
UNFINISHED = "unfinished"  # Holds a run's finished shards until the whole is written.
IDENTITY = "run.json"  # There, what those shards were made with.
LOCK = ".tfadv-lock"
SCRATCH = ".tfadv-scratch-"
MOVING = ".tfadv-moving.json"  # While files are replaced, a list of the old and the new ones.

Content = Literal["run", "study", "report"]

# The keys of each kind of `results.json`, in every release.
_KEYS: tuple[tuple[Content, set[str]], ...] = (
    ("run", {"unit", "attacks", "clean_accuracy_interval", "versions"}),
    ("study", {"data", "seed", "models"}),
    ("study", {"data", "seed", "methods"}),
    ("study", {"data", "attacks", "fgsm_by_budget"}),
)
_IDENTITY_KEYS = {"model or data", "shard_rows"}
_SHARD = re.compile(r"shard-\d{6}\.npz")
_PARTIAL = re.compile(r"\.(shard-\d{6}|run)\.\d+\.partial\.(npz|json)")


def content_of(folder: Path) -> Content | None:
    """What the folder's `results.json` describes; None if it has none, or another tool's."""
    stored = _json(folder / RESULTS)
    if not (isinstance(stored.get("format"), int) and isinstance(stored.get("files"), list)):
        return None
    if stored.keys() == {"format", "runs", "files"} and "report.html" in stored["files"]:
        return "report"
    return next((content for content, keys in _KEYS if keys <= stored.keys()), None)


def own_files(folder: Path) -> set[str]:
    """The files of the results there, and of any that were being moved in, by their paths in it."""
    names = set(_json(folder / MOVING).get("files", ()))
    if content_of(folder) is not None:
        names |= {RESULTS, *map(str, _json(folder / RESULTS)["files"])}
    root = folder.resolve()
    # A list that was edited may lead out of the folder, and so may a link.
    return {name for name in names if (root / name).parent.resolve().is_relative_to(root)}


def stopped_run(folder: Path) -> Json | None:
    """What the unfinished run there was started with."""
    identity = _json(folder / UNFINISHED / IDENTITY)
    return identity if identity.keys() >= _IDENTITY_KEYS else None


def own_unfinished(folder: Path) -> list[Path]:
    """Our files in `unfinished/`, with the one that vouches for the shards last."""
    inside = sorted((folder / UNFINISHED).glob("*"))
    partial = [path for path in inside if _PARTIAL.fullmatch(path.name)]
    if stopped_run(folder) is None:
        return partial
    shards = [path for path in inside if _SHARD.fullmatch(path.name)]
    return [*partial, *shards, folder / UNFINISHED / IDENTITY]


def leaves_it_empty(path: Path) -> bool:
    """Whether a folder that holds this may still count as empty."""
    return path.name in (LOCK, ".gitkeep", ".gitignore", ".DS_Store") or path.name.startswith(
        SCRATCH
    )


def _json(path: Path) -> Json:
    try:
        stored = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return stored if isinstance(stored, dict) else {}
