"""All that a user's script does for one attack: import, open the files, attack, and judge.

`unseen.py` times it as a process. It imports only the library that it is asked for.
"""

import sys

import numpy as np


def with_tfadv(attack: str, eps: float) -> float:
    import tfadv

    data = np.load("job.npz")
    threat = tfadv.Threat("linf", eps)
    return tfadv.run("job.keras", data["x"], data["y"], attack=attack, threat=threat).success_rate


def with_foolbox(attack: str, eps: float, batch_size: int, traced: bool) -> float:
    import foolbox
    import keras
    import tensorflow as tf

    data = np.load("job.npz")
    model = keras.saving.load_model("job.keras")
    model.layers[-1].activation = keras.activations.linear
    peer = foolbox.TensorFlowModel(tf.function(model) if traced else model, (-100, 100))
    pgd = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=20)
    method = foolbox.attacks.FGSM() if attack == "fgsm" else pgd
    cuts = range(batch_size, len(data["y"]), batch_size)
    batches = zip(np.split(data["x"], cuts), np.split(data["y"], cuts), strict=True)
    fooled = [method(peer, tf.constant(x), tf.constant(y), epsilons=eps)[2] for x, y in batches]
    return float(np.concatenate(fooled).mean())


if __name__ == "__main__":
    library, attack, eps, batch_size = sys.argv[1:]
    if library == "tfadv":
        print(with_tfadv(attack, float(eps)))
    else:
        print(with_foolbox(attack, float(eps), int(batch_size), library == "traced"))
