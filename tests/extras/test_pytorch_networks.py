"""Whole networks against PyTorch, at sizes that their exports never saw. Two have trained weights."""

from functools import cache

import numpy as np
import pytest

import stridewise as sw
from stridewise_bench.networks import NETWORKS, build, export

torch = pytest.importorskip("torch")

SHAPES = {
    "mlp": (1, 4),
    "resnet18": (1, 3, 193, 250),
    "unet": (3, 3, 40, 24),
    "mobilenet": (1, 3, 65, 70),
    "transformer": (1, 21, 256),
    "minilm": (3, 11),
}


@cache
def inputs_and_answer(name):
    inputs = NETWORKS[name].inputs(SHAPES[name])
    with torch.no_grad():
        return inputs, build(name, pretrained=NETWORKS[name].published)(
            *map(torch.from_numpy, inputs)
        ).numpy()


@pytest.mark.parametrize("format", ["pt", "pt2"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_within_1e_4_of_pytorch(name, format):
    inputs, answer = inputs_and_answer(name)
    model = sw.load_model(export(name, format, pretrained=NETWORKS[name].published))
    np.testing.assert_allclose(model(*inputs).numpy(), answer, rtol=0, atol=1e-4, strict=True)
