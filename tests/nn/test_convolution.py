"""Convolutions and their gradients, against sums taken tap by tap in float64."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import stridewise as sw
from stridewise.layout import dense
from stridewise.nn import functional
from stridewise.nn.functional.convolution import (
    Convolution,
    conv_input_gradient,
    conv_weight_gradient,
    convolve,
)
from stridewise.ops import convolution as primitives
from stridewise_kernels.cpu.conv import variants
from stridewise_kernels.dtypes import float32, float64
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.epilogue import Epilogue
from support.arrays import HALVES, Arrangement, Guarded, assert_close, assert_same, launched, read, small
from support.convolutions import METHODS, Exact, channels_last, check_all, forced, noise, options_for
from support.gpu import replanned

# The shapes of x and of the weight, and the options.
SMALL = {
    "3x3": ((2, 5, 7, 9), (9, 5, 3, 3), {"padding": 1}),
    "1x1": ((2, 19, 3, 5), (8, 19, 1, 1), {}),
    "strided": ((1, 3, 12, 11), (8, 3, 5, 4), {"stride": (2, 3), "padding": ((2, 0), (1, 3))}),
    "gaps between taps": ((1, 2, 8, 9), (3, 2, 1, 2), {"stride": 3}),
    "dilated groups": ((2, 6, 17), (4, 3, 3), {"dilation": 4, "stride": 2, "padding": 3, "groups": 2}),
    "3d": ((1, 2, 4, 5, 6), (8, 2, 2, 3, 3), {"stride": (2, 1, 1), "padding": 1}),
    "depthwise": ((2, 19, 6, 7), (19, 1, 3, 3), {"padding": 1, "groups": 19}),
    "more padding than taps": ((1, 2, 2, 2), (2, 1, 2, 2), {"padding": 3, "groups": 2}),
}
LARGE = {
    "many panels": ((3, 70, 9, 21), (130, 70, 3, 3), {"padding": 1}),
    "stride 2": ((2, 70, 17, 51), (80, 70, 3, 3), {"padding": 1, "stride": 2}),
    "wide": ((1, 9, 3, 1100), (20, 9, 3, 3), {"padding": ((0, 1), (2, 0))}),
    "more channels than a patch": ((1, 1100, 3, 4), (70, 1100, 3, 3), {"padding": 1}),
    "more taps than a patch": ((1, 33, 900), (5, 33, 700), {"padding": 9}),
    "far taps": ((1, 17, 30, 90), (18, 17, 3, 3), {"dilation": (11, 40), "padding": 11}),
}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("arrange", [lambda _: Arrangement(), channels_last], ids=["planar", "channels_last"])
def test_results_and_gradients(name, arrange, device):
    check_all(*SMALL[name], device, arrange)


@pytest.mark.parametrize("method", ["planes", "pixels"])
@pytest.mark.parametrize("name", [*SMALL, *LARGE])
def test_each_direct_method(method, name):
    with forced(method):
        for arrange in (lambda _: Arrangement(), channels_last):
            check_all(*(SMALL | LARGE)[name], "cpu", arrange)


@pytest.mark.parametrize("method", ["winograd2", "winograd4"])
@pytest.mark.parametrize("packs_in_tasks", [False, True])
@pytest.mark.parametrize("name", ["many panels", "stride 2", "wide", "more channels than a patch"])
def test_winograd(method, packs_in_tasks, name):
    with (
        forced(method),
        mock.patch.object(variants, "_packs_in_tasks", lambda _, side: side and packs_in_tasks),
    ):
        check_all(*LARGE[name], "cpu", lambda _: Arrangement())
        check_all((2, 32, 13, 10), (16, 32, 3, 3), {"padding": ((1, 2), (0, 1))}, "cpu", channels_last)


@pytest.mark.parametrize("method", ["winograd2", "winograd4"])
@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "keywords"),
    [
        ((2, 32, 4, 9, 6), (16, 32, 3, 3, 3), {"padding": 1}),
        ((2, 9, 7, 5, 11), (70, 9, 2, 3, 3), {"stride": (2, 1, 1), "dilation": (3, 1, 1), "padding": 2}),
        ((1, 200, 3, 5, 6), (8, 200, 3, 3, 3), {"padding": ((3, 0), (0, 1), (1, 1))}),
        ((2, 16, 3, 6, 7), (9, 16, 1, 3, 3), {"padding": 1}),
    ],
)
def test_winograd_in_volumes(method, x_shape, weight_shape, keywords):
    with forced(method):
        for arrange in (lambda _: Arrangement(), channels_last):
            assert check_all(x_shape, weight_shape, keywords, "cpu", arrange) == f"conv.{method}"


@pytest.mark.parametrize("stride", [1, 2])
def test_an_inf_in_a_volume_reaches_only_the_results_that_read_it(stride):
    x, weight, options = noise((2, 20, 5, 9, 10)), noise((70, 20, 3, 3, 3), 1), options_for(3, stride, 1)
    x[1, 17, 3, 5, 6] = np.inf
    with forced("winograd4"):
        result = read(convolve(x, weight, None, options))
    np.testing.assert_allclose(result, Exact(x, weight, options).result, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "taps", "options"),
    [
        ((2, 37, 14, 35), (3, 3), {"padding": 1}),
        ((1, 96, 27, 41), (5, 5), {"padding": 2, "stride": 2}),
        ((1, 16, 9, 300), (9, 2), {"padding": 4, "dilation": (1, 3)}),
        ((1, 20, 3, 8, 9), (2, 3, 3), {"padding": 1}),
    ],
)
def test_depthwise_in_each_layout(shape, taps, options):
    channels = shape[1]
    for arrange, name in [
        (lambda _: Arrangement(), "conv.depthwise_planes"),
        (channels_last, "conv.depthwise"),
    ]:
        with forced(name.partition(".")[2]):
            assert (
                check_all(shape, (channels, 1, *taps), {**options, "groups": channels}, "cpu", arrange)
                == name
            )


def test_flipped_stepped_and_broadcast_operands(device):
    for steps in [(1, -1, 2, -1), (0, 3, 0, 1)]:
        check_all(*SMALL["3x3"], device, lambda _, steps=steps: Arrangement((3, 0, 2, 1), steps, gap=1))


@pytest.mark.parametrize("dtype", [*HALVES, "float64"])
@pytest.mark.parametrize("name", ["3x3", "depthwise"])
def test_other_dtypes_round_each_sum_once(dtype, name, device):
    x_shape, weight_shape, keywords = SMALL[name]
    x, weight, options = small(x_shape, dtype), small(weight_shape, dtype, 1), options_for(2, **keywords)
    exact = Exact(x, weight, options)
    gradient = small(exact.result.shape, dtype, 2)
    for arrangement in (Arrangement(), channels_last(4)):
        a, b, c = (Guarded(each, device, arrangement).tensor for each in (x, weight, gradient))
        assert_same(convolve(a, b, None, options), exact.result.astype(dtype))
        assert_same(
            conv_weight_gradient(c, a, weight_shape, options), exact.gradients(gradient)[1].astype(dtype)
        )


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "keywords"),
    [
        ((2, 38, 5, 7), (70, 38, 1, 1), {}),
        ((2, 4, 9, 37), (9, 4, 3, 2), {"padding": 2, "stride": (2, 1)}),
        ((1, 12, 6, 7), (8, 6, 5, 5), {"padding": 2, "groups": 2}),
        ((1, 1030, 3, 4), (8, 1030, 2, 2), {"padding": 1}),
        ((2, 3, 9, 37), (9, 3, 2, 3), {}),
        ((1, 6, 200), (8, 6, 150), {}),
    ],
)
def test_pairs_of_bfloat16_channels(x_shape, weight_shape, keywords):
    x, weight = small(x_shape, "bfloat16"), small(weight_shape, "bfloat16", 1)
    options = options_for(x.ndim - 2, **keywords)
    with forced("pixels"):
        for arrangement in (Arrangement(), channels_last(x.ndim), Arrangement(steps=(-2,) * x.ndim)):
            a, b = (Guarded(each, "cpu", arrangement).tensor for each in (x, weight))
            assert_same(convolve(a, b, None, options), Exact(x, weight, options).result.astype("bfloat16"))


def test_a_long_weight_gradient_is_summed_in_pieces(device):
    for filters in (2, 8):
        x, gradient = small((3, 2, 20, 21), "float16"), small((3, filters, 20, 21), "float16", 1) / 8
        options = options_for(2, padding=1)
        exact = Exact(x, np.zeros((filters, 2, 3, 3)), options).gradients(gradient)[1]
        operands = (sw.asarray(each, sw.float16, device=device) for each in (gradient, x))
        assert_same(conv_weight_gradient(*operands, exact.shape, options), exact.astype("float16"))


def test_long_sums_stay_accurate():
    x, options = sw.full((8, 3, 256, 256), 0.1), options_for(2)
    gradient = conv_weight_gradient(sw.ones((8, 2, 256, 256)), x, (2, 3, 1, 1), options)
    assert_close(gradient, np.full((2, 3, 1, 1), 8 * 256 * 256 * float(np.float32(0.1))), "float32", ulps=64)


@pytest.mark.parametrize(
    ("stride", "padding", "output_padding", "dilation"), [(2, 1, 1, 1), (4, 0, 3, 1), (1, 3, 1, 2)]
)
def test_transposed_is_the_adjoint_plus_a_bias(stride, padding, output_padding, dilation, device):
    x, weight, bias = small((2, 4, 5, 6)), small((4, 3, 3, 2), seed=1), small((6,), seed=2)
    x_on, weight_on, bias_on = (sw.asarray(each, device=device) for each in (x, weight, bias))
    result = functional.conv_transpose2d(
        x_on, weight_on, bias_on, stride, padding, output_padding, 2, dilation
    )
    options = options_for(2, stride, ((padding, padding - output_padding),) * 2, dilation, 2)
    gradient = small(result.shape, seed=3)
    plain = Exact(gradient, weight, options)
    expected, weight_gradient = plain.gradients(x)
    assert_same(result, (expected + bias[:, None, None]).astype("float32"))
    gradient_on = sw.asarray(gradient, device=device)
    assert_same(
        conv_input_gradient(gradient_on, weight_on, x.shape, options, True), plain.result.astype("float32")
    )
    assert_same(
        conv_weight_gradient(gradient_on, x_on, weight.shape, options, True),
        weight_gradient.astype("float32"),
    )


def test_named_padding_and_unbatched_input(device):
    x, weight = sw.asarray([[1.0, 2, 3, 4]], device=device), sw.asarray([[[1.0, 10]]], device=device)
    assert functional.conv1d(x, weight, padding="same").tolist() == [[21, 32, 43, 4]]
    assert functional.conv1d(x, weight, padding="same", dilation=2).tolist() == [[20, 31, 42, 3]]
    assert functional.conv1d(x, weight, padding="valid", stride=[2]).tolist() == [[21, 43]]
    assert functional.conv_transpose1d(x, weight, stride=2).tolist() == [[1, 10, 2, 20, 3, 30, 4, 40]]


def test_an_empty_batch(device):
    x, weight = sw.ones((0, 2, 5, 5), device=device), sw.ones((3, 2, 3, 3), device=device)
    result = functional.conv2d(x, weight)
    assert result.shape == (0, 3, 3, 3)
    assert_same(
        conv_weight_gradient(result, x, weight.shape, options_for(2)), np.zeros(weight.shape, "float32")
    )


def test_the_result_is_channels_last_if_the_input_is():
    x, weight = sw.ones((2, 5, 6, 4)).permute(0, 3, 1, 2), sw.ones((8, 4, 3, 3))
    assert functional.conv2d(x, weight).permute(0, 2, 3, 1).is_contiguous()
    assert functional.conv2d(x.contiguous(), weight).is_contiguous()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("packs_in_tasks", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_inf_and_nan_reach_only_the_results_that_read_them(method, packs_in_tasks, stride):
    x, weight, options = noise((2, 40, 14, 15)), noise((70, 40, 3, 3), 1), options_for(2, stride, 1)
    x[0, 3, 5, 6], x[0, 39, 0, 14], x[1, 20, 13, 3] = np.inf, -np.inf, np.nan
    x[1, :2, 2, 9], weight[:, :2] = 3e38, weight[:, :2] / 64  # overflows only in a transform
    with (
        forced(method),
        mock.patch.object(variants, "_packs_in_tasks", lambda _, side: side and packs_in_tasks),
    ):
        result = read(convolve(x, weight, None, options))
    with np.errstate(invalid="ignore"):
        exact = Exact(x, weight, options).result
    assert 0 < np.isinf(exact).sum() < exact.size / 20
    np.testing.assert_array_equal(
        np.where(np.isfinite(result), 0, result), np.where(np.isfinite(exact), 0, exact)
    )
    np.testing.assert_allclose(result[0], exact[0], atol=1e-3)


def test_an_inf_reaches_only_the_weight_gradients_that_read_it():
    x, gradient, options = noise((4, 32, 20, 20)), noise((4, 32, 20, 20), 1), options_for(2, padding=1)
    x[1, 3, 0, 0] = np.inf
    result, names = launched(
        conv_weight_gradient, sw.asarray(gradient), sw.asarray(x), (32, 32, 3, 3), options
    )
    with np.errstate(invalid="ignore"):
        exact = Exact(x, np.zeros((32, 32, 3, 3)), options).gradients(gradient)[1]
    assert names == ["conv_weight_gradient.winograd4"] and np.isinf(exact).sum() == 32 * 4
    np.testing.assert_allclose(read(result), exact, atol=1e-3)


@pytest.mark.parametrize("method", [None, *METHODS])
def test_the_thread_count_changes_no_bit(method, set_threads):
    x = sw.asarray(noise((3, 70, 23, 19)))
    weight = sw.asarray(noise((130, 70, 3, 3)))
    options = options_for(2, padding=1)
    results = []
    with forced(method) if method else nullcontext():
        for threads in (1, 2, 7):
            set_threads(threads)
            y = convolve(x, weight, None, options)
            results.append(
                [read(y).tobytes(), read(conv_weight_gradient(y, x, weight.shape, options)).tobytes()]
            )
    assert results[0] == results[1] == results[2]


def clamped_residual(shape, residual):
    """max(result + residual, a scalar), widened."""
    builder = Builder()
    total = builder.apply("add", float32, builder.memory(float32), builder.memory(float32))
    builder.apply("maximum", float64, builder.cast(total, float64), builder.scalar(float64))
    return Epilogue(builder.finish(), (residual._layout.strides_for(shape), (0,) * len(shape)))


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "keywords", "is_transposed"),
    [
        ((1, 32, 8, 9), (24, 32, 3, 3), {"padding": 1}, False),
        ((2, 3, 9, 8), (17, 3, 3, 3), {"stride": 2}, False),
        ((1, 20, 5, 9), (20, 1, 3, 3), {"padding": 1, "groups": 20}, False),
        ((1, 17, 4, 5), (17, 16, 2, 2), {"stride": (2, 3)}, True),
    ],
)
@pytest.mark.parametrize("order", [None, (0, 2, 3, 1)])
def test_the_compilers_forms_with_an_epilogue(x_shape, weight_shape, keywords, is_transposed, order, device):
    options = options_for(2, **keywords)
    primitive = primitives.conv_transpose if is_transposed else primitives.conv
    x = Guarded(noise(x_shape), device, channels_last(4)).tensor
    weight, bias = (
        sw.asarray(noise(shape, 1), device=device) for shape in (weight_shape, (weight_shape[is_transposed],))
    )
    plain = read(primitive(options, x, weight, bias))
    residual = sw.asarray(noise(plain.shape[1:], 2), device=device)
    form = primitive.rule(options, x._layout, weight._layout, bias._layout).form
    layout, epilogue = dense(plain.shape, float64, x.device, order), clamped_residual(plain.shape, residual)
    runs = [(form.kernel(layout, epilogue), weight)]
    if packed := form.packed(layout, epilogue):
        runs.append((packed.kernel, sw.empty(packed.nbytes, sw.uint8)))
        packed.pack(runs[-1][1]._address, weight._address)
    assert packed or order is None or device != "cpu"
    for kernel, weights in runs:
        out = Guarded(np.zeros(plain.shape), device, Arrangement(order))
        kernel.run(out.tensor._address, x._address, weights._address, bias._address, residual._address, 0.5)
        np.testing.assert_allclose(read(out.tensor), np.maximum(plain + read(residual), 0.5), atol=2e-4)
        out.check_holds(read(out.tensor))


@pytest.mark.gpu_only
def test_large_tiles_and_wide_indices(device):
    from stridewise_kernels.cuda import records
    from stridewise_kernels.cuda.conv import tiled

    with replanned(tiled, _ENOUGH_BLOCKS=1), replanned(records, NARROW_REACH=0):
        check_all((1, 8, 9, 15), (70, 8, 3, 3), {"padding": 1}, device, channels_last)


X, WEIGHT = (1, 4, 5, 5), (6, 4, 3, 3)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "keywords", "message"),
    [
        ((1, 5, 5, 4), WEIGHT, {}, "takes 4 channels, but .* has 5"),
        ((5, 5), WEIGHT, {}, "need 4 axes"),
        (X, (6, 4, 3), {"padding": "same"}, "need 4 axes"),
        (X, (6, 4, 7, 3), {}, "too small"),
        (X, (6, 1, 3, 3), {"groups": 4}, "groups=4 must divide"),
        (X, WEIGHT, {"groups": 0}, "groups takes"),
        (X, WEIGHT, {"stride": (1, 2, 3)}, "stride takes one integer or 2"),
        (X, WEIGHT, {"padding": -1}, "at least 0"),
        (X, WEIGHT, {"padding": "full"}, '"same", "valid"'),
        (X, WEIGHT, {"padding": "same", "stride": 2}, "needs a stride of 1"),
        (X, WEIGHT, {"bias": np.ones(4, "float32")}, r"bias needs shape \(6,\)"),
        ((1, 4, 0, 5), WEIGHT, {"padding": 2}, "only the batch may be empty"),
        (X, WEIGHT, {"padding": 1 << 40, "stride": 1 << 40}, "at most"),
    ],
)
def test_bad_shapes_and_options(x_shape, weight_shape, keywords, message):
    with pytest.raises(ValueError, match=f"conv2d: .*{message}"):
        functional.conv2d(sw.ones(x_shape), sw.ones(weight_shape), **keywords)


def test_other_bad_input():
    x, weight = sw.ones(X), sw.ones(WEIGHT)
    for operands in [(x.astype(sw.float64), weight), (x.astype(sw.int32), weight.astype(sw.int32))]:
        with pytest.raises(TypeError, match="one float dtype"):
            functional.conv2d(*operands)
    with pytest.raises(TypeError, match="expected an integer"):
        functional.conv2d(x, weight, stride=1.0)
    with pytest.raises(ValueError, match="output_padding"):
        functional.conv_transpose2d(x, sw.ones((4, 2, 3, 3)), stride=2, output_padding=2)
    with pytest.raises(ValueError, match="the gradient needs shape"):
        conv_weight_gradient(x, x, WEIGHT, Convolution((1, 1), ((0, 0), (0, 0)), (1, 1)))
