"""Matrix products for a model that runs step by step, on the weights that its traces have packed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from stridewise import dispatch, forms, runners
from stridewise.compiler.passes.products import packed_constant
from stridewise.dispatch import Primitive, Runner
from stridewise.layout import Layout
from stridewise.memory import Storage
from stridewise.ops import matmul as ops
from stridewise.tensor import Tensor
from stridewise_kernels import registry

Packings = dict[Storage, dict[Hashable, Any]]  # the packed copies of each of a model's weights
_packings: ContextVar[Packings] = ContextVar("packings")
_MOST_COPIES = 8  # of parts of one weight, which a model may slice anew for each length


@contextmanager
def packing_into(packings: Packings) -> Iterator[None]:
    token = _packings.set(packings)
    try:
        yield
    finally:
        _packings.reset(token)


@lru_cache(maxsize=dispatch.MOST_PLANS)
def _packed_plan(primitive: Primitive, *layouts: Layout) -> tuple[forms.Packed, Runner] | None:
    if any(layout is not layout.plain for layout in layouts):  # the tape must see the product
        return None
    form = primitive.rule(None, *layouts).form
    if not isinstance(form, forms.Product) or (packed := form.packed(form.best, None)) is None:
        return None
    return packed, runners.allocating(form.best, packed.kernel.run, layouts)


registry.on_change(_packed_plan.cache_clear)


def _product(primitive: Primitive, x: Tensor, weights: Tensor, *bias: Tensor) -> Any:
    is_watched = dispatch.hooked and (dispatch.current_hooks() or dispatch.current_cast())
    copies = None if is_watched else _packings.get({}).get(weights._storage)
    if copies is None or not (plan := _packed_plan(primitive, *[y._layout for y in (x, weights, *bias)])):
        return primitive(None, x, weights, *bias)
    packed, run = plan
    if (key := (weights._address, packed.key)) not in copies:
        if len(copies) >= _MOST_COPIES:
            return primitive(None, x, weights, *bias)
        copies[key] = packed_constant(weights, packed)
    return run(x, copies[key].value, *bias)


def matmul(a: Tensor, b: Tensor) -> Any:
    return _product(ops.product, a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return _product(ops.linear, x, weight) if bias is None else _product(ops.linear, x, weight, bias)
