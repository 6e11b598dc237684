"""The models that people really have: Keras 2, TFLite, ONNX, scikit-learn and plain functions."""

import functools
import json
import sys

import h5py
import keras
import numpy as np
import onnx
import pandas as pd
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential
from keras import layers
from scipy import special
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing

import tfadv
from tfadv import Classifier, InputError, Threat

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures", "in_a_folder")

WEIGHTS = rows(6, (3,), seed=1)
X = rows(16, (6,))
Y = (X @ WEIGHTS).argmax(axis=1)


def distances(norm):
    """From each sample to the linear model's nearest boundary."""
    apart = WEIGHTS.T[Y][:, None] - WEIGHTS.T
    with np.errstate(invalid="ignore"):
        slopes = np.linalg.norm(apart, {"linf": 1, "l2": 2}[norm], axis=2)
        return np.nanmin((apart @ X[..., None])[..., 0] / slopes, axis=1)


def linear():
    model = sequential(layers.Dense(3, "softmax", use_bias=False), shape=(6,))
    model.set_weights([WEIGHTS])
    return model


# Keras 2 and other files


def test_k1_k2_keras_2_files_give_keras_2s_outputs(shared):
    folder = shared.parent / "faults/keras2"
    expected = np.load(folder / "expected.npz")
    paths = [path for path in folder.iterdir() if path.suffix != ".npz"]
    assert len(paths) > 20
    for path in paths:
        x, p = (expected[f"{path.name.split('.')[0]}_{part}"] for part in "xp")
        found = keras.ops.softmax(Classifier(path, multi_label=False).logits(x))
        np.testing.assert_allclose(found[:, -p.shape[1] :], p, atol=1e-5, err_msg=path.name)


def keras_2(*stack):
    import tf_keras

    return tf_keras.Sequential([tf_keras.Input((6,)), *(make(tf_keras.layers) for make in stack)])


@pytest.mark.filterwarnings("ignore:You are saving")
def test_k1_keras_2s_hard_sigmoid_is_attacked_as_it_is_and_not_trained_as_another():
    model = keras_2(lambda k: k.Dense(3, "hard_sigmoid"))
    model.set_weights([WEIGHTS / 9, np.zeros(3)])
    model.save("old.h5")
    np.testing.assert_allclose(Classifier("old.h5").logits(X), X @ WEIGHTS / 45 + 0.5, atol=1e-6)
    found = tfadv.run("old.h5", X, Y, attack="auto", threat=Threat("linf", 0.2))
    np.testing.assert_array_equal(found.success, distances("linf") < 0.2)
    with pytest.raises(InputError, match="Keras 3 would compute"):
        tfadv.AdversarialTraining("old.h5", threat=Threat("linf", 0.1))
    keras_2(lambda k: k.Dense(3)).save("plain.h5")
    assert isinstance(
        tfadv.AdversarialTraining("plain.h5", threat=Threat("linf", 0.1)).model, keras.Model
    )


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize("name", ["old.h5", "old.keras"])
def test_code_in_a_keras_2_file_does_not_run(tmp_path, name):
    keras_2(lambda k: k.Lambda(lambda x: (open("ran", "w").close(), x)[1])).save(name)
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match=r"holds a Lambda layer.*file\.py:function"):
        Classifier(name).logits(X)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, "tf.io.write_file"),
        (
            {"class_name": "TensorFlowOpLayer", "config": {"node_def": {"op": "WriteFile"}}},
            "WriteFile",
        ),
        ({"class_name": "Path", "module": "pathlib", "config": {}}, "module pathlib"),
    ],
)
def test_a_keras_2_file_may_name_only_layers_and_arithmetic(entry, cause):
    with h5py.File("old.h5", "w") as file:
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = json.dumps(
            {"class_name": "Model", "config": {"layers": [entry]}}
        )
    with pytest.raises(InputError, match=cause):
        Classifier("old.h5")


def saved(function, name, batch_size=None):
    module = tf.Module()
    module.serve = tf.function(function, [tf.TensorSpec((batch_size, 6))], autograph=False)
    tf.saved_model.save(module, name, module.serve)
    return name


def test_k3_a_fixed_batch_and_a_stateful_model():
    path = saved(lambda x: tf.reshape(x, (1, 6)) @ WEIGHTS, "one", batch_size=1)
    found = tfadv.run(path, X, Y, attack="fgsm", threat=Threat("linf", 0.2))
    assert found.clean_accuracy == 1 and found.success.any()
    np.testing.assert_array_equal(found.prediction, (found.adversarial @ WEIGHTS).argmax(axis=1))
    stateful = keras.Sequential([keras.Input((4, 2), 1), layers.LSTM(2, stateful=True)])
    with pytest.raises(InputError, match="stateful=False"):
        Classifier(stateful)


def test_k4_a_folder_named_like_a_pretrained_model_and_composed_preprocessing():
    linear().save("resnet50", zipped=False)
    np.testing.assert_array_equal(Classifier("resnet50").predict(X), Y)
    inner = Classifier(lambda x: x, preprocess=lambda x: x + 1)
    np.testing.assert_allclose(Classifier(inner, preprocess=lambda x: 2 * x).logits(X), 2 * X + 1)


def test_k4_a_pretrained_model_has_names_and_keeps_its_normalisation(shared, tmp_path):
    try:
        model = Classifier("timm/resnet18.a1_in1k")
    except InputError as error:
        pytest.skip(str(error))
    index = json.loads((shared / "imagenet/imagenet_class_index.json").read_text())
    theirs = [index[str(number)][1].replace("_", " ") for number in range(1000)]
    assert np.mean(np.array(model.classes) == theirs) > 0.99
    photos = tfadv.data.load(shared / "imagenet").take(np.arange(3))
    halved = Classifier(model, preprocess=lambda x: 2 * x).logits(photos.x / np.float32(2))
    np.testing.assert_allclose(halved, model.logits(photos.x), atol=1e-4)

    (tmp_path / "home/models").mkdir(parents=True)
    (tmp_path / "home/models/imagenet_class_index.json").symlink_to(
        shared / "imagenet/imagenet_class_index.json"
    )
    with pytest.MonkeyPatch.context() as patch:
        in_home = functools.partial(keras.utils.get_file, cache_dir=tmp_path / "home")
        patch.setattr(keras.utils, "get_file", in_home)
        for part in (0, 1, None):  # WordNet ids, words and numbers.
            names = [k if part is None else index[str(k)][part] for k in photos.y]
            tfadv.data.write_images(tmp_path / f"{part}", (f"{n}/a" for n in names), photos.x)
            assert sorted(model.load(tmp_path / f"{part}").y) == sorted(photos.y)


def test_k5_grad_cam_of_one_sigmoid():
    x = np.zeros((1, 8, 8, 2), np.float32)
    x[:, :, :4, 0], x[:, :, 4:, 1] = 0.5, 1
    stack = layers.Conv2D(2, 1, activation="relu"), layers.GlobalAveragePooling2D()
    model = sequential(*stack, layers.Dense(1, "sigmoid"), shape=(8, 8, 2))
    model.set_weights([np.eye(2)[None, None], np.zeros(2), np.float32([[1], [-1]]), np.zeros(1)])
    maps = [Classifier(model).grad_cam(x, label)[0, 0, :, 0].tolist() for label in (0, 1)]
    assert maps == [[0] * 4 + [1] * 4, [1] * 4 + [0] * 4]


def test_k6_token_ids_need_bounds():
    model = sequential(layers.Embedding(50, 4), layers.Flatten(), layers.Dense(2), shape=(20,))
    x = np.random.default_rng(0).integers(0, 50, (8, 20))
    with pytest.raises(InputError, match="Token ids need --bounds 0 49"):
        tfadv.evaluate(model, x, attacks="noise", eps=20)
    assert tfadv.evaluate(model, x, attacks="noise", eps=20, bounds=(0, 49))["rows"] == 8


@pytest.mark.parametrize("family", ["resnet_v2", "resnet50", "densenet"])
def test_k7_a_keras_3_h5_with_preprocess_input(family):
    given = keras.Input((4, 4, 3))
    scaled = getattr(keras.applications, family).preprocess_input(given)
    model = keras.Model(given, layers.Dense(2)(layers.Flatten()(layers.Add()([scaled, given]))))
    model.save("m.h5")
    x = 50 * rows(4, (4, 4, 3))
    np.testing.assert_allclose(Classifier("m.h5").logits(x), model(x), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("attack", ["deepfool", "auto", tfadv.RayS(queries=300)])
def test_k8_a_multi_label_head_is_judged_by_its_label_set(attack):
    model = sequential(layers.Dense(3, "sigmoid", use_bias=False), shape=(6,))
    model.set_weights([WEIGHTS])
    sets, nearest = X @ WEIGHTS > 0, np.min(abs(X @ WEIGHTS) / abs(WEIGHTS).sum(axis=0), axis=1)
    for data in (X, (X, sets)):
        run = tfadv.evaluate(model, data, attacks=attack, eps=0.1, out="run", overwrite=True)
        kept = np.all(
            (np.load("run/" + run["attacks"][0]["examples"])["x"] @ WEIGHTS > 0) == sets, 1
        )
        np.testing.assert_array_equal(run.verdicts[0].robust, kept)
        np.testing.assert_array_equal(kept, nearest > 0.1)
    assert run["attacks"][0]["by_class"]["0"]["rows"] == sets[:, 0].sum()


def test_k8_labels_say_whether_a_head_of_sigmoids_has_one_class():
    model = Classifier(lambda x: tf.sigmoid(x @ WEIGHTS))
    assert tfadv.run(model, X, Y, attack="noise", threat=Threat("linf", 0)).clean_accuracy == 1
    strict = Classifier(model, threshold=0.8)
    np.testing.assert_array_equal(strict.predict(X), np.greater(X @ WEIGHTS, np.log(4)))
    with pytest.raises(InputError, match="ends in a softmax"):
        tfadv.evaluate(linear(), (X, X @ WEIGHTS > 0))


@pytest.mark.parametrize(
    "write",
    [
        lambda: tf.io.write_file("written", "text"),
        lambda: tf.print("text", output_stream="file://written"),
        lambda: tf.raw_ops.Save(filename="written", tensor_names=["a"], data=[tf.ones(1)]),
    ],
)
def test_k9_a_saved_model_that_writes_a_file(tmp_path, write):
    def serve(x):
        write()
        return x @ WEIGHTS

    with pytest.raises(InputError, match="operations that touch files"):
        Classifier(saved(serve, "model")).logits(X)
    assert not (tmp_path / "written").exists()


def test_a_pickle_and_a_missing_runtime_get_one_line(tmp_path, monkeypatch):
    for name in ("m.joblib", "m.onnx"):
        (tmp_path / name).write_text("not read")
    with pytest.raises(InputError, match=r"is a pickle.*file\.py:function"):
        Classifier("m.joblib")
    with pytest.raises(InputError, match="ONNX Runtime cannot open"):
        Classifier("m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r'pip install "\.\[onnx\]"'):
        Classifier("m.onnx")


# No gradient


@pytest.mark.parametrize(("attack", "norm"), [(tfadv.RayS, "linf"), (tfadv.CGBA, "l2")])
def test_labels_alone_find_the_closed_form_within_their_queries(attack, norm):
    asked = []

    def labels(x):
        asked.append(len(x))
        return np.array(list("abc"))[(x @ WEIGHTS).argmax(axis=1)]

    names = np.array(list("abc"))[Y]
    found = tfadv.run(labels, X, names, attack=attack(queries=500), threat=Threat(norm))
    assert found.success.all() and np.all(labels(found.adversarial) != names)
    ratio = found.distance / distances(norm)
    assert ratio.min() > 0.9999 and np.median(ratio) < 1.02
    assert found.queries.tolist() == [500] * 16 and sum(asked) < 16 * 510

    asked.clear()
    within = tfadv.run(labels, X, names, attack=attack(queries=500), threat=Threat(norm, 9))
    assert within.success.all() and sum(asked) < within.queries.sum() + 160 < 1000


@pytest.mark.parametrize(("attack", "norm"), [(tfadv.RayS, "linf"), (tfadv.CGBA, "l2")])
def test_labels_alone_keep_to_pixels_and_a_mask(attack, norm):
    model = sequential(layers.Rescaling(1 / 64, -2), *body(), shape=(32, 3))
    x = np.random.default_rng(0).integers(0, 256, (8, 32, 3), np.uint8)
    threat = Threat(norm, mask=np.arange(32)[:, None] < 24)
    found = tfadv.run(model, x, attack=attack(queries=400), threat=threat)
    assert found.success.all() and np.all(predict(model, np.float32(found.adversarial)) != found.y)
    np.testing.assert_array_equal(found.adversarial[:, 24:], x[:, 24:])
    best = tfadv.run(model, x, attack="fmn", threat=threat)
    assert np.median(found.distance / best.distance) < 2


def as_onnx(path, batch_size="batch"):
    make = onnx.helper
    given = make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch_size, 6])
    scores = make.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [batch_size, 3])
    node, weights = (
        make.make_node("MatMul", ["x", "w"], ["z"]),
        onnx.numpy_helper.from_array(WEIGHTS, "w"),
    )
    graph = make.make_graph([node], "linear", [given], [scores], [weights])
    onnx.save(make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)]), path)
    return path


def as_tflite(model, path, samples=None):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with open(path, "wb") as file:
        file.write(converter.convert())
    return path


def fitted_by_hand():
    model = linear_model.LogisticRegression().fit(X, Y)
    model.coef_, model.intercept_ = np.float64(WEIGHTS.T), np.zeros(3)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: np.asarray(x) @ WEIGHTS,
        lambda: lambda x: tf.argmax(x @ WEIGHTS, axis=1),
        lambda: Classifier(lambda x: x @ WEIGHTS, gradient=lambda x, weights: weights @ WEIGHTS.T),
        lambda: as_onnx("m.onnx"),
        lambda: as_onnx("m.onnx", batch_size=1),
        lambda: as_tflite(linear(), "m.tflite"),
        fitted_by_hand,
    ],
)
def test_auto_finds_the_closed_form_with_what_each_model_allows(make):
    model = make()
    run = tfadv.evaluate(model, (X, Y), attacks=tfadv.Auto(queries=300), eps=0.2)
    np.testing.assert_array_equal(run.verdicts[0].success, distances("linf") < 0.2)
    assert not run["warnings"] and not run["fallbacks"]
    crafted = tfadv.run(linear(), X, Y, threat=Threat("linf", 0.2))
    np.testing.assert_array_equal(tfadv.transfer(crafted, model).prediction, crafted.prediction)


def test_what_a_model_does_not_allow_is_named():
    def labels(x):
        return np.asarray(x @ WEIGHTS).argmax(axis=1)

    with pytest.raises(InputError, match=r"gives only labels\. Use auto, rays or cgba"):
        tfadv.run(labels, X, attack="square", threat=Threat("linf", 0.1))
    few = tfadv.evaluate(labels, (X, Y), attacks=tfadv.Auto(queries=8), eps=0.01)
    assert few["attacks"][0]["status"]["survived"] == 0 and "too few" in few["warnings"][0]

    def frail(x):
        return labels(x) if abs(x).max() < 5 else {}["far"]

    with pytest.raises(InputError, match=r"The model fails on samples of shape \(6,\): 'far'"):
        tfadv.run(frail, X, attack="rays", threat=Threat("linf"))


def test_an_int8_file_with_its_twin_is_judged_by_the_file(command):
    from ai_edge_litert.interpreter import Interpreter

    x = rows(40, (6,))
    twin = linear()
    twin.save("twin.keras")
    interpreter = Interpreter(as_tflite(twin, "m.tflite", 2 * x))
    interpreter.allocate_tensors()
    (given,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()

    def shipped(sample):
        step, zero = given["quantization"]
        interpreter.set_tensor(given["index"], np.int8(np.rint(sample[None] / step + zero)))
        interpreter.invoke()
        return interpreter.get_tensor(scores["index"]).argmax()

    np.savez("d.npz", x=x, y=(y := predict(twin, x)))
    options = "--surrogate", "twin.keras", "--eps", 0.2, "--queries", 200, "--out", "run"
    assert command("evaluate", "m.tflite", "d.npz", *options)[0] == 0
    found = np.load("run/examples/auto-linf-0.2.npz")
    np.testing.assert_array_equal(found["prediction"], list(map(shipped, found["x"])))
    floor = tfadv.run(twin, x, y, attack="auto", threat=Threat("linf", 0.17)).success
    assert floor.any() and np.all(found["success"] >= floor)
    with pytest.raises(InputError, match="no twin"):
        tfadv.evaluate(Classifier("m.tflite", surrogate=lambda x: -x @ WEIGHTS), x)


# Tables by name


def flows(count=120):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.lognormal(5, 1, count),
            "proto": rng.choice(["tcp", "udp", "icmp"], count),
            "port": rng.choice([22, 80, 443], count),
            "rate": rng.normal(0, 3, count),
        }
    )
    score = np.log(frame["size"]) - 5 + frame["rate"] / 3 + (frame["proto"] == "udp")
    return frame, np.where(score > 0, "bad", "good")


def with_gaps(frame):
    return frame.assign(
        rate=frame["rate"].mask(frame.index % 7 == 0),
        proto=frame["proto"].mask(frame.index % 9 == 0),
    )


def examples_of(run):
    path = run.folder / run["attacks"][-1]["examples"].replace(".npz", ".csv")
    return pd.read_csv(path, engine="pyarrow")


def transformer():
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    words = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder(drop="first")
    )
    return compose.make_column_transformer(
        (numbers, ["rate"]),
        (words, ["proto"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["port"]),
        remainder=preprocessing.FunctionTransformer(np.log1p),
        sparse_threshold=0,
    )


@pytest.mark.parametrize("kind", ["preprocess", "forest"])
def test_a_scikit_learn_pipeline_takes_a_table_by_name(kind):
    frame, names = flows()
    frame = with_gaps(frame)
    if kind == "forest":
        forest = ensemble.RandomForestClassifier(5, random_state=0)
        model = pipeline.make_pipeline(transformer(), forest).fit(frame, names)
        own, attack = model.predict, tfadv.Auto(queries=100)
    else:
        whole = pipeline.make_pipeline(transformer(), linear_model.LogisticRegression())
        own, attack = whole.fit(frame, names).predict, tfadv.Auto()
        net = sequential(layers.Dense(1, "sigmoid"), shape=(8,))
        net.set_weights([whole[-1].coef_.T, whole[-1].intercept_])
        model = Classifier(net, preprocess=whole[0], classes=["bad", "good"])
    other = frame.assign(label=names, extra=1.0).iloc[:30, ::-1].query("proto != 'icmp'")
    run = tfadv.evaluate(model, other, attacks=attack, eps=0.1, bounds=(-20, None), out="run")
    found, saved = run.verdicts[0], examples_of(run)
    np.testing.assert_array_equal(
        np.array(["bad", "good"])[found.prediction], own(saved[frame.columns])
    )
    assert found.broken.any() and run["unit"] == "model" and not run["warnings"]
    assert saved["port"].tolist() == other["port"].tolist()
    assert run["spreads"]["rate"] == pytest.approx(
        frame["rate"].fillna(frame["rate"].mean()).std(ddof=0)
    )


def test_a_transformer_that_cannot_be_followed_is_refused():
    frame, _ = flows()
    numbers = frame[["size", "rate"]]
    ranks = pipeline.make_pipeline(preprocessing.QuantileTransformer(n_quantiles=9)).fit(numbers)
    with pytest.raises(InputError, match="QuantileTransformer cannot be part of a gradient"):
        Classifier(lambda x: x, preprocess=ranks).logits(numbers)

    class Doubling(preprocessing.StandardScaler):
        def transform(self, x):
            return 2 * super().transform(x)

    with pytest.raises(InputError, match="not the usual one"):
        Classifier(lambda x: x, preprocess=Doubling().fit(numbers)).logits(numbers)


@pytest.mark.parametrize("with_feature_space", [False, True])
def test_named_inputs_take_a_table_by_name(with_feature_space):
    frame, _ = flows()
    keras.utils.set_random_seed(0)
    if with_feature_space:
        kinds = {"proto": "string_categorical", "port": "integer_categorical"}
        space = keras.utils.FeatureSpace({n: kinds.get(n, "float_normalized") for n in frame})
        space.adapt(tf.data.Dataset.from_tensor_slices(dict(frame)).batch(120))
        inputs, cells = space.get_inputs(), space.get_encoded_features()
    else:
        types = {"proto": "string", "port": "int64"}
        inputs = {name: keras.Input((1,), dtype=types.get(name), name=name) for name in frame}
        numbers = frame[["size", "rate"]]
        scale = layers.Normalization(mean=numbers.mean(), variance=numbers.var(ddof=0))
        cells = layers.concatenate(
            [
                scale(layers.concatenate([inputs["size"], inputs["rate"]])),
                layers.StringLookup(vocabulary=["udp", "tcp"], output_mode="one_hot")(
                    inputs["proto"]
                ),
                layers.IntegerLookup(vocabulary=[80, 22], output_mode="one_hot")(inputs["port"]),
            ]
        )
    model = keras.Model(inputs, layers.Dense(3, "softmax")(cells))
    model.save("m.keras")
    run = tfadv.evaluate("m.keras", frame.iloc[:, ::-1], attacks="pgd", eps=0.3, out="run")
    saved = examples_of(run)
    columns = {
        name: tf.constant(saved[name].to_numpy()[:, None], inputs[name].dtype) for name in frame
    }
    np.testing.assert_array_equal(run.verdicts[0].prediction, np.argmax(model(columns), axis=1))
    assert run["attacks"][0]["success_rate"] > 0.1 and saved["port"].equals(frame["port"])
    assert run["spreads"] == pytest.approx({**frame[["size", "rate"]].std(ddof=0), "port": 0}, 1e-5)
    tfadv.export("m.keras", "saved", data=frame)
    np.testing.assert_array_equal(Classifier("saved").predict(frame[5:9]), run.verdicts[0].y[5:9])


def test_slips_that_would_make_a_model_look_robust_are_refused():
    with pytest.raises(InputError, match=r"never below 0.*--threshold"):
        tfadv.evaluate(lambda x: (np.asarray(x) ** 2).mean(axis=1), (X, [1] * 16))
    backwards = Classifier(lambda x: x @ WEIGHTS, gradient=lambda x, weights: -weights @ WEIGHTS.T)
    with pytest.raises(InputError, match="do not change as its gradient says"):
        tfadv.run(backwards, X, Y, threat=Threat("linf", 0.1))
    with pytest.raises(InputError, match="surrogate with gradients"):
        Classifier(linear(), surrogate=as_onnx("m.onnx"))
    sigmoids = Classifier(lambda x: special.expit(np.asarray(x) @ WEIGHTS))
    np.testing.assert_array_equal(sigmoids.predict(X), np.greater(X @ WEIGHTS, 0))


def test_a_pipeline_of_logarithms_with_labels_of_either_sign_and_a_twin():
    frame = pd.DataFrame(np.exp(np.float64(X)), columns=list("abcdef"))
    logarithms = preprocessing.FunctionTransformer(np.log1p)
    whole = pipeline.make_pipeline(logarithms, linear_model.LogisticRegression())
    y = whole.fit(frame, np.where(X[:, 0] > 0, 1, -1)).predict(frame)
    twin = sequential(layers.Dense(1, "sigmoid"), shape=(6,))
    twin.set_weights([whole[-1].coef_.T, whole[-1].intercept_])
    options = {"attack": tfadv.Auto(queries=100), "threat": Threat("linf", 0.2)}
    alone, twinned = (
        tfadv.run(model, frame, y, **options)
        for model in (whole, Classifier(whole, surrogate=twin))
    )
    assert alone.success.any() and alone.success.tolist() == twinned.success.tolist()
    signs = tfadv.run(lambda x: np.where(x[:, 0] > 0, 1, -1), X, np.sign(X[:, 0]), **options)
    assert signs.success.tolist() == (abs(X[:, 0]) < 0.2).tolist()


def test_keras_2s_channels_first_runs_on_any_cpu(tmp_path, monkeypatch):
    """XLA has that layout everywhere, and so gives the expected scores."""
    import tf_keras

    old, first = tf_keras.layers, {"data_format": "channels_first"}
    stack = [
        old.Conv2D(4, (3, 2), activation="relu", input_shape=(3, 9, 8), **first),
        old.MaxPooling2D((2, 1), **first),
        old.SeparableConv2D(5, 2, bias_initializer="random_normal", **first),
        old.AveragePooling2D((1, 2), **first),
        old.Flatten(),
        old.Dense(3),
    ]
    (model := tf_keras.Sequential(stack)).save(tmp_path / "old.keras")
    monkeypatch.setattr("tfadv.classifier.files.channels_first.has_kernels", lambda: False)
    x = rows(4, (3, 9, 8))
    expected = tf.function(model, jit_compile=True, autograph=False)(x)
    found = tfadv.Classifier(tmp_path / "old.keras").logits(x)
    np.testing.assert_allclose(found, expected, atol=1e-5)
