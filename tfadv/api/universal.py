"""`tfadv.fit_universal`: one perturbation for all samples."""

import dataclasses
import warnings

import numpy as np
from numpy.typing import ArrayLike

from tfadv.attacks import Universal
from tfadv.classifier.classifier import ModelLike, as_classifier
from tfadv.engine import universal
from tfadv.engine.prepare import prepare
from tfadv.engine.runner import Runner
from tfadv.errors import InputError
from tfadv.threat.channel import Channel
from tfadv.threat.threat import Threat, checked_threat


def fit_universal(
    model: ModelLike,
    x: object,
    y: ArrayLike | None = None,
    *,
    threat: Threat | None = None,
    psr: float | None = None,
    patch: int | None = None,
    channel: Channel | None = None,
    target: ArrayLike | None = None,
    steps: int = 400,
    pca: bool = False,
    seed: int = 0,
) -> np.ndarray:
    """Fit one perturbation to these samples. Score it on others, with `Universal(perturbation=)`.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        x: The samples, as for `run`. Of very many, a share of each class is used.
        y: Their labels. Without any, the model's predictions.
        threat: What may change, under L∞, L2 or L1.
        psr: In place of a threat, the perturbation's power in dB over that of the frames.
        patch: In place of a budget, the side of a square at a random place in each image.
        channel: What the perturbation must get through.
        target: The class to reach.
        steps: How many batches to take.
        pca: Take the first principal component of the gradients (Sadeghi and Larsson 2019).
        seed: Fixes the random draws.

    Returns:
        An array of one sample's shape, to add to it; for a table whose model has a scaling of its
        own (`TableEncoding`), in the scaled units. A patch is (side, side, channels) pixels.

    >>> x = np.float32([[0.2, 0.0], [0.4, 0.0]])  # For this model, a sample is its own logits.
    >>> fit_universal(lambda x: x, x, threat=Threat("linf", 0.5), steps=20).round(2)
    array([-0.5,  0.5], dtype=float32)
    """
    attack = Universal(steps=steps, pca=pca, patch=patch)
    classifier = as_classifier(model)
    data = classifier.load(x if y is None else (x, y), kind=None if psr is None else "radio")
    if patch is not None and psr is None:
        size = universal.patch_budget(data, patch)
        threat = dataclasses.replace(checked_threat(threat or Threat("l0")), norm="l0", eps=size)
    elif (threat is None) == (psr is None) or patch is not None:
        raise InputError("Expected one of threat, psr and patch.")
    threat = Threat("l2", psr=psr) if threat is None else checked_threat(threat)
    threat = dataclasses.replace(threat, channel=channel or threat.channel)
    problem = prepare(classifier, data, threat, target=target)
    for message in (*problem.warnings, *problem.cautions):
        warnings.warn(message, stacklevel=2)
    return universal.fitted(Runner(problem, seed), problem.index, attack).arrays[0]
