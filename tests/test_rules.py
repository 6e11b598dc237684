"""A table's rules: reading them, and every attack keeping to them."""

import functools
import pickle

import keras
import numpy as np
import pytest
from helpers import sequential
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import tfadv
from tfadv import InputError, Rules, Threat
from tfadv.encoding import ArrayEncoding
from tfadv.threat.constraints import Constraints
from tfadv.threat.region import Region

pytestmark = pytest.mark.usefixtures("graph_mode")

NAMES = ["port", "min size", "mean size", "max size", "sent", "got", "total", "tcp", "udp", "9"]
TEXT = """
frozen = ["port"]
integer = ["sent", "got", "min size"]
increase_only = ["sent"]
one_hot = [["tcp", "udp"]]
relations = ["min size <= mean size <= max size", "total == sent + got", "`9` * 2 <= sent + 4"]

[ranges]
"max size" = [0, 12]
got = [0, inf]
"""


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "rules.toml").write_text(TEXT)
    return Rules.load(path).over(NAMES)


def table(count=48):
    rng = np.random.default_rng(0)
    port, sent, got = rng.integers(0, 9, (3, count))
    low, mean, high = np.sort(rng.uniform(0, 12, (3, count)), axis=0)
    tcp, nine = rng.integers(0, 2, count), rng.uniform(0, 2, count)
    return np.c_[port, np.floor(low), mean, high, sent, got, sent + got, tcp, 1 - tcp, nine]


def possible(examples, rows):
    """The rules of TEXT, written out again."""
    port, low, mean, high, sent, got, total, tcp, udp, nine = np.float64(examples).T
    return (
        (port == rows[:, 0])
        & np.all([column % 1 == 0 for column in (sent, got, low)], axis=0)
        & (sent >= rows[:, 4])
        & (tcp + udp == 1)
        & (tcp * udp == 0)
        & (low <= mean)
        & (mean <= high)
        & (total == sent + got)
        & (2 * nine <= sent + 4)
        & (high >= 0)
        & (high <= 12)
        & (got >= 0)
    )


@functools.cache
def model():
    keras.utils.set_random_seed(0)
    stack = (
        layers.Normalization(mean=table().mean(0), variance=table().var(0)),
        layers.Reshape((10, 1)),
    )
    convolution = layers.Conv1D(8, 3, activation="tanh"), layers.Flatten(), layers.Dense(3)
    return tfadv.Classifier(sequential(*stack, *convolution, shape=(10,)))


@pytest.mark.parametrize("name", ["noise", "pgd", "bsr", "deepfool", "sigmazero", "capgd", "auto"])
def test_every_example_is_feasible(rules, name):
    attack, x = tfadv.attacks.with_any_of(name, copies=2, queries=100, steps=30), table()
    norm = attack.norms[0]
    eps = {"linf": 2.5, "l2": 6, "l0": 4}[norm]
    result = tfadv.run(model(), x, attack=attack, threat=Threat(norm, eps, rules=rules))
    assert possible(result.adversarial, x).all() and result.distance.max() <= eps
    np.testing.assert_array_equal(result.success, model().predict(result.adversarial) != result.y)
    assert result.success_rate > (0.8 if name in ("auto", "capgd") else 0.05)


def test_a_threat_with_rules_can_go_to_a_worker(rules):
    assert rules.book and pickle.loads(pickle.dumps(Threat("l2", rules=rules))).rules == rules


def test_without_rules_the_successes_are_impossible(rules):
    x = table()
    result = tfadv.run(model(), x, threat=Threat("linf", 2.5))
    assert not possible(result.adversarial, x)[result.success].any()
    np.testing.assert_array_equal(rules.book.valid(result.adversarial, x), ~result.success)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["linf", "l2", "l0"]),
    st.floats(1, 8),
    st.sampled_from(["float32", "float64"]),
)
def test_a_projected_and_repaired_point_is_possible_and_within_budget(
    rules, seed, norm, eps, dtype
):
    x = table(8).astype(dtype)
    encoding = ArrayEncoding(x.dtype)
    rows = Constraints(x, Threat(norm, rules=rules), eps, encoding)
    limits = keras.tree.map_structure(
        lambda a: a if a is None else keras.ops.convert_to_tensor(a, a.dtype.name), rows.arrays
    )
    region = Region(norm, limits, encoding, rules.book)
    wild = np.random.default_rng(seed).normal(0, 5, x.shape).astype(np.float32)
    delta = region.repair(region.project(keras.ops.convert_to_tensor(wild))).numpy()
    examples = rows.examples(np.arange(8), delta)
    assert possible(examples, x).all()
    assert rows.distance(np.arange(8), np.float64(examples)).max() <= eps * (1 + 1e-6)


def test_rows_that_already_break_a_rule_are_counted_and_keep_its_cells(rules):
    x = table()
    x[:3, 2] = 13
    with pytest.warns(UserWarning, match=r"already break a rule: 3\..*mean size <= max size \(3\)"):
        result = tfadv.run(model(), x, threat=Threat("linf", 2.5, rules=rules))
    np.testing.assert_array_equal(result.adversarial[:3, 2:4], x[:3, 2:4])
    assert possible(result.adversarial, x)[3:].all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('frozen = ["prot"]', "'prot' in frozen"),
        (
            'relations = ["min size <= avg size"]',
            "'avg size' in the relation 'min size <= avg size'",
        ),
        ("[ranges]\nlost = [0, 1]", "'lost' in ranges"),
        ('frozen = ["got"]\nincrease_only = ["got"]', "'got' is frozen and it is increase-only"),
        ("[ranges]\ngot = [2, 1]", r"contradict each other: 'got in \[2, 1\]'"),
        ('integer = ["got"]\n[ranges]\ngot = [0.2, 0.8]', "'got' is whole"),
        ('relations = ["got >= 5", "got <= 3"]', "'got >= 5' and 'got <= 3'"),
        ('relations = ["5 <= got <= sent", "sent <= total", "total <= 3"]', "'total <= 3'"),
        ('relations = ["got <= sent", "sent <= got"]', "form a circle"),
        ('relations = ["total == got", "total == sent + 1"]', "defines the same column"),
        ('one_hot = [["tcp", "udp"], ["udp", "got"]]', "'udp' is in one_hot twice"),
        ('one_hot = [["tcp", "udp"]]\n[ranges]\ntcp = [2, 3]', "tcp is one-hot"),
        ('relations = ["got < sent"]', "compared by <=, >= or =="),
        ('relations = ["got <= 0,5"]', "decimal point"),
        ('relations = ["got <= sent ** 2"]', "Cannot read the relation"),
        ('relations = ["got.__class__ <= 1"]', "not among the columns"),
        ('[ranges]\ngot = [0, 1]\nfrozen = ["port"]', r"put \[ranges\] after"),
        ("[ranges]\ngot = [0,5, 1,5]", "lowest, highest"),
        ('freeze = ["port"]', "'freeze'"),
        ('one_hot = ["tcp", "udp"]', "list of lists"),
        ("frozen = [port]", "line 1"),
        ("# nothing", "holds no rules"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        _ = Rules.load(tmp_path / "r.toml").over(NAMES).book


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("<=", "≤").replace("==", "=").encode(),
        TEXT.replace("increase_only", "Increase-Only").replace("sent", "SENT").encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, rules, saved):
    (tmp_path / "r.toml").write_bytes(saved)
    book, x = Rules.load(tmp_path / "r.toml").over(NAMES).book, table()
    moved = x + np.random.default_rng(0).integers(-1, 2, (20, *x.shape)) * (np.arange(10) % 4 == 1)
    for examples in moved:
        np.testing.assert_array_equal(book.valid(examples, x), possible(examples, x))


@given(st.text("got sent`<=>+-*/().,019e_[]'\n", max_size=30))
def test_any_relation_is_read_or_refused(text):
    try:
        book = Rules(relations=[text], columns=NAMES).book
    except InputError as error:
        assert "the rules" in str(error)
    else:
        assert book.valid(table(), table()).all()


@pytest.mark.parametrize(
    ("name", "file", "most"),
    [("iscx-tor", "iscx-tor-10s.csv", 0.05), ("iscx-vpn", "iscx-vpn-15s.arff", 0.2)],
)
def test_the_shipped_rules_describe_the_real_flows(shared, name, file, most):
    data = tfadv.data.load(shared / "flows" / file)
    broken = Rules.load(name).over(data.column_names).book.breaches(data.x)
    assert 0 < np.any(list(broken.values()), axis=0).mean() < most


def test_the_moore_rules_name_moores_columns(shared):
    lines = (shared / "moore/columns.csv").read_text().splitlines()[1:]
    book = Rules.load("moore").over([line.split(",")[1] for line in lines]).book
    assert np.flatnonzero(book.frozen).tolist() == [0, 1]
    assert not book.breaches(np.full((1, 248), 7.0))
    assert list(book.breaches(np.where(np.arange(248) == 5, 8.0, 7.0)[None])) == [
        "`13` <= `16` <= `18`"
    ]
