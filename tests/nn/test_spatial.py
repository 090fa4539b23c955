"""Pooling, resizing and padding: against NumPy on every layout, and each gradient against its forward op."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw
from scalar.ulps import compiling_for
from stridewise import dispatch
from stridewise.nn import functional as F
from stridewise.nn.functional import mapped, pooling, resampling
from stridewise_kernels.plan.taps import Scaling, Window
from support.arrays import PLAIN, Arrangement, assert_close, assert_same, guarded, launched, read, small, wide

CHANNELS_LAST = Arrangement(order=(0, 2, 3, 1))
ARRANGEMENTS = {
    "planar": ((2, 3, 7, 37), PLAIN),
    "channels last": ((2, 19, 5, 6), CHANNELS_LAST),
    "few channels last": ((1, 3, 6, 21), CHANNELS_LAST),
    "flipped and stepped": ((2, 2, 5, 19), Arrangement(steps=(1, -1, 2, -3))),
    "broadcast": ((2, 9, 5, 6), Arrangement(order=(0, 2, 3, 1), steps=(1, 1, 1, 0))),
}
each_arrangement = pytest.mark.parametrize(("shape", "arrangement"), ARRANGEMENTS.values(), ids=ARRANGEMENTS)


def windows(array, fill, size=3, stride=2, padding=1):
    padded = np.pad(array, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    views = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    return views.reshape(*views.shape[:4], -1)


def peaks(array):
    positions = np.broadcast_to(np.arange(array[0, 0].size).reshape(array.shape[2:]), array.shape)
    chosen = windows(array.astype(float), -np.inf).argmax(-1)[..., None]
    return [np.take_along_axis(windows(each, 0), chosen, -1)[..., 0] for each in (array, positions)]


def doubled(array):
    """Bilinear, by 2."""
    for axis in (2, 3):
        size = array.shape[axis]
        at = np.arange(2 * size) / 2 - 0.25
        array = np.apply_along_axis(
            lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, array
        )
    return array


def check_each_op(x, a):
    assert_same(F.max_pool2d(x, 3, 2, 1), peaks(a)[0])
    for actual, expected in zip(F.max_pool2d(x, 3, 2, 1, return_indices=True), peaks(a), strict=True):
        assert_same(actual, expected)
    assert_close(F.avg_pool2d(x, 3, 2, 1), windows(wide(a), 0).mean(-1), a.dtype, scale=9)
    assert_close(F.interpolate(x, scale_factor=2, mode="bilinear"), doubled(wide(a)), a.dtype, scale=9)
    assert_same(F.interpolate(x, scale_factor=(1, 3)), a.repeat(3, 3))


@each_arrangement
def test_every_layout_gives_the_same_values(device, shape, arrangement):
    x = guarded(shape, "float32", device, arrangement)
    check_each_op(x.tensor, x.array)
    x.check()


@pytest.mark.parametrize(("dtype", "name"), [("float64", "planar"), ("float16", "channels last")])
def test_other_floats(device, dtype, name):
    x = guarded(ARRANGEMENTS[name][0], dtype, device, ARRANGEMENTS[name][1])
    check_each_op(x.tensor, x.array)


@pytest.mark.parametrize("cpu", ["avx2", "neon"])
def test_narrower_vectors(cpu):
    a = small((2, 3, 7, 37))
    with compiling_for(cpu):
        assert_same(F.max_pool2d(sw.asarray(a), 3, 2, 1, return_indices=True)[1], peaks(a)[1])
        assert_close(
            F.avg_pool2d(sw.asarray(a), 3), windows(wide(a), 0, 3, 3, 0).mean(-1), "float32", scale=9
        )


def test_integers_are_pooled_exactly_and_resized_with_rounding(device):
    big = sw.asarray([[[2**60 + 1, 2**60, -(2**63), -(2**63)]]], device=device)
    assert [each.tolist() for each in F.max_pool1d(big, 2, return_indices=True)] == [
        [[[2**60 + 1, -(2**63)]]],
        [[[0, 2]]],
    ]
    step = np.array([[[[0, 0, 255, 255]]]], "uint8")
    resized = F.interpolate(sw.asarray(step, device=device), (1, 8), mode="bicubic")
    assert_same(resized, np.array([[[[0, 0, 0, 58, 197, 255, 255, 255]]]], "uint8"))


@pytest.mark.parametrize("channels", [1, 17])
def test_nan_wins_and_infinity_stays_in_its_own_windows(device, channels):
    line = np.array([1, np.nan, 5, 2, -np.inf, -np.inf, np.inf, 3], "float32")
    x = sw.asarray(np.repeat(line[:, None], channels, 1), device=device).T[None]
    values, indices = F.max_pool1d(x, 2, return_indices=True)
    for each in (values, F.max_pool1d(x, 2)):
        assert_same(each[0, -1], np.float32([np.nan, 5, -np.inf, np.inf]))
    assert indices[0, -1].tolist() == [1, 2, 4, 6]
    assert_same(F.avg_pool1d(x, 2, 2, 1)[0, -1], np.float32([0.5, np.nan, -np.inf, np.nan, 1.5]))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.adaptive_avg_pool2d(x, (2, 4)),
        lambda x: F.interpolate(x, (9, 4), mode="bicubic", antialias=True),
        lambda x: F.pad(x, (2, -1, 3, 1), "reflect"),
        lambda x: F.pad(x, (2, -1, 3, 1)),
    ],
)
@pytest.mark.parametrize("name", ["planar", "channels last"])
def test_gradients_are_the_transposes_and_all_keep_the_memory_order(device, op, name):
    shape, arrangement = ARRANGEMENTS[name]
    x = guarded(shape, "float32", device, arrangement).tensor.requires_grad_()
    y = op(x)
    g = guarded(y.shape, "float32", device, arrangement, seed=1)
    (gradient,) = sw.autograd.grad(y, [x], g.tensor)
    assert (
        np.argsort(y.stride()).tolist()
        == np.argsort(gradient.stride()).tolist()
        == np.argsort(x.stride()).tolist()
    )
    # Each op is linear near x, so the gradient shares out each plane's result among its inputs.
    shares, totals = wide(read(gradient)) * read(x.detach()), wide(read(y.detach())) * g.array
    np.testing.assert_allclose(shares.sum((2, 3)), totals.sum((2, 3)), atol=1e-3)


@each_arrangement
def test_a_maximums_gradient_goes_to_its_index(device, shape, arrangement):
    x = guarded(shape, "float32", device, arrangement)
    maps = (Window(3, 2, 1, 1),) * 2
    indices = pooling.max_pool_with_indices(maps, x.tensor)[1]
    g, expected = guarded(indices.shape, "float32", device, arrangement, 1), np.zeros(shape, "float32")
    n, c, _, _ = np.indices(indices.shape)
    np.add.at(expected.reshape(*shape[:2], -1), (n, c, read(indices)), g.array)
    assert_same(pooling.max_pool_gradient(maps, g.tensor, indices, shape), expected)


@pytest.mark.parametrize(
    ("mode", "twin"), [("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap"), ("constant",) * 2]
)
@pytest.mark.parametrize("dtype", ["bool", "complex64"])
def test_padding_matches_numpy(device, mode, twin, dtype):
    a = small((2, 3, 4, 21), dtype)
    assert_same(
        F.pad(sw.asarray(a, device=device), (1, 5, 3, 0), mode),
        np.pad(a, [(0, 0), (0, 0), (3, 0), (1, 5)], twin),
    )


def test_constant_padding_takes_any_axes_and_crops(device):
    a = small((3, 4, 5))
    expected = np.pad(a[1:, :, :3], [(0, 2), (1, 1), (2, 0)], constant_values=7)
    assert_same(F.pad(sw.asarray(a, device=device), (2, -2, 1, 1, -1, 2), value=7), expected)
    assert_same(F.pad(sw.zeros((2, 0), device=device), (1, 0), value=7), np.full((2, 1), 7, "float32"))


def test_onnxs_asymmetric_padding_and_coordinates(device):
    x = sw.asarray([[[1.0, 2, 3, 4]]], device=device)
    assert pooling.avg_pool((Window(2, 1, 0, 1, counts_padding=False),), x).tolist() == [[[1.5, 2.5, 3.5, 4]]]
    for scaling, expected in [
        (Scaling(2, "nearest"), [1, 3]),
        (Scaling(2, "nearest", rounding="round_prefer_ceil"), [2, 4]),
        (Scaling(8, "linear", coordinates="asymmetric"), [1, 1.5, 2, 2.5, 3, 3.5, 4, 4]),
        (Scaling(1, "linear", coordinates="pytorch_half_pixel"), [1]),
    ]:
        assert resampling.resample((scaling,), x).tolist() == [[expected]]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_leaves_an_axis_alone_that_keeps_its_size(device, mode):
    x = sw.asarray(small((1, 2, 5, 8)), device=device)
    assert_same(F.interpolate(x, scale_factor=1.1, mode=mode, antialias=True), read(x))


def test_pixel_shuffles_undo_each_other(device):
    x = sw.arange(32, device=device).reshape(1, 8, 2, 2)
    shuffled = F.pixel_shuffle(x, 2)
    assert shuffled[0, 0, :2].tolist() == [[0, 4, 1, 5], [8, 12, 9, 13]]
    assert_same(F.pixel_unshuffle(shuffled, 2), read(x))


def test_an_empty_batch_gives_an_empty_result(device):
    x = sw.zeros((0, 3, 4, 4), device=device, dtype=sw.float32).requires_grad_()
    for op in (F.max_pool2d, F.avg_pool2d, F.interpolate):
        y = op(x, 2)
        assert y.shape == (0, 3, 2, 2)
        y.sum().backward()


@pytest.mark.huge
def test_long_lines_are_tiled_and_long_windows_stay_accurate(device):
    a = small((1, 2, 300_001))
    x = sw.asarray(a, device=device)
    assert_same(F.max_pool1d(x, 7, 3), sliding_window_view(a, 7, 2)[:, :, ::3].max(-1))
    assert_same(F.pad(x, (2, 3), "circular"), np.pad(a, [(0, 0), (0, 0), (2, 3)], "wrap"))
    assert_close(F.adaptive_avg_pool1d(x * 0 + 0.1, 2), np.full((1, 2, 2), 0.1), "float32")


@pytest.mark.parametrize("options", [(9, 1, 4), (6, 4, 3), (3, 5, 1)])
def test_a_signal_in_pieces_gives_what_it_gives_whole(monkeypatch, options):
    x, results = sw.asarray(small((2, 3, 151))), []
    for taps in (1000, 18):
        monkeypatch.setattr(pooling, "_PIECE_TAPS", taps)
        values, indices = F.max_pool1d(x, *options, 2, ceil_mode=True, return_indices=True)
        results.append(
            [each.tolist() for each in (values, indices, F.avg_pool1d(x, *options, ceil_mode=True))]
        )
    assert results[0] == results[1] and len(launched(F.avg_pool1d, x, *options)[1]) > 1


@pytest.mark.parametrize(("arrangement", "variant"), [(PLAIN, "lines"), (CHANNELS_LAST, "channels")])
def test_each_op_is_one_launch_whose_bits_ignore_the_threads(set_threads, arrangement, variant):
    x, results = (guarded((3, 19, 61, 67), "float32", "cpu", arrangement).tensor / 7).requires_grad_(), []
    assert launched(F.avg_pool2d, x.detach(), 3)[1] == [f"pool.{variant}"]
    for threads in (1, 3):
        set_threads(threads)
        y = F.max_pool2d(F.interpolate(x, scale_factor=1.3, mode="bilinear"), 3, 2, 1)
        results.append(read(sw.autograd.grad(y, [x], y.detach())[0]))
    np.testing.assert_array_equal(*results)


def test_cached_plans_hold_a_bounded_number_of_taps(monkeypatch):
    monkeypatch.setattr(mapped, "_MOST_PLANNED_TAPS", 1000)
    dispatch.forget_plans()
    for size in range(400, 420, 2):
        F.avg_pool1d(sw.zeros((1, 1, size)), 2)
        assert len(pooling.avg_pool.runners) <= 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.max_pool2d(x, 9), ValueError, r"\(4, 5\) of shape .* would become \(0, 0\)"),
        (lambda x: F.max_pool2d(x[0, 0], 2), ValueError, "max_pool2d: expected 4 axes"),
        (lambda x: F.max_pool2d(x, (2, 2, 2)), ValueError, "kernel_size must be one integer or 2"),
        (lambda x: F.max_pool2d(x, 2, 0), ValueError, "must be positive"),
        (lambda x: F.max_pool2d(x, 2.0), TypeError, "expected an integer"),
        (lambda x: F.avg_pool2d(x, 2, padding=2), ValueError, "half of kernel_size"),
        (lambda x: F.avg_pool2d(x > 0, 2), TypeError, "bool is not supported"),
        (lambda x: F.interpolate(x), ValueError, "either size or scale_factor"),
        (lambda x: F.interpolate(x, 3, mode="linear"), ValueError, "'linear' needs"),
        (lambda x: F.interpolate(x, 3, mode="lanczos"), ValueError, "mode must be one of"),
        (lambda x: F.interpolate(x, 3, align_corners=True), ValueError, "align_corners"),
        (lambda x: F.interpolate(x, scale_factor=0.1), ValueError, "all must be positive"),
        (lambda x: F.interpolate(x, (1, 10**12)), ValueError, "the limit is"),
        (lambda x: F.adaptive_max_pool2d(x, (1, 10**12)), ValueError, "the limit is"),
        (lambda x: F.pad(x, (1, 10**12), "replicate"), ValueError, "the limit is"),
        (lambda x: F.pad(x, (1, 2, 3)), ValueError, "two amounts"),
        (lambda x: F.pad(x, (5, 0), "reflect"), ValueError, "at most 4"),
        (lambda x: F.pad(x, (-3, -3)), ValueError, "can't crop"),
        (lambda x: F.pixel_shuffle(x, 2), ValueError, "multiple of 4"),
    ],
)
def test_bad_input_is_refused(device, call, error, message):
    with pytest.raises(error, match=message):
        call(sw.zeros((2, 3, 4, 5), device=device))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (3, 7), (2, 40)])
def test_signals_are_read_in_place_up_to_their_ends(dtype, size, stride):
    x = guarded((2, 5, 2203), dtype, "cpu", PLAIN)
    views = sliding_window_view(x.array, size, 2)[:, :, ::stride]
    assert_same(F.max_pool1d(x.tensor, size, stride), views.max(-1))
    assert_close(F.avg_pool1d(x.tensor, size, stride), wide(views).mean(-1), dtype, scale=9)
    summed = F.avg_pool2d(x.tensor[:, :, None], (1, size), stride, divisor_override=-2)
    assert_close(summed[:, :, 0], wide(views).sum(-1) / -2, dtype, scale=9)


def test_a_few_long_windows_take_vectors_across_the_channels():
    values = small((2, 19, 200))
    found, kernels = launched(F.adaptive_max_pool1d, sw.asarray(values), 2)
    assert kernels == ["pool.channels"]
    assert_same(found, values.reshape(2, 19, 2, 100).max(-1))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("mode", "twin"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 9, 64), "uint8"), ((2, 3, 4, 5, 37), "float32")])
def test_wide_planes_are_padded_by_runs(mode, twin, shape, dtype):
    values, amounts = small(shape, dtype)[..., ::-1, :], [(1, 0), (2, 1), (3, 2)][5 - len(shape) :]
    found, kernels = launched(F.pad, sw.asarray(values), [n for pair in amounts[::-1] for n in pair], mode)
    assert kernels == ["resample.runs"]
    assert_same(found, np.pad(values, [(0, 0), (0, 0), *amounts], twin))
