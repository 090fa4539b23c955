"""Files from both of PyTorch's exporters, made by tools/export_onnx_samples.py, at sizes they never saw."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw
from support.onnx_models import FILES, kernels_of, sample

EXPORTERS = ["traced", "dynamo"]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["cnn", "decoder"])
def test_answers_match_pytorch(name, exporter, device):
    inputs, answers = sample(name)
    found = sw.load_model(FILES / f"{name}-{exporter}.onnx", device)(**inputs)
    assert isinstance(found, sw.Tensor if len(answers) == 1 else tuple)
    for y, answer in zip(found if len(answers) > 1 else [found], answers, strict=True):
        assert y.device == device
        np.testing.assert_allclose(y.cpu().numpy(), answer, atol=1e-5, strict=True)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_decomposed_attention_reaches_its_kernel(exporter):
    model = sw.load_model(FILES / f"decoder-{exporter}.onnx")
    kernels = kernels_of(model, *sample("decoder")[0].values())
    assert sum("attention" in kernel for kernel in kernels) == 1
    assert not any("softmax" in kernel for kernel in kernels)


def test_decoding_token_by_token_matches_decoding_at_once():
    model, tokens = sw.load_model(FILES / "decoder-traced.onnx"), sample("decoder")[0]["tokens"]
    empty = np.zeros((len(tokens), 2, 0, 8), np.float32)
    whole, cache = model(tokens, empty, empty)[0].numpy(), (empty, empty)
    for i in range(3):
        step, *cache = model(tokens[:, i : i + 1], *cache)
        np.testing.assert_allclose(step.numpy(), whole[:, i : i + 1], atol=1e-5)


def test_the_weights_are_the_models_own(tmp_path):
    for file in FILES.glob("cnn-dynamo.*"):
        shutil.copy(file, tmp_path)
    model, (inputs, answers) = sw.load_model(tmp_path / "cnn-dynamo.onnx"), sample("cnn")
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    np.testing.assert_allclose(model(**inputs).numpy(), answers[0], atol=1e-5)


def test_threads_share_a_model_from_its_first_call():
    images = [sample("cnn")[0]["image"] * scale for scale in range(4)]
    model = sw.load_model(FILES / "cnn-dynamo.onnx")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, images * 25))
    for y, image in zip(found, images * 25, strict=True):
        np.testing.assert_array_equal(y.numpy(), model(image).numpy())


def test_the_graph_is_printed_with_shapes():
    model = sw.load_model(FILES / "cnn-traced.onnx")
    assert "image: float32[batch, 3, height, width]" in repr(model)
    assert "float32[1, 8, 64, 64] = Conv(image, float32[8, 3, 3, 3], " in str(model)
    assert "float32[5, 8, 2, 3] = MaxPool(" in model.graph(np.zeros((5, 3, 4, 6), np.float32))
    model(**sample("cnn")[0])
    assert "answer0" in str(model) and "float32[3, 5] = Gemm(" in str(model)
