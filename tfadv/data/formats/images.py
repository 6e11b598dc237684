"""Folders of images: one folder for each class, or images with a CSV of their labels."""

import concurrent.futures
import dataclasses
import os
import warnings
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tfadv.data.dataset import Dataset, LazySamples, Shape
from tfadv.data.labels import LABEL_COLUMNS, find_label_column, read_labels
from tfadv.data.tables.roles import Roles
from tfadv.errors import InputError, explained, listed
from tfadv.result import Labels
from tfadv.utils.startup import import_tensorflow

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_USUAL_SIZE = (299, 299)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LARGEST_KEPT = 640 * 640
# Each label column's name, and the number of its first class.
_FIRST_CLASS = dict.fromkeys(LABEL_COLUMNS, 0) | {"truelabel": 1, "predictionstring": 0}

# A CSV that names the images: its path, its other columns, and each row's image.
LabelFile = tuple[Path, dict[str, np.ndarray], list[str]]


@dataclasses.dataclass(frozen=True)
class Listing:
    """A folder's images in Keras's order, by their paths within it, and its other files."""

    folder: Path
    images: list[str]
    others: list[str]

    @classmethod
    def of(cls, folder: Path) -> Listing:
        found = []
        for root, folders, files in os.walk(folder, followlinks=True):
            folders[:] = [name for name in folders if _is_wanted(Path(root, name))]
            inner = Path(root).relative_to(folder).parts
            found += [(inner, name) for name in files]
        paths = [PurePosixPath(*inner, name) for inner, name in sorted(found)]
        kinds: dict[bool, list[str]] = {True: [], False: []}
        for path in paths:
            kinds[path.suffix.lower() in SUFFIXES and path.name[0] != "."].append(str(path))
        return cls(folder, kinds[True], kinds[False])

    @property
    def classes(self) -> list[str]:
        return sorted({name.split("/")[0] for name in self.images if "/" in name})

    def index(self, encoding: str) -> LabelFile | None:
        """The CSV that names the images, if there is one."""
        tops = [name for name in self.others if "/" not in name and name[0] != "."]
        tables = [self.folder / name for name in tops if name.lower().endswith(".csv")]
        known = self._by_name() if tables else {}
        found = [index for path in tables if (index := self._index_in(path, known, encoding))]
        if len(found) > 1:
            raise InputError(f"Several files label the images: {listed(f[0] for f in found)}.")
        return found[0] if found else None

    def _by_name(self) -> dict[str, str | None]:
        """Each image under every name that a CSV may give it."""
        known: dict[str, str | None] = {}
        for image in self.images:
            path = PurePosixPath(image)
            tails = (PurePosixPath(*path.parts[i:]) for i in range(len(path.parts)))
            for key in {str(form) for tail in tails for form in (tail, tail.with_suffix(""))}:
                known[key] = None if key in known else image  # Two images may share a name.
        known |= {image: image for image in self.images}
        # A spreadsheet saves an all-digit name such as 007 as a number.
        return {key.lstrip("0") or "0": v for key, v in known.items() if key.isdigit()} | known

    def _index_in(
        self, path: Path, known: dict[str, str | None], encoding: str
    ) -> LabelFile | None:
        from tfadv.data.tables.csv_file import read_csv  # Slow to import.

        columns = {field.name: field.text() for field in read_csv(path, Roles(), encoding, [])}
        for heading, cells in columns.items():
            keys = [cell.replace("\\", "/").removeprefix("./") for cell in cells]
            if 2 * len(set(keys) & known.keys()) <= min(len(keys), len(self.images)):
                continue
            rows = [known.get(key) for key in keys]
            if None in rows:
                bad = keys[rows.index(None)]
                count = "several images" if bad in known else "no image"
                raise InputError(f"{path}: {bad!r} names {count}.")
            del columns[heading]
            return path, columns, list(filter(None, rows))
        return None


def read_images(
    listing: Listing, index: LabelFile | None, label: str | None, shape: Shape | None = None
) -> Dataset:
    """8-bit images that stay on disk. `shape` is the model's (height, width, channels)."""
    folder = listing.folder
    y = None
    classes = None
    aside = dict[str, np.ndarray]()
    skipped = len(listing.others)
    if index is not None:
        path, aside, names = index
        y, classes = _labels(aside, label, path)
        skipped += len(listing.images) - len(set(names)) - 1
    elif listing.classes:
        names = [name for name in listing.images if "/" in name]
        skipped += len(listing.images) - len(names)
        # An empty folder is still a class, as it is for Keras.
        folders = [path.name for path in folder.iterdir() if path.is_dir() and _is_wanted(path)]
        y, classes = read_labels([n.split("/")[0] for n in names], sorted(folders), str(folder))
    else:
        names = listing.images
    notes = [f"Other files skipped in {folder}: {skipped:,}."] * bool(skipped)

    paths = [folder / name for name in names]
    height, width, channels = shape if shape and len(shape) == 3 else (None, None, 3)
    own = _size(paths[0])
    size = (height, width) if height and width else own
    resized = any(_size(path) != size for path in paths)
    if not (height and width) and (resized or own[0] * own[1] > _LARGEST_KEPT):
        size = _USUAL_SIZE
        resized = True
    if resized:
        notes.append(f"Images are resized to {size[0]} × {size[1]}; see --image-size.")
    row = (*size, channels if channels in _MODES else 3)
    x = LazySamples(
        (len(paths), *row), np.dtype(np.uint8), lambda rows: _read([paths[i] for i in rows], row)
    )
    return Dataset(
        x=x,
        y=y,
        classes=classes,
        kind="image",
        pixel_range=(0, 255),
        integer=True,
        files=np.array(names),
        aside=aside,
        source=str(folder),
        notes=tuple(notes),
    )


def write_images(folder: Path, files: Iterable[str], x: NDArray[np.uint8]) -> list[Path]:
    """Save each sample as a PNG, which loses nothing, under its own file's name."""
    paths = [folder / (name if name.endswith(".png") else f"{name}.png") for name in files]
    for path, pixels in zip(paths, x, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels).save(
            path, compress_level=1
        )
    return paths


def _is_wanted(folder: Path) -> bool:
    """Not hidden, not an archiver's leftovers, and not a link back to a folder above it."""
    loops = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not (loops or folder.name.startswith((".", "__MACOSX")))


def _labels(
    columns: dict[str, np.ndarray], label: str | None, path: Path
) -> tuple[Labels | None, tuple[str, ...] | None]:
    """Take the label column out of `columns`."""
    if label == "" or not columns:
        return None, None
    name = find_label_column(list(columns), label, path, _FIRST_CLASS)
    candidates = [each for each in columns if name is None or each.casefold() in _FIRST_CLASS]
    if label is None and len(candidates) != 1:
        raise InputError(f"Name the class column of {path} with --label: {listed(columns)}.")
    name = name or candidates[0]
    cells = columns.pop(name).tolist()
    if "" in cells:
        raise InputError(f"Row {cells.index('') + 1} of {path} has no {name}.")
    if name.casefold() == "predictionstring":  # ImageNet's file follows each class with its box.
        cells = [cell.split()[0] for cell in cells]
    if all(cell.isdecimal() for cell in cells):
        return np.array(cells, np.int64) - _FIRST_CLASS.get(name.casefold(), 0), None
    return read_labels(np.array(cells, str), None, str(path))


def _size(path: Path) -> tuple[int, int]:
    """The height and width, from the header. Past Pillow's limit, the image is refused."""
    with (
        explained(f"Cannot read the image {path}"),
        warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        Image.open(path) as image,
    ):
        return image.height, image.width


def _pixels(path: Path, channels: int) -> NDArray[np.uint8]:
    """Decoders differ on JPEG and on grey, so TensorFlow's serves as it does for Keras."""
    import tensorflow as tf

    with explained(f"Cannot read the image {path}"), Image.open(path) as file:
        if file.format == "PNG":
            return tf.io.decode_png(path.read_bytes(), channels).numpy()
        if file.format in ("JPEG", "MPO"):
            pixels = tf.io.decode_image(path.read_bytes(), min(channels, 3)).numpy()
            return pixels if channels < 4 else np.insert(pixels, 3, 255, axis=2)
        image: Image.Image = file
        # Pillow's own conversion of 16 bits would clip at 255.
        if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, and so no known range")
        elif image.mode == "P":
            image = image.convert("RGBA")
        return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def _read(paths: list[Path], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Decode in parallel, and resize as `keras.utils.image_dataset_from_directory` does."""
    import_tensorflow()
    import tensorflow as tf

    for path in paths:  # Here, since the warning filters belong to all threads.
        _size(path)
    x = np.empty((len(paths), *shape), np.uint8)

    def read(number: int) -> None:
        with tf.device("CPU"):
            pixels = _pixels(paths[number], shape[2])
            is_sized = pixels.shape == shape
            x[number] = pixels if is_sized else np.rint(tf.image.resize(pixels, shape[:2]))

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(read, range(len(paths))))
    return x
