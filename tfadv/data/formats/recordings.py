"""Cut SigMF recordings into frames, labelled by their annotations."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import sigmf
from numpy.typing import NDArray

from tfadv.data.dataset import Dataset, LazySamples
from tfadv.data.formats.sigmf_files import recordings
from tfadv.data.labels import read_labels
from tfadv.errors import InputError

Span = tuple[int, int, str]


def read_sigmf(paths: Sequence[Path], length: int, source: str) -> Dataset:
    """Frames of (length, 2), as recorded: nothing is retuned, filtered or resampled."""
    found = recordings(paths)
    # Each open recording holds a file descriptor, and a folder may have thousands.
    recording = functools.lru_cache(32)(lambda number: found[number].open())
    counts = []
    spans = []
    for number, each in enumerate(found):
        each.check(recording(number))
        counts.append(recording(number).sample_count)
        spans.append(_spans(recording(number), each.name))
    labelled = any(spans)
    notes = []
    if not labelled:
        spans = [[(0, count, "")] for count in counts]
    elif bare := [Path(r.name).name for r, own in zip(found, spans, strict=True) if not own]:
        notes.append(f"Left out for having no labelled annotation: {', '.join(bare)}.")
    cut = [(i, *frame) for i, own in enumerate(spans) for frame in _frames(own, length)]
    frames = [(i, start, label) for i, start, label, contested in cut if not contested]
    if not frames:
        raise InputError(f"{source} has no stretch of {length} samples under one label.")
    if len(cut) > len(frames):
        notes.append(
            "Frames left out for overlapping a shorter or equal annotation with another "
            f"label: {len(cut) - len(frames):,}."
        )

    places = np.array([frame[:2] for frame in frames])

    def read(index: NDArray[np.intp]) -> NDArray[np.float32]:
        own, starts = places[index].T  # Frames that follow each other are read together.
        cuts = np.flatnonzero((np.diff(own) != 0) | (np.diff(starts) != length)) + 1
        parts = [
            recording(int(run[0, 0])).read_samples(int(run[0, 1]), len(run) * length)
            for run in np.split(places[index], cuts)
        ]
        return np.concatenate(parts, dtype=np.complex64).view(np.float32).reshape(-1, length, 2)

    y, classes = read_labels([f[2] for f in frames], None, source) if labelled else (None, None)
    x = LazySamples((len(frames), length, 2), np.dtype(np.float32), read)
    return Dataset(
        x=x, y=y, classes=classes, kind="radio", free_labels=True, source=source, notes=tuple(notes)
    )


def _spans(recording: sigmf.SigMFFile, name: str) -> list[Span]:
    """The labelled annotations. One with no count runs to the end of its capture."""
    total = recording.sample_count
    offset = recording.get_global_field("core:offset", 0)
    captures = [capture["core:sample_start"] - offset for capture in recording.get_captures()]
    spans = []
    for annotation in recording.get_annotations():
        start = annotation["core:sample_start"] - offset
        stop = min([first for first in captures if first > start], default=total)
        stop = start + annotation.get("core:sample_count", stop - start)
        if start < 0 or stop > total:
            raise InputError(
                f"{name} is cut short: an annotation covers the samples {start:,} to {stop:,} "
                f"of {total:,}."
            )
        if annotation.get("core:label"):
            spans.append((start, stop, annotation["core:label"]))
    return spans


def _frames(spans: list[Span], length: int) -> Iterator[tuple[int, str, bool]]:
    """Each frame's start and label, and whether another label has as good a claim to it.

    Where annotations overlap, the shorter is the more specific: a burst wins over a carrier.
    """
    starts, stops, labels = (
        np.array(column) for column in zip(*spans or [(0, 0, "")], strict=True)
    )
    for start, stop, label in dict.fromkeys(spans):
        firsts = np.arange(start, stop - length + 1, length)
        rivals = (labels != label) & (stops - starts <= stop - start) & (starts < stop)
        rivals &= stops > start
        overlap = (starts[rivals] < firsts[:, None] + length) & (stops[rivals] > firsts[:, None])
        yield from zip(firsts.tolist(), itertools.repeat(label), overlap.any(axis=1).tolist())
