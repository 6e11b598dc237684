"""Find the SigMF recordings in files, archives and collections, and open each."""

import dataclasses
import hashlib
import io
import json
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import sigmf

from tfadv.data.dataset import check_size
from tfadv.errors import InputError, explained

_META = ".sigmf-meta"
_LARGEST_VALUE = 2.0**40  # No receiver gives more, and bytes of another type soon do.
_SMALLEST_VALUE = 1e-30


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Where a recording's bytes are: in a file, or in memory if they came compressed."""

    source: Path | bytes
    start: int
    size: int

    def read(self) -> Any:
        if isinstance(self.source, bytes):
            return self.source
        return np.memmap(self.source, np.uint8, "r", self.start, self.size)


@dataclasses.dataclass(frozen=True)
class Recording:
    name: str
    metadata: dict[str, Any]
    stretch: Stretch

    def open(self) -> sigmf.SigMFFile:
        stretch = self.stretch
        with explained(f"Cannot read {self.name}"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Those that matter become errors in `check`.
            file = sigmf.SigMFFile(self.metadata)
            header = sum(capture.get("core:header_bytes", 0) for capture in file.get_captures()[:1])
            trailer = file.get_global_field("core:trailing_bytes", 0)
            file.set_data_file(
                data_file=stretch.source if isinstance(stretch.source, Path) else None,
                data_buffer=io.BytesIO(stretch.source)
                if isinstance(stretch.source, bytes)
                else None,
                skip_checksum=True,
                offset=stretch.start + header,
                size_bytes=stretch.size - header - trailer,
            )
        return file

    def check(self, file: sigmf.SigMFFile) -> None:
        name = self.name
        kind = file.get_global_field("core:datatype")
        if (channels := file.get_global_field("core:num_channels", 1)) != 1:
            raise InputError(f"{name} has {channels} channels; save each as a recording.")
        if not kind.startswith("c"):
            raise InputError(f"Expected complex samples in {name}, received {kind}.")
        if any(capture.get("core:header_bytes") for capture in file.get_captures()[1:]):
            # The sigmf library would read them as samples.
            raise InputError(f"{name} has header bytes between its captures; save it without them.")
        checksum = file.get_global_field("core:sha512")
        if checksum and checksum.lower() != hashlib.sha512(self.stretch.read()).hexdigest():
            raise InputError(f"The samples of {name} are damaged: their checksum does not match.")
        if not file.sample_count:
            return
        with np.errstate(all="ignore"):
            first = file.read_samples(0, min(file.sample_count, 4096))
            sizes = abs(first.view(np.float32))
        is_tiny = 2 * np.sum((sizes > 0) & (sizes < _SMALLEST_VALUE)) > np.count_nonzero(sizes)
        if is_tiny or not np.all(sizes < _LARGEST_VALUE):
            raise InputError(
                f"As {kind}, the samples of {name} reach {sizes.max():.1e}, which no receiver "
                "gives; its core:datatype is probably wrong."
            )


def recordings(paths: Sequence[Path]) -> list[Recording]:
    """Each recording once, though a collection beside it names it too."""
    files = {file.resolve(): file for path in paths for file in _listed(path)}
    return [
        recording
        for file in files.values()
        for recording in ([_on_disk(file)] if file.suffix == _META else _in_archive(file))
    ]


def _listed(path: Path) -> list[Path]:
    if path.suffix != ".sigmf-collection":
        return [path]
    with explained(f"Cannot read {path}"):
        streams = json.loads(path.read_bytes())["collection"]["core:streams"]
        names = [stream["name"] if isinstance(stream, dict) else stream[0] for stream in streams]
    files = []
    for name in names:
        places = path.parent / f"{name}{_META}", path.parent / name / f"{name}{_META}"
        if not (found := [place for place in places if place.is_file()]):
            raise InputError(f"{path} names the recording {name!r}, which is not beside it.")
        files.append(found[0])
    return files


def _described(name: str, read: Callable[[], bytes]) -> tuple[dict[str, Any], str]:
    """A recording's metadata, and the name of its data file."""
    with explained(f"Cannot read {name}"):
        metadata = json.loads(read())
        own = metadata["global"].get("core:dataset")
    return metadata, own or PurePosixPath(name).with_suffix(".sigmf-data").name


def _on_disk(path: Path) -> Recording:
    metadata, name = _described(path.as_posix(), path.read_bytes)
    if not (data := path.parent / name).is_file():
        raise InputError(f"{path} has no {data.suffix} file beside it.")
    return Recording(str(path), metadata, Stretch(data, 0, data.stat().st_size))


def _in_archive(path: Path) -> Iterator[Recording]:
    with explained(f"Cannot read {path}"):
        members = _zip_members(path) if path.suffix == ".zip" else _tar_members(path)
    names = [name for name in members if name.suffix == _META and name.name[0] != "."]
    if not names:
        raise InputError(f"{path} holds no {_META} file.")
    for member in sorted(names):
        name = f"{path}/{member}"
        metadata, data = _described(name, lambda m=member: bytes(members[m].read()))  # type: ignore[misc]
        if member.parent / data not in members:
            raise InputError(f"{name} has no {data} beside it.")
        yield Recording(name, metadata, members[member.parent / data])


def _zip_members(path: Path) -> dict[PurePosixPath, Stretch]:
    with zipfile.ZipFile(path) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
        check_size([sum(member.file_size for member in files)], np.dtype(np.uint8), path)
        return {PurePosixPath(m.filename): Stretch(archive.read(m), 0, m.file_size) for m in files}


def _tar_members(path: Path) -> dict[PurePosixPath, Stretch]:
    """Those of a plain archive stay on disk."""
    members = {}
    total = 0
    with tarfile.open(path) as archive:
        is_plain = isinstance(archive.fileobj, io.BufferedReader)
        for member in filter(tarfile.TarInfo.isfile, archive):
            stretch = Stretch(path, member.offset_data, member.size)
            if member.issparse() or not is_plain:
                total += member.size
                check_size([total], np.dtype(np.uint8), path)
                file = archive.extractfile(member)
                stretch = Stretch(file.read() if file else b"", 0, member.size)
            members[PurePosixPath(member.name)] = stretch
    return members
