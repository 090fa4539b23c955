"""`sw.load` of what `torch.save` writes."""

import os
import pickle
import struct
import zipfile

import numpy as np
import pytest

import stridewise as sw
from support.pytorch_samples import SAMPLES, edited, members_of, zipped

FILES = "checkpoint.pth", "legacy.pth", "protocol-4.pth"
GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("name", FILES)
def test_tensors_keep_their_values_and_share_their_storage(name, device):
    found = sw.load(SAMPLES / name, device=device)
    weight = found["model"]["weight"]
    assert weight.device == device and weight.tolist() == GRID.tolist()
    expected = [GRID.T, GRID[1:, ::2], GRID[2, 3], GRID[[0, 0]], GRID[:0], GRID[0]]
    assert [(x.shape, x.tolist()) for x in found["views"]] == [(x.shape, x.tolist()) for x in expected]
    weight[2, 3] = -1
    assert found["views"][2].item() == found["views"][0][3, 2].item() == -1


@pytest.mark.parametrize("name", FILES)
def test_every_dtype_comes_back(name):
    found = sw.load(SAMPLES / name)
    tensors = found["dtypes"] | found.get("unsigned", {})
    assert len(tensors) == (15 if name == "checkpoint.pth" else 12)
    for dtype, x in tensors.items():
        assert (x.dtype.name, x.tolist()) == (dtype, [0, 1, 1 if dtype == "bool" else 100])


@pytest.mark.parametrize("name", FILES)
def test_plain_data_comes_back(name):
    found = sw.load(SAMPLES / name)
    assert found["plain"] == (7, 2**70, 0.5, "é", None, True, b"\xff", {1, 2}, 1j, {(0, "a"): []})
    assert found["torch"] == ((3, 4), sw.float16, "cuda:1")
    assert found["numpy"][0] == 0.25 and found["numpy"][1].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("root", ["", "renamed/", "a/b/"])
def test_an_archive_may_be_zipped_again(root, tmp_path):
    path = zipped(tmp_path / "model.BIN", members_of("checkpoint.pth"), root, zipfile.ZIP_DEFLATED)
    assert sw.load(path)["model"]["weight"].tolist() == GRID.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [("whole-model.pth", r"'torch.nn.modules.linear.Linear'.*state_dict\(\)"), ("cnn.pt", "sw.load_model")],
)
def test_models_are_pointed_elsewhere(name, message):
    with pytest.raises(ValueError, match=message):
        sw.load(SAMPLES / name)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_zipped", [True, False])
@pytest.mark.parametrize("load", [sw.load, sw.load_model])
def test_a_pickle_runs_nothing(protocol, is_zipped, load, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path, data = tmp_path / "x.pth", pickle.dumps({"weight": MakesAFolder()}, protocol)
    zipped(path, {"data.pkl": data}) if is_zipped else path.write_bytes(data)
    with pytest.raises(ValueError, match=r"mkdir.*would run code"):
        load(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"K\x03K\x04\x86", b"K\x04K\x04\x86", r"shape \[4, 4\].*reaches past its storage of 12"),
        (b"K\x04K\x01\x86", b"K\x05K\x01\x86", r"strides \[5, 1\].*reaches past"),
        (b"K\x04K\x01\x86", b"J\xfc\xff\xff\xffK\x01\x86", "not negative"),
        (b"K\x04K\x01\x86", b"K\x04\x85", "don't pair up"),
        (b"QK\x00", b"QK\x01", "offset 1 reaches past"),
        (b"FloatStorage", b"DoubleStorage", "cut short"),
        (b"FloatStorage", b"QInt8Storage", "quantised"),
    ],
)
def test_a_tensor_must_fit_its_storage(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sw.load(edited(tmp_path, "checkpoint.pth", "data.pkl", old, new))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"B\xff\xff\xff\x7fabc", "cut short"),
        (b"\x96" + struct.pack("<Q", 2**62), "cut short"),
        (b"})" + b"\x85" * 100_000 + b"Ns", "keys"),
        (b"ctorch\nSize\n}b", "damaged, at BUILD"),
        (b"cbuiltins\nset\nJ\xff\xff\xff\x7f\x85R", "made from a int"),
    ],
    ids=["long bytes", "long array", "deep key", "state for a function", "set of a number"],
)
def test_a_pickle_cant_ask_for_much(body, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sw.load(zipped(tmp_path / "x.pth", {"data.pkl": b"\x80\x02" + body + b"."}))


def test_a_far_place_in_the_memo_costs_nothing(tmp_path):
    assert sw.load(zipped(tmp_path / "x.pth", {"data.pkl": b"\x80\x02K\x07r\xff\xff\xff\xff."})) == 7


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path):
    path = zipped(tmp_path / "x.pth", {"data.pkl": b"N" * 2**24}, method=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="past the limit"):
        sw.load(path)


def test_a_changed_byte_in_a_storage_is_noticed(tmp_path):
    data = (SAMPLES / "checkpoint.pth").read_bytes()
    (path := tmp_path / "x.pth").write_bytes(data.replace(GRID.tobytes(), (-GRID).tobytes()))
    with pytest.raises(ValueError, match=r"damaged.*CRC"):
        sw.load(path)


@pytest.mark.parametrize("name", ["checkpoint.pth", "legacy.pth"])
def test_a_cut_file_is_called_that(name, tmp_path):
    data, path = (SAMPLES / name).read_bytes(), tmp_path / name
    for length in (*range(2, len(data), 97), len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"cut short|damaged"):
            sw.load(path)
