"""What every attack must do. A new attack joins by adding its row to CONTRACT.

Each test's name starts with the pitfall that it guards against: M for models, A for attacks, D
for data.
"""

import dataclasses
import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SHAPE, body, norms, predict, rows, sequential, shaken
from keras import layers

import tfadv
from tfadv import Classifier, InputError, Threat
from tfadv.engine.kernel import Kernel


@dataclasses.dataclass(frozen=True)
class Case:
    attack: tfadv.attacks.Attack
    norm: str = "linf"
    least: float = 0.9  # The share of rows that it must fool in the small model, at `eps`.
    gradients: bool = True

    @property
    def eps(self):
        return {"linf": 0.5, "l2": 2.5, "l0": 8}[self.norm]

    def run(self, model, x, y=None, threat=None, **options):
        threat = Threat(**{"norm": self.norm, "eps": self.eps, **(threat or {})})
        return tfadv.run(model, x, y, attack=self.attack, threat=threat, **options)


CONTRACT = {
    "noise": Case(tfadv.Noise(restarts=3), least=0.1, gradients=False),
    "fgsm": Case(tfadv.FGSM()),
    "bim": Case(tfadv.BIM(), "l2"),
    "pgd": Case(tfadv.PGD(restarts=2)),
    "gcbim": Case(tfadv.GCBIM(fraction=0.5), least=0.7),
    "deepfool": Case(tfadv.DeepFool()),
    "carliniwagner": Case(tfadv.CarliniWagner(), "l2"),
    "mifgsm": Case(tfadv.MIFGSM(), "l2"),
    "dim": Case(tfadv.DIM(probability=0.2), least=0.7),
    "tim": Case(tfadv.TIM(kernel_size=3)),
    "ditim": Case(tfadv.DITIM(kernel_size=3, probability=0.2), least=0.7),
    "pertom": Case(tfadv.PERTOM(kernel_size=3, probability=0.2), least=0.7),
    "sia": Case(tfadv.SIA(copies=8), least=0.5),
    "bsr": Case(tfadv.BSR(copies=4, blocks=2), least=0.5),
    "apgd": Case(tfadv.APGD(loss="dlr", restarts=2)),
    "capgd": Case(tfadv.CAPGD(), "l2"),
    "ddn": Case(tfadv.DDN(), "l2"),
    "fmn": Case(tfadv.FMN()),
    "sigmazero": Case(tfadv.SigmaZero(steps=100), "l0"),
    "square": Case(tfadv.Square(steps=300), gradients=False),
    "auto": Case(tfadv.Auto(steps=30, queries=300)),
}
X = rows()


@pytest.fixture(params=CONTRACT)
def case(request):
    return CONTRACT[request.param]


@functools.cache
def small(classes=4):
    model = sequential(*body(classes))
    return Classifier(model), predict(model, X)


def check(case, result, model, x=X, least=None):
    """The verdicts are the model's own, the examples are in the budget, and enough rows fell."""
    assert result.adversarial.shape == x.shape and result.adversarial.dtype == x.dtype
    np.testing.assert_array_equal(result.prediction, predict(model, result.adversarial))
    np.testing.assert_array_equal(result.success, result.prediction != result.y)
    distance = norms(result.adversarial.astype(float) - x, case.norm)
    np.testing.assert_allclose(result.distance, distance, rtol=1e-12)
    assert distance.max() <= case.eps
    assert result.success_rate >= (case.least if least is None else least)


def test_every_attack_has_a_row():
    assert {case.attack.name for case in CONTRACT.values()} == set(tfadv.attacks.ATTACKS)


@functools.cache
def confident():
    twin = sequential(*body(), layers.Rescaling(1000.0))
    return Classifier(twin), Classifier(sequential(twin, layers.Softmax(), layers.Reshape((1, 4))))


def test_m1_softmax_and_huge_logits_change_nothing(case):
    (model, y), (twin, squashed) = small(), confident()
    assert np.median(np.ptp(twin.logits(X), axis=1)) > 100
    found = case.run(squashed, X, y)
    check(case, found, squashed.model)
    np.testing.assert_allclose(found.adversarial, case.run(twin, X, y).adversarial, atol=1e-3)
    assert found.success_rate >= case.run(model, X, y).success_rate - 1 / len(X)


@functools.cache
def sigmoid():
    return Classifier(sequential(*body(1), layers.Activation("sigmoid")), threshold=0.7)


def test_m2_one_sigmoid_with_a_threshold(case):
    def decide(x):
        return np.c_[np.full(len(x), 0.7), sigmoid().model(x)]

    check(case, case.run(sigmoid(), X, predict(decide, X)), decide, least=0.7 * case.least)


@pytest.mark.parametrize("classes", [2, 3])
def test_m3_few_classes(case, classes):
    model, y = small(classes)
    check(case, case.run(model, X, y), model.model)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = sequential(*body())

    def call(self, x):
        return keras.ops.softmax(200 * self.inner(x))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, folder = Subclassed(), tmp_path_factory.mktemp("saved")
    model(X)
    model.export(str(folder), verbose=False, input_signature=[tf.TensorSpec((None, *SHAPE))])
    return model, Classifier(folder)


def test_m4_a_subclassed_model_as_a_saved_model(case, exported):
    model, classifier = exported
    check(case, case.run(classifier, X, predict(model, X)), model)


@pytest.mark.parametrize("block", [tf.stop_gradient, tf.sign])
def test_m5_masked_gradients_are_never_robust(case, block):
    def model(x):
        return small()[0].model(block(x))

    if not case.gradients:
        check(case, case.run(model, X), model)
        return
    with warnings.catch_warnings(), pytest.raises((InputError, UserWarning), match="are masked"):
        warnings.simplefilter("error", UserWarning)
        case.run(model, X, threat={"eps": 1 if case.norm == "l0" else 1e-3})


@functools.cache
def regularised():
    first, *rest = body()
    return Classifier(
        shaken(sequential(first, layers.BatchNormalization(), layers.Dropout(0.5), *rest))
    )


def test_m6_inference_mode_and_an_unchanged_model(case):
    model = regularised().model
    before = model.get_weights()
    check(case, case.run(regularised(), X, predict(model, X)), model, least=case.least / 3)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_m7_labels_that_do_not_fit_are_called_out(case):
    model, y = small()
    with pytest.warns(UserWarning, match="no better than always guessing"):
        case.run(model, X, (y + 2) % 4)
    with pytest.raises(InputError, match="count from 1"):
        case.run(model, X, y + 1)


@pytest.fixture(scope="module")
def lenet(shared):
    mean, std = np.float32([[125.307, 122.95, 113.865], [62.9932, 62.0887, 66.7048]])
    return Classifier(
        shared / "models/cifar10-lenet-keras2.h5", preprocess=lambda x: (x - mean) / std
    )


def test_m8_a_keras_2_file_on_8_bit_pixels(case, lenet):
    x = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    eps = {"linf": 16, "l2": 600, "l0": 60}[case.norm]
    result = case.run(lenet, x, threat={"eps": eps})
    assert result.adversarial.dtype == np.uint8
    assert norms(result.adversarial.astype(int) - x, case.norm).max() <= eps
    judged = predict(lenet.model, lenet.preprocess(result.adversarial.astype(np.float32)))
    np.testing.assert_array_equal(result.prediction, judged)
    assert result.success_rate >= min(0.7, case.least) * case.gradients


@functools.cache
def recurrent():
    first, _, last = body()
    return Classifier(
        sequential(first, layers.LSTM(6), last, layers.Rescaling(500.0), layers.Softmax())
    )


def test_m10_an_lstm(case):
    model = recurrent().model
    check(case, case.run(recurrent(), X, predict(model, X)), model, least=case.least / 2)


@functools.cache
def branched():
    frame, energy = keras.Input(SHAPE, name="frame"), keras.Input((2,), name="energy")
    logits = sequential(*body())(frame) + layers.Dense(4)(energy)
    model = keras.Model([frame, energy], {"class": layers.Softmax()(logits), "snr": energy})
    return Classifier(model, preprocess=lambda x: [x, tf.reduce_mean(x**2, 1)], output="class")


def test_m11_several_inputs_and_outputs(case):
    def call(x):
        return branched().model(branched().preprocess(tf.constant(x)))["class"]

    check(case, case.run(branched(), X, predict(call, X)), call, least=case.least / 2)


def test_a1_no_budget_no_change_and_no_clipping(case):
    model, y = small()
    x = X.astype(np.float64) + 1e-9
    np.testing.assert_array_equal(case.run(model, x, y, {"eps": 0}).adversarial, x)
    result = case.run(model, x, y)
    check(case, result, model.model, x)
    assert result.adversarial.min() < -1 and result.adversarial.max() > 2


def test_a2_each_row_keeps_its_own_budget_and_best_result(case):
    model, y = small()
    eps = np.linspace(0, case.eps, len(X))
    result = case.run(model, X, y, {"eps": eps})
    assert np.all(result.distance <= eps)
    if hasattr(case.attack, "restarts"):
        once = dataclasses.replace(case, attack=dataclasses.replace(case.attack, restarts=1))
        assert np.all(result.success >= once.run(model, X, y, {"eps": eps}).success)


@pytest.mark.filterwarnings("ignore:Gradients are masked")
@pytest.mark.parametrize("factor", [0.0, 1e-20])
def test_a3_tiny_gradients(case, factor):
    model = sequential(*body(), layers.Rescaling(factor))
    result = case.run(model, X, predict(model, X))
    assert np.isfinite(result.adversarial).all()
    check(case, result, model, least=case.least * (factor > 0))
    assert result.masked.all() == (case.gradients and not factor)


def test_a4_the_batch_size_does_not_matter(case):
    model, y = small()
    usual, odd = (case.run(model, X, y, {"eps": case.eps / 4}, batch_size=n) for n in (None, 5))
    np.testing.assert_array_equal(usual.success, odd.success)
    assert np.median(abs(usual.adversarial - odd.adversarial)) < 1e-4


@pytest.mark.parametrize("shape", [(32,), (4, 4, 2)])
def test_a4_other_ranks(case, shape):
    model, x = sequential(layers.Reshape(SHAPE), *body(), shape=shape), X.reshape(-1, *shape)
    check(case, case.run(model, x, predict(model, x)), model, x)


def test_a5_failed_rows_are_marked_and_left_out(case):
    model, y = small()
    result = case.run(model, X, y, {"eps": np.resize([1e-6, case.eps], len(X))})
    assert not result.success[::2].any() and result.success[1::2].any()
    assert result.mean_distance == pytest.approx(result.distance[result.success].mean())


def test_a6_masks_bounds_and_whole_numbers(case):
    model, _ = small()
    x = np.rint(4 * X).clip(-6, 6)
    mask, integer = np.arange(16)[:, None] > 3, [True, False]
    bounds = np.float32([-6, -7]), np.float32([6, 6.5])
    threat = {"eps": 8 * case.eps, "mask": mask, "integer": integer, "bounds": bounds}
    result = case.run(model, x, predict(model.model, x), threat)
    examples = result.adversarial
    np.testing.assert_array_equal(examples[:, :4], x[:, :4])
    np.testing.assert_array_equal(examples[..., 0], np.rint(examples[..., 0]))
    assert np.all((bounds[0] <= examples) & (examples <= bounds[1]))
    assert norms(examples - x, case.norm).max() <= 8 * case.eps
    np.testing.assert_array_equal(result.prediction, predict(model.model, examples))
    assert result.success_rate >= case.least / 2


def test_a7_a_row_does_not_depend_on_its_neighbours(case):
    model, y = small(12)
    others = np.concatenate([X[:6], 3 * X[6:]])
    alone, among = (case.run(model, x, predict(model.model, x))[:6] for x in (X, others))
    np.testing.assert_allclose(alone.adversarial, among.adversarial, atol=1e-5)
    np.testing.assert_array_equal(alone.steps, among.steps)
    np.testing.assert_array_equal(alone.y, y[:6])


def test_a8_new_budgets_and_row_counts_trace_nothing(case, monkeypatch):
    model, y = small()
    case.run(model.model, X, y, {"eps": case.eps / 8})
    monkeypatch.setattr(Kernel, "_trace", lambda *_: pytest.fail("traced again"))
    for count in range(16, 24):
        changes = {"steps": count, "step_size": None}.items()
        fields = {f.name for f in dataclasses.fields(case.attack) if f.init}
        attack = dataclasses.replace(case.attack, **{k: v for k, v in changes if k in fields})
        changed = dataclasses.replace(case, attack=attack)
        assert (
            len(changed.run(model.model, X[:count], y[:count], {"eps": case.eps / (count - 15)}))
            == count
        )


def test_a10_budgets_in_the_wrong_units(case):
    if "linf" not in case.attack.norms:
        pytest.skip("an L2 budget has no telltale range")
    case = dataclasses.replace(case, norm="linf")
    model = sequential(layers.Flatten(), layers.Dense(3), shape=(8, 8, 3))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    with pytest.raises(InputError, match="did you mean 8/255"):
        case.run(model, np.float32(pixels / 255), threat={"eps": 8})
    with pytest.raises(InputError, match=r"did you mean 8\?"):
        case.run(model, pixels, threat={"eps": "8/255"})


def test_d7_labels_in_any_form(case):
    model, y = small()
    names = np.array(["d", "c", "b", "a"])
    expected = case.run(model, X, y).adversarial
    for labels in (np.eye(4)[y], y[:, None], y.astype(float), y.tolist()):
        np.testing.assert_array_equal(case.run(model, X, labels).adversarial, expected)
    named = case.run(Classifier(model, classes=names), X, names[y])
    np.testing.assert_array_equal(named.adversarial, expected)


def test_d8_bad_rows(case):
    model, y = small()
    with pytest.raises(InputError, match="24 rows but 23 labels"):
        case.run(model, X, y[1:])
    with pytest.raises(InputError, match=r"Row 13 .* NaN"):
        case.run(model, np.where(np.arange(24)[:, None, None] == 13, np.nan, X), y)
    with pytest.raises(InputError, match="Expected rows"):
        case.run(model, X[:0], y[:0])


def test_targeted(case):
    model, y = small()
    result = case.run(model, X, y, {"eps": 2 * case.eps}, target=(y + 1) % 4)
    np.testing.assert_array_equal(
        result.success, predict(model.model, result.adversarial) == (y + 1) % 4
    )
    assert result.robust_accuracy == np.mean(result.prediction == y)
    assert result.success_rate >= case.least / 2


def test_the_loop_compiles_under_xla_and_agrees_with_graph_mode(case, monkeypatch):
    model, y = small()
    compiled = case.run(model, X, y)
    kernels = model.network(model.encoding_for(X), X).tuned(8, False).kernels
    assert kernels and all(kernel.logits.xla for kernel in kernels.values())
    monkeypatch.setattr("tfadv.graph.xla.suits_copy", lambda root: False)
    graph = case.run(Classifier(model.model), X, y)
    np.testing.assert_array_equal(compiled.success, graph.success)
    assert np.median(abs(compiled.adversarial - graph.adversarial)) < 1e-4
