"""The functions behind the layers, one call each, beside PyTorch's of the same name."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stridewise_bench.cases.case import Case
from stridewise_bench.cases.fused import layer_norm, softmax
from stridewise_bench.cases.operand import Operand, f32
from stridewise_bench.libraries import Library
from stridewise_bench.results import OURS


def layer(name: str, source: str, reference: Callable[..., Any], *operands: Operand, **options: Any) -> Case:
    """`source` is a call of a function in `nn.functional`, on operands named a, b and c."""

    def set_up(library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
        names = dict(zip("abc", map(library.adopt, arrays), strict=False))
        return eval(f"lambda: F.{source}", {"F": library.module.nn.functional, **names})

    return Case(name, operands, {OURS: set_up, "torch": set_up}, reference, description=source, **options)


def _windows(x: np.ndarray, size: int, stride: int, padding: int, fill: float = 0) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def convolution(name: str, x: Operand, outputs: int | None, size: int, stride: int = 1) -> Case:
    """With a bias, and padded by half the window. It is depthwise if `outputs` is None."""
    channels, padding = x.shape[1], size // 2

    def reference(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        subscripts = "nchwij,ocij->nohw" if outputs else "nchwij,cxij->nchw"
        return (
            np.einsum(subscripts, _windows(x, size, stride, padding), weight, optimize=True)
            + bias[:, None, None]
        )

    def count_flops(x: tuple[int, ...], weight: tuple[int, ...], bias: tuple[int, ...]) -> int:
        return 2 * x[0] * -(-x[2] // stride) * -(-x[3] // stride) * math.prod(weight)

    return layer(
        name,
        f"conv2d(a, b, c, stride={stride}, padding={padding}{'' if outputs else ', groups=a.shape[1]'})",
        reference,
        x,
        f32(outputs, channels, size, size) if outputs else f32(channels, 1, size, size),
        f32(outputs or channels),
        axes="nchw,oc__,o" if outputs else "nchw,c___,c",
        count_flops=count_flops,
    )


def attention(name: str, *shape: int, causal: bool = False) -> Case:
    def reference(query: np.ndarray, key: np.ndarray, value: np.ndarray) -> np.ndarray:
        scores = query @ key.mT / math.sqrt(query.shape[-1])
        if causal:
            scores = np.where(np.tri(scores.shape[-1], dtype=bool), scores, -np.inf)
        return softmax(np, scores) @ value

    return layer(
        name,
        f"scaled_dot_product_attention(a, b, c, is_causal={causal})",
        reference,
        *[f32(*shape)] * 3,
        count_flops=lambda query, key, value: (2 if causal else 4) * math.prod(query) * key[-2],
    )


def _bilinear(x: np.ndarray, size: Callable[[int], int]) -> np.ndarray:
    for axis in (2, 3):
        old, new = x.shape[axis], size(x.shape[axis])
        centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(old)), 0)
        x = weights @ x if axis == 2 else x @ weights.T
    return x


CASES = [
    layer("softmax", "softmax(a, dim=-1)", partial(softmax, np), f32(4096, 1024, low=-5, high=5)),
    layer(
        "layer norm",
        "layer_norm(a, b.shape, b, c)",
        partial(layer_norm, np),
        f32(8, 512, 768),
        f32(768),
        f32(768),
    ),
    attention("attention", 8, 12, 128, 64),
    attention("causal attention", 1, 12, 1024, 64, causal=True),
    convolution("conv 3x3", f32(8, 64, 56, 56), 64, 3),
    convolution("conv 3x3 deep", f32(1, 256, 14, 14), 256, 3),
    convolution("conv 1x1", f32(8, 256, 28, 28), 128, 1),
    convolution("conv 3x3 strided", f32(8, 64, 56, 56), 128, 3, stride=2),
    convolution("conv 7x7 stem", f32(4, 3, 224, 224), 64, 7, stride=2),
    convolution("conv depthwise", f32(8, 144, 56, 56), None, 3),
    layer(
        "max pool",
        "max_pool2d(a, 3, stride=2, padding=1)",
        lambda x: _windows(x, 3, 2, 1, -np.inf).max((4, 5)),
        f32(8, 64, 112, 112),
    ),
    layer(
        "average pool", "avg_pool2d(a, 2)", lambda x: _windows(x, 2, 2, 0).mean((4, 5)), f32(8, 128, 56, 56)
    ),
    layer(
        "global average pool",
        "adaptive_avg_pool2d(a, 1)",
        lambda x: x.mean((2, 3), keepdims=True),
        f32(32, 512, 7, 7),
    ),
    layer(
        "resize bilinear 2x",
        "interpolate(a, scale_factor=2, mode='bilinear')",
        partial(_bilinear, size=lambda old: 2 * old),
        f32(4, 64, 64, 64),
    ),
    # PyTorch finds the source coordinates in float32, so its weights are off by up to 1e-4.
    layer(
        "resize bilinear to 224",
        "interpolate(a, size=(224, 224), mode='bilinear')",
        partial(_bilinear, size=lambda old: 224),
        f32(16, 3, 375, 500),
        tolerance=5e-4,
    ),
    layer(
        "resize nearest 2x",
        "interpolate(a, scale_factor=2)",
        lambda x: x.repeat(2, 2).repeat(2, 3),
        f32(4, 64, 64, 64),
    ),
]
