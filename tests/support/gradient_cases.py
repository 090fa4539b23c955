"""Differentiable calls, each with its operands' shapes and, where it is spelled otherwise, PyTorch's form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import stridewise as sw
from stridewise.nn import functional


class Case(NamedTuple):
    """`theirs` takes the `torch` module first. Operands are drawn from `span`, with no two alike."""

    function: Callable
    shapes: list
    theirs: Callable | None = None
    span: tuple = (-2, 2)

    def arrays(self):
        rng = np.random.default_rng(0)
        return [rng.uniform(*self.span, shape) for shape in self.shapes]


def named(name, shapes, span=(-2, 2)):
    return Case(getattr(sw, name), shapes, lambda torch, *x: getattr(torch, name)(*x), span)


def index(values, like):
    return (
        sw.asarray(values, device=like.device)
        if isinstance(like, sw.Tensor)
        else like.new_tensor(values).long()
    )


def constant(values, like):
    return (
        sw.asarray(values, like.dtype, device=like.device)
        if isinstance(like, sw.Tensor)
        else like.new_tensor(values)
    )


def _symmetric(x):
    return x @ x.mT + 3 * index([[1, 0, 0], [0, 2, 0], [0, 0, 3]], x)


def _changed(change):
    def function(x, *others):
        y = x * 1
        found = change(y, *others)
        return y if found is None else found

    return function


@_changed
def _view_then_base(y, w):
    row = y[1]
    y *= w
    return row * 2


@_changed
def _base_then_view(y, w):
    y.T[1:] *= w


@_changed
def _repeated_writes(y, w):
    y[index([0, 2, 0], y)] = w


@_changed
def _overlapping(y):
    y[1:] += y[:-1]


def _into_plain(x, w):
    y = x.detach() * 0
    early = y[:, 1:]
    y[0] = w
    y[2] += w * w
    return early * 3


def _set(y, key, value):
    y[key] = value


A, ROW, PAIR, CUBE = [(3, 4)], [(3, 4), (4,)], [(3, 1), (2, 1, 4)], [(2, 3, 4)]
POSITIVE, UNIT = (0.3, 2), (-0.9, 0.9)
_ANYWHERE = (
    "negative positive abs sign square ceil floor trunc round exp expm1 sigmoid erf sin cos atan sinh cosh"
)
_BINARY = "add subtract multiply divide remainder maximum minimum copysign hypot logaddexp atan2"

CASES = {
    **{name: named(name, A) for name in [*_ANYWHERE.split(), "tanh", "asinh", "real", "conj"]},
    **{
        name: named(name, A, POSITIVE)
        for name in ["reciprocal", "sqrt", "rsqrt", "log", "log1p", "log2", "log10"]
    },
    **{name: named(name, A, UNIT) for name in ["tan", "asin", "acos", "atanh"]},
    "acosh": named("acosh", A, (1.2, 3)),
    **{name: named(name, PAIR) for name in _BINARY.split()},
    "pow": named("pow", PAIR, POSITIVE),
    "powers": Case(lambda x: x**2 + x**3 + x**0.5 + x**-1 + x**1 + x**0 + x**2.5 + 2**x, A, None, POSITIVE),
    "scalars": Case(lambda x: (2 - x) * 3 / (x + 5) + 1 / x, A),
    "where": Case(lambda x, y: sw.where(x > 0, x, y), ROW, lambda t, x, y: t.where(x > 0, x, y)),
    "clip": Case(lambda x: x.clip(-1, 1) + x.clip(max=0.5) + x.clip(min=0), A),
    "clip by tensors": Case(lambda x, low, high: x.clip(low, high), [(3, 4), (4,), (3, 1)]),
    "used twice": Case(lambda x: (x * x + x) * (x + x), A),
    "permute": Case(lambda x: x.permute(2, 0, -2) * 2, CUBE),
    "transposes": Case(lambda x: x.T.transpose(0, 1).mT, A),
    "reshapes": Case(
        lambda x: x.permute(1, 0, 2).reshape(6, 4).view(2, 12).flatten().unsqueeze(0).squeeze(), CUBE
    ),
    "expand": Case(lambda x: x.expand(2, 3, 4), [(3, 1)]),
    "flip": Case(lambda x: x.flip((0, 2)), CUBE),
    "slices": Case(lambda x: x[1, ::2, None, 1:] + x[0][1:2, :3] + x[..., -1, 0][0], CUBE),
    "diagonal": Case(lambda x: x.diagonal(1, 1, 2), CUBE),
    "many windows": Case(lambda x: x.unfold(0, 2, 1), [(5, 2)]),
    "long windows": Case(lambda x: x.unfold(1, 4, 2), [(2, 7)]),
    "windows apart": Case(lambda x: x.unfold(-1, 2, 3), [(2, 7)]),
    "copies": Case(lambda x: x.T.contiguous().clone(), A),
    "triangles": Case(lambda x: x.tril(1) + 2 * x.triu(), A),
    "roll": Case(lambda x: x.roll((1, -1), (0, 2)), CUBE),
    "tile": Case(lambda x: sw.tile(x, (2, 1, 2)), A, lambda t, x: x.tile((2, 1, 2))),
    "concat": Case(
        lambda x, y: sw.concat([x, y, x], -1), [(2, 3), (2, 1)], lambda t, x, y: t.cat([x, y, x], -1)
    ),
    "flat concat": Case(lambda x, y: sw.concat([x, y], None), ROW, lambda t, x, y: t.cat([x.flatten(), y])),
    "stack": Case(lambda x, y: sw.stack([x, y], -1), A * 2, lambda t, x, y: t.stack([x, y], -1)),
    "sum of a concat": Case(
        lambda x, y: sw.concat([x, y]).sum(), [(1,), (1,)], lambda t, x, y: (x + y).sum()
    ),
    "repeated rows": Case(lambda x: x[index([2, 0, 2, -1], x)], A),
    "two indices": Case(lambda x: x[index([[0], [1], [0]], x), :, index([1, 1], x)], CUBE),
    "middle index": Case(lambda x: x[:, index([1, 1, 0], x)], CUBE),
    "take_along_axis": Case(
        lambda x: sw.take_along_axis(x, index([[0, 0], [3, 1], [2, 2]], x), 1),
        A,
        lambda t, x: x.gather(1, index([[0, 0], [3, 1], [2, 2]], x)),
    ),
    "mask": Case(lambda x: x.T[x.T > 0], A),
    "masked_fill": Case(lambda x, v: x.masked_fill(x > 0, v), [(3, 4), ()]),
    "sums": Case(lambda x: x.sum() + x.sum(1) * x.sum((0, -1), keepdims=True).sum(1), CUBE),
    "means": Case(lambda x: x.mean() + x.mean(-1, keepdims=True), CUBE),
    "var": Case(lambda x: x.var((0, 2), correction=1) + x.std(correction=0), CUBE),
    "extremes": Case(lambda x: x.max(0) + x.min(), A, lambda t, x: x.amax(0) + x.min()),
    "prod": Case(lambda x: x.prod(1) + x.prod(), A),
    "logsumexp": Case(lambda x: x.logsumexp(1), CUBE),
    "cumsum": Case(lambda x: x.cumsum(1), CUBE),
    "cumprod": Case(lambda x: x.cumprod(-1), A),
    "initial": Case(
        lambda x: sw.cumulative_sum(x, include_initial=True) * sw.cumulative_prod(x, include_initial=True),
        [(4,)],
        lambda t, x: t.cat([x[:1] * 0, x.cumsum(0) * x.cumprod(0)]),
    ),
    "softmax": Case(lambda x: x.softmax(1) + x.softmax(-1), CUBE),
    "sort": Case(lambda x: sw.sort(x, 0, descending=True), A, lambda t, x: x.sort(0, descending=True)[0]),
    **{
        f"matmul {a} {b}": named("matmul", [a, b])
        for a, b in [
            ((2, 3), (3, 4)),
            ((3,), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 2, 3), (3,)),
            ((2, 2, 3), (3, 4)),
            ((2, 3), (2, 3, 2)),
            ((2, 1, 2, 3), (3, 3, 1)),
        ]
    },
    "transposed matmul": Case(lambda a, b: a.T @ b.T, [(3, 2), (4, 3)]),
    **{
        f"einsum {text}": Case(
            lambda *x, text=text: sw.einsum(text, *x), shapes, lambda t, *x, text=text: t.einsum(text, *x)
        )
        for text, shapes in [
            ("ij,jk,kl->li", [(2, 3), (3, 2), (2, 4)]),
            ("iij,k->jk", [(2, 2, 3), (2,)]),
            ("ii->i", [(3, 3)]),
            ("ij,k->", [(2, 3), (2,)]),
            ("...ij,...j->...i", [(2, 1, 2, 3), (3, 3)]),
            ("ij,ij->i", [(2, 1), (2, 3)]),
        ]
    },
    "tensordot": Case(lambda a, b: sw.tensordot(a, b, 2), CUBE + A, lambda t, a, b: t.tensordot(a, b, 2)),
    "vecdot": Case(sw.vecdot, ROW, lambda t, a, b: t.linalg.vecdot(a, b)),
    "cross": Case(sw.linalg.cross, [(2, 3), (1, 3)], lambda t, a, b: t.linalg.cross(a, b)),
    "norm": Case(lambda x: sw.linalg.vector_norm(x, axis=1), A, lambda t, x: x.norm(dim=1)),
    **{
        name: Case(getattr(sw.linalg, name), [(2, 3, 3)], lambda t, x, name=name: getattr(t.linalg, name)(x))
        for name in ["inv", "det", "svdvals"]
    },
    **{
        name: Case(
            lambda x, name=name: getattr(sw.linalg, name)(_symmetric(x)),
            [(3, 3)],
            lambda t, x, name=name: getattr(t.linalg, name)(_symmetric(x)),
        )
        for name in ["cholesky", "eigvalsh"]
    },
    "slogdet": Case(lambda x: sw.linalg.slogdet(x)[1], [(3, 3)], lambda t, x: t.linalg.slogdet(x)[1]),
    "solve": Case(sw.linalg.solve, [(2, 3, 3), (3, 4)], lambda t, a, b: t.linalg.solve(a, b)),
    "add in place": Case(_changed(lambda y, w: y.add_(w)), ROW),
    "multiply in place": Case(_changed(lambda y, w: y.mul_(w).tanh_()), ROW),
    "set a row": Case(_changed(lambda y, w: _set(y, 1, w)), ROW),
    "set a number": Case(_changed(lambda y: _set(y, (slice(None), 2), 5.0)), A),
    "set by mask": Case(_changed(lambda y: _set(y, y > 0, 1.0)), A),
    "set by indices": Case(_changed(lambda y, w: _set(y, index([2, 0], y), w)), ROW),
    "view, then write to its base": Case(_view_then_base, ROW),
    "write through a view": Case(_base_then_view, [(3, 4), (3,)]),
    "write to plain memory": Case(_into_plain, ROW),
    "overlapping write": Case(_overlapping, A, lambda t, x: t.cat([x[:1], x[1:] + x[:-1]])),
    "repeated writes": Case(_repeated_writes, A * 2, lambda t, x, w: t.stack([w[2], x[1], w[1]])),
    "out": Case(lambda x, y: sw.multiply(x, y, out=sw.empty_like(x).flip(0)), ROW, lambda t, x, y: x * y),
    "matmul out": Case(
        _changed(lambda y, w: sw.matmul(y, w, out=y)), [(3, 4), (4, 4)], lambda t, x, w: x @ w
    ),
}


def layer(name, shapes, span=(-2, 2), call=None, **options):
    """`call(function, *operands)` is for those whose arguments are not simply the operands."""
    call = call or (lambda function, *x: function(*x, **options))
    return Case(
        lambda *x: call(getattr(functional, name), *x),
        shapes,
        lambda torch, *x: call(getattr(torch.nn.functional, name), *x),
        span,
    )


_ACTIVATIONS = (
    "relu relu6 hardtanh leaky_relu hardsigmoid hardswish gelu silu glu elu selu softplus mish logsigmoid"
)
IMAGE = (2, 2, 4, 5)

CASES |= {
    **{name: layer(name, A, (-7, 7)) for name in _ACTIVATIONS.split()},
    "gelu by tanh": layer("gelu", A, approximate="tanh"),
    "prelu": layer("prelu", ROW),
    "relu in place": layer("relu", A, call=lambda f, x: f(x * 1, inplace=True)),
    "silu in place": layer("silu", A, call=lambda f, x: f((x * 1)[1:], inplace=True)),
    "linear": layer("linear", [(2, 2, 3), (4, 3), (4,)]),
    "linear of a vector": layer("linear", [(3,), (4, 3)]),
    "linear by a vector": layer("linear", [(2, 3), (3,)]),
    "embedding": layer("embedding", A, call=lambda f, w: f(index([[2, 0], [2, 2]], w), w)),
    "conv1d": layer("conv1d", [(4, 7), (2, 2, 3)], groups=2, dilation=2),
    "conv2d": layer("conv2d", [IMAGE, (3, 2, 3, 2), (3,)], stride=2, padding=1),
    "conv_transpose2d": layer(
        "conv_transpose2d", [(1, 2, 2, 3), (2, 3, 2, 3), (3,)], stride=2, output_padding=1
    ),
    "max_pool2d": layer("max_pool2d", [IMAGE], kernel_size=3, stride=2, padding=1),
    "max_pool1d with indices": layer("max_pool1d", CUBE, call=lambda f, x: f(x, 2, return_indices=True)[0]),
    "avg_pool2d": layer("avg_pool2d", [IMAGE], kernel_size=3, stride=2, padding=1, count_include_pad=False),
    "adaptive_avg_pool2d": layer("adaptive_avg_pool2d", [IMAGE], output_size=(3, 2)),
    "global pooling": layer("adaptive_avg_pool2d", [IMAGE], output_size=1),
    "adaptive_max_pool2d": layer("adaptive_max_pool2d", [IMAGE], output_size=(3, 2)),
    **{
        f"resize {mode}": layer("interpolate", [IMAGE], size=(5, 3), mode=mode)
        for mode in ["nearest", "bilinear", "bicubic"]
    },
    **{
        f"pad {mode}": layer("pad", [IMAGE], pad=(1, 2, 0, 1), mode=mode)
        for mode in ["constant", "reflect", "replicate", "circular"]
    },
    "softmax of a layer": layer("softmax", CUBE, dim=1),
    "log_softmax": layer("log_softmax", CUBE, dim=1),
    "normalize": layer("normalize", A),
    "layer_norm": layer("layer_norm", CUBE + A * 2, call=lambda f, x, w, b: f(x, (3, 4), w, b)),
    "layer_norm with a bias alone": layer("layer_norm", ROW, call=lambda f, x, b: f(x, (4,), None, b)),
    "rms_norm": layer("rms_norm", [*CUBE, (4,)], call=lambda f, x, w: f(x, (4,), w)),
    "group_norm": layer("group_norm", [(2, 4, 3), (4,), (4,)], call=lambda f, x, w, b: f(x, 2, w, b)),
    "instance_norm": layer("instance_norm", [*CUBE, (3,)], call=lambda f, x, w: f(x, weight=w)),
    "batch_norm": layer(
        "batch_norm", [*CUBE, (3,), (3,)], call=lambda f, x, w, b: f(x, None, None, w, b, True)
    ),
    "batch_norm with running statistics": layer(
        "batch_norm",
        CUBE,
        call=lambda f, x: f(x, constant([1, 0, 2], x), constant([1, 2, 3], x), training=True),
    ),
    "frozen batch_norm": layer(
        "batch_norm",
        [*CUBE, (3,), (3,)],
        call=lambda f, x, w, b: f(x, constant([1, 0, 2], x), constant([1, 2, 3], x), w, b),
    ),
    "causal attention": layer("scaled_dot_product_attention", [(1, 2, 3, 4)] * 3, is_causal=True),
    "attention with a bias": layer(
        "scaled_dot_product_attention", [(2, 2, 2, 3), (2, 1, 4, 3), (2, 1, 4, 2), (2, 4)]
    ),
    "grouped attention": layer(
        "scaled_dot_product_attention", [(1, 4, 2, 3), (1, 2, 3, 3), (1, 2, 3, 2)], enable_gqa=True
    ),
    **{name: layer(name, A * 2) for name in ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"]},
    "binary_cross_entropy": layer("binary_cross_entropy", A * 2, (0.1, 0.9), reduction="none"),
    "weighted logits": layer(
        "binary_cross_entropy_with_logits",
        A * 2,
        call=lambda f, x, y: f(x, y, constant([1, 2, 3, 4], x), pos_weight=constant([2, 1, 3, 1], x)),
    ),
    "cross_entropy": layer("cross_entropy", A, call=lambda f, x: f(x, index([3, -100, 0], x))),
    "smoothed cross_entropy": layer(
        "cross_entropy",
        [(2, 3, 2)],
        call=lambda f, x: f(x, index([[0, 2], [1, 1]], x), constant([1, 2, 3], x), label_smoothing=0.1),
    ),
    "cross_entropy of probabilities": layer("cross_entropy", A * 2, (0, 1)),
    "nll_loss": layer("nll_loss", A, call=lambda f, x: f(x, index([3, 1, 0], x), reduction="none")),
    "dice_loss": Case(
        functional.dice_loss,
        A * 2,
        lambda t, x, y: (1 - (2 * (x * y).sum(1) + 1) / ((x + y).sum(1) + 1)).mean(),
        (0, 1),
    ),
}
