"""Each feature through the API and the command, on small models that tfadv was not tuned for."""

import contextlib
import dataclasses
import pickle
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from timing import fresh, process, scaled, timed

import tfadv
from tfadv.cli.running import import_tensorflow_quietly

USUAL = 100
KINDS = ("radio", "images", "flows")
FOREST = f"{Path(__file__).resolve()}:forest"


@dataclasses.dataclass(frozen=True)
class Feature:
    """A call of `tfadv.evaluate` or `tfadv.harden` on one of the `KINDS` of data."""

    name: str
    kind: str
    options: dict[str, Any]
    model: str | None = None
    verb: str = "evaluate"

    def arguments(self) -> tuple[str, str]:
        suffix = "csv" if self.kind == "flows" else "npz"
        return self.model or f"{self.kind}.keras", f"{self.kind}.{suffix}"

    def flags(self) -> list[str]:
        names = {name: name.replace("_", "-") for name in self.options} | {"attacks": "attack"}
        return [
            f"--{names[name]}={value}"
            for name, values in self.options.items()
            for value in (values if isinstance(values, list) else [values])
        ]


CHANNEL = {"psr": -20, "channel": "delay=4,phase"}
EVASION = {
    "goal": "evade",
    "benign": "WWW",
    "false_positive_rate": 0.01,
    "allow": [f"feature{number}=50%" for number in range(1, 5)],
}
FEATURES = (
    Feature("Auto on frames, five budgets", "radio", {}),
    Feature("Auto on images", "images", {"eps": "8/255"}),
    Feature("Auto on flows, with bounds", "flows", {"eps": 0.1}),
    Feature("Proofs on flows, up to 10 s", "flows", {"eps": 0.1, "prove": 10}),
    Feature("Auto on a random forest", "flows", {"eps": 0.1}, FOREST),
    Feature("Auto over a channel", "radio", CHANNEL),
    Feature("A universal perturbation", "radio", CHANNEL | {"attacks": "universal"}),
    Feature(
        "AutoTransfer",
        "images",
        {"eps": "8/255", "attacks": "autotransfer", "transfer": "other.keras"},
    ),
    Feature(
        "Rotations, shifts and corruptions",
        "images",
        {"eps": "8/255", "attacks": "fgsm", "rotation": 30, "shift": 3, "corruptions": True},
    ),
    Feature("Evasion, with weak features", "flows", EVASION),
    Feature("Hardening, 1,000 steps", "flows", {"eps": 0.1, "steps": 1000}, verb="harden"),
)


def forest() -> Any:
    return pickle.loads(Path("forest.pickle").read_bytes())


def trained(name: str, stack: list[Any], x: Any, y: Any, epochs: int) -> None:
    from subjects import keras

    head = keras.layers.Dense(np.max(y) + 1, "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack, head])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, 64, epochs, verbose=0)
    model.save(f"{name}.keras")


def make_files() -> None:
    """Train each model for some seconds, and save it beside test data."""
    from networks import cnn_lstm
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier
    from subjects import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    test = slice(10 * USUAL)
    training = slice(10 * USUAL, None)

    frames = tfadv.data.generate_radio(8000)
    x = frames.x[:][:, :128]
    y = np.asarray(frames.y)
    trained("radio", cnn_lstm().layers[:-1], x[training], y[training], 10)
    np.savez("radio.npz", x=x[test], y=y[test])

    digits = load_digits()
    x = np.kron(digits.images / 16, np.ones((4, 4)))[..., None].repeat(3, 3).astype(np.float32)
    y = digits.target
    for name, stride in (("images", 1), ("other", 2)):
        stack = []
        for filters in (16, 32):
            stack += [layers.Conv2D(filters, 3, stride, "same", activation="relu")]
            stack += [layers.MaxPool2D()]
        trained(name, [*stack, layers.Flatten()], x[training], y[training], 40)
    np.savez("images.npz", x=x[test], y=y[test])

    flows = tfadv.data.generate_flows(8000, columns=30)
    x = np.nan_to_num(flows.x[:])
    _, y = np.unique(np.array(flows.classes)[flows.y], return_inverse=True)
    scaling = layers.Normalization(mean=x.mean(0), variance=x.var(0))
    trained("flows", [scaling, layers.Dense(96, "relu"), layers.Dense(48, "relu")], x, y, 20)
    Path("forest.pickle").write_bytes(pickle.dumps(RandomForestClassifier(30).fit(x, y)))
    tfadv.data.write_table("flows.csv", tfadv.data.generate_flows(14_000, seed=1, columns=30))


def call(feature: Feature, options: dict[str, Any]) -> float:
    """The seconds of a first call, once TensorFlow is imported."""
    import_tensorflow_quietly()
    warnings.simplefilter("ignore")
    function = getattr(tfadv, feature.verb)
    return timed(lambda: function(*feature.arguments(), **feature.options, **options))[0]


def cell(feature: Feature, factor: float) -> str:
    # A universal perturbation is fitted to some samples and scored on others.
    limit = max(scaled(USUAL, factor), 2 * (feature.options.get("attacks") == "universal"))
    if limit == 1 and feature.verb == "evaluate" and "goal" not in feature.options:
        # One that is misclassified already would need no attack.
        feature = dataclasses.replace(feature, options=feature.options | {"labels": False})
    with tempfile.TemporaryDirectory() as folder:
        own, other = (Path(folder, name) for name in ("command.keras", "api.keras"))
        where = {"out": other} if feature.verb == "harden" else {}
        api = fresh(call, feature, {"limit": limit} | where)
        flags = *feature.flags(), "--limit", limit, "--out", own
        seconds, memory = process("-m", "tfadv", feature.verb, *feature.arguments(), *flags)
    return f"{api:.1f}, {float(seconds):.1f} ({memory})"


def main(*factors: float, only: str = "", folder: Path | None = None) -> None:
    """Print the seconds of the API and of the command, with the command's peak memory in GB.

    Args:
        factors: Sizes as multiples of the usual one; 0 is one sample. The default is 0, 1 and 10.
        only: Time only the features whose name holds this.
        folder: Where to keep the models and data, for another run.
    """
    factors = factors or (0, 1, 10)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder or scratch):
        if not Path("flows.csv").exists():
            fresh(make_files)
        print(tfadv.reporting.markdown(["", *(f"{scaled(USUAL, f):,}" for f in factors)], []))
        for feature in filter(lambda feature: only in feature.name, FEATURES):
            cells = [feature.name, *(cell(feature, factor) for factor in factors)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tfadv.cli.script(main)
