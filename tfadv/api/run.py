"""`tfadv.run`: one attack on samples in memory."""

import dataclasses
import itertools
import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import diagnosis
from tfadv.attacks import PGD, Method, named
from tfadv.classifier.classifier import Classifier, wrap
from tfadv.data.dataset import Dataset, Samples, pixel_range
from tfadv.data.labels import check_range, class_numbers, positions, read_labels
from tfadv.encoding import Encoding
from tfadv.engine.runner import Runner, lanes
from tfadv.engine.sweep import at_budgets
from tfadv.errors import InputError
from tfadv.result import Result
from tfadv.threat.threat import Threat

_SHARD_VALUES = 2**21  # A shard's working arrays take about 100 bytes for each value.


def run(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    attack: Method | str = PGD(),  # noqa: B008 (an attack is frozen)
    threat: Threat,
    target: Any = None,
    seed: int = 0,
    batch_size: int | None = None,
    early_stop: bool | None = None,
) -> Result:
    """Attack every sample, and report the model's own verdict on each example.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        x: The samples, a `tfadv.data` data set, or a `tf.data.Dataset` of (x, y), which is read
            once.
        y: Labels as indices, one-hot samples or names. Without any, the model's predictions.
        attack: An attack, or its name.
        threat: What may change.
        target: The class to reach, for all samples or for each.
        seed: Random draws depend on this and on the sample's number alone.
        batch_size: Samples in each batch. The default suits the model and the machine.
        early_stop: Stop each sample at its first success, and leave wrong samples as they are. That
            is the default, except for the transfer attacks.

    >>> import tfadv
    >>> x = np.float32([[0.2, 0.0], [2.0, 0.0]])
    >>> run(lambda x: x, x, [0, 0], attack=tfadv.FGSM(), threat=Threat("linf", 0.5)).success
    array([ True, False])
    """
    (result,) = _run(model, x, y, attack, [threat], target, seed, batch_size, early_stop)
    return result


def sweep(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    attack: Method | str = PGD(),  # noqa: B008
    threat: Threat,
    budgets: Sequence[Any],
    target: Any = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Result]:
    """`run` at several rising `budgets`, which take the place of the threat's own.

    A sample that falls keeps its example at every larger budget, and is not attacked again.
    """
    threats = [dataclasses.replace(threat, eps=eps) for eps in budgets]
    if not threats or any(np.any(np.greater(a.eps, b.eps)) for a, b in itertools.pairwise(threats)):
        raise InputError(f"Expected budgets in rising order, received {budgets}.")
    return _run(model, x, y, attack, threats, target, seed, batch_size, None)


def _run(
    model: Any,
    x: Any,
    y: Any,
    attack: Method | str,
    threats: list[Threat],
    target: Any,
    seed: int,
    batch_size: int | None,
    early_stop: bool | None,
) -> list[Result]:
    classifier = wrap(model)
    given = Dataset.of(x, y, classifier.classes)
    data = given.labelled_as(classifier.classes)
    if given.y is not None and given.classes and classifier.classes:
        positions([given.classes[i] for i in np.unique(given.y)], classifier.classes, data.source)
    encoding = classifier.encoding
    if encoding is not None and data.columns is not None:
        encoding = encoding.matched(data)
    job = prepare(classifier, data, encoding, seed, batch_size, early_stop)
    names = data.column_names or classifier.column_names
    threats = [threat.completed(classifier.bounds, names) for threat in threats]
    sample = data.x[: 64 if data.files is None else 1]
    for threat in threats:
        check_budget(threat, sample, job.encoding)
    targets = read_targets(target, len(data), classifier.classes or data.classes, job)
    attack = named(attack) if isinstance(attack, str) else attack

    parts = []
    for rows in shards(data.x, np.arange(len(data))):
        own = [threat.select(rows, len(data), len(data.x.shape)) for threat in threats]
        check_finite(job.encoding, x := data.x[rows], rows, data.source)
        y, aim = (None if labels is None else labels[rows] for labels in (data.y, targets))
        parts.append(list(at_budgets(job, job.shard(x, y, rows, aim), attack, own)))
    results = [Result.concatenate(each) for each in zip(*parts, strict=True)]
    messages = diagnosis.concerns(results[-1], job.network.classes, job.network.random)
    if rules := threats[0].rules:
        messages += diagnosis.breaches(rules.book.breaches(results[0].original))
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return results


def prepare(
    classifier: Classifier,
    data: Dataset,
    encoding: Encoding | None,
    seed: int,
    batch_size: int | None,
    early_stop: bool | None = None,
    rows: NDArray[np.intp] | None = None,
) -> Runner:
    """Trace the model for the data, and check that the two belong together."""
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise InputError(f"Expected a seed from 0 to 2**63 - 1, received {seed!r}.")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"Expected a batch size of at least 1, received {batch_size}.")
    rows = np.arange(len(data)) if rows is None else rows
    sample = data.x[rows[:8]]
    encoding = encoding or classifier.encoding_for(sample)
    check_finite(encoding, sample, rows, data.source)
    network = classifier.network(encoding, encoding.encode(sample))
    if data.y is not None and data.classes and len(data.classes) != network.classes:
        raise InputError(
            f"{data.source} names {len(data.classes)} classes and the model has {network.classes}; "
            "give the model's class names in order (--classes), so that they can be matched."
        )
    if data.y is not None:
        check_range(data.y[rows], network.classes, f"labels of {data.source}")
    size = network.batch_size(-(-len(rows) // lanes()))
    if batch_size is not None:  # No larger than the next power of two above the samples.
        size = min(batch_size, 1 << (len(rows) - 1).bit_length())
    return Runner(network, encoding, size, seed, early_stop, classifier.bfloat16)


def shards(x: Samples, rows: NDArray[np.intp], most: int | None = None) -> list[NDArray[np.intp]]:
    """Split sample numbers into groups that fit in memory, and that fill whole batches."""
    most = most or max(1 << (_SHARD_VALUES // math.prod(x.shape[1:])).bit_length() >> 1, 16)
    return np.split(rows, range(most, len(rows), most))


def read_targets(
    target: Any, rows: int, classes: tuple[str, ...] | None, job: Runner
) -> NDArray[np.int64] | None:
    """A target for each of `rows` samples, from one class or from a class a sample."""
    if target is None:
        return None
    given = np.atleast_1d(target)
    if given.dtype.kind == "U":
        given = class_numbers(given.tolist(), classes)
    targets, _ = read_labels(given, classes, "the targets")
    if len(targets) not in (1, rows):
        raise InputError(f"Expected 1 target or {rows}, received {len(targets)}.")
    check_range(targets, job.network.classes, "targets")
    return np.broadcast_to(targets, rows)


def check_budget(threat: Threat, sample: NDArray[Any] | None, encoding: Encoding) -> None:
    """Refuse a budget in the wrong units, where the data's range is known."""
    pixels = None if sample is None else pixel_range(sample)
    low, high = threat.bounds or pixels or (0, math.inf)
    span = float(np.max(np.subtract(high, low, dtype=float)))
    threat.check_budget(span, grey_levels=bool(encoding.integer_range()) or pixels == (0, 255))


def check_finite(encoding: Encoding, x: NDArray[Any], rows: NDArray[np.intp], source: str) -> None:
    if x.dtype.kind in "fc" and not np.isfinite(x).all():
        bad = ~np.isfinite(encoding.values(x)).reshape(len(x), -1).all(axis=1)
        if bad.any():
            raise InputError(f"Row {rows[bad.argmax()]} of {source} holds NaN or infinity.")
