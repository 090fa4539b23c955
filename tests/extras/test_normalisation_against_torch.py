"""Norms, their gradients and their running statistics against PyTorch's."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional
from support.norm_cases import CASES, CHANNELS, IMAGE, arrays

torch = pytest.importorskip("torch")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    function, shapes = CASES[name]
    ours = [sw.asarray(x).requires_grad_() for x in arrays(shapes)]
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays(shapes)]
    result, expected = function(functional, *ours), function(torch.nn.functional, *theirs)
    gradient = np.sin(np.arange(result.size)).reshape(result.shape)
    result.backward(sw.asarray(gradient))
    expected.backward(torch.tensor(gradient))
    assert_close(result, expected)
    for x, twin in zip(ours, theirs, strict=True):
        assert_close(x.grad, twin.grad)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics(name):
    ours, theirs = (
        [adopt(x) for x in arrays([IMAGE, CHANNELS, CHANNELS])] for adopt in (sw.asarray, torch.tensor)
    )
    getattr(functional, name)(*ours, None, None, True, 0.3)
    getattr(torch.nn.functional, name)(*theirs, None, None, True, 0.3)
    for x, twin in zip(ours, theirs, strict=True):
        assert_close(x, twin)
