"""Convolutions and their gradients against PyTorch's, on seeded random shapes and options."""

import random

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional
from stridewise.nn.functional.convolution import conv_input_gradient, conv_weight_gradient
from support.convolutions import noise, options_for

torch = pytest.importorskip("torch")


def assert_near(tensor, expected):
    expected = expected.detach().numpy()
    assert tensor.shape == expected.shape
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(seed):
    choose = random.Random(seed).choice
    rank, is_transposed, groups = choose([1, 2, 2, 3]), seed % 2 == 1, choose([1, 1, 2, 18])
    channels, filters = (1, choose([1, 2])) if groups == 18 else (choose([1, 5, 32]), choose([2, 16, 70]))

    def for_each_axis(*choices):
        return tuple(choose(choices) for _ in range(rank))

    taps = for_each_axis(1, 2, 3, 3)
    stride = for_each_axis(1, 1, 2, 3)
    padding = for_each_axis(0, 1, 2)
    dilation = for_each_axis(1, 1, 2)
    extra = tuple(choose(range(step)) * is_transposed for step in stride)
    keywords = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    keywords |= {"output_padding": extra} if is_transposed else {}
    first, second = (channels, filters) if is_transposed else (filters, channels)
    shapes = (
        (2, groups * channels, *for_each_axis(5, 8, 40 // rank)),
        (groups * first, second, *taps),
        (groups * filters,),
    )
    arrays = [noise(shape, i) for i, shape in enumerate(shapes)]
    name = f"conv{'_transpose' * is_transposed}{rank}d"
    theirs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    expected = getattr(torch.nn.functional, name)(*theirs, **keywords)
    x, weight, bias = map(sw.asarray, arrays)
    assert_near(getattr(functional, name)(x, weight, bias, **keywords), expected)
    gradient = noise(tuple(expected.shape), 3)
    expected.backward(torch.tensor(gradient, dtype=torch.float64))
    ends = tuple((size, size - more) for size, more in zip(padding, extra, strict=True))
    options, gradient = options_for(rank, stride, ends, dilation, groups), sw.asarray(gradient)
    assert_near(conv_input_gradient(gradient, weight, x.shape, options, is_transposed), theirs[0].grad)
    assert_near(conv_weight_gradient(gradient, x, weight.shape, options, is_transposed), theirs[1].grad)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_same_padding_and_the_results_layout(memory_format):
    x = torch.tensor(noise((2, 6, 9, 8))).contiguous(memory_format=memory_format)
    weight = torch.tensor(noise((4, 6, 4, 2)))
    expected = torch.nn.functional.conv2d(x, weight, padding="same", dilation=(1, 3))
    result = functional.conv2d(x.numpy(), weight.numpy(), padding="same", dilation=(1, 3))
    assert_near(result, expected)
    assert result.stride() == expected.stride()
