"""Seeded properties of the parsers that tfadv wrote, and of the projections."""

import csv
import io
import pickle
import traceback
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import norms
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tfadv import InputError, Rules, Threat
from tfadv.data import Dataset, load, select
from tfadv.encoding import ArrayEncoding
from tfadv.threat.region import Region, RegionArrays

TABLES = hnp.arrays(
    np.int64, st.tuples(st.integers(3, 6), st.integers(2, 4)), elements=st.integers(-(10**8), 10**8)
)


def npz():
    np.savez(file := io.BytesIO(), x=np.ones((3, 2)), y=[0, 1, 1])
    return file.getvalue()


FILES = {
    "t.csv": b'size,rate,label\n1200,0.5,"a b"\n3,-2.25,b\n40,?,b\n',
    "t.arff": b"@relation r\n@attribute 'n m' real\n@attribute c {a,b}\n@data\n1,a\n{0 2,1 b}\n",
    "images-idx2-ubyte": bytes.fromhex("000008020000000200000003010203040506"),
    "t.npz": npz(),
    "t.pkl": pickle.dumps({("BPSK", 0): np.ones((2, 2, 4), "f4")}, 2),
    "rules.toml": b'frozen = ["a"]\nrelations = ["a <= 2 * b"]\n[ranges]\nb = [0, inf]\n',
    "rows.txt": b"# Rows\n0, 2\n3\n",
}
SLIPS = AssertionError, AttributeError, LookupError, NameError, TypeError
READERS = {
    "rules.toml": lambda path: Rules.load(path).over(["a", "b"]).book.names,
    "rows.txt": lambda path: select(Dataset(x=np.ones((5, 1))), path),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(
    st.floats(0, 1),
    st.integers(0, 9),
    st.binary(max_size=3) | st.text(",;'\"{}%?\n\\ .-9", max_size=3).map(str.encode),
)
def test_a_damaged_file_is_read_or_refused_in_one_line(folder, name, place, lost, added):
    at = int(place * len(content := FILES[name]))
    (folder / name).write_bytes(content[:at] + added + content[at + lost :])
    try:
        assert len(READERS.get(name, load)(folder / name))
    except InputError as error:
        assert "\n" not in str(error) and name in str(error)
        # Only a library's refusal may lie behind it, and never a slip in tfadv's own lines.
        if isinstance(cause := error.__cause__, SLIPS):
            assert "tfadv" not in Path(traceback.extract_tb(cause.__traceback__)[-1].filename).parts


@settings(max_examples=150)
@given(
    TABLES,
    st.sampled_from(",;\t|"),
    st.sampled_from(["{:.2f}", "{:,.2f}", "{:.10e}"]),
    st.booleans(),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "Flows of May\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_csv_in_any_dialect_gives_its_numbers(
    folder, cents, separator, form, comma, quoting, end, title, encoding
):
    def spelled(number):
        return form.format(number).translate(str.maketrans(",.", ".,") if comma else {})

    x, text = cents / 100, io.StringIO()
    header = [*(f"débit {i}" for i in range(x.shape[1])), "label"]
    rows = [[*map(spelled, row), "ab"[i % 2]] for i, row in enumerate(x)]
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end).writerows(
        [header, *rows]
    )
    (folder / "t.csv").write_bytes((title + text.getvalue()).encode(encoding))
    data = load(folder / "t.csv", encoding=encoding.removesuffix("-sig"))
    np.testing.assert_array_equal(data.x, x)
    assert data.column_names == header[:-1] and data.y.tolist() == [i % 2 for i in range(len(x))]


@given(
    TABLES,
    st.sampled_from([",", ", ", "\t", " "]),
    st.booleans(),
    st.sampled_from(["", " % c", ",{2}"]),
)
def test_arff_in_any_layout_gives_its_numbers(folder, x, separator, sparse, tail):
    def line(row):
        pairs = ",".join(f"{i} {value}" for i, value in enumerate(row) if value)
        return f"{{{pairs}}}" if sparse else separator.join(map(str, row))

    header = [f"@Attribute n{i} numeric" for i in range(x.shape[1])]
    lines = ["@relation r", *header, "@data", *(line(row) + tail for row in x)]
    (folder / "t.arff").write_text("\n".join(lines))
    np.testing.assert_array_equal(load(folder / "t.arff").x, x)


@given(st.text("0123456789/.e- ", max_size=8))
def test_a_budget_is_a_finite_number_or_refused(text):
    try:
        assert 0 <= Threat("linf", text).eps < np.inf
    except InputError as error:
        assert str(error).startswith("Expected")


@pytest.mark.parametrize("norm", ["linf", "l2", "l0"])
@given(st.integers(0, 2**32), st.floats(0, 6), st.floats(1e-3, 1e3), st.booleans())
def test_a_projection_is_inside_and_leaves_inner_points_alone(norm, seed, eps, size, boxed):
    rng = np.random.default_rng(seed)
    delta, low, high = np.float32(rng.normal(0, size, (3, 4, 6)))
    low, high = (-abs(low), abs(high)) if boxed else (None, None)
    eps = np.float32(np.floor(eps) if norm == "l0" else eps)
    limits = RegionArrays(tf.zeros((4, 6)), tf.fill([4], eps), low=low, high=high)
    region = Region(norm, limits, ArrayEncoding(delta.dtype))
    found = region.project(tf.constant(delta)).numpy()
    assert np.all(norms(found, norm) <= eps * (1 + 1e-6))
    np.testing.assert_allclose(region.project(tf.constant(found)), found, rtol=1e-6, atol=1e-30)
    if boxed:
        assert np.all((low <= found) & (found <= high))
        return
    nearest = {
        "linf": np.clip(delta, -eps, eps),
        "l2": delta * np.minimum(1, eps / norms(delta, "l2"))[:, None],
        "l0": delta * ((-abs(delta)).argsort().argsort() < eps),
    }
    np.testing.assert_allclose(found, nearest[norm], rtol=1e-5, atol=1e-30)
