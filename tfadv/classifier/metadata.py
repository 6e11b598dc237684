"""What travels with a saved model: class names, a table's encoding, a threshold, training samples.

It is the member `tfadv.json` of the `.keras` archive. Keras ignores that, so the file stays an
ordinary model. A SavedModel has it in `assets.extra`.
"""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfadv.classifier.scaling import Scaling
from tfadv.classifier.split import Split
from tfadv.encoding import TableEncoding
from tfadv.encoding.pixels import Pixels
from tfadv.errors import InputError, explained
from tfadv.storage.schema import checked
from tfadv.utils.files import written_atomically

FORMAT = 1
_MEMBER = "tfadv.json"
_EXTRA = "assets.extra"


@dataclasses.dataclass(frozen=True)
class Metadata:
    """Facts about a model that its weights do not hold. Each may be unknown."""

    classes: tuple[str | int, ...] | None = None
    encoding: TableEncoding | None = None
    split: Split | None = None
    bounds: Any = None
    pixels: Pixels | None = None
    multi_label: bool | None = None
    saved_scaling: Scaling | None = None
    output: str | int | None = None
    threshold: float | None = None
    benign: int | None = None
    needs_preprocess: bool | None = None

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)})


def write(model: keras.Model, path: str | Path, metadata: Metadata) -> None:
    """Save a Keras model with its metadata, replacing `path` only once the file is whole."""
    path = Path(path)
    if path.suffix != ".keras":
        raise InputError(f"Expected a file name that ends in .keras, received {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_atomically(path) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_MEMBER, metadata.text())


def write_beside(saved_model: Path, metadata: Metadata) -> None:
    (saved_model / _EXTRA).mkdir()
    (saved_model / _EXTRA / _MEMBER).write_text(metadata.text())


def read(path: Path) -> Metadata:
    """The metadata of a model file; empty, if it has none."""
    root = zipfile.Path(path) if path.suffix == ".keras" and zipfile.is_zipfile(path) else path
    found = [member for member in (root / _MEMBER, root / _EXTRA / _MEMBER) if member.exists()]
    if not found:
        return Metadata()
    with explained(f"Cannot read {_MEMBER} in {path}"):
        stored = json.loads(found[0].read_bytes())
        is_newer = stored["format"] > FORMAT
    if is_newer:
        raise InputError(f"{path} was saved by a newer tfadv; upgrade to open it.")
    return checked(stored, Metadata, f"{_MEMBER} in {path}")
