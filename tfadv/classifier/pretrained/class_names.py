"""The names of ImageNet's classes, and the ways in which folders spell them."""

import collections
import dataclasses
import json
import re

import keras
import numpy as np

from tfadv.classifier.pretrained.hub import cached, downloaded
from tfadv.data.dataset import Dataset
from tfadv.data.labels import are_numbers, find
from tfadv.errors import InputError, explained, listed

_COUNT = 1000
_NAMES = "microsoft/resnet-50", "config.json", "34c2154c194f829b11125337b98c8f5f9965ff19"
# The file that `keras.applications` decodes predictions with, and its checksum.
_INDEX = "https://storage.googleapis.com/download.tensorflow.org/data/imagenet_class_index.json"
_INDEX_MD5 = "c2c37ea517e94d9795004a39431a14cb"


def names(download: bool) -> tuple[str, ...] | None:
    """Each class's first name; None if they cannot be had, as a model needs none."""
    try:
        synonyms = _synonyms() if download or cached(*_NAMES) else None
    except InputError:
        return None
    return None if synonyms is None else tuple(each[0] for each in synonyms)


def in_imagenet_order(data: Dataset, classes: tuple[str, ...] | None) -> Dataset:
    """Labels from class folders that are named by words, WordNet ids or numbers from 0."""
    given = data.classes
    if given is None or data.y is None or given == classes:
        return data
    if are_numbers(given):
        numbers = np.array(given, np.int64)
    elif all(re.fullmatch(r"n\d{8}", name) for name in given):
        numbers = find(given, sorted(given) if len(given) == _COUNT else _wordnet_ids())
    else:
        numbers = _by_words(given)
    is_known = (numbers >= 0) & (numbers < _COUNT)
    if len(given) == _COUNT and not is_known.all():  # They are named otherwise, but in order.
        numbers = np.arange(_COUNT)
    elif not is_known.all():
        raise InputError(
            f"{listed(np.array(given)[~is_known])} in {data.source} is no ImageNet class, or is "
            "several. Name a class by its words, its WordNet id or its number from 0."
        )
    return dataclasses.replace(data, y=numbers[data.y], classes=classes)


def _by_words(given: tuple[str, ...]) -> np.ndarray:
    """A first name counts before a synonym. A name that two classes share is neither's."""
    synonyms = _synonyms()
    numbers = np.full(len(given), -1)
    for spellings in ([each[:1] for each in synonyms], [[*s, ", ".join(s)] for s in synonyms]):
        owners = collections.defaultdict(set)
        for number, own in enumerate(spellings):
            for name in own:
                owners[name].add(number)
        meant = [*(min(each) if len(each) == 1 else -1 for each in owners.values()), -1]
        numbers = np.where(numbers < 0, np.array(meant)[find(given, list(owners))], numbers)
    return numbers


def _synonyms() -> list[list[str]]:
    with explained("Cannot download ImageNet's class names", "Name the folders by number."):
        labels = json.loads(downloaded(*_NAMES).read_bytes())["id2label"]
        return [labels[str(number)].split(", ") for number in range(_COUNT)]


def _wordnet_ids() -> list[str]:
    advice = f"Put {_INDEX} in ~/.keras/models, or name the folders by their words."
    with explained("Cannot download ImageNet's WordNet ids", advice):
        path = keras.utils.get_file(origin=_INDEX, cache_subdir="models", file_hash=_INDEX_MD5)
        with open(path, "rb") as file:
            return sorted(wordnet_id for wordnet_id, _ in json.load(file).values())
