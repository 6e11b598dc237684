"""How many samples a model gets at once. It follows from the model, never from a timing."""

import dataclasses
import math
import sys
from collections.abc import Callable

import tensorflow as tf

from tfadv.utils.hardware import on_gpu, thread_count


@dataclasses.dataclass
class BatchSizes:
    """One model's batch sizes.

    Attributes:
        widest: The most values that one sample has in any layer.
        weight_count: The model's weights.
        products: The multiplications that its convolutions make for one sample.
        recurrent: Whether it keeps its activations at every time step.
        most: The largest batch that has not run out of memory.
    """

    widest: int
    weight_count: int = 0
    products: int = 0
    recurrent: bool = False
    most: int = sys.maxsize

    @property
    def work(self) -> int:
        """About how many multiplications one sample takes. 2**35 take about a second."""
        return max(self.products, self.weight_count)

    def for_samples(self, count: int) -> int:
        """One of a few sizes: as large as keeps the widest layer in the cache, or fills a GPU."""
        # Weights that do not fit in the cache are read again for each batch, however small.
        room = max(2**25 if on_gpu() else 2**19, self.weight_count // 4)
        if self.recurrent:
            room = min(room, (512 if on_gpu() else 64) * self.widest)
        # Where no size fits, a few samples still share each operation's fixed cost.
        few = 8 if self.widest <= 2**18 else 4 if self.widest <= 2**22 else 1
        sizes = [few if count >= 4 else 1]
        sizes += [n for n in (64, 512, 4096) if n * self.widest <= room and n <= 2 * count]
        # A batch costs as much as some more samples would, and the last one is padded.
        fixed = max(32, 2**16 // self.widest)
        return min(sizes, key=lambda size: math.ceil(count / size) * (size + fixed))

    def is_short(self, count: int) -> bool:
        """Whether some tens of steps for each sample end sooner in graph mode than compiled."""
        return count * self.widest < 2**21 and not (on_gpu() or self.recurrent)

    def repays_tuning(self, steps: int) -> bool:
        """Whether so many steps in all take the untouched model more than a few seconds."""
        most = 2**13 if self.recurrent else math.inf  # Its work grows with its unknown length.
        return steps > min(2**26 / self.widest, 2**36 / max(self.work, 1), most)

    def for_trials(self, batch_size: int) -> int:
        """For many rounds of searches. Most have few samples, and a batch costs as if full."""
        work = self.work
        size = 512 if work <= 2**16 else 128 if work <= 2**18 else 64 if work <= 2**22 else 16
        return batch_size if on_gpu() else min(batch_size, size)

    def smaller(self, batch_size: int, steps: int) -> int:
        """The largest size below `batch_size` that repays its compiling in `steps`; or 0."""
        cost = 2**35 + 2**13 * self.weight_count
        sizes = [size for size in (512, 64, 8, 1) if steps * (batch_size - size) * self.work > cost]
        return sizes[0] if sizes and not on_gpu() else 0

    def within_memory[T](self, batch_size: int, job: Callable[[int], T]) -> T:
        """`job(batch_size)`, with the batch halved, now and from now on, if memory runs out."""
        while True:
            batch_size = min(batch_size, self.most)
            try:
                return job(batch_size)
            except (tf.errors.ResourceExhaustedError, MemoryError) as error:
                if batch_size == 1:
                    raise MemoryError("Out of memory, even with one sample at a time.") from error
                self.most = batch_size // 2


@dataclasses.dataclass
class AnyBatchSize(BatchSizes):
    """For a model outside TensorFlow, which pays for each call, and is not asked about idle slots.

    Attributes:
        shared: Whether threads may each call it. If not, one batch holds all their samples.
    """

    shared: bool = False

    def for_samples(self, count: int) -> int:
        count *= 1 if self.shared else thread_count()
        return min(1 << (count - 1).bit_length(), self._largest)

    def is_short(self, count: int) -> bool:
        return True

    def for_trials(self, batch_size: int) -> int:
        return min(8 * batch_size, self._largest) if self.widest <= 256 else batch_size

    def smaller(self, batch_size: int, steps: int) -> int:
        return 0

    @property
    def _largest(self) -> int:
        return int(min(max(2**19 // self.widest, 8), 1024))
