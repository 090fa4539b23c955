"""Files that are no model, are damaged, reach outside their folder, or need what we lack."""

import os
import random
import shutil
import sys

import numpy as np
import onnx
import pytest

import stridewise as sw
from stridewise.interop import budget
from stridewise.models import ModelFileError, UnsupportedModelError, limits
from stridewise.models.printing import shapes_for
from support.onnx_models import FILES, loaded, parsed, sample

SIDE = "cnn-dynamo.onnx.data"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"architectures": []}', "JSON"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"some notes", "not an ONNX, TorchScript or torch.export file"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelFileError, match=f"model.onnx: .*{message}"):
        sw.load_model(tmp_path / "model.onnx")


def test_weights_a_folder_and_a_missing_file_are_named(tmp_path):
    sw.save(tmp_path / "weights.safetensors", {"w": sw.zeros(2)})
    with pytest.raises(ModelFileError, match="weights but no graph"):
        sw.load_model(tmp_path / "weights.safetensors")
    with pytest.raises(IsADirectoryError, match="folder"):
        sw.load_model(tmp_path)
    with pytest.raises(FileNotFoundError):
        sw.load_model(tmp_path / "absent.onnx")


def test_a_missing_onnx_package_gets_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        sw.load_model(FILES / "cnn-traced.onnx")


def test_a_cut_file_is_named(tmp_path):
    content = (FILES / "cnn-traced.onnx").read_bytes()
    for length in [*range(1, 40), *range(40, len(content), 97), *range(len(content) - 8, len(content))]:
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="cut short"):
            sw.load_model(tmp_path / "cut.onnx")


def test_all_that_is_unsupported_is_listed_together(tmp_path):
    with pytest.raises(UnsupportedModelError) as caught:
        loaded(
            tmp_path,
            """g (float[2, 2] x, bool c, seq(float[1]) items) => (y) {
                a = Det(x) b = local.Mine(a) d = Cast <to = 8> (b) e = Relu <slope = 1.0> (d)
                f = LpNormalization <p = 3> (e)
                y = If (c) <then_branch = t () => (r) { r = Det(f) },
                    else_branch = u () => (r) { r = Abs(f) }>
            }""",
        )
    assert str(caught.value).split("\n  ")[1:] == [
        "Cast with the dtype string",
        "Det (2 uses)",
        "LpNormalization with p=3",
        "Relu with the attribute slope",
        "an input with the sequence type of 'items'",
        "local.Mine",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "version_converter"), (999, "newer than the installed")])
def test_an_opset_out_of_range_is_refused(tmp_path, opset, message):
    with pytest.raises(UnsupportedModelError, match=message):
        loaded(tmp_path, parsed("g (float[2] x) => (y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("{ y = Neg(z) z = Neg(y) }", "uses 'z' before"),
        ("{ y = Add(x) }", "Add has 1 inputs"),
        ("{ y = Concat(x) }", "lacks the attribute axis"),
        ("{ y = Concat <axis = 0.5> (x) }", "wrong type"),
        ("<float[100000, 100000] w = {1}> { y = Add(x, w) }", "the tensor 'w'"),
        ('{ y = Loop("", "", x) <body = b (i, c, v) => (c, v) {}> }', "never ends"),
        ('{ y = local.F(x) } <domain: "local"> F (x) => (y) { y = local.F(x) }', "nested deeper"),
    ],
)
def test_a_malformed_graph_is_refused_at_load(tmp_path, graph, message):
    with pytest.raises(ModelFileError, match=message):
        loaded(tmp_path, f"g (float[2] x) => (y) {graph}")


def test_functions_that_multiply_hit_the_step_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    calls = [
        f'<domain: "local"> F{i} (x) => (y) {{ t = local.F{i + 1}(x) y = local.F{i + 1}(t) }}'
        for i in range(40)
    ]
    with pytest.raises(ModelFileError, match="limit of 1,000 steps"):
        loaded(tmp_path, "g (float[2] x) => (y) { y = local.F0(x) }" + "".join(calls))


@pytest.fixture
def folder(tmp_path):
    """Holds a model and its side file, and has a copy of the side file beside it."""
    (tmp_path / "inner").mkdir()
    for file in FILES.glob("cnn-dynamo.*"):
        shutil.copy(file, tmp_path / "inner")
    shutil.copy(FILES / SIDE, tmp_path)
    return tmp_path / "inner"


def with_entries(**entries):
    model = onnx.load(FILES / "cnn-dynamo.onnx", load_external_data=False)
    for item in (item for tensor in model.graph.initializer for item in tensor.external_data):
        item.value = str(entries.get(item.key, item.value))
    return model


def test_a_side_file_must_be_in_the_models_folder(folder):
    (folder / "link").symlink_to(folder.parent / SIDE)
    (folder / "up").symlink_to(folder.parent)
    for location in (f"../{SIDE}", folder.parent / SIDE, folder / SIDE, "link", f"up/{SIDE}"):
        with pytest.raises(ModelFileError, match="outside the model's folder"):
            loaded(folder, with_entries(location=location))


def test_the_links_of_hugging_faces_cache_are_followed(folder):
    snapshot = folder.parent / "snapshot"
    snapshot.mkdir()
    for i, file in enumerate(list(folder.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(folder / f"blob{i}"))
    inputs, answers = sample("cnn")
    np.testing.assert_allclose(
        sw.load_model(snapshot / "cnn-dynamo.onnx")(**inputs).numpy(), answers[0], atol=1e-5
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "'absent', which holds weights, is not in"),
        ({"location": "pipe"}, "is not in"),
        ({"location": "a\0b"}, "damaged"),
        ({"offset": 10**30}, "cut short"),
        ({"offset": -1}, "damaged"),
        ({"length": 4}, "damaged"),
    ],
)
def test_a_side_file_is_checked_against_its_tensors(folder, entries, message):
    os.mkfifo(folder / "pipe")
    with pytest.raises(ModelFileError, match=message):
        loaded(folder, with_entries(**entries))


def test_many_tensors_over_one_side_file_hit_the_size_limit(folder, monkeypatch):
    monkeypatch.setattr(budget, "FREE_BYTES", 0)
    model, size = with_entries(), 2**16
    (folder / "big").write_bytes(bytes(size))
    for i in range(100):
        tensor = model.graph.initializer.add(name=f"t{i}", data_type=2, dims=[size], data_location=1)
        tensor.external_data.add(key="location", value="big")
    with pytest.raises(ModelFileError, match="past the limit"):
        loaded(folder, model)


@pytest.mark.parametrize("name", ["cnn-traced", "cnn-dynamo", "decoder-dynamo"])
def test_random_damage_gives_a_model_or_a_clear_error(tmp_path, name):
    """What loads is traced, which runs every step but compiles nothing."""
    for file in FILES.glob(f"{name}.*"):
        shutil.copy(file, tmp_path)
    path, generator, outcomes = tmp_path / f"{name}.onnx", random.Random(0), set()
    content, inputs = path.read_bytes(), [sw.asarray(x) for x in sample(name.split("-")[0])[0].values()]
    for _ in range(int(os.environ.get("FUZZ", 150))):
        damaged = bytearray(content)
        at = generator.randrange(1, len(content))
        damaged[at] = generator.choice([generator.randrange(256), damaged[at] ^ 1, 0])
        path.write_bytes(damaged)
        try:
            program = sw.load_model(path)._program
        except ModelFileError:
            outcomes.add("refused")
            continue
        try:
            shapes_for(
                program, inputs[: len(program.inputs)] + inputs[:1] * (len(program.inputs) - len(inputs))
            )
            outcomes.add("traced")
        except (ValueError, TypeError, IndexError, NotImplementedError) as error:
            assert "in the model's" in str(error)
    assert outcomes == {"refused", "traced"}
