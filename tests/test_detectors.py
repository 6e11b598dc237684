"""Evasion, amounts, categories and thresholds, against closed forms and brute force."""

import itertools
import json

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tfadv
from tfadv import InputError, Rules, TableEncoding, Threat

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")

SERVICES = ["dns", "ftp", "http", "ssh"]
FLAGS = ["FIN", "RST", "SYN"]
EVADE = {"goal": "evade", "benign": "benign"}


def flows(count=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "bytes": rng.integers(0, 400, count).astype(float),
            "rate": rng.normal(2, 2, count),
            "hops": rng.normal(size=count),
            "service": rng.choice(SERVICES, count),
            "flag": rng.choice(FLAGS, count),
        }
    )
    return table.assign(label=np.where(score(table) + rng.normal(size=count) > 0, "bad", "benign"))


BY_SERVICE = dict(zip(SERVICES, [0.5, -1.0, 0.0, 1.5], strict=True))
BY_FLAG = dict(zip(FLAGS, [0.0, 0.7, -0.4], strict=True))


def score(table):
    categories = table.service.map(BY_SERVICE) + table.flag.map(BY_FLAG)
    return (0.0101 * table.bytes - 0.8 * table.rate + 2 * table.hops + categories).to_numpy()


def linear(head="sigmoid"):
    """`score`, as the log-odds of the class bad."""
    weights = np.array([0.0101, -0.8, 2, *BY_SERVICE.values(), *BY_FLAG.values()])[:, None]
    weights = weights if head == "sigmoid" else np.c_[0 * weights, weights]
    model = keras.Sequential([keras.Input((10,)), layers.Dense(weights.shape[1], head)])
    model.set_weights([weights, np.zeros(weights.shape[1])])
    encoding = TableEncoding.fit(flows(), scaling="none")
    return tfadv.Classifier(model, encoding=encoding, classes=["benign", "bad"])


def malicious(table):
    return table[table.label == "bad"]


@pytest.mark.parametrize("attack", ["auto", "pgd"])
def test_amounts_give_the_closed_form(attack):
    table = flows()
    bad = malicious(table)
    rules = Rules(ranges={"bytes": (0, np.inf)}, integer=["bytes"])
    allow = ["bytes=75", "rate=25%", "hops=+3"]
    options = {"rules": rules, "allow": allow, "attacks": attack, "weak_features": False, **EVADE}
    for multiples in ([], [0.5, 2]):
        run = tfadv.evaluate(linear(), table, eps=multiples, **options)
        for times, entry in zip(multiples or [1], run["attacks"], strict=True):
            fall = 0.0101 * np.minimum(int(75 * times), bad.bytes) + 0.2 * times * abs(bad.rate)
            assert entry["robust_accuracy"] == np.mean(score(bad) > fall)
            assert entry["certified_accuracy"] in (None, entry["robust_accuracy"])
            assert (entry["certified_accuracy"] is None) == (attack == "pgd")
    assert run["rows"] == len(bad) and run["clean_accuracy"] == np.mean(score(bad) > 0)
    assert run["false_positives"]["rate"] == np.mean(score(table[table.label != "bad"]) > 0)


def test_an_integer_reaches_its_amount_under_a_logarithmic_scaling():
    table = flows()[["bytes"]]
    model = tfadv.Classifier(lambda x: (x - 9) * [0, 1], encoding=TableEncoding.fit(table))
    threat = Threat("linf", rules=Rules(allow={"bytes": 60}, integer=["bytes"]))
    result = tfadv.run(model, table, threat=threat, attack="fgsm")
    np.testing.assert_array_equal(result.adversarial - result.original, 60)


def test_amounts_are_in_own_units_under_a_logarithmic_scaling():
    table = flows()[["bytes", "label"]]
    encoding = TableEncoding.fit(table)
    for sign in (1, -1):
        model = tfadv.Classifier(lambda x, sign=sign: (x + 9 * sign) * [0, sign], encoding=encoding)
        threat = Threat("linf", rules=Rules(allow={"bytes": 30}))
        result = tfadv.run(model, table[["bytes"]], threat=threat, attack="bim")
        np.testing.assert_allclose(result.adversarial - result.original, -30 * sign, rtol=1e-5)
        assert abs(result.adversarial - result.original).max() <= 30 + 1e-9


@pytest.mark.parametrize("numbers", [[], ["rate=0.5"]])
def test_categories_give_brute_force_and_its_proof(numbers):
    table = flows()
    bad = malicious(table)
    run = tfadv.evaluate(linear(), table, allow=["service", "flag", *numbers], **EVADE)

    def detected(services, flags, change):
        each = itertools.product(services, flags)
        versions = (bad.assign(service=s, flag=f, rate=bad.rate + change) for s, f in each)
        return np.mean(np.min(list(map(score, versions)), axis=0) > 0)

    (entry,) = run["attacks"]
    assert entry["robust_accuracy"] == detected(SERVICES, FLAGS, 0.5 * len(numbers))
    assert entry["certified_accuracy"] == entry["robust_accuracy"] < run["clean_accuracy"]
    weak = run["weak_features"]
    alone = {each["columns"][0]: each["robust_accuracy"] for each in weak["alone"]}
    assert next(iter(alone)) == "service" and alone["service"] == detected(SERVICES, [bad.flag], 0)
    assert alone["flag"] == detected([bad.service], FLAGS, 0)
    assert weak["together"][-1]["robust_accuracy"] == entry["robust_accuracy"]


def test_nothing_is_proved_that_a_grid_breaks_on_a_network_of_several_alarms():
    table = flows(150)
    table["label"] = np.where(
        table.label == "bad", np.where(table.index % 3 > 0, "a", "b"), "benign"
    )
    data = tfadv.data.load(table)
    encoding = TableEncoding.fit(data, scaling="standard")
    keras.utils.set_random_seed(0)
    network = keras.Sequential([layers.Dense(12, "relu"), layers.Dense(3, "softmax")])
    network.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    network.fit(encoding.inputs(data.x), data.y, 150, epochs=30, verbose=0)
    model = tfadv.Classifier(network, encoding=encoding, classes=data.classes)
    options = {"allow": ["service", "hops=0.3"], "prove": 5, "weak_features": False, **EVADE}
    (found,) = tfadv.evaluate(model, data, **options).verdicts

    rows = data.x[data.y != 2]
    evades = np.zeros(len(rows), bool)
    for service, change in itertools.product(range(4), np.linspace(-0.3, 0.3, 25)):
        changed = np.c_[rows[:, :2], rows[:, 2] + change, [service] * len(rows), rows[:, 4]]
        evades |= np.argmax(network(encoding.inputs(changed)), axis=1) == 2
    assert 5 < evades.sum() < len(rows) - 5 and np.all(found.success[evades])
    assert np.mean(found.proved[~found.success]) > 0.9 and not np.any(found.proved & found.success)
    assert np.any(found.robust & (found.clean_prediction != found.y))  # Another alarm is no miss.


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_columns_change_together_for_scikit_learn(drop_first, tmp_path):
    table = flows()
    cells = pd.get_dummies(table.drop(columns="label"), drop_first=drop_first, dtype=float)
    model = LogisticRegression(max_iter=500).fit(cells, table.label)
    cells = cells.assign(label=table.label)
    run = tfadv.evaluate(model, cells, allow="service", out=tmp_path / "run", **EVADE)
    bad = malicious(cells).drop(columns="label")
    own = [name for name in bad if name.startswith("service_")]
    versions = (bad.assign(**{n: float(n == f"service_{s}") for n in own}) for s in SERVICES)
    detected = np.all([model.predict(each) == "bad" for each in versions], axis=0)
    (entry,) = run["attacks"]
    assert entry["robust_accuracy"] == entry["certified_accuracy"] == detected.mean()
    saved = pd.read_csv(tmp_path / "run" / entry["examples"].replace(".npz", ".csv"))
    np.testing.assert_array_equal(model.predict(saved[list(bad)]) == "bad", detected)
    np.testing.assert_allclose(saved[list(bad)].drop(columns=own), bad.drop(columns=own))


def summed(count=20):
    sent = np.linspace(10, 12, count)
    table = pd.DataFrame({"sent": sent, "got": 50 - sent, "total": 50.0, "label": "bad"})
    return tfadv.Classifier(
        lambda x: (20 - x[:, :1]) * [0.0, 1.0], classes=["benign", "bad"]
    ), table


@pytest.mark.parametrize(
    ("relation", "allow"),
    [
        ("total == sent + got", ["sent=+1000", "total=+11"]),
        ("total == sent + got", ["sent=+1000", "got=-11"]),
        ("total == sent + got * got / got", ["sent=+1000", "total=+11"]),
    ],
)
def test_an_equation_between_unequal_amounts_leaves_the_smaller(relation, allow):
    options = {
        "rules": Rules(relations=[relation]),
        "allow": allow,
        "weak_features": False,
        **EVADE,
    }
    assert tfadv.evaluate(*summed(), **options)["attacks"][0]["robust_accuracy"] == 0


def test_a_row_whose_allowed_cell_breaks_a_rule_is_untested():
    rules = Rules(ranges={"sent": (100, np.inf)}, allow=["sent=+100"])
    run = tfadv.evaluate(
        *summed(), rules=rules, min_robust_accuracy=0.5, weak_features=False, **EVADE
    )
    assert run["attacks"][0]["status"]["untested"] == 20 and not run["gate"]["passed"]


@pytest.mark.parametrize("allow", [None, ["a"]], ids=["number", "category"])
def test_a_row_that_a_broken_rule_holds_in_part_is_untested(allow):
    """Only `a` matters, and `c` stays free. In the first row, a rule freezes `a`."""
    a = tfadv.data.Column("a", ("0", "1", "2") if allow else None)
    columns = a, tfadv.data.Column("b"), tfadv.data.Column("c")
    x = np.float64([[2, 1.5, 0], [2, 5, 0]])
    data = tfadv.data.Dataset(x=x, y=np.ones(2, int), columns=columns)
    rules = Rules(relations=["a <= b"], allow=allow)
    options = {"eps": 1, "scale": 1, "rules": rules, "weak_features": False}
    run = tfadv.evaluate(lambda x: (x[:, :1] - 1.75) * [0.0, 1.0], data, **options)
    assert run.verdicts[0].status.tolist() == ["untested", "broken"]


def test_an_absent_cell_leaves_the_rest_of_a_rule_that_holds_free():
    table = pd.DataFrame({"mean": [0.0, 0.0, 1.0], "most": -1.0, "duration": [2.0, 5.0, 5.0]})
    rules = Rules(relations=["0 <= mean <= most <= duration"], absent=-1)
    options = {"eps": 1, "scale": 1, "rules": rules}
    run = tfadv.evaluate(lambda x: (x[:, 2:] - 1.75) * [0.0, 1.0], table.assign(label=1), **options)
    assert run.verdicts[0].status.tolist() == ["broken", "proved", "untested"]


def test_a_forest_of_numbered_categories_gives_brute_force():
    table = (
        flows()
        .drop(columns="flag")
        .replace({"service": dict(zip(SERVICES, [53, 21, 80, 22], strict=True))})
    )
    x = table.drop(columns="label").astype(float)
    steps = make_column_transformer((OneHotEncoder(), ["service"]), remainder="passthrough")
    model = make_pipeline(steps, RandomForestClassifier(3, random_state=0)).fit(x, table.label)
    bad = x[table.label == "bad"][:10]
    options = {
        "allow": ["service", "bytes=40"],
        "integer": "bytes",
        "weak_features": False,
        **EVADE,
    }
    (found,) = tfadv.evaluate(model, bad.assign(label="bad"), **options).verdicts
    each = itertools.product([53, 21, 80, 22], range(-40, 41))
    versions = pd.concat([bad.assign(service=s, bytes=bad.bytes + k) for s, k in each])
    evades = np.any(model.predict(versions).reshape(-1, 10) == "benign", axis=0)
    assert found.success.tolist() == evades.tolist() and 0 < evades.sum() < 10
    assert not found.masked.any()


def test_a_category_that_only_the_model_knows_may_be_chosen():
    table = flows().query("service != 'ftp'")
    run = tfadv.evaluate(linear(), table, allow="service", **EVADE)
    expected = np.mean(score(malicious(table).assign(service="ftp")) > 0)
    assert run["attacks"][0]["robust_accuracy"] == expected


@pytest.mark.parametrize("head", ["sigmoid", "softmax", None])
def test_the_threshold_gives_the_false_positive_rate(head):
    table = flows(600)
    options = {"false_positive_rate": 0.02, "allow": "rate=1", "weak_features": False, **EVADE}
    run = tfadv.evaluate(linear(head), table, **options)
    benign = np.sort(score(table[table.label != "bad"]))[::-1]
    flagged = int(0.02 * len(benign))
    threshold = run["settings"]["threshold"]
    level = threshold if head is None else np.log(threshold / (1 - threshold))
    assert benign[flagged] < level < benign[flagged - 1]
    assert run["false_positives"]["rate"] == flagged / len(benign)
    assert run["attacks"][0]["robust_accuracy"] == np.mean(score(malicious(table)) - 0.8 > level)


def test_the_threshold_of_an_output_that_means_benign():
    table = flows(600).replace({"label": {"bad": "benign", "benign": "bad"}})
    model = tfadv.Classifier(linear(), classes=["bad", "benign"])
    run = tfadv.evaluate(model, table, false_positive_rate=0.01, attacks="noise", eps=0.1, **EVADE)
    assert 0.005 < run["false_positives"]["rate"] <= 0.01 and run["settings"]["threshold"] < 0.5


def test_a_gate_takes_the_detection_rate_at_the_amounts(command, in_a_folder):
    model = linear()
    tfadv.models.save(model.model, "m.keras", classes=model.classes, encoding=model.encoding)
    flows().to_csv("flows.csv", index=False)
    with open("rules.toml", "w") as file:
        file.write('[allow]\nservice = true\nrate = "10%"\n')
    flags = "--goal evade --benign benign --rules rules.toml --min-robust-accuracy 0.95 --out run"
    code, out, _ = command("evaluate", "m.keras", "flows.csv", *flags.split())
    assert code == 3 and "FAILED: robust detection rate" in out and "Weak features" in out
    with open("run/results.json") as file:
        assert json.load(file)["settings"]["allow"] == {
            "service": "any of 4 categories",
            "rate": "±10%",
        }


def test_a_detector_that_flags_everything_gets_a_warning():
    model = tfadv.Classifier(linear(None), threshold=-99, benign=0)
    run = tfadv.evaluate(model, flows(), allow="rate=1", min_robust_accuracy=0.5, **EVADE)
    assert "no better than a guess" in run["warnings"][0] and not run["gate"]["passed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow": "byts=3"}, "'byts' in allow of the options is not among the columns"),
        ({"allow": "bytes=lots"}, "amount of 'bytes' above 0"),
        ({"allow": ["bytes=1", "bytes=2"]}, "'bytes' is allowed twice"),
        ({"allow": "service=2"}, "'service' holds categories, so it takes no amount"),
        ({"allow": "bytes=3", "freeze": "bytes"}, "'bytes' is allowed, but it is also frozen"),
        ({"allow": "bytes=3", "rules": Rules(frozen=["bytes"])}, "by ±3 and it is frozen"),
        ({"allow": "bytes=-3", "rules": Rules(increase_only=["bytes"])}, "it is increase-only"),
        ({"allow": "bytes=0.5", "rules": Rules(integer=["bytes"])}, "it is an integer"),
        ({"allow": "bytes=0.5", "integer": "bytes"}, "'bytes' holds integers"),
        ({"allow": "rate=1", "rules": Rules(relations=["rate == 2 * hops"])}, "no other column"),
        ({"allow": "rate=1", "norm": "l2"}, "needs linf"),
        ({"false_positive_rate": 0.001}, "0.001 needs at least 1,000 benign samples"),
        ({"false_positive_rate": 2}, "false-positive rate as a number from"),
        ({"benign": None}, "need the --benign class"),
        ({"only": "benign"}, "none can evade"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        tfadv.evaluate(linear(), flows(), **EVADE | options)


def test_a_draft_finds_the_rules_that_made_the_table(command, in_a_folder):
    rng = np.random.default_rng(0)
    low, mean, high = np.sort(rng.exponential(50, (3, 500)), axis=0)
    sent, got, lost = rng.integers(0, 10**6, (3, 500))
    table = pd.DataFrame({"Min IAT": low, "mean": mean, 'max "x"': high, "sent": sent, "got": got})
    table = table.assign(lost=lost, total=sent + got + lost, share=rng.random(500), z=mean - 50)
    table["ttl"] = np.minimum(rng.integers(1, 300, 500), 255)
    table = table.join(pd.get_dummies(flows(500)[["service", "flag"]], dtype=int))
    table.to_csv("train.csv", index=False)
    assert command("rules", "train.csv", "--out", "rules.toml")[0] == 0
    assert command("rules", "train.csv", "--out", "rules.toml")[0] == 2
    rules = Rules.load("rules.toml")
    assert rules.integer == ["sent", "got", "lost", "total", "ttl"]
    assert [len(group) for group in rules.one_hot] == [4, 3]
    assert set(rules.relations) == {
        "total == sent + got + lost",
        "`Min IAT` <= mean",
        'mean <= `max "x"`',
        "z <= mean",
    }
    limits = [rules.ranges[name] for name in ("sent", "share", "ttl", "z")]
    assert limits == [[0, np.inf], [0, 1], [0, 255], [-np.inf, np.inf]]
    assert not rules.over(list(table)).book.breaches(table.to_numpy(float))


def test_a_draft_leaves_an_order_that_sizes_explain_as_a_comment():
    rng = np.random.default_rng(0)
    is_open = rng.random(500) < 0.5
    table = pd.DataFrame({"logins": rng.integers(1, 4, 500), "bytes": rng.integers(50, 999, 500)})
    text = Rules.draft(tfadv.data.load(table.mul(is_open, axis=0)))
    assert "relations = []" in text and '#     "logins <= bytes",' in text


@pytest.mark.parametrize(
    ("name", "file", "least"),
    [("nsl-kdd", "KDDTest+.arff", 38), ("cicflowmeter", "iscx-tor-10s.csv", 23)],
)
def test_shipped_and_drafted_rules_hold_on_real_rows(name, file, least, shared, tmp_path):
    data = tfadv.data.load(shared / "flows" / file)
    (tmp_path / "draft.toml").write_text(Rules.draft(data))
    shipped, drafted = (
        Rules.load(r).over(data.column_names) for r in (name, tmp_path / "draft.toml")
    )
    assert len(shipped.ranges) + len(shipped.relations) >= least
    assert not drafted.book.breaches(data.x)
    assert all(rows.mean() < 0.03 for rows in shipped.book.breaches(data.x).values())
