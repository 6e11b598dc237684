"""One step of adversarial training, beside that of ART's Madry trainer at equal work."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from subjects import keras

# isort: split
import tensorflow as tf
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import TensorFlowV2Classifier

import tfadv
from tfadv.engine.function import prepare_for_any_samples
from tfadv.hardening.batches import Batches
from tfadv.hardening.options import TrainingOptions
from tfadv.hardening.plan import Plan
from tfadv.hardening.trainer import Trainer
from tfadv.reporting import markdown

EPS = 0.03
ATTACK_STEPS = 7  # ART's default.

Train = Callable[[int], object]  # Takes so many steps.


def cases() -> Iterator[tuple[str, Any, Any, Any, int, int]]:
    """A name, a model, its samples and labels, the batch size, and the steps to time."""
    flows = tfadv.data.generate_flows(4096, columns=23)
    rows = tfadv.TableEncoding.fit(flows).inputs(flows.x[:])
    hidden = [keras.layers.Dense(width, "relu") for width in (128, 64)]
    dense = keras.Sequential([keras.Input((23,)), *hidden, keras.layers.Dense(12, "softmax")])
    yield "Dense, 23-128-64-12", dense, rows, flows.y, 128, 16
    images = tfadv.TableEncoding.fit(flows, image=True).inputs(flows.x[:])
    yield "LeNet-5 on 5 × 5", tfadv.models.lenet5(12, 5), images, flows.y, 128, 16
    frames = tfadv.data.generate_radio(256)
    yield "Radio CNN", tfadv.models.radio_cnn(), frames.x, frames.y, 64, 2


def ours(model: Any, x: Any, y: Any, batch_size: int) -> Train:
    """As `tfadv harden` trains, with every sample attacked."""
    threat = tfadv.Threat("linf", EPS)
    problem = prepare_for_any_samples(tfadv.Classifier(model), (x, y), threat, None)
    options = TrainingOptions(
        attack="pgd", attack_steps=ATTACK_STEPS, clean_share=0, batch_size=batch_size
    )
    trainer = Trainer(problem, Plan.of(options, problem))
    batches = Batches(problem.data, np.arange(len(x)), batch_size, seed=0)
    return lambda steps: trainer.take_steps(batches.between(0, steps), lambda step: None)


def arts(model: Any, x: Any, y: Any, batch_size: int, traced: bool) -> Train:
    """As documented; or `traced`, with the model and the update each in one `tf.function`."""
    twin = keras.models.clone_model(model)
    loss = keras.losses.CategoricalCrossentropy()
    optimiser = keras.optimizers.Adam()
    optimiser.build(twin.trainable_variables)

    @tf.function
    def update(inputs: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            value = loss(labels, twin(inputs, training=True))
        optimiser.apply(tape.gradient(value, twin.trainable_variables))

    classes = twin.output_shape[-1]
    classifier = TensorFlowV2Classifier(
        tf.function(twin) if traced else twin,
        classes,
        x.shape[1:],
        loss_object=loss,
        optimizer=optimiser,
        train_step=(lambda _, inputs, labels: update(inputs, labels)) if traced else None,
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier, 1, batch_size, EPS, 2.5 * EPS / ATTACK_STEPS, ATTACK_STEPS
    )
    trainer.attack.set_params(batch_size=batch_size)
    labels = np.eye(classes, dtype=np.float32)[y]
    return lambda steps: trainer.fit(x[: steps * batch_size], labels[: steps * batch_size])


def main(repeats: int = 3) -> None:
    """Print the median processor time of a step, from runs that take turns.

    Args:
        repeats: The runs of each trainer, after one that compiles it.
    """
    table = []
    for name, model, x, y, batch_size, steps in cases():
        trainers = [
            (ours(model, x, y, batch_size), steps if steps == 2 else 16 * steps),
            (arts(model, x, y, batch_size, traced=False), max(steps // 4, 2)),
            (arts(model, x, y, batch_size, traced=True), steps),
        ]
        times = []
        for repeat in range(repeats + 1):
            for train, count in trainers:
                began = time.process_time()
                train(count if repeat else 1)
                times.append(1000 * (time.process_time() - began) / count)
        own, *others = np.median(np.reshape(times, (-1, 3))[1:], axis=0)
        table.append(
            [name, batch_size, f"{own:.1f}", *(f"{t:.1f} ({t / own:.1f}x)" for t in others)]
        )
    print(markdown(["ms a step", "batch", "tfadv", "ART", "ART with tf.function"], table))


if __name__ == "__main__":
    tfadv.cli.script(main)
