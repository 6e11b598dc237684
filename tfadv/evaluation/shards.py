"""Take each shard through the worker, unless a stopped run has finished it."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import tfadv
from tfadv.attacks import Method, Universal
from tfadv.engine.shard import Shard
from tfadv.engine.universal import Fitted
from tfadv.evaluation import cluster
from tfadv.evaluation.options import Options
from tfadv.evaluation.worker import Worker
from tfadv.storage import folder
from tfadv.storage.checkpoints import Checkpoints, FolderCheckpoints
from tfadv.storage.schema import Json, plain
from tfadv.utils import usercode


class _DataHash:
    """Of the samples so far, with their labels and weights."""

    def __init__(self) -> None:
        self._samples = hashlib.sha256()
        self._labels = hashlib.sha256()

    def add(self, shard: Shard) -> None:
        self._samples.update(shard.x.tobytes())
        for labels in (shard.y, shard.weight):
            self._labels.update(b"" if labels is None else labels.tobytes())

    def __call__(self) -> str:
        return hashlib.sha256(self._samples.digest() + self._labels.digest()).hexdigest()


def data_hash(worker: Worker, options: Options) -> str:
    """What `attack_all` will return, at the cost of reading the samples once more."""
    digest = _DataHash()
    for index in worker.problem.shard_indices(options.shard_rows):
        digest.add(worker.problem.shard(index))
    return digest()


def open_checkpoints(worker: Worker, options: Options, settings: Json) -> Checkpoints:
    problem = worker.problem
    indices = problem.shard_indices(options.shard_rows)
    if options.out is None:
        return Checkpoints(len(indices))
    identity = _identity(worker) | {"shard_rows": len(indices[0])} | settings
    checkpoints = FolderCheckpoints(len(indices), options.out, plain(identity), options.overwrite)
    # Examples are held twice at the end: as shards, and in their own files.
    each = len(problem.index) * problem.data.x[:1].nbytes
    folder.check_room(options.out, 2 * len(worker.entries) * each - checkpoints.bytes_on_disk())
    return checkpoints


def attack_all(
    worker: Worker, checkpoints: Checkpoints, options: Options, progress: Callable[[int, int], None]
) -> str:
    """Read each shard once, and attack it unless it is finished. Returns the data's hash."""
    problem = worker.problem
    indices = problem.shard_indices(options.shard_rows)
    entry_count = len(worker.entries)
    digest = _DataHash()
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, entry_count * len(problem.index))

    def unfinished() -> Iterator[tuple[tuple[int, str], Shard]]:
        for number, shard in enumerate(map(problem.shard, indices)):
            digest.add(shard)
            if checkpoints.has(number, digest()):
                advance(entry_count * len(shard))
            else:
                yield (number, digest()), shard

    if options.workers is None and options.scheduler is None:
        for tag, shard in unfinished():
            checkpoints.put(*tag, worker(shard, lambda: advance(len(shard))))  # noqa: B023
        return digest()
    with cluster.connected(options.workers, options.scheduler) as client:
        remote = dataclasses.replace(worker, expected=worker.fingerprints())
        for tag, arrays in cluster.spread(client, remote, unfinished()):
            checkpoints.put(*tag, arrays)
            advance(entry_count * len(indices[tag[0]]))
    return digest()


def _identity(worker: Worker) -> Json:
    """What a shard's verdicts depend on, beside its own samples and the settings."""
    problem = worker.problem
    model = problem.model
    threat = problem.threat
    # Other preprocessing, or another head, shows in the logits of fixed samples.
    logits = np.zeros((1, 1), np.float32)
    if not model.is_random:
        logits = model.numpy_logits(model.probe, worker.runner.batch_size)
    return {
        "release": tfadv.__version__,
        "code": usercode.digests(_own_code(worker)),
        "model": worker.fingerprints(),
        "model or data": _digest([f"{z:.2e}" for z in logits.max(axis=-1)]),
        "rows": hashlib.sha256(problem.index.tobytes()).hexdigest(),
        "classes of the model": problem.classifier.classes,
        "kind": problem.data.kind,
        "attacks": list(map(repr, worker.attacks)),
        "perturbations": [_digest([_shared(attack)]) for attack in worker.attacks],
        "budgets": [threat.norm, problem.budgets.unit, problem.budgets.levels],
        "threat": _digest(
            [threat.mask, threat.scale, threat.integer, threat.book and threat.book.key]
        ),
        "encoding": _digest([repr(problem.encoding)]),
        "SNRs": _digest([None if problem.data.snr is None else problem.data.snr[problem.index]]),
    }


def _shared(attack: Method) -> object:
    """An attack's own arrays, which its text leaves out."""
    if isinstance(attack, Fitted):
        return attack.points
    return np.asarray(attack.perturbation) if isinstance(attack, Universal) else None


def _own_code(worker: Worker) -> Iterator[object]:
    """The references and functions that the models were made with."""
    for problem in (worker.problem, *(target.problem for target in worker.targets)):
        whole = problem.classifier
        members = whole.model if isinstance(whole.model, tuple) else ()
        for part in filter(None, (whole, whole.surrogate, *members)):
            yield from (part.source, part.model, part.preprocess)


def _digest(values: Sequence[object]) -> str:
    return hashlib.sha256(repr(plain(values)).encode()).hexdigest()
