"""A model, data and a threat that belong together."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.classifier.classifier import PROBE_SIZE, Classifier
from tfadv.classifier.model import Labelling, Model, SearchModel
from tfadv.classifier.traced import TracedModel
from tfadv.data.dataset import Dataset
from tfadv.encoding import ArrayEncoding, Encoding
from tfadv.engine.budgets import Budgets
from tfadv.engine.shard import Shard, split_into_shards
from tfadv.errors import InputError
from tfadv.result import Flags, Index, Labels
from tfadv.threat.choices import Choice
from tfadv.threat.goal import Goal, goal_for
from tfadv.threat.threat import Threat

_DRAWS = 8


@dataclasses.dataclass(frozen=True)
class Problem:
    """What `prepare` returns. Nothing after it guesses anything about the data again.

    Attributes:
        classifier: The user's model.
        labelling: What was known of its classes.
        model: The same, ready for these samples.
        data: The data set, with the model's class numbers.
        index: The numbers of the samples to attack.
        encoding: How samples become the model's input.
        threat: All the limits, without a budget.
        budgets: The rising budgets, and their unit.
        target: Each sample's class to reach, in a targeted run.
        notes: What was decided or cleaned, one sentence each.
        cautions: The like, where a caller who reads no notes must still be told.
        warnings: What was guessed, and would make the result wrong if it is.
        benign: A detector's benign class, where the goal is to evade it. It is then the target.
        choices: The categories that may change.
    """

    classifier: Classifier
    labelling: Labelling
    model: Model
    data: Dataset
    index: Index
    encoding: Encoding
    threat: Threat
    budgets: Budgets
    target: Labels | None
    notes: tuple[str, ...]
    cautions: tuple[str, ...]
    warnings: tuple[str, ...]
    benign: int | None = None
    choices: tuple[Choice, ...] = ()

    @property
    def goal(self) -> Goal:
        return goal_for(self.target, self.model.multi_label)

    @property
    def is_chosen(self) -> Flags:
        """The columns of a table whose categories may change."""
        columns = [i for choice in self.choices for i in choice.columns]
        return np.isin(np.arange(self.data.x.shape[1]), columns)

    @property
    def allowed_numbers(self) -> Flags:
        """The columns that `allow` names, but for those of categories."""
        book = self.threat.book
        assert book is not None and book.allowance is not None
        return book.allowance.columns & ~self.is_chosen

    @property
    def draws(self) -> int:
        """How many of the channel's draws each step of a search averages over."""
        return _DRAWS if self.threat.random_channel else 1

    def searched(self, model_at: Callable[[int], SearchModel], batch_size: int) -> SearchModel:
        """The model for a kernel of so many samples, each with its draws."""
        return model_at(batch_size * self.draws)

    @property
    def traced(self) -> TracedModel:
        """The model, for what needs its TensorFlow graph."""
        if not isinstance(self.model, TracedModel) or self.model.is_opaque:
            raise InputError("This needs a TensorFlow model by itself, such as a Keras one.")
        return self.model

    def without_encoding(self) -> TracedModel:
        """`traced`, for input that is laid out already."""
        encoding = self.encoding
        inputs = encoding.layout(tf.constant(self.traced.probe)).numpy()
        laid_out = ArrayEncoding(inputs.dtype, pixel_range=self.data.pixel_range)
        if encoding.groups:
            laid_out = dataclasses.replace(laid_out, cells=encoding.cells, groups=encoding.groups)
        return self.classifier.traced(laid_out, inputs, self.traced.labelling)

    def shard_indices(self, most: int | None = None) -> list[Index]:
        width = max(math.prod(self.data.x.shape[1:]), self.model.class_count)
        return split_into_shards(self.index, width, most)

    def shard(self, index: Index) -> Shard:
        """Read some samples, with all that an attack needs to know about them."""
        data = self.data
        x = data.x[index]
        check_finite(self.encoding, x, index, data.source)
        snr = data.snr[index] if data.kind == "radio" and data.snr is not None else None
        return Shard(
            index=index,
            x=x,
            y=None if data.y is None else data.y[index],
            target=None if self.target is None else self.target[index],
            budgets=self.budgets.for_samples(index, x, snr, self.threat.norm),
            threat=self.threat.select(index, data.x.shape),
            weight=None if data.weights is None else data.weights[index],
            sent=None if data.sent is None else data.sent[index],
        )

    def __reduce__(self) -> tuple[Callable[..., Problem], tuple[dict[str, Any]]]:
        """Another process gets a few samples to trace the model on, and then whole shards."""
        index = self.index[:PROBE_SIZE]
        fields = vars(self) | {
            "data": self.data.take(index),
            "index": np.arange(len(index)),
            "threat": self.threat.select(index, self.data.x.shape),
            "target": None if self.target is None else self.target[index],
        }
        del fields["model"]
        return _traced_again, (fields,)


def _traced_again(fields: dict[str, Any]) -> Problem:
    encoding = fields["encoding"]
    features = encoding.encode(fields["data"].x)
    model = fields["classifier"].searched(encoding, features, fields["labelling"])
    return Problem(model=model, **fields)


def check_finite(encoding: Encoding, x: np.ndarray, index: Index, source: str) -> None:
    if x.dtype.kind in "fc" and not np.isfinite(x).all():
        bad = ~np.isfinite(encoding.values(x)).reshape(len(x), -1).all(axis=1)
        if bad.any():
            raise InputError(f"Sample {index[bad.argmax()]} of {source} holds NaN or infinity.")
