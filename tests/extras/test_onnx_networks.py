"""Real networks from ONNX files against PyTorch, and the default model of `stridewise classify`."""

import numpy as np
import onnxruntime
import pytest
import skimage.data
import torch
from huggingface_hub import hf_hub_download

import stridewise as sw
from stridewise.cli import main
from stridewise.data.vision import write_image
from stridewise_bench.networks import NETWORKS, build, export
from support.onnx_models import kernels_of

# Not the shapes that they were exported with.
SHAPES = {"mlp": (5, 4), "resnet18": (1, 3, 160, 192), "unet": (1, 3, 48, 32), "minilm": (3, 11)}


@pytest.mark.parametrize("name", SHAPES)
def test_a_network_matches_pytorch(name):
    network = NETWORKS[name]
    inputs = network.inputs(SHAPES[name])
    with torch.no_grad():
        expected = build(name, pretrained=network.published)(*map(torch.from_numpy, inputs)).numpy()
    found = sw.load_model(export(name, "onnx", pretrained=network.published))(*inputs)
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=1e-4, strict=True)


def test_a_published_minilm_matches_onnx_runtime_through_our_attention():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokens, mask = NETWORKS["minilm"].inputs(SHAPES["minilm"])
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    model, (expected,) = sw.load_model(path), onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(model(**inputs).numpy(), expected, rtol=0, atol=1e-4, strict=True)
    assert sum("attention" in kernel for kernel in kernels_of(model, *inputs.values())) == 6


@pytest.mark.parametrize("is_default", [True, False])
def test_chelsea_is_an_egyptian_cat(tmp_path, capsys, is_default):
    write_image(skimage.data.chelsea(), tmp_path / "chelsea.png")
    options = [] if is_default else ["--model", str(export("resnet18", "onnx", pretrained=True))]
    assert main(["classify", str(tmp_path / "chelsea.png"), *options]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6 and lines[1].endswith("Egyptian cat")
