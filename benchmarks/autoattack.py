"""Auto beside standard AutoAttack, each a first call in a process of its own."""

import dataclasses
import pickle
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import fresh, timed

import tfadv
from tfadv.cli.quiet import keras
from tfadv.storage.schema import Norm

# A model with a known answer: its data, how many samples, and the L∞ and L2 budgets.
TRUTH = {
    "wong-kolter-cnn": ("mnist-test", 500, 0.1, 1.0),
    "mnist-cnn-a-adv": ("mnist-200", 200, 0.3, 1.0),
    "cifar-cnn-a-mix": ("cifar-200", 200, 2 / 255, 0.25),
    "lpd-mlp-0.1": ("mnist-test", 2000, 0.1, 0.75),
    "lpd-mlp-0.3": ("mnist-test", 2000, 0.3, 0.35),
}
EXACT = {"lpd-mlp-0.1": 8555, "lpd-mlp-0.3": 4015}  # Robust digits among all 10,000.


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    model: Path
    x: np.ndarray
    y: np.ndarray
    budgets: dict[Norm, float]
    bounds: tuple[float, float] = (0, 1)


def truth_case(folder: Path, name: str, count: int | None = None) -> Case:
    data, usual, linf, l2 = TRUTH[name]
    with np.load(folder / f"{data}.npz") as file:
        x = file["x"][: count or usual]
        y = file["y"][: count or usual]
    x = (x / 255).astype(np.float32) if x.dtype == np.uint8 else x
    return Case(name, folder / f"{name}.keras", x, y.astype(int), {"linf": linf, "l2": l2})


def radio_case(name: str, model: Path, budgets: dict[Norm, float]) -> Case:
    frames = tfadv.data.generate_radio(100, range(20, 31, 2), seed=11)
    return Case(name, model, frames.x[:], np.asarray(frames.y), budgets, (-8, 8))


def flow_case(table: Path, scratch: Path) -> Case:
    """A 23-128-64-8 network on 2,000 held-out flows, attacked in its scaled units."""
    data = tfadv.data.load(table)
    test = tfadv.data.select(data, limit=2000)
    train = np.setdiff1d(np.arange(len(data)), test)
    x = tfadv.TableEncoding.fit(data, train).inputs(data.x[:])
    y = np.asarray(data.y)
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Dense(width, "relu") for width in (128, 64)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack, keras.layers.Dense(y.max() + 1)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x[train], y[train], 64, epochs=40, verbose=0)
    model.save(path := scratch / "flows.keras")
    return Case("flows", path, x[test], y[test], {"linf": 0.03, "l2": 0.12}, (-16, 16))


def auto(case: Case, norm: Norm) -> tuple[float, np.ndarray]:
    """The seconds of a first call, and the examples."""
    model = keras.models.load_model(case.model, compile=False)
    threat = tfadv.Threat(norm, case.budgets[norm], case.bounds)
    run = tfadv.run  # Its modules are imported, as AutoAttack's are, before the clock starts.
    seconds, result = timed(lambda: run(model, case.x, case.y, attack="auto", threat=threat))
    return seconds, result.adversarial


def autoattack(case: Case, norm: Norm, torch: Path, scratch: Path) -> tuple[float, np.ndarray]:
    if (path := scratch / f"{case.name} {norm}.pickle").exists():
        return pickle.loads(path.read_bytes())
    model = keras.models.load_model(case.model, compile=False)
    job = {
        "layers": [(type(k).__name__, k.get_config(), k.get_weights()) for k in model.layers],
        "logits": tfadv.Classifier(model).logits(case.x),
        "norm": norm,
        "eps": case.budgets[norm],
        **{name: getattr(case, name) for name in ("x", "y", "bounds")},
    }
    for _, config, _ in job["layers"]:
        config.pop("dtype", None)
    (running := scratch / "job.pickle").write_bytes(pickle.dumps(job))
    subprocess.run([torch, Path(__file__).with_name("autoattack_twin.py"), running], check=True)
    return pickle.loads(running.rename(path).read_bytes())


def survivors(case: Case, norm: Norm, examples: np.ndarray) -> np.ndarray:
    """By plain Keras. An example past the budget, beyond rounding, does not count."""
    model = keras.models.load_model(case.model, compile=False)
    clean, attacked = (model.predict(x, 256, verbose=0).argmax(1) for x in (case.x, examples))
    change = (examples - case.x).reshape(len(examples), -1)
    distance = np.linalg.norm(change, np.inf if norm == "linf" else 2, axis=1)
    return (clean == case.y) & ((attacked == case.y) | (distance > case.budgets[norm] * 1.001))


def against_the_truth(folder: Path) -> Iterator[str]:
    case = truth_case(folder, "wong-kolter-cnn")
    truth = np.loadtxt(folder / "wong-kolter-rows.csv", str, delimiter=",", skiprows=1)[:, 1]
    left = survivors(case, "linf", fresh(auto, case, "linf")[1])
    breakable = truth == "breakable"
    yield f"{case.name}: {np.sum(breakable & ~left)} of {breakable.sum()} breakable samples broken."
    for name, robust in EXACT.items():
        case = truth_case(folder, name, 10_000)
        seconds, examples = fresh(auto, case, "linf")
        missed = survivors(case, "linf", examples).sum() - robust
        yield f"{name}: {missed} of 10,000 missed, in {seconds:.1f} s."


def main(
    truth: Path,
    *,
    torch: Path,
    flows: Path,
    hardened: Path,
    only: str = "",
    repeats: int = 3,
    keep: Path | None = None,
) -> None:
    """Compare robust accuracy and time under L∞ and L2, and then Auto with the exact answers.

    Args:
        truth: The folder of the models whose robust accuracy is published, with their data.
        torch: A Python that has PyTorch and pyautoattack.
        flows: A table of flows, to train a small network on.
        hardened: The radio CNN after adversarial training.
        only: Compare only the models whose name holds this.
        repeats: Auto's time is the median of this many processes.
        keep: A folder that keeps AutoAttack's results, so that a later run need not repeat them.
    """
    headings = ["", "norm", "budget", "AutoAttack", "Auto", "only AutoAttack breaks"]
    headings += ["only Auto breaks", "AutoAttack, s", "Auto, s", "ratio"]
    print(tfadv.reporting.markdown(headings, []))
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := keep or Path(temporary)).mkdir(exist_ok=True)
        cases = [truth_case(truth, name) for name in TRUTH]
        cases.append(radio_case("radio CNN", tfadv.models.RADIO_CNN, {"linf": 0.02, "l2": 0.6}))
        cases.append(radio_case("radio CNN, hardened", hardened, {"linf": 0.04, "l2": 1.0}))
        cases.append(flow_case(flows, scratch))
        for case in filter(lambda case: only in case.name, cases):
            for norm, eps in case.budgets.items():
                slow, their_examples = autoattack(case, norm, torch, scratch)
                runs = [fresh(auto, case, norm) for _ in range(repeats)]
                fast = float(np.median([seconds for seconds, _ in runs]))
                theirs = survivors(case, norm, their_examples)
                ours = survivors(case, norm, runs[0][1])
                cells = [
                    case.name,
                    norm,
                    f"{eps:.3g}",
                    f"{theirs.mean():.2%}",
                    f"{ours.mean():.2%}",
                ]
                cells += [str(np.sum(ours & ~theirs)), str(np.sum(theirs & ~ours))]
                cells += [f"{slow:.1f}", f"{fast:.2f}", f"{slow / fast:.1f}x"]
                print(f"| {' | '.join(cells)} |", flush=True)
    if not only:
        print("", *against_the_truth(truth), sep="\n")


if __name__ == "__main__":
    tfadv.cli.script(main)
