"""Pooling, resizing and padding against PyTorch: values, memory order and gradients."""

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise.nn import functional as F
from stridewise.nn.functional import padding, pooling, resampling

torch = pytest.importorskip("torch")

CASES = [
    ("max_pool1d", (2, 3, 5000), {"kernel_size": 5, "stride": 3, "padding": 2, "ceil_mode": True}),
    ("max_pool2d", (2, 19, 23, 41), {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("max_pool2d", (3, 9, 10), {"kernel_size": [2, 3], "stride": [], "dilation": (3, 2), "ceil_mode": True}),
    ("max_pool3d", (2, 70, 5, 6, 7), {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ("avg_pool1d", (2, 3, 700), {"kernel_size": 33}),
    ("avg_pool2d", (2, 19, 12, 70), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("avg_pool2d", (2, 3, 9, 70), {"kernel_size": 4, "stride": 3, "padding": 2, "count_include_pad": False}),
    ("avg_pool3d", (1, 9, 5, 6, 7), {"kernel_size": (2, 3, 2), "stride": 1, "divisor_override": 5}),
    ("adaptive_avg_pool2d", (2, 19, 17, 45), {"output_size": (None, 7)}),
    ("adaptive_avg_pool3d", (2, 3, 4, 5, 6), {"output_size": (6, 1, 4)}),
    ("adaptive_max_pool2d", (2, 19, 17, 45), {"output_size": (5, 1)}),
    *[
        ("interpolate", (2, channels, 13, 37), {"mode": mode, **size, **options})
        for channels, size in [
            (3, {"size": (29, 11)}),
            (19, {"scale_factor": (0.6, 2.3)}),
            (2, {"size": (1, 82)}),
        ]
        for mode, options in [
            *[(mode, {}) for mode in ("nearest", "nearest-exact", "area")],
            *[
                (mode, {"align_corners": aligns, "antialias": antialias})
                for mode in ("bilinear", "bicubic")
                for aligns in (False, True)
                for antialias in (False, True)
            ],
        ]
    ],
    ("interpolate", (2, 3, 50), {"scale_factor": 1.7, "mode": "linear", "recompute_scale_factor": True}),
    ("interpolate", (2, 3, 5, 5), {"scale_factor": (1.1, 2), "mode": "bilinear"}),
    ("interpolate", (2, 3, 4, 6), {"scale_factor": (1.1, 2.1)}),
    ("interpolate", (1, 9, 3, 4, 5), {"scale_factor": 2, "mode": "trilinear"}),
    *[
        ("pad", shape, {"pad": amounts, "mode": mode})
        for mode in ("constant", "reflect", "replicate", "circular")
        for shape, amounts in [
            ((2, 19, 7, 40), (3, 2, 0, 4)),
            ((2, 3, 9), (-2, 3)),
            ((1, 3, 3, 4, 5), (1,) * 6),
        ]
    ],
    ("pad", (2, 3, 4, 5), {"pad": (1, -2, -1, 2, 3, 0, 0, 1), "value": 1.5}),
]


def gradient_of(call, gradient):
    x, maps = call.operands[0], call.parameters
    if call.primitive is pooling.max_pool:
        return pooling.max_pool_gradient(maps, gradient, pooling.max_pool_with_indices(maps, x)[1], x.shape)
    if call.primitive is padding.constant_pad:
        return padding.constant_pad_gradient(maps, gradient)
    is_pool = call.primitive is pooling.avg_pool
    return (pooling.avg_pool_gradient if is_pool else resampling.resample_gradient)(maps, gradient, x.shape)


def arranged(array, channels_last):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if channels_last else array


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("name", "shape", "options"), CASES, ids=str)
def test_values_and_gradients_match(name, shape, options, channels_last):
    rng, calls = np.random.default_rng(0), []
    a = rng.integers(-9, 10, shape).astype("float32") / 4  # with ties
    theirs, x = torch.tensor(a, requires_grad=True), sw.asarray(arranged(a, channels_last))
    expected = getattr(torch.nn.functional, name)(theirs, **options)
    with dispatch.hook(lambda call, proceed: calls.append(call) or proceed()):
        result = getattr(F, name)(x, **options)
    np.testing.assert_allclose(result.numpy(), expected.detach(), atol=2e-5)
    if "max" in name:
        indices = [
            getattr(f, name)(t, **options, return_indices=True)[1]
            for f, t in ((F, x), (torch.nn.functional, theirs))
        ]
        np.testing.assert_array_equal(indices[0].numpy(), indices[1])
    g = rng.standard_normal(result.shape, "float32")
    expected.backward(torch.tensor(g))
    (call,) = calls
    gradient = gradient_of(call, sw.asarray(arranged(g, channels_last)))
    np.testing.assert_allclose(gradient.numpy(), theirs.grad, atol=5e-5)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle"])
def test_pixel_shuffles_match_and_keep_the_memory_order(name, channels_last):
    a = arranged(np.arange(2 * 18 * 6 * 9, dtype="float32").reshape(2, 18, 6, 9), channels_last)
    result, expected = getattr(F, name)(sw.asarray(a), 3), getattr(torch, name)(torch.from_numpy(a), 3)
    np.testing.assert_array_equal(result.numpy(), expected)
    assert result.stride() == expected.stride()
