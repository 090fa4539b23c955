"""The GPU's convolutions. For each op, the first that applies is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.cuda.conv import direct, tiled
from stridewise_kernels.cuda.conv.implicit import Product, product_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.plan.conv import Conv
from stridewise_kernels.registry import Run

_MOST_DIRECT_FILTERS = 7


def _few_filters(conv: Conv) -> str | None:
    if conv.filters <= _MOST_DIRECT_FILTERS:
        return f"{conv.filters} filters in a group would leave most of a tile idle, so threads work alone"
    return None


def _many_filters(conv: Conv) -> str:
    return f"{conv.filters} filters share each patch of x, which is worth gathering into shared memory"


def _rows(is_gradient: bool) -> list[Any]:
    def on_product(prepare: Callable[[Runtime, Product], Run]) -> Callable[[Runtime, Conv], Run]:
        return lambda device, conv: prepare(device, product_of(conv, is_gradient))

    return [
        ("direct", _few_filters, on_product(direct.prepare)),
        ("tiled", _many_filters, on_product(tiled.prepare)),
    ]


VARIANTS = {"conv": _rows(is_gradient=False), "conv_weight_gradient": _rows(is_gradient=True)}
