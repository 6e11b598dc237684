"""Arrays, RadioML, SigMF and IDX, on files made to each format's layout."""

import gzip
import json
import os
import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import sigmf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tfadv import InputError
from tfadv.data import generate_radio, load, read_idx, select, write_idx, write_radioml


@pytest.fixture
def radioml(tmp_path):
    """Sorted by class and SNR, with the wrong classes.txt beside it, as the real set is."""
    y, snr = np.repeat(np.arange(24), 30), np.tile(np.repeat([-20, 0, 30], 10), 24)
    with h5py.File(path := tmp_path / "GOLD_XYZ_OSC.0001_1024.hdf5", "w") as file:
        file["X"] = np.arange(720, dtype=np.float32)[:, None, None] * np.ones((1024, 2), np.float32)
        file["Y"], file["Z"] = np.eye(24, dtype=np.int64)[y], snr[:, None]
    (tmp_path / "classes.txt").write_text("classes = ['32PSK', '16APSK']")
    return path


def test_radioml_2018_is_read_lazily_and_sampled_across_classes(radioml):
    data = load(radioml)
    assert not isinstance(data.x, np.ndarray) and data.classes[:4] == (
        "OOK",
        "4ASK",
        "8ASK",
        "BPSK",
    )
    assert data.x[[700, 3, 4, 3]][:, 0, 0].tolist() == [700, 3, 4, 3]
    assert data.x[-1].shape == (1024, 2) and data.x[5:7, 0, 0].tolist() == [5, 6]
    rows = select(data, snr=(0, 30), limit=48)
    assert np.bincount(data.y[rows]).tolist() == [2] * 24 and data.snr[rows].min() == 0
    assert select(data, classes=["bpsk"], snr=(30, 30)).tolist() == list(range(110, 120))


def test_generated_frames_come_back_from_the_2018_layout(tmp_path):
    parts = [generate_radio(30, [0, 10], seed) for seed in (0, 1)]
    write_radioml(tmp_path / "set.h5", parts, generated=True)
    data = load(tmp_path / "set.h5")
    for name in ("x", "y", "snr"):
        np.testing.assert_array_equal(getattr(data, name)[30:], getattr(parts[1], name))
    assert "generated" in data.source


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_radioml_2016(tmp_path, protocol):
    groups = {
        (name, snr): np.full((3, 2, 128), snr, np.float32)
        for name in (b"QPSK", b"8PSK")
        for snr in (18, -2)
    }
    content = pickle.dumps(groups, protocol)
    if protocol == 0:  # As Python 2 and NumPy 1 named it.
        content = content.replace(b"numpy._core", b"numpy.core")
    (tmp_path / "RML2016.10a_dict.pkl").write_bytes(content)
    data = load(tmp_path / "RML2016.10a_dict.pkl")
    assert data.classes == ("8PSK", "QPSK") and data.y.tolist() == [0] * 6 + [1] * 6
    np.testing.assert_array_equal(data.x[:, 0, 0], data.snr)


def test_a_pickle_may_build_arrays_and_nothing_else(tmp_path):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in ({("BPSK", 0): Makes()}, {("BPSK", 0): np.array([[{}]], object)}):
        (tmp_path / "set.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match=r"only \w+ are allowed"):
            load(tmp_path / "set.pkl")
    assert not (tmp_path / "made").exists()


def test_a_pickle_whose_type_is_damaged_does_not_crash_numpy(tmp_path):
    content = pickle.dumps({("BPSK", 0): np.full((2, 2, 4), 7, ">f4")}, 2)
    (tmp_path / "set.pkl").write_bytes(content.replace(b"NNNJ", b"NJ"))
    assert b"NNNJ" in content and np.all(load(tmp_path / "set.pkl").x == 7)


def recording(folder, kind, annotations, count=640):
    samples = np.stack([np.arange(count), -np.arange(count)], axis=1)
    stored = samples.astype("<i2") if kind == "ci16_le" else (samples / 2**15).astype("<f4")
    stored.tofile(folder / "a.sigmf-data")
    keys = "core:sample_start", "core:sample_count", "core:label"
    meta = {
        "global": {"core:datatype": kind, "core:version": "1.0.0"},
        "captures": [{"core:sample_start": 0}],
        "annotations": [dict(zip(keys, each, strict=True)) for each in annotations],
    }
    (folder / "a.sigmf-meta").write_text(json.dumps(meta))
    return folder / "a.sigmf-meta"


@pytest.mark.parametrize("kind", ["cf32_le", "ci16_le"])
def test_sigmf_with_overlapping_annotations(tmp_path, kind):
    data = load(recording(tmp_path, kind, [(0, 640, "tone"), (100, 300, "bpsk")]), frame=128)
    assert [data.classes[label] for label in data.y] == ["tone", "bpsk", "bpsk"]
    np.testing.assert_allclose(data.x[:][:, 0] * 2**15, [[512, -512], [100, -100], [228, -228]])
    assert data.notes[0].endswith(": 4.")


def test_sigmf_without_annotations_and_cut_short(tmp_path):
    data = load(recording(tmp_path, "cf32_le", []), frame=128)
    assert data.y is None and data.x.shape == (5, 128, 2)
    with pytest.raises(InputError, match=r"a\.sigmf-meta is cut short"):
        load(recording(tmp_path, "cf32_le", [(0, 900, "bpsk")]), frame=128)


def test_sigmf_header_bytes_checksums_and_archives(tmp_path):
    path = recording(tmp_path, "cf32_le", [])
    meta, clean = json.loads(path.read_text()), load(path, frame=128).x[:]
    sigmf.fromfile(str(path)).tofile(str(tmp_path / "packed.sigmf.gz"))
    np.testing.assert_array_equal(load(tmp_path / "packed.sigmf.gz", frame=128).x[:], clean)

    captures = [{"core:sample_start": start, "core:header_bytes": 8} for start in (0, 256)]
    path.write_text(json.dumps(meta | {"captures": captures}))
    with pytest.raises(InputError, match="header bytes between its captures"):
        load(path, frame=128)
    path.write_text(json.dumps(meta | {"global": meta["global"] | {"core:sha512": "0" * 128}}))
    with pytest.raises(InputError, match=r"a\.sigmf-meta are damaged"):
        load(path, frame=128)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="open files cannot be counted here")
def test_many_recordings_do_not_all_stay_open(tmp_path):
    path = recording(tmp_path, "cf32_le", [(0, 128, "bpsk")])
    for number in range(150):
        for suffix in (".sigmf-meta", ".sigmf-data"):
            shutil.copy(path.with_suffix(suffix), tmp_path / f"{number}{suffix}")
    before, data = len(os.listdir("/dev/fd")), load(tmp_path, frame=128)
    assert len(data.x[:]) == 151 and len(os.listdir("/dev/fd")) < before + 100


@pytest.mark.parametrize("huge", [{"X": (10**12, 2)}, {"X": (2, 10**12)}, {"Y": (10**12, 24)}])
def test_an_hdf5_header_that_claims_a_huge_array(tmp_path, huge):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name, shape in ({"X": (2, 2)} | huge).items():
            file.create_dataset(name, shape, "f4", chunks=(1, 2))
    with pytest.raises(InputError, match="past the 64 GB"):
        load(tmp_path / "huge.h5")


def test_idx_is_written_to_its_specification(tmp_path):
    write_idx(tmp_path / "a", np.float32([[1, -2]]))
    assert (tmp_path / "a").read_bytes().hex() == "00000d0200000001000000023f800000c0000000"


@given(
    hnp.arrays(st.sampled_from(["u1", "i1", "i2", "i4", "f4", "f8"]), hnp.array_shapes()),
    st.booleans(),
)
def test_idx_round_trip(tmp_path_factory, array, zipped):
    path = tmp_path_factory.mktemp("idx") / ("a.gz" if zipped else "a")
    write_idx(path, array)
    np.testing.assert_array_equal(read_idx(path), array, strict=True)


def test_gzipped_mnist_files(tmp_path):
    images = bytes.fromhex("00000803000000020000001c0000001c") + bytes(range(196)) * 8
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(bytes.fromhex("00000801000000020702"))
    )
    data = load(tmp_path / "t10k-images-idx3-ubyte.gz")
    assert data.x.shape == (2, 28, 28) and data.x[0, 1, 0] == 28 and data.y.tolist() == [7, 2]


def test_an_idx_header_that_claims_terabytes(tmp_path):
    (tmp_path / "a").write_bytes(bytes.fromhex("00000d02ffffffffffffffff00"))
    with pytest.raises(InputError, match="past the 64 GB"):
        read_idx(tmp_path / "a")


def test_cut_or_empty_files_are_named(tmp_path, radioml):
    np.savez(tmp_path / "a.npz", x=np.ones((9, 9)), y=np.ones(9))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({("BPSK", 0): np.ones((9, 2, 128))}))
    (tmp_path / "a.arff").write_text(
        "@relation r\n@attribute a real\n@attribute b real\n@data\n1,2\n"
    )
    for path in (radioml, *tmp_path.glob("a.*")):
        content = path.read_bytes()
        for size in (len(content) // 2, 0):
            path.write_bytes(content[:size])
            with pytest.raises(InputError, match=path.name) as error:
                load(path)
            assert "\n" not in str(error.value)


@pytest.mark.parametrize(("rows", "cause"), [(10**9, "cut short"), (10**13, "past the 64 GB")])
def test_an_npz_header_that_claims_a_huge_array(tmp_path, rows, cause):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 8)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=rf"huge\.npz promises .*{cause}"):
        load(tmp_path / "huge.npz")
