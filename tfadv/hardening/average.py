"""Weight averaging (Izmailov et al. 2018), as a moving average."""

import contextlib
from collections.abc import Iterator, Sequence

import keras

_HORIZON = 0.05  # A share of the steps.


class MovingAverage:
    """Unlike an optimiser's, it covers batch normalisation's statistics, which must match."""

    def __init__(self, weights: Sequence[keras.Variable], steps: int):
        self.weights = [weight for weight in weights if "float" in weight.dtype]
        self.rate = min(1 / (_HORIZON * steps), 1.0)
        self.means = [
            keras.Variable(
                w.numpy(), dtype=w.dtype, trainable=False, aggregation="only_first_replica"
            )
            for w in self.weights
        ]

    def update(self) -> None:
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.assign(mean + self.rate * (weight - mean))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Meanwhile each weight is its average."""
        present = [weight.numpy() for weight in self.weights]
        assign(self.weights, [mean.numpy() for mean in self.means])
        try:
            yield
        finally:
            assign(self.weights, present)


def assign(variables: Sequence[keras.Variable], values: Sequence[object]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
