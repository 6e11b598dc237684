"""A fitted scikit-learn estimator or Pipeline. scikit-learn is not imported."""

import hashlib
from typing import Any

import numpy as np

from tfadv.classifier.columns import as_frame
from tfadv.classifier.opaque.base import Opaque, Output
from tfadv.classifier.scaling import of_transformer
from tfadv.data.labels import are_positions
from tfadv.encoding import Encoding
from tfadv.errors import InputError


def is_estimator(model: object) -> bool:
    return hasattr(model, "predict") and not callable(model)


class Estimator(Opaque):
    """Its probabilities or decision values guide the search, and its `predict` judges."""

    def __init__(self, estimator: Any):
        self.estimator = estimator
        last = estimator[-1] if hasattr(estimator, "steps") else estimator
        kind = type(last).__name__
        if not hasattr(last, "n_features_in_") and hasattr(last, "get_params"):
            raise InputError(f"The {kind} is not fitted.")
        known: Any
        if hasattr(last, "fit_predict") and not hasattr(last, "classes_"):  # It finds outliers.
            known = np.array([-1, 1])
        elif (known := getattr(last, "classes_", None)) is None or np.ndim(known[0]):
            raise InputError(f"Expected a classifier of one output, received a {kind}.")
        self._known = np.asarray(known)
        names = tuple(str(name).removesuffix(".0") for name in self._known.tolist())
        self.classes = None if are_positions(names) else names
        self.scaling = of_transformer(estimator)
        self.shape = (len(self.scaling.spreads),)
        self.digest = hashlib.sha256(f"{type(estimator)} {kind} {names}".encode()).digest()

    def outputs(self, x: np.ndarray, encoding: Encoding, output: Output) -> np.ndarray:
        # An SVC's probabilities are fitted apart, and do not always agree with its verdicts.
        for method in ("decision_function", "predict_proba"):
            if hasattr(self.estimator, method):
                scores = np.asarray(self._call(method, x, encoding), float)
                scores = np.stack([0 * scores, scores], axis=1) if scores.ndim == 1 else scores
                if scores.shape[1] == len(self._known):
                    return scores
        return self.labels(x, encoding)

    def labels(self, x: np.ndarray, encoding: Encoding) -> np.ndarray:
        found = np.asarray(self._call("predict", x, encoding)).reshape(len(x), 1) == self._known
        return np.array(self.classes)[found.argmax(1)] if self.classes else found.argmax(1)

    def _call(self, method: str, x: np.ndarray, encoding: Encoding) -> np.ndarray:
        assert self.scaling is not None
        return getattr(self.estimator, method)(as_frame(x, encoding, self.scaling))
