"""A `.tflite` file, float or quantised, run by LiteRT."""

import collections
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from tfadv.classifier.opaque.base import Opaque, Output, chosen_output, in_fixed_batches, runtime
from tfadv.encoding import Encoding
from tfadv.errors import InputError, explained


class TFLiteFile(Opaque):
    """It runs at the file's own batch size, as it does where it is shipped."""

    is_thread_safe = True

    def __init__(self, path: Path):
        self._path = path
        self._content = path.read_bytes()
        self.digest = hashlib.sha256(self._content).digest()
        first = self._interpreter()
        self._idle = collections.deque([first])  # Each serves one thread at a time.
        self._input, *others = first.get_input_details()
        if others:
            raise InputError(f"{path} has {len(others) + 1} inputs; call it in file.py:function.")
        self._outputs = first.get_output_details()
        self.shape = tuple(self._input["shape"][1:].tolist())

    def outputs(self, x: np.ndarray, encoding: Encoding, output: Output) -> np.ndarray:
        names = {each["name"]: i for i, each in enumerate(self._outputs)}
        wanted = self._outputs[chosen_output(names, output)]
        try:
            interpreter = self._idle.pop()
        except IndexError:
            interpreter = self._interpreter()

        def run(batch: np.ndarray) -> np.ndarray:
            interpreter.reset_all_variables()  # A recurrent model keeps its state otherwise.
            interpreter.set_tensor(self._input["index"], batch)
            interpreter.invoke()
            return interpreter.get_tensor(wanted["index"])

        found = in_fixed_batches(run, self._quantised(x), int(self._input["shape"][0]))
        self._idle.append(interpreter)
        step, zero = wanted["quantization"]
        return (found.astype(np.float32) - zero) * np.float32(step) if step else found

    def _quantised(self, x: np.ndarray) -> np.ndarray:
        dtype = np.dtype(self._input["dtype"])
        x = x.astype(np.float32, copy=False)
        if dtype.kind == "f":
            return x.astype(dtype, copy=False)
        step, zero = self._input["quantization"]
        steps = np.rint(x / np.float32(step or 1) + zero)
        return steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def _interpreter(self) -> Any:
        litert = runtime("ai_edge_litert.interpreter", "tflite")
        with explained(f"LiteRT cannot open {self._path}"):
            interpreter = litert.Interpreter(model_content=self._content, num_threads=1)
            interpreter.allocate_tensors()
        return interpreter
