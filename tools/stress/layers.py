"""Random calls of `nn.functional` on odd sizes and strides: eager, backward, and with constant weights.

The answer is PyTorch's in float64, or without it our own on contiguous copies.
"""

import importlib
import math
import random
import re
from contextlib import nullcontext
from functools import partial

import numpy as np

import stridewise as sw
from stridewise.constants import frozen
from stridewise.nn import functional
from support.convolutions import METHODS, forced

from .fences import odd_shape, over_seeds, placed

_TOLERANCES = {"float32": 1e-4, "float64": 1e-6, "float16": 1e-2}  # of the largest value


def _images(rng, rank, channels=None, most=600):
    sizes = [size or 1 for size in odd_shape(rng, rank, most)]
    return rng.choice([0] + [1, 1, 2, 3] * 8), channels or odd_shape(rng, 1, 40)[0] or 1, *sizes


# Each case draws a function of a library's `functional` and some tensors, and their shapes or values.
def conv(rng):
    rank, groups = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3])
    channels, filters = (size or 1 for size in odd_shape(rng, 2, 2500))
    taps, stride, dilation = (
        [rng.choice(each) for _ in range(rank)] for each in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2])
    )
    if (draw := rng.random()) < 0.35:  # Winograd's kind
        rank, groups, taps, stride, dilation = 2, 1, [3, 3], [rng.choice([1, 1, 2])] * 2, [1, 1]
        channels, filters = rng.randint(8, 70), rng.randint(8, 70)
    elif draw < 0.6:
        groups, channels, filters = min(channels, 70), 1, 1
    padding = [rng.choice([0, 1, 1, 2, 4]) for _ in range(rank)]
    batch, _, *sizes = _images(rng, rank)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    spans = [(n - 1) * d + 1 for n, d in zip(taps, dilation, strict=True)]
    if rng.random() < 0.15:
        name, weight = f"conv_transpose{rank}d", (groups * channels, filters, *taps)
        sizes = [max(size, 2 * pad + 1) for size, pad in zip(sizes, padding, strict=True)]
        options["output_padding"] = [rng.randrange(step) for step in stride]
    else:
        name, weight = f"conv{rank}d", (groups * filters, channels, *taps)
        sizes = [max(size, span - 2 * pad) for size, span, pad in zip(sizes, spans, padding, strict=True)]
    shapes = (batch, groups * channels, *sizes), weight, (groups * filters,)
    return lambda F, *x: getattr(F, name)(*x, **options), *shapes


def attention(rng):
    batch, heads, groups = rng.choice([0] + [1, 2] * 12), rng.randint(1, 2), rng.choice([1, 1, 3])
    queries, keys = odd_shape(rng, 2, 40_000)
    features, channels = (size or 1 for size in odd_shape(rng, 2, 9000))
    shapes = [
        (batch, heads * groups, queries, features),
        *[(batch, heads, keys, n) for n in (features, channels)],
    ]
    if rng.random() < 0.4:
        shape = rng.choice([(queries, keys), (batch, 1, 1, keys)])
        shapes.append(np.random.default_rng(keys).random(shape) < 0.8)
    options = {"is_causal": len(shapes) == 3 and rng.random() < 0.5, "enable_gqa": True}
    return lambda F, *x: F.scaled_dot_product_attention(*x, **options), *shapes


def pool(rng):
    rank, kind = rng.choice([1, 2, 2, 2, 3]), rng.choice(["max", "avg"])
    shape = _images(rng, rank, most=2000)
    if rng.random() < 0.3:
        sizes = [rng.randint(1, size + 2) for size in shape[2:]]
        return lambda F, x: getattr(F, f"adaptive_{kind}_pool{rank}d")(x, sizes), shape
    window = [rng.randint(1, min(size, 5)) for size in shape[2:]]
    arguments = window, [rng.randint(1, 3) for _ in window], [rng.randint(0, size // 2) for size in window]
    ceil_mode = rng.random() < 0.3
    return lambda F, x: getattr(F, f"{kind}_pool{rank}d")(x, *arguments, ceil_mode=ceil_mode), shape


def resize(rng):
    mode, rank = rng.choice(
        [("nearest-exact", 2), ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]
    )
    shape, options = _images(rng, rank, most=2000), {"mode": mode}
    if mode == "nearest-exact":  # other factors meet ties, which depend on the precision
        options["size"] = [size * rng.randint(1, 3) for size in shape[2:]]
    else:
        options |= {"size": _images(rng, rank, most=2000)[2:], "antialias": rank == 2 and rng.random() < 0.3}
        options["antialias"] &= options["size"][-1] > 1  # there PyTorch disagrees with Pillow, and we do not
        options["align_corners"] = not options["antialias"] and rng.random() < 0.3
    return lambda F, x: F.interpolate(x, **options), shape


def pad(rng):
    shape, mode = (
        _images(rng, rng.randint(1, 3)),
        rng.choice(["constant", "reflect", "replicate", "circular"]),
    )
    amounts = [rng.randint(0, min(size - 1, 9)) for size in shape[:1:-1] for _ in range(2)]
    return lambda F, x: F.pad(x, amounts, mode), shape


def norm(rng):
    shape = _images(rng, rng.randint(1, 2))
    shape = (*shape[:-1], shape[-1] + 3)  # fewer values can have almost no variance
    last, channels, axis = shape[-rng.randint(1, 2) :], shape[1:2], rng.randrange(len(shape))
    groups = rng.choice([n for n in range(1, 9) if shape[1] % n == 0])
    return rng.choice(
        [
            (lambda F, x, w, b: F.layer_norm(x, last, w, b), shape, last, last),
            (lambda F, x, w: F.rms_norm(x, last, w, 1e-5), shape, last),
            (lambda F, x, w, b: F.group_norm(x, groups, w, b), shape, channels, channels),
            (lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True), shape, channels, channels),
            (lambda F, x: F.softmax(x, axis), shape),
            (lambda F, x: F.log_softmax(x, axis), shape),
        ]
    )


def linear(rng):
    *rows, features, outputs = odd_shape(rng, rng.randint(2, 4), 3_000_000)
    shapes = (*rows, features), (outputs, features), (outputs,), (*rows, outputs)
    return lambda F, x, w, b, residual: F.silu(F.linear(x, w, b) + residual), *shapes


def index_sums(rng):
    rows, width = odd_shape(rng, 2, 20_000)
    index = np.random.default_rng(width).integers(rows + 1, size=odd_shape(rng, rng.randint(1, 2), 300))
    return lambda F, table, index: F.embedding(index, table), (rows + 1, width), index


CASES = [conv] * 6 + [
    attention,
    attention,
    pool,
    pool,
    resize,
    resize,
    pad,
    norm,
    norm,
    linear,
    linear,
    index_sums,
]


def _with_gradients(function, operands, upstream):
    """`upstream` makes the result's gradient from its shape."""
    leaves = [x.requires_grad_() for x in operands if "float" in str(x.dtype)]
    result = function(*operands)
    result.backward(upstream(tuple(result.shape)))
    return [
        result.detach().numpy(),
        *[0 * x.detach().numpy() if x.grad is None else x.grad.numpy() for x in leaves],
    ]


def _assert_near(actual, expected, tolerance, what):
    assert actual.shape == expected.shape, what
    error, scale = (np.abs(x.astype(float)).max(initial=0) for x in (actual - expected, expected))
    assert error <= tolerance * max(scale, 1), f"{what}: off by {error} in {scale}"


def check(peer, only, seed, tally):
    rng = random.Random(seed)
    case = rng.choice([case for case in CASES if re.search(only, case.__name__)])
    (function, *operands), dtype = case(rng), rng.choice(["float32"] * 12 + ["float64", "float16"])

    def noise(shape, number=9):
        return np.asarray(np.random.default_rng([seed, number]).standard_normal(shape), dtype)

    arrays = [x if isinstance(x, np.ndarray) else noise(x, i) for i, x in enumerate(operands)]

    def adopt(array):
        is_widened = peer is not sw and array.dtype == dtype
        return peer.asarray(array.astype(float if is_widened else array.dtype))

    def place(array):
        return placed(
            rng, array, [0, *range(2, array.ndim), 1] if array.ndim > 2 and rng.random() < 0.3 else None
        )

    expected = _with_gradients(
        partial(function, peer.nn.functional), list(map(adopt, arrays)), lambda shape: adopt(noise(shape))
    )
    is_depthwise = case is conv and math.prod(arrays[1].shape[:2]) == arrays[0].shape[1]
    method = rng.choice(["depthwise", "depthwise_planes", "planes"] if is_depthwise else METHODS)
    tensors = list(map(place, arrays))
    what = f"{case.__name__} {dtype} {[(x.shape, x.stride()) for x in tensors]}"
    with forced(method) if case is conv else nullcontext():
        weights = [frozen(x.detach()) for x in tensors[1:3]]
        compiled = sw.compile(lambda x, *rest: function(functional, x, *weights, *rest) * 2)
        report = sw.explain(compiled, tensors[0], *tensors[3:])
        _assert_near(report.result.numpy() / 2, expected[0], _TOLERANCES[dtype], f"compiled {what}")
        with sw.profile() as profile:
            found = _with_gradients(partial(function, functional), tensors, lambda shape: place(noise(shape)))
    for i, pair in enumerate(zip(found, expected, strict=True)):
        _assert_near(*pair, _TOLERANCES[dtype], f"{'gradient' if i else 'result'} {i} of {what}")
    kernels = {launch.kernel for launch in (*report.launches, *profile.launches)}
    tally.update([case.__name__, *(name for name in kernels if name.startswith(("conv", "attention")))])


def run(count, peer, seed, kernels, only):
    return over_seeds(
        partial(check, importlib.import_module(peer or "stridewise"), only), seed, count, kernels
    )
