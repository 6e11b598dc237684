"""Files as people really have them are read as they are, or refused by cause."""

import gzip
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfadv
from tfadv import InputError
from tfadv.data import Column, load, write_table

pytestmark = pytest.mark.usefixtures("in_a_folder")

NAN = np.nan


def written(text, name="t.csv", encoding="utf-8"):
    with (gzip.open if name.endswith(".gz") else open)(name, "wb") as file:
        file.write(text.encode(encoding))
    return name


def values(data, name):
    i = data.column_names.index(name)
    return [data.columns[i].values[int(code)] for code in data.x[:, i]]


@pytest.mark.parametrize("name", ["Src IP", "saddr"])
@pytest.mark.parametrize("first", ["10.0.0.1", "172.116.100.200"])
def test_f1_an_address_is_an_identifier(name, first):
    data = load(written(f"{name},rate,Label\n{first},1.5,Benign\n192.168.100.200,2.25,Bot\n"))
    assert data.x.tolist() == [[1.5], [2.25]]
    assert data.aside[name].tolist() == [first, "192.168.100.200"]


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("later", ['a 5" disk', "fine"])
def test_f2_a_stray_quote_swallows_no_row(separator, later):
    notes = ["fine"] * 80 + ['"open'] + ["fine"] * 99 + [later] + ["fine"] * 19
    lines = ["n,note,label", *(f"{i}.5,{note},{i % 2}" for i, note in enumerate(notes))]
    assert values(load(written("\n".join(lines).replace(",", separator))), "note") == notes


def test_f2_quotes_that_enclose_a_cell_still_do():
    data = load(written('n\tnote\tlabel\n1\t"a\tb"\tx\n2\t"two\nlines"\ty\n3\t"5"" disk"\tx\n'))
    assert values(data, "note") == ["a\tb", "two\nlines", '5" disk']
    with pytest.raises(InputError, match='line 3: a " opens a cell and is not closed'):
        load(written('n,note,label\n1,"a,b",x\n2,"open,y\n3,c,x\n'))


@pytest.mark.parametrize("words", [["'80s", "'90s", "kids'"], ["~5km", "~~old~~", "far"]])
def test_f2_values_stay_as_they_are_written(words):
    lines = (f"{i},{word},{i % 2}\n" for i, word in enumerate(words * 5))
    assert values(load(written("n,kind,label\n" + "".join(lines))), "kind") == words * 5


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("labels", [[0, 1, 0], list("aba")])
@pytest.mark.parametrize("index", [True, False])
def test_f3_the_header_and_index_of_pandas(width, labels, index):
    x = np.arange(3.0 * width).reshape(3, width) + 0.5
    pd.DataFrame(x).assign(label=labels).to_csv("t.csv", index=index)
    data = load("t.csv")
    assert data.x.tolist() == x.tolist() and data.y.tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", ["id", "account"])
@pytest.mark.parametrize("cells", [["007", "012"], ["1234567890123456789", "1234567890123456788"]])
def test_f4_identifiers_come_back_unchanged(name, cells):
    data = load(written(f"{name},n,label\n{cells[0]},1,a\n{cells[1]},2,b\n"))
    write_table("again.csv", data)
    assert pd.read_csv("again.csv", dtype=str)[name].tolist() == cells
    assert data.column_names == ["n"]


def test_f4_spellings_stay_distinct():
    data = load(written("a,a,a.1,unit,code,label\n1,2,3,MB,1_0,x\n4,5,6,Mb,10_,y\n"))
    assert data.column_names == ["a", "a.2", "a.1", "unit", "code"]
    assert values(data, "unit") == ["MB", "Mb"] and values(data, "code") == ["1_0", "10_"]


def test_f4_categories_that_look_like_numbers_for_a_whole_block(monkeypatch):
    monkeypatch.setattr("tfadv.data.tables.csv_file._BLOCK_BYTES", 1)
    cells = ["1.50"] * 2000 + ["high"] * 2000
    data = load(written("grade,label\n" + "".join(f"{cell},0\n" for cell in cells)))
    assert values(data, "grade") == cells


def test_f5_published_flow_files():
    ports = load(written("dsport,label\n53,0\n0x00ff,1\n80,0\n-,1\n"))
    np.testing.assert_array_equal(ports.x[:, 0], [53, 255, 80, NAN])
    kdd = load(written("0,tcp,normal,21\n1,udp,neptune,20\n", "Test+.txt"), label="3", drop="4")
    assert kdd.column_names == ["1", "2"] and kdd.classes == ("neptune", "normal")

    rows = [f"{i},1.5,Bot\n" for i in range(100)]
    shuffled = load(written("".join([*rows[:90], "Dst Port,Duration,Label\n", *rows[90:]])))
    assert shuffled.column_names == ["Dst Port", "Duration"]
    assert shuffled.x[:, 0].tolist() == list(range(100))

    first = written("Dst Port,Duration,Label\n80,1.5,Benign\n", "1.csv")
    more = "Flow ID,Src IP,Src Port,Dst Port,Duration,Extra,Label\nf,10.0.0.1,5,22,9,1,Bot\n"
    with pytest.raises(InputError, match=r"1\.csv lacks the columns 'Extra'.*--drop"):
        load([first, written(more, "2.csv")])
    days = load([first, "2.csv"], drop=["extra"])
    assert days.x.tolist() == [[80, 1.5], [22, 9]] and days.aside["Src Port"].tolist() == ["", "5"]


@pytest.mark.parametrize(("label", "other"), [("label", "attack_cat"), ("attack_cat", "label")])
def test_f5_a_second_label_is_called_out(label, other):
    path = written("dur,attack_cat,label\n0.5,Normal,0\n0.25,DoS,1\n1.5,Generic,1\n2,DoS,1\n")
    assert f"give the class away: {other!r}" in load(path, label=label).notes[0]
    assert load(path, label=label, drop=other).notes == ()
    with pytest.raises(InputError, match="'atack' in --drop is not among the columns"):
        load(path, drop="atack")


def test_rows_that_differ_only_in_empty_cells_keep_their_place():
    data = load(written('a,b,label\n1,2,x\n3,4,y,,\n  \n,,\n5, "6",x\n7,8,y\n\x1a'))
    assert data.x.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]] and data.y.tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="line 6: the column 'b' holds numbers"):
        load(written("title\n\na,b,label\n1,2,x\n\n3,oops,y,,\n5,6,x\n7,8,y\n9,1,y\n"))


def test_the_model_settles_what_a_column_is():
    path = written("id,host,label\n1,10.0.0.1,a\n2,10.0.0.2,b\n")
    known = Column("id"), Column("host", ("10.0.0.1", "10.0.0.2"))
    assert load(path, columns=known).columns == known


def test_every_form_of_a_table_is_the_same_table():
    frame = pd.DataFrame(
        {
            "Flow ID": [2**62 + 1, 7, 8],
            "size": [1, 2, 3],
            "rate": [0.5, NAN, np.inf],
            "syn": [True, True, True],
            "proto": ["tcp", None, "udp"],
            "seen": pd.to_datetime(["2020-01-01"] * 3),
            "label": list("aba"),
        },
        index=[5, 9, 2],
    )
    frame.to_parquet("t.parquet")
    frame.drop(columns="seen").to_csv("t.csv.gz")
    frame.drop(columns="seen").to_csv("t.txt", sep="\t", index=False)
    for source in (frame, "t.parquet", "t.csv.gz", "t.txt"):
        data = load(source)
        np.testing.assert_array_equal(data.x, [[1, 0.5, 1, 0], [2, NAN, 1, NAN], [3, NAN, 1, 1]])
        assert data.y.tolist() == [0, 1, 0] and data.aside["Flow ID"][0] == str(2**62 + 1)
    np.savetxt("plain.txt", np.eye(3) - 0.5)
    assert load("plain.txt").x.tolist() == (np.eye(3) - 0.5).tolist()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "n,label\n1,café\n"),
        ("t.arff.gz", "@relation r\n@attribute n real\n@attribute class {café}\n@data\n1,café\n"),
    ],
)
def test_text_that_is_not_utf_8_needs_its_encoding(encoding, name, text):
    with pytest.raises(InputError, match=r"is not UTF-8 text.*--encoding"):
        load(written(text, name, encoding))
    assert load(name, encoding=encoding).classes == ("café",)
    with pytest.raises(InputError, match="Expected an encoding"):
        load(name, encoding="ansi-ish")


def recording(folder, name, value, about=(), capture=(), header=b""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.sigmf-data").write_bytes(header + np.full(256, value, "c8").tobytes())
    meta = {
        "global": {"core:datatype": "cf32_le", "core:version": "1.0.0", **dict(about)},
        "captures": [{"core:sample_start": 0, **dict(capture)}],
        "annotations": [{"core:sample_start": 0, "core:label": name}],
    }
    (folder / f"{name}.sigmf-meta").write_text(json.dumps(meta))
    return folder / f"{name}.sigmf-meta"


@pytest.mark.parametrize("form", ["", ".sigmf", ".sigmf.gz", ".sigmf.zip", "/all.sigmf-collection"])
def test_f6_each_recording_has_its_own_label(tmp_path, form):
    recording(tmp_path / "set/bpsk", "bpsk", 1)
    recording(tmp_path / "set/qpsk", "qpsk", 2j)
    streams = {"collection": {"core:streams": [{"name": "bpsk"}, {"name": "qpsk"}]}}
    (tmp_path / "set/all.sigmf-collection").write_text(json.dumps(streams))
    if kind := {".sigmf": "tar", ".sigmf.gz": "gztar", ".sigmf.zip": "zip"}.get(form):
        shutil.move(shutil.make_archive("packed", kind, "set"), f"set{form}")
    data = load(f"set{form}", frame=128)
    assert [data.classes[label] for label in data.y] == ["bpsk"] * 2 + ["qpsk"] * 2
    assert data.x[:][:, -1].tolist() == [[1, 0]] * 2 + [[0, 2]] * 2


def test_f7_header_bytes_channels_and_a_wrong_type(tmp_path):
    path = recording(tmp_path, "a", 1 + 2j, capture={"core:header_bytes": 16}, header=bytes(16))
    np.testing.assert_array_equal(load(path, frame=128).x[:], np.tile([1, 2], (2, 128, 1)))
    with pytest.raises(InputError, match="has 2 channels"):
        load(recording(tmp_path, "a", 1, {"core:num_channels": 2}), frame=64)
    path = recording(tmp_path, "a", 1)
    for stored in (np.random.default_rng(0).normal(size=256), np.arange(1024, dtype="<i2") % 50):
        stored.tofile(path.with_suffix(".sigmf-data"))
        with pytest.raises(InputError, match="core:datatype is probably wrong"):
            load(path, frame=128)


def test_f8_the_test_arrays_of_keras_and_16_bit_pgm(tmp_path):
    np.savez("d.npz", x_train=np.ones((9, 2)), y_train=np.ones(9), x_test=np.eye(2), y_test=[1, 0])
    assert load("d.npz").x.tolist() == [[1, 0], [0, 1]] and load("d.npz").y.tolist() == [1, 0]
    (tmp_path / "images").mkdir()
    levels = np.arange(0, 256, 4).reshape(8, 8)
    (tmp_path / "images/a.pgm").write_bytes(
        b"P5 8 8 65535 " + (levels * 257).astype(">u2").tobytes()
    )
    np.testing.assert_array_equal(load("images").x[0, ..., 0], levels)


@pytest.mark.usefixtures("graph_mode", "blank_figures")
def test_f8_arff_weights_and_declared_order():
    head = "@relation r\n@attribute a real\n@attribute b real\n@attribute class {1,0}\n@data\n"
    path = written(head + "3,0,1,{6}\n0,0.5,0,{3}\n% A comment\n1,0,0\n", "t.arff")
    assert load(path).classes == ("1", "0") and load(path).y.tolist() == [0, 1, 1]
    run = tfadv.evaluate(lambda x: x, path, attacks="fgsm", eps=1, scale=1, out="run")
    (entry,) = run["attacks"]
    assert (run["clean_accuracy"], entry["robust_accuracy"]) == (0.9, 0.6)
    assert entry["by_class"]["0"]["clean_accuracy"] == 0.75
    for suffix in (".npz", ".arff"):
        assert load(f"run/examples/fgsm-linf-1{suffix}").weights.tolist() == [6, 3, 1]


@pytest.mark.parametrize(("mode", "channels"), [("rgb", 3), ("grayscale", 1), ("rgba", 4)])
def test_u12_images_have_the_pixels_that_keras_gives(tmp_path, mode, channels):
    (tmp_path / "a").mkdir()
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 24, 4), np.uint8))
    image.save("a/1.png")
    if channels < 4:  # Keras reads no JPEG as RGBA.
        image.convert("RGB").save("a/2.jpg")
    theirs = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(24, 24), color_mode=mode, shuffle=False, verbose=False
    )
    ours = load(tmp_path, image_shape=(24, 24, channels))
    np.testing.assert_array_equal(ours.x[:], next(iter(theirs))[0])
