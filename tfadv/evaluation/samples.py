"""Which samples an evaluation scores, and which it cannot."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfadv.classifier.classifier import Classifier
from tfadv.data import Dataset, select
from tfadv.engine.prepare import with_model_classes
from tfadv.errors import InputError, listed
from tfadv.evaluation.options import Options
from tfadv.result import Flags, Index, has_no_class


@dataclasses.dataclass(frozen=True)
class Selection:
    """The samples that the user chose.

    Attributes:
        data: The data set, with notes on what is left out.
        index: The numbers of the samples to score.
        dropped: How many were chosen but have no class, or none of the model's.
        kept_share: The share of the chosen ones that are not dropped, before any limit.
        spare: Others than those to score, for what must be fitted first.
        benign: The chosen samples of a detector's benign class, before any limit.
    """

    data: Dataset
    index: Index
    dropped: int
    kept_share: float
    spare: Index
    benign: Index


def selected(
    source: object,
    classifier: Classifier,
    options: Options,
    spares: bool = False,
    others: Sequence[Classifier] = (),
) -> Selection:
    """Without those that the classifier, or any of the `others` that score them, was trained on.

    With `spares`, at least half of the samples are kept from being scored.
    """
    data = classifier.load(source, image_size=options.image_size, **options.reading)
    if not options.labels:
        data = dataclasses.replace(data, y=None, classes=None)
    matched = with_model_classes(data, classifier)
    notes = list(data.notes)
    index = select(matched, options.rows, classes=options.only, snr=options.snr)

    # Samples on disk are read only once they are drawn, since there may be millions.
    splits = [each.split for each in (classifier, *others) if each.split and options.rows is None]
    is_cheap = isinstance(data.x, np.ndarray) or all(split.is_of(data) for split in splits)
    who = "a model" if others else "the model"

    def seen(index: Index) -> Flags:
        return np.asarray(np.any([split.seen(data, index) for split in splits], axis=0))

    if splits and is_cheap:
        index = _unseen(index, seen(index), data, notes, who)

    count = len(index)
    if data.y is not None and matched.y is not None and data.classes and classifier.classes:
        unknown = has_no_class(matched.y[index])
        names = listed(data.classes[label] for label in np.unique(data.y[index][unknown]))
        if unknown.all():
            known = listed(classifier.classes)
            raise InputError(f"{data.source} has the classes {names}; the model's are {known}.")
        if unknown.any():
            notes.append(f"Samples left out as the model has no class {names}: {unknown.sum():,}.")
        index = index[~unknown]
    is_whole = options.rows is None and not options.only
    dropped = count - len(index) + data.unlabelled * is_whole
    kept_share = len(index) / (len(index) + dropped)

    benign = index[:0]
    if options.benign is not None and matched.y is not None and matched.y.ndim == 1:
        benign = index[matched.y[index] == matched.class_number(options.benign)]
    evades = options.goal == "evade" and 0 < len(benign) < len(index)
    index = chosen = np.setdiff1d(index, benign) if evades else index
    limit = options.limit
    if spares:
        if len(chosen) < 2:
            raise InputError("Expected at least 2 samples: some to fit to, and some to score.")
        half = len(chosen) // 2
        limit = half if limit is None else min(limit, half)
    index = select(matched, index, limit=limit, seed=options.seed)
    spare = np.setdiff1d(chosen, index) if spares else index[:0]
    if evades:  # The limit counts the samples that are attacked.
        index = np.union1d(index, select(matched, benign, limit=options.limit, seed=options.seed))
    if splits and not is_cheap:
        index = _unseen(index, seen(index), data, notes, who)
        benign = benign[~seen(benign)] if len(benign) else benign
    data = dataclasses.replace(data, notes=tuple(notes))
    return Selection(data, index, dropped, kept_share, spare, benign)


def _unseen(index: Index, seen: Flags, data: Dataset, notes: list[str], who: str) -> Index:
    if seen.all():
        raise InputError(
            f"{who.capitalize()} was trained on every sample of {data.source}; give other data, "
            "or name the samples to score with --rows."
        )
    if seen.any():
        notes.append(f"Samples skipped as {who} was trained on them: {seen.sum():,}.")
    return index[~seen]
