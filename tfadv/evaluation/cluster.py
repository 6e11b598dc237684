"""Do shards on Dask workers. The client reads the data and writes the run folder."""

import concurrent.futures
import contextlib
import itertools
import logging
import os
import pickle
import queue
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tfadv.errors import InputError, explained
from tfadv.utils import usercode
from tfadv.utils.startup import import_tensorflow

if TYPE_CHECKING:
    import distributed


_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
_PATIENCE = 30.0  # Seconds without any worker.
_CARRY_ON = "The finished shards are kept; repeat the command to carry on."

# In a Dask worker: the latest run's function, with its compiled loops.
_opened: dict[str, Callable[[Any], Any]] = {}
_opening = threading.Lock()


@contextlib.contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[distributed.Client]:
    """A client of the user's scheduler, or of a new cluster on loopback."""
    with explained("Dask is needed for several workers", "Install tfadv[dask]."):
        import distributed
    with contextlib.ExitStack() as stack:
        address = scheduler or stack.enter_context(_local(workers or 1))
        with explained(f"Cannot reach the Dask scheduler at {address}"):
            client = stack.enter_context(distributed.Client(address, set_as_default=False))
            client.wait_for_workers(1, timeout=120)
        yield client


def _local(count: int) -> distributed.SpecCluster:
    """Workers that each see one GPU, or their own share of the cores."""
    # A scheduler imports this module too, and must not load TensorFlow.
    import distributed
    import tensorflow as tf
    from distributed.system import MEMORY_LIMIT

    from tfadv.utils.hardware import core_count

    gpus = [str(i) for i in range(len(tf.config.list_physical_devices("GPU")))]
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")[: len(gpus)]
    count = min(count, len(gpus) or count)
    threads = str(max(core_count() // count, 1))

    def worker(number: int) -> dict[str, object]:
        env = {"TF_NUM_INTRAOP_THREADS": threads, "TFADV_LANES": threads}
        if gpus:
            env = {"CUDA_VISIBLE_DEVICES": gpus[number], "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        options = {
            "nthreads": 1,
            "memory_limit": MEMORY_LIMIT // count,
            # A worker past its limit is restarted. With nothing to spill, a pause would last.
            "config": {"distributed.worker.memory.pause": False},
            "env": env,
            "silence_logs": logging.CRITICAL,
        }
        return {"cls": distributed.Nanny, "options": {**options, **_LOOPBACK}}

    # Without a dashboard the scheduler still serves HTTP, by default on every interface.
    scheduler = {**_LOOPBACK, "port": 0, "dashboard": False}
    return distributed.SpecCluster(
        {number: worker(number) for number in range(count)},
        {"cls": distributed.Scheduler, "options": scheduler},
        silence_logs=logging.CRITICAL,
    )


def spread[In, Out, Tag](
    client: distributed.Client, function: Callable[[In], Out], shards: Iterable[tuple[Tag, In]]
) -> Iterator[tuple[Tag, Out]]:
    """Each tagged shard's `function(shard)`, as they finish. Only a few are in flight at once."""
    import cloudpickle
    import distributed

    for name in [name for name in sys.modules if name.startswith(usercode.MODULE_PREFIX)]:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    advice = "Give it as a file or file.py:function."
    with explained("The model cannot be sent to a worker", advice):
        pickled = cloudpickle.dumps(function)
    key = uuid.uuid4().hex
    # As a task and not as scattered data, it outlives any worker.
    shared = _submit(client, bytes, pickled, key=f"tfadv-work-{key}")
    shards = iter(shards)
    tags: dict[object, Tag] = {}
    running = []  # A future that nothing refers to is cancelled.
    finished: queue.Queue[distributed.Future[Out]] = queue.Queue()
    while True:
        room = 2 * max(len(client.nthreads()), 1) - len(tags)
        for tag, shard in itertools.islice(shards, max(room, 0)):
            future = _submit(client, _do, key, shared, pickle.dumps(shard), pure=False)
            tags[future.key] = tag
            running.append(future)
            future.add_done_callback(finished.put)
        if not tags:
            return
        future = _next_finished(client, finished)
        running.remove(future)
        try:
            yield tags.pop(future.key), future.result()
        except distributed.KilledWorker:
            raise InputError(
                "One shard stopped several workers in turn, probably for lack of memory; try a "
                "smaller --shard-rows or --batch-size."
            ) from None
        except concurrent.futures.CancelledError:
            raise InputError(f"The Dask scheduler is gone. {_CARRY_ON}") from None


def _next_finished[Out](client: distributed.Client, finished: queue.Queue[Out]) -> Out:
    """Dask itself would wait for ever for a new worker."""
    waited = 0.0
    while waited < _PATIENCE:
        try:
            return finished.get(timeout=_PATIENCE / 10)
        except queue.Empty:
            waited = 0.0 if client.nthreads() else waited + _PATIENCE / 10
    raise InputError(f"No Dask worker is left, and none came in {_PATIENCE:g} s. {_CARRY_ON}")


def leave_gpu_memory() -> None:
    """Before TensorFlow starts on a GPU: take only what this process needs, and not all of it."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def _submit(client: distributed.Client, *call: Any, **options: Any) -> distributed.Future[Any]:
    with warnings.catch_warnings():  # Dask advises scattering, whose data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(*call, **options)


def _do(key: str, function: bytes, shard: bytes) -> object:
    """Both come pickled, so that the scheduler never loads a model or TensorFlow."""
    import_tensorflow()
    with _opening:
        if key not in _opened:
            _opened.clear()
            _opened[key] = pickle.loads(function)
        opened = _opened[key]
    return opened(pickle.loads(shard))
