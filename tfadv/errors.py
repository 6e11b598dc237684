"""The one error that tfadv raises for bad input."""

import contextlib
import math
import numbers
import re
from collections.abc import Iterable, Iterator

MASKED = (
    "Gradients are masked: none reaches the model's input. Look for rounding, argmax, a cast to "
    "integers or stop_gradient in the model or its preprocessing."
)


class InputError(ValueError):
    """A model, data set or setting that cannot be used. The message is one line for the user."""


class NoGradient(InputError):
    """No gradient reaches the model's input, so only attacks that need none can run."""


class NotTraceable(InputError):
    """A model gives TensorFlow no graph of scores. It may still run on NumPy arrays."""


@contextlib.contextmanager
def explained(what: str, advice: str = "", kind: type[InputError] = InputError) -> Iterator[None]:
    """Turn a failure of a library or of the user's code on the user's input into one line.

    It blames the input for anything, so the block must hold that call and none of tfadv's logic.
    """
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise kind(f"{what}: {summary(error)}. {advice}".strip()) from error


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and math.isfinite(number := float(value)) and low <= number <= high:  # type: ignore[arg-type]
        return
    wanted = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    wanted = "a finite number" if low == -math.inf else f"a number {wanted}"
    raise InputError(f"Expected {name} as {wanted}, received {value!r}.")


def summary(error: BaseException) -> str:
    """An error's text on one line, without the colours and call details that Keras adds."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).split("Arguments received by")[0]
    text = " ".join(text.split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 400 else f"{text[:400]}…"


def listed(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, cut short where there are many."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
