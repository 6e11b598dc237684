"""An `.onnx` file, run by ONNX Runtime."""

import hashlib
from pathlib import Path

import numpy as np

from tfadv.classifier.opaque.base import Opaque, Output, chosen_output, in_fixed_batches, runtime
from tfadv.data.labels import are_positions
from tfadv.encoding import Encoding
from tfadv.errors import InputError, explained

_TYPES = {"float": "float32", "double": "float64"}  # The others have NumPy's names.
_SCORES = ("tensor(float", "tensor(double", "seq(map")


class OnnxFile(Opaque):
    """A converted scikit-learn model has labels beside its scores, and those are its verdicts."""

    is_thread_safe = True

    def __init__(self, path: Path):
        onnxruntime = runtime("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with explained(f"ONNX Runtime cannot open {path}"):
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._input, *others = self._session.get_inputs()
        if others:
            raise InputError(f"{path} has {len(others) + 1} inputs; call it in file.py:function.")
        self.digest = hashlib.sha256(path.read_bytes()).digest()
        sizes = [size if isinstance(size, int) and size > 0 else None for size in self._input.shape]
        self._batch_size, *shape = sizes or [None]
        self.shape = tuple(shape) or None
        outputs = self._session.get_outputs()
        self._names = [each.name for each in outputs]
        self._scores = {e.name: i for i, e in enumerate(outputs) if e.type.startswith(_SCORES)}
        self._labels = [name for name in self._names if name not in self._scores]
        if maps := [each.name for each in outputs if each.type.startswith("seq(map")]:
            zeros = np.zeros((self._batch_size or 1, *(size or 1 for size in shape)))
            names = tuple(map(str, self._run(maps[0], zeros)[0]))
            self.classes = None if are_positions(names) else names

    def outputs(self, x: np.ndarray, encoding: Encoding, output: Output) -> np.ndarray:
        choices = self._scores or {name: i for i, name in enumerate(self._names)}
        found = self._run(self._names[chosen_output(choices, output)], x)
        if found.dtype == object and isinstance(found[0], dict):
            return np.array([list(scores.values()) for scores in found])
        return found

    def labels(self, x: np.ndarray, encoding: Encoding) -> np.ndarray | None:
        if len(self._labels) != 1 or len(self._scores) != 1:
            return None
        found = self._run(self._labels[0], x)
        is_text = found.dtype == object and self.classes is None
        return None if found.size != len(x) or is_text else found

    def _run(self, name: str, x: np.ndarray) -> np.ndarray:
        kind = self._input.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype(_TYPES.get(kind, kind))
        x = (x if dtype.kind == "f" else np.rint(x)).astype(dtype)

        def run(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._session.run([name], {self._input.name: batch})[0])

        return in_fixed_batches(run, x, self._batch_size) if self._batch_size else run(x)
