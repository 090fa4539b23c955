"""`stridewise classify` with a model file. The default model is tested in tests/extras."""

import io
import json
import sys

import numpy as np
import pytest

from stridewise.cli import main
from stridewise.cli.classify import _read_labels
from stridewise.data.vision import write_image
from support.onnx_models import parsed

COLOURS = (
    """g (float[1, 3, 8, 8] x) => (y) <int64[2] axes = {2, 3}> { y = ReduceMean <keepdims = 0> (x, axes) }"""
)


@pytest.fixture
def classify(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(parsed(COLOURS).SerializeToString())
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    for name, colour in {"grass.png": (0, 255, 0), "sky.png": (0, 90, 255)}.items():
        write_image(np.full((12, 20, 3), colour, np.uint8), tmp_path / name)

    def run(*arguments):
        status = main(["classify", *arguments])
        printed = capsys.readouterr()
        return status, [line.split()[-1] for line in printed.out.splitlines()], printed.err

    return run


def test_the_top_classes_of_each_image_are_printed(classify, device):
    options = "--model", "model.onnx", "--labels", "labels.txt", "--top", "2", "--device", device
    words = ["grass.png", "green", "blue", "sky.png", "blue", "green"]
    assert classify("grass.png", "sky.png", *options) == (0, words, "")


def test_labels_may_come_from_a_config_or_be_numbers(classify, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"2": "b", "0": "r", "1": "g"}}))
    assert classify("sky.png", "--model", "model.onnx", "--labels", "config.json")[1][1:] == ["b", "g", "r"]
    assert classify("sky.png", "--model", "model.onnx")[1][1:] == ["2", "1", "0"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffr \r\n g\xa0\r\nb\r\n\r\n"),
        ("a.json", '["r", "g", "b"]'),
        ("a.json", '{"0": ["n01", "r"], "1": ["n02", "g"], "2": ["n03", "b"]}'),
    ],
)
def test_class_lists_as_people_save_them_read_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert _read_labels(tmp_path / name) == ["r", "g", "b"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "r\n\nb", "class 1, counting from 0, has ''"),
        ("a.txt", "", "class 0"),
        ("a.json", '["r", null, "b"]', "class 1, counting from 0, has None"),
        ("a.json", '["r",\n"g" "b"]', "not valid JSON.*line 2"),
        ("a.json", '"rgb"', "must hold a list"),
        ("a.json", '{"1": "r", "2": "g", "3": "b"}', "from 0 up"),
    ],
)
def test_a_broken_class_list_names_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        _read_labels(tmp_path / name)


def test_a_name_that_the_terminal_cannot_encode_is_escaped(classify, tmp_path, monkeypatch):
    (tmp_path / "labels.txt").write_text("rouge\nvert\nbleuté", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii", write_through=True))
    assert classify("sky.png", "--model", "model.onnx", "--labels", "labels.txt")[0] == 0
    assert rb"bleut\xe9" in written.getvalue()


def test_a_bad_image_is_reported_and_the_rest_are_classified(classify):
    status, words, errors = classify(
        "labels.txt", "absent.png", "sky.png", "--model", "model.onnx", "--top", "1"
    )
    assert (status, words) == (1, ["sky.png", "2"])
    assert "labels.txt" in errors and "absent.png" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "labels.txt"], "not an ONNX"),
        (["--model", "model.onnx", "--labels", "short.txt"], "1 labels, but the model has 3"),
        (["--model", "model.onnx", "--labels", "sky.png"], "sky.png is not UTF-8"),
        (["--model", "model.onnx", "--top", "0"], "--top"),
        (["--model", "absent.onnx"], "can't read 'absent.onnx': No such file"),
        (["--device", "tpu"], "unknown device"),
        ([], "pip install '.[hub]'"),
    ],
)
def test_a_bad_option_gets_one_line(classify, tmp_path, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "short.txt").write_text("red")
    status, words, errors = classify("sky.png", *options)
    assert (status, words, errors.count("\n")) == (1, [], 1) and message in errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COLOURS.replace("float[1", "uint8[1"), "takes uint8"),
        (COLOURS.replace("[2] axes = {2, 3}", "[3] axes = {1, 2, 3}"), "not one score for each class"),
        (COLOURS.replace("y = Red", "z = Sqrt(x) y = Red").replace("(x, axes)", "(z, axes)"), "NaN"),
    ],
)
def test_a_model_whose_answer_would_mean_nothing_is_refused(classify, tmp_path, text, message):
    (tmp_path / "model.onnx").write_bytes(parsed(text).SerializeToString())
    status, words, errors = classify("sky.png", "--model", "model.onnx")
    assert (status, words) == (1, []) and message in errors
