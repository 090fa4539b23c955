"""Whole expressions, each one plain function of `xp`, under every contender's compiler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise_bench.cases.case import Case, SetUp
from stridewise_bench.cases.namespaces import NUMPY_NAMESPACE, namespace_of
from stridewise_bench.cases.operand import Operand, f16, f32, mask, positive, u8
from stridewise_bench.libraries import Library
from stridewise_bench.results import OURS

M = 1 << 20
# numexpr would compute in float64 around a float literal, so its constants are float32 variables.
_CONSTANTS = {"half": 0.5, "root": 0.7978845608, "cubic": 0.044715, "eps": 1e-5, "tiny": 1e-8}
_CONSTANTS |= {"beta1": 0.9, "rest1": 0.1, "beta2": 0.999, "rest2": 0.001, "rate": 1e-3}

NOTES = ["numexpr's reductions and products are NumPy's, which are faster than its own."]


def _compiled(function: Callable[..., Any], library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
    xp = namespace_of(library)
    return partial(library.compile(lambda *operands: function(xp, *operands)), *map(library.adopt, arrays))


def _evaluated(spelling: Callable[..., Any], library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
    constants = {name: np.float32(value) for name, value in _CONSTANTS.items()}

    def evaluate(source: str, *operands: np.ndarray, order: str = "K") -> np.ndarray:
        return library.module.evaluate(
            source, dict(zip("abcd", operands, strict=False)), constants, order=order
        )

    return partial(spelling, evaluate, *arrays)


def fused(
    name: str,
    function: Callable[..., Any],
    *operands: Operand,
    numexpr: str | Callable[..., Any] | None = None,
    **options: Any,
) -> Case:
    """`numexpr` is an expression over a to d, or a function of an evaluator of those and the operands."""
    spellings: dict[str, SetUp] = dict.fromkeys((OURS, "jax", "torch.compile"), partial(_compiled, function))
    if isinstance(numexpr, str):
        spellings["numexpr"] = partial(_evaluated, lambda evaluate, *arrays: evaluate(numexpr, *arrays))
    elif numexpr:
        spellings["numexpr"] = partial(_evaluated, numexpr)
    reference = partial(function, NUMPY_NAMESPACE)
    return Case(name, operands, spellings, reference, description=f"compiled {function.__name__}", **options)


def normalise(xp: Any, images: Any, mean: Any, std: Any) -> Any:
    return xp.contiguous(xp.permute_dims((xp.astype(images, xp.float32) / 255 - mean) / std, (0, 3, 1, 2)))


def _normalise_by_numexpr(evaluate: Any, images: Any, mean: Any, std: Any) -> Any:
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return evaluate("(a / 255 - b) / c", planes, mean[:, None, None], std[:, None, None], order="C")


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def gated_silu(xp: Any, x: Any, gate: Any) -> Any:
    return x / (1 + xp.exp(-x)) * gate + x


def softmax(xp: Any, x: Any, axis: int = -1) -> Any:
    powers = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return powers / xp.sum(powers, axis=axis, keepdims=True)


def _softmax_by_numexpr(evaluate: Any, x: Any) -> Any:
    powers = evaluate("exp(a - b)", x, x.max(-1, keepdims=True))
    return evaluate("a / b", powers, powers.sum(-1, keepdims=True))


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * weight + bias


def _layer_norm_by_numexpr(evaluate: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = evaluate("a - b", x, x.mean(-1, keepdims=True))
    variance = evaluate("a * a", centred).mean(-1, keepdims=True)
    return evaluate("a / sqrt(b + eps) * c + d", centred, variance, weight, bias)


def squared_error(xp: Any, x: Any, y: Any) -> Any:
    return xp.mean((x - y) ** 2)


def distances(xp: Any, x: Any, y: Any) -> Any:
    return xp.sqrt(xp.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1))


def linear_relu(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    return xp.clip(x @ weight + bias, 0, None)


def adam(xp: Any, weight: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


def _adam_by_numexpr(evaluate: Any, weight: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean = evaluate("beta1 * a + rest1 * b", mean, gradient)
    square = evaluate("beta2 * a + rest2 * b * b", square, gradient)
    return evaluate("a - rate * b / (sqrt(c) + tiny)", weight, mean, square), mean, square


CASES = [
    fused(
        "image normalise",
        normalise,
        u8(32, 224, 224, 3),
        f32(3, low=0.4, high=0.5),
        f32(3, low=0.2, high=0.3),
        numexpr=_normalise_by_numexpr,
    ),
    fused(
        "GELU",
        gelu,
        f32(4 * M, low=-4, high=4),
        numexpr="half * a * (1 + tanh(root * (a + cubic * a * a * a)))",
    ),
    fused(
        "gated SiLU", gated_silu, f32(4 * M, low=-4, high=4), f32(4 * M), numexpr="a / (1 + exp(-a)) * b + a"
    ),
    fused("softmax", softmax, f32(4096, 1024, low=-5, high=5), numexpr=_softmax_by_numexpr),
    fused("layer norm", layer_norm, f32(4096, 768), f32(768), f32(768), numexpr=_layer_norm_by_numexpr),
    fused(
        "squared error",
        squared_error,
        f32(4 * M),
        f32(4 * M),
        numexpr=lambda evaluate, x, y: evaluate("(a - b) ** 2", x, y).mean(),
    ),
    fused(
        "pairwise distances",
        distances,
        f32(1024, 16),
        f32(1024, 16),
        axes="md,nd",
        numexpr=lambda evaluate, x, y: np.sqrt(evaluate("(a - b) ** 2", x[:, None], y).sum(-1)),
    ),
    fused(
        "linear + bias + ReLU",
        linear_relu,
        f32(1024, 512),
        f32(512, 512),
        f32(512),
        axes="mk,kn,n",
        numexpr=lambda evaluate, x, weight, bias: evaluate("where(a + b > 0, a + b, 0)", x @ weight, bias),
        count_flops=lambda x, weight, bias: 2 * x[0] * x[1] * weight[1],
    ),
    fused("Adam update", adam, f32(2 * M), f32(2 * M), f32(2 * M), positive(2 * M), numexpr=_adam_by_numexpr),
]


def exact_gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.erf(x * 0.5**0.5))


def polynomial(xp: Any, x: Any) -> Any:
    return (((3 * x + 2) * x - 5) * x + 7) * x + 1


def haversine(xp: Any, lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    across = xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 2 * xp.asin(xp.sqrt(xp.sin((lat2 - lat1) / 2) ** 2 + across))


def rms_norm(xp: Any, x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return total, total / xp.sqrt(xp.mean(total * total, axis=-1, keepdims=True) + 1e-5) * weight


def column_softmax(xp: Any, x: Any) -> Any:
    return softmax(xp, x, axis=0)


def masked_softmax(xp: Any, scores: Any, hidden: Any) -> Any:
    return softmax(xp, xp.where(hidden, -1e4, scores * 0.125))


def log_sum_exp(xp: Any, x: Any) -> Any:
    largest = xp.max(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - largest), axis=-1, keepdims=True)) + largest


def batch_norm(xp: Any, x: Any) -> Any:
    centred = x - xp.mean(x, axis=(0, 2, 3), keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=(0, 2, 3), keepdims=True) + 1e-5)


def cosine_similarity(xp: Any, x: Any, y: Any) -> Any:
    return xp.sum(x * y, axis=-1) / xp.sqrt(xp.sum(x * x, axis=-1) * xp.sum(y * y, axis=-1))


def logistic_loss(xp: Any, logits: Any, targets: Any) -> Any:
    return xp.mean(xp.clip(logits, 0, None) - logits * targets + xp.log1p(xp.exp(-xp.abs(logits))))


def laplacian(xp: Any, x: Any) -> Any:
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def unit_vectors(xp: Any, x: Any) -> Any:
    return x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True))


def nearest_centre(xp: Any, points: Any, centres: Any) -> Any:
    return xp.min(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=-1)


def blend(xp: Any, x: Any, y: Any, share: Any) -> Any:
    return x * share + y * (1 - share)


def lstm_gates(xp: Any, enter: Any, forget: Any, candidate: Any, leave: Any, cell: Any) -> Any:
    cell = cell / (1 + xp.exp(-forget)) + xp.tanh(candidate) / (1 + xp.exp(-enter))
    return xp.tanh(cell) / (1 + xp.exp(-leave)), cell


def two_layers(xp: Any, x: Any, first: Any, bias: Any, second: Any) -> Any:
    return gelu(xp, x @ first + bias) @ second + x


WIDE = [
    fused("exact GELU", exact_gelu, f32(M, low=-4, high=4)),
    *(
        fused(f"polynomial {n}", polynomial, f32(n), numexpr="(((3 * a + 2) * a - 5) * a + 7) * a + 1")
        for n in (64, 30_000, 4 * M)
    ),
    fused(
        "haversine",
        haversine,
        *[f32(M)] * 4,
        numexpr="2 * arcsin(sqrt(sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2))",
    ),
    fused("residual RMS norm", rms_norm, f32(2048, 1000), f32(2048, 1000), f32(1000)),
    fused("softmax of short rows", softmax, f32(200_000, 10), numexpr=_softmax_by_numexpr),
    fused("softmax of columns", column_softmax, f32(1000, 2000)),
    fused("masked softmax", masked_softmax, f32(8, 12, 128, 128), mask(8, 1, 1, 128)),
    fused("log sum exp", log_sum_exp, f32(64, 30_000, low=-5, high=5)),
    fused("batch norm", batch_norm, f32(16, 64, 56, 56)),
    fused("cosine similarity", cosine_similarity, f32(8000, 384), f32(8000, 384)),
    fused("logistic loss", logistic_loss, f32(2 * M, low=-5, high=5), f32(2 * M, low=0)),
    fused("five-point stencil", laplacian, f32(1500, 1500)),
    fused("unit vectors", unit_vectors, f32(M, 3)),
    fused("nearest centre", nearest_centre, f32(100_000, 3), f32(32, 3), axes="md,nd"),
    fused("blend float16", blend, *[f16(2 * M, low=0)] * 3),
    fused("LSTM gates", lstm_gates, *[f32(256, 1024, low=-3, high=3)] * 5),
    fused(
        "two layers", two_layers, f32(512, 256), f32(256, 1024), f32(1024), f32(1024, 256), axes="md,dh,h,hd"
    ),
]
