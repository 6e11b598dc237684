"""A detector: a model of which one class is benign, and a threshold decides against the others."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv.classifier.model import SearchModel
from tfadv.classifier.opaque.model import OpaqueModel
from tfadv.classifier.traced import TracedModel
from tfadv.errors import InputError
from tfadv.result import Labels
from tfadv.utils.arrays import Floats


class Detector(TracedModel):
    """Of several logits, the benign one is raised by the threshold's. One output is as it is."""

    @property
    def benign(self) -> int:
        assert self.labelling.benign is not None
        return self.labelling.benign

    @property
    def score_range(self) -> tuple[float, float]:
        return (0.0, 1.0) if self._squashed else (-np.inf, np.inf)

    @property
    def head_noise(self) -> float:
        nearest_end = min(self.threshold, 1 - self.threshold) if self._squashed else 1
        return max(super().head_noise, 1e-5 / nearest_end, 1e-6 * abs(self.threshold))

    def scores(self, features: np.ndarray) -> Floats:
        """What the threshold is held against."""
        batch_size = self.batch_sizes.for_samples(len(features))
        return self._scored(self._run(self._outputs, batch_size, np.asarray(features, np.float32)))

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        is_benign = np.float32(np.arange(self.class_count) == self.benign)
        logits = super().logits(x)
        return logits if self.width == 1 else logits + self._threshold_logit * is_benign

    def _scored(self, outputs: np.ndarray) -> Floats:
        outputs = outputs.reshape(len(outputs), self.width).astype(float)
        other = (
            np.delete(outputs, self.benign, axis=1).max(axis=1) if self.width > 1 else outputs[:, 0]
        )
        if self.width == 1 or (self.width == 2 and self._squashed):
            return other
        benign = outputs[:, self.benign]
        return other / (other + benign) if self._squashed else other - benign

    def _decided(self, outputs: np.ndarray) -> Labels:
        if self.width == 1:
            return super()._decided(outputs)
        others = outputs.reshape(len(outputs), self.width).astype(float)
        others[:, self.benign] = -np.inf
        scores = self._scored(outputs)
        classes = np.where(scores > self.threshold, others.argmax(axis=1), self.benign)
        return np.where(np.isnan(scores), -1, classes)

    def _checked_threshold(self, threshold: float | None) -> float:
        if not 0 <= self.benign < self.class_count or self.multi_label:
            raise InputError(
                f"Expected one of {self.class_count} classes as benign: {self.benign}."
            )
        if threshold is None:
            return 0.5 if self._squashed else 0.0
        if not self.score_range[0] < threshold < self.score_range[1]:
            raise InputError(f"Expected a threshold between 0 and 1, received {threshold}.")
        return threshold

    def _exact(self, batch_size: int) -> SearchModel:
        """Near 1, a probability in float32 moves in coarse steps."""
        exact = super()._exact(batch_size)
        step = 2**-22 / (1 - self.threshold) if self._squashed else 0.0
        return dataclasses.replace(exact, absolute_noise=max(exact.absolute_noise, step))


class OpaqueDetector(Detector, OpaqueModel):
    """The same, outside TensorFlow."""
