"""ARFF and CSV as people save them, and the encoding that travels with a model."""

import csv
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfadv
from tfadv import InputError, TableEncoding
from tfadv.data import Column, Dataset, load, write_table

NAN = np.nan


@pytest.fixture
def opened(tmp_path):
    def read(content, name="t.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return load(tmp_path / name, encoding=encoding, **options)

    return read


AWKWARD_ARFF = """\ufeff% A comment
@Relation my flows
@ATTRIBUTE\t'bytes sent'\tReal % and another
@attribute count INTEGER [0,9]
@attribute "kind" { 'a b' , '?' , c }
@attribute seen date "yyyy-MM-dd"
@attribute note string
@attribute class {no, yes},,

@Data
1.5,2,'a b',"2020-01-01",'it\\'s',no,,,
,,,,,
? , 3, '?', ?, x, yes % late
2\t4\t?\t?\ty\tno, {0.5}
{1 5, 2 c, 5 yes}
""".replace("\n", "\r\n")


def test_arff_as_weka_reads_it(opened):
    data = opened(AWKWARD_ARFF, "t.arff")
    assert data.columns == (
        Column("bytes sent"),
        Column("count", integer=True),
        Column("kind", ("a b", "?", "c")),
    )
    np.testing.assert_array_equal(data.x, [[1.5, 2, 0], [NAN, 3, 1], [2, 4, NAN], [0, 5, 2]])
    assert data.y.tolist() == [0, 1, 0, 1] and data.aside["note"][0] == "it's"
    assert "'seen', 'note'" in data.notes[0] and data.weights.tolist() == [1, 1, 0.5, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "expected 2 values, found 1"),
        ("1;a", "needs commas between values"),
        ("1,5,a", "decimal points"),
        ("one,a", "holds text"),
        ("1,z%", "'z' is not among"),
    ],
)
def test_a_bad_arff_row_names_its_line(opened, row, message):
    with pytest.raises(InputError, match=rf"t\.arff, line 7: .*{message}"):
        opened(
            f"@relation r\n@attribute n real\n@attribute c {{a,b}}\n@data\n1,a\n\n{row}\n", "t.arff"
        )


@pytest.mark.parametrize(
    ("name", "shape"),
    {
        "arff/anneal.arff": (898, 38),
        "arff/credit.g.arff": (1000, 20),
        "arff/diabetes.arff": (768, 8),
        "arff/labor.arff": (57, 16),
        "arff/vote.arff": (435, 16),
        "flows/iscx-vpn-15s.arff": (18758, 23),
        "flows/iscx-tor-10s.csv": (8044, 23),
        "flows/KDDTest+.arff": (22544, 41),
    }.items(),
)
def test_real_tables_load_and_are_written_back_unchanged(shared, tmp_path, name, shape):
    data = load(shared / name)
    assert data.x.shape == shape and len(data.y) == shape[0]
    write_table(path := tmp_path / f"out{(shared / name).suffix}", data)
    again = load(path)
    np.testing.assert_array_equal(again.x, data.x)
    np.testing.assert_array_equal(again.y, data.y)
    assert (again.columns, again.classes, again.header) == (data.columns, data.classes, data.header)


def test_a_flow_meters_csv(opened, tmp_path):
    header = "Flow ID, Source IP, Bytes/s, Header Length, Flags, Header Length, Label\n"
    text = (
        "1,10.0.0.1,Infinity,20,0,21,BENIGN\n"
        + header
        + "2,10.0.0.2,NaN,32,0,33,Web Attack – XSS\n"
    )
    data = opened(header + text + "3,10.0.0.3,5.5,40,0,41,\n", "a.csv", "cp1252")
    assert [c.name for c in data.columns] == [
        "Bytes/s",
        "Header Length",
        "Flags",
        "Header Length.1",
    ]
    assert data.classes == ("BENIGN", "Web Attack – XSS")
    for told in (
        "header lines skipped in a.csv: 1",
        "no class: 1",
        "missing: 1; infinite: 1",
        "'Flags'",
        "'Source IP'",
    ):
        assert told in " ".join(data.notes)
    assert np.isfinite(TableEncoding.fit(data).inputs(data.x)).all()

    opened(
        "Label,Flow ID,Source IP,Flags,Bytes/s,Header Length,Header Length\nAAA,4,::1,0,7,8,9\n",
        "b.csv",
    )
    both = load([tmp_path / "a.csv", tmp_path / "b.csv"], encoding="cp1252")
    assert [both.classes[label] for label in both.y] == ["BENIGN", "Web Attack – XSS", "AAA"]
    assert both.x[-1].tolist() == [7, 8, 0, 9]


CLEAN = "size,rate,label\n1200,0.5,café\n3,-2.25,b\n40,1000.5,b\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Flows of May,,\n\n" + CLEAN + ",,\n", "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        (CLEAN.replace("1200", '"1,200"').replace("1000.5", '"1,000.5"'), "utf-8"),
        (CLEAN.replace("1000.5,b", " 1000.5 , b "), "utf-8"),
        (",size,rate,Label\n0,1200,0.5,café\n1,3,-2.25,b\n2,40,1000.5,b", "utf-8"),
        (CLEAN.partition("\n")[2], "utf-8"),
    ],
)
def test_other_ways_to_save_a_csv(opened, text, encoding):
    data = opened(text, encoding=encoding)
    assert data.x.tolist() == [[1200, 0.5], [3, -2.25], [40, 1000.5]]
    assert data.classes == ("b", "café") and data.y.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b;label\n1,200;3;x\n4;5;y\n", "decimal comma or a thousands separator"),
        ("a;b;label\n1,5;1.200;x\n4;5;y\n", "both as"),
        (CLEAN + "7,8\n", "line 5: expected 3 cells"),
        (CLEAN + "7,fast,b\n", "line 5: the column 'rate' holds numbers"),
        ("size,rate,label\n1,0.5 s,a\n2,3 s,b\n", "line 2: the column 'rate' holds numbers"),
        ("size,rate,label\n1,(0.5),a\n2,3,b\n", "line 2: the column 'rate' holds numbers"),
        ("size,rate,label\n", "no rows"),
    ],
)
def test_an_ambiguous_or_broken_csv_names_the_cause(opened, text, message):
    with pytest.raises(InputError, match=message):
        opened(text)


TEXT = st.one_of(
    st.text("abB01 '\",;|\t\n%{}\\=?~-+.é", min_size=1, max_size=6),
    st.sampled_from(["007", "1_0", "0x1f", "1,5", "NA", "-", "?", "'-", "'1", "1e3", " 1", "5 kB"]),
)


@settings(max_examples=400)
@given(st.data(), st.sampled_from([".arff", ".csv"]), st.integers(1, 6), st.booleans())
def test_every_table_reads_back_the_same(tmp_path_factory, draws, suffix, count, labelled):
    def several(strategy, size=count, **options):
        return draws.draw(st.lists(strategy, min_size=size, max_size=size, **options))

    names = several(TEXT, 3, unique=True)
    numbers = np.array(several(st.floats(allow_infinity=False) | st.just(NAN), 2 * count))
    words = several(TEXT.filter(lambda word: sum(map(str.isalpha, word)) < 3))
    classes = several(TEXT.map("<{}>".format), unique_by=str.casefold)
    values = tuple(sorted({*words, "word"}))
    cells = np.c_[numbers.reshape(-1, 2), [values.index(word) for word in words]]
    data = Dataset(
        x=np.r_[cells, [[1, 2, values.index("word")]]],
        y=np.arange(count + 1) % count if labelled else None,
        classes=tuple(classes) if labelled else None,
        columns=(Column(names[0]), Column(names[1]), Column(names[2], values)),
        aside={"id": np.array(several(TEXT, count + 1), object)},
    )
    write_table(path := tmp_path_factory.mktemp("table") / f"t{suffix}", data)
    again = load(path, label=None if labelled else "")
    np.testing.assert_array_equal(again.x, data.x)
    assert again.columns == data.columns and again.aside["id"].tolist() == data.aside["id"].tolist()
    assert not labelled or [again.classes[k] for k in again.y] == [classes[k] for k in data.y]


def test_values_in_two_letter_cases_are_one(opened):
    data = opened("proto,Label\nTCP,Benign\ntcp,DoS\ntcp,BENIGN\n")
    assert data.columns == (Column("proto", ("tcp",)),)
    answers = opened("syn,Label\nNO,a\nno,b\n")
    assert answers.spelled_as((Column("syn", ("yes", "no")),)).x.tolist() == [[0], [0]]
    assert data.classes == ("Benign", "DoS") and data.y.tolist() == [0, 1, 0]
    assert "'BENIGN'" in data.notes[0]


def test_a_last_full_stop_makes_no_other_class(opened):
    data = opened("n,label\n1,normal\n2,normal.\n3,smurf.\n4,normal\n")
    assert data.classes == ("normal", "smurf.") and data.y.tolist() == [0, 0, 1, 0]
    assert data.labelled_as(("smurf", "normal")).y.tolist() == [1, 1, 0, 1]


def test_valid_utf_8_is_never_taken_for_another_encoding(opened):
    names = ["船戒酚钧船戒", "Web Attack", "Café scan", "船戒酚钧船戒", "船戒酚钧船戒"]
    lines = (f"{i},2017-07-03 08:55:58,1200,0.5,tcp,{name}\n" for i, name in enumerate(names))
    data = opened("Flow ID,Timestamp,Duration,Bytes/s,Proto,Label\n" + "".join(lines))
    assert [data.classes[label] for label in data.y] == names


@pytest.mark.parametrize("mark", ".,")
def test_a_long_csv_with_gaps_is_read_alike_in_every_block(opened, mark):
    cells = [*["1.5", "", "?", "2.125"] * 1024, *["3.125", "n/a"] * 2048, "1234.25"]
    data = opened("n;m\n" + "".join(f"{cell.replace('.', mark)};1\n" for cell in cells))
    np.testing.assert_array_equal(data.x[:, 0], [float(c) if "." in c else NAN for c in cells])


def test_a_guessed_class_column_is_named(opened):
    assert opened("n,proto\n1,tcp\n2,udp\n").notes == (
        "The class is taken from the last column, 'proto'; see --label.",
    )
    assert opened("n,proto\n1,tcp\n2,udp\n", label="proto").notes == ()


def test_a_formula_stays_text(tmp_path):
    data = Dataset(
        x=np.array([[-1.0], [2]]), y=np.arange(2), classes=("=1+1", "@x"), columns=(Column("+a"),)
    )
    write_table(tmp_path / "t.csv", data)
    assert (tmp_path / "t.csv").read_text().split() == ["'+a,class", "-1,'=1+1", "2,'@x"]
    assert load(tmp_path / "t.csv").classes == data.classes


TABLE = Dataset(
    x=np.array([[1e9, 0, 2, 0], [NAN, 1, 0, 3], [-5, 0, 1, 7e-3]]),
    columns=(
        Column("size"),
        Column("syn", ("Y", "N")),
        Column("proto", ("tcp", "udp", "icmp")),
        Column("gap"),
    ),
)


def test_the_papers_image():
    image = TableEncoding.fit(TABLE, scaling="minmax", image=True).inputs(TABLE.x)
    assert image.shape == (3, 3, 3, 1)
    np.testing.assert_allclose(
        image[:2].reshape(2, 9), [[1, 1, 0, 0, 1, 0, 0, 0, 0], [0.5, 0, 1, 0, 0, 1, 0, 0, 0]]
    )


@pytest.mark.parametrize("scaling", ["log", "minmax", "standard", "none"])
def test_scaling_is_undone(scaling):
    encoding = TableEncoding.fit(TABLE, scaling=scaling)
    back = encoding.samples(encoding.unscale(encoding.encode(TABLE.x)), TABLE.x)
    np.testing.assert_allclose(back, TABLE.x, rtol=1e-7, atol=1e-7)


def test_columns_and_values_are_matched_by_name():
    encoding = TableEncoding.fit(TABLE)
    other = Dataset(
        x=np.array([[0, 0, 9, 1, 1e9], [3, 1, 9, 0, NAN]]),
        columns=(
            Column("gap"),
            Column("proto", ("icmp", "tcp")),
            Column("extra"),
            Column("syn", ("N", "Y")),
            Column("size"),
        ),
    )
    np.testing.assert_allclose(
        encoding.matched(other).inputs(other.x), encoding.inputs(TABLE.x[:2])
    )
    renamed = Dataset(x=np.array([[0.0], [1]]), columns=(Column("Proto", ("TCP", "gre")),))
    assert encoding.unknown_values(renamed) == ["Proto=gre"]
    with pytest.raises(InputError, match="lacks the model's columns 'size'"):
        encoding.matched(dataclasses.replace(other, x=other.x[:, :4], columns=other.columns[:4]))


def test_moores_layout(shared, tmp_path):
    with (shared / "moore/columns.csv").open() as file:
        layout = list(csv.DictReader(file))
    lines = ["@relation entry01"] + [f"@attribute {c['attribute']} {c['type']}" for c in layout]
    lines += ["@attribute 266 {WWW,FTP-CONTROL,INTERACTIVE}", "@data"]
    for label, flag in (("FTP-CONTROL", "Y"), ("INTERACTIVE", "N")):
        cells = [
            flag if "{" in c["type"] else "?" if c["seen_missing"] == "1" and flag == "N" else "7"
            for c in layout
        ]
        lines.append(",".join([*cells, label]))
    (tmp_path / "entry01.arff").write_text("\n".join(lines))
    tfadv.utils.usercode.find("datasets/moore.py:main")(
        tmp_path / "entry01.arff", out=tmp_path / "idx"
    )

    data = load(tmp_path / "idx")
    assert [data.classes[label] for label in data.y] == ["FTP-CONTROL", "INTERACTIVE"]
    np.testing.assert_array_equal(data.x, load(tmp_path / "entry01.arff").x)
    tenths = [dataclasses.replace(data, x=x) for x in (data.x / 10, np.float32(data.x / 10))]
    assert tenths[0].fingerprint() == tenths[1].fingerprint() != data.fingerprint()
    cells = TableEncoding.fit(data, scaling="minmax", image=True).inputs(data.x)
    assert cells.shape == (2, 16, 16, 1) and not cells.reshape(2, -1)[:, 248:].any()
    flags = [i for i, column in enumerate(layout) if "{" in column["type"]]
    assert cells.reshape(2, -1)[:, flags].tolist() == [[1] * 6, [0] * 6]
