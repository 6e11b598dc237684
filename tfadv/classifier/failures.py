"""Failures of the user's model inside a graph, which TensorFlow buries in a traceback."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from tfadv.errors import InputError


@contextlib.contextmanager
def failures_of_the_model() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if own := re.search(r"InputError: (.*)", error.message):
            raise InputError(own[1]) from error
        if lookup := re.search(r"= (-?\d+) is not in \[0, (\d+)\)", error.message):
            raise InputError(
                f"The model looks its input up, as an Embedding does, and has no entry "
                f"{lookup[1]}. Token ids need --bounds 0 {int(lookup[2]) - 1}."
            ) from error
        if "only supports NHWC" in error.message:
            raise InputError(
                "TensorFlow cannot run this model's channels_first layers on this CPU. Give it as "
                "a Keras file, or set TF_ENABLE_ONEDNN_OPTS=1."
            ) from error
        raise
