"""argmax and argmin over several axes that lie in memory in another order than C's.

Walking them in C's order would miss the cache at every step. Two passes in memory's own order are quicker:
one finds the extreme value, and the other the least position that holds it.
"""

from __future__ import annotations

from stridewise_kernels import registry
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.dtypes import bool_, int64
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.plan.axes import size_of
from stridewise_kernels.plan.broadcast import dense_strides
from stridewise_kernels.plan.reduce import Reduction, plan_reduction
from stridewise_kernels.registry import Run

_LEAST_COUNT = 1 << 14
_MOST_RESULTS = 1 << 16


def applies(plan: Reduction) -> str | None:
    if (
        plan.name in ("argmax", "argmin")
        and plan.count >= _LEAST_COUNT
        and size_of(plan.kept) <= _MOST_RESULTS
    ):
        first, *others = (abs(axis.strides[plan.leader]) for axis in plan.reduced)
        if any(0 < stride < first for stride in others):
            return "memory's order is not C's, so one pass finds the extreme and another its first position"
    return None


def _position_of_extreme(expr: Expr) -> Expr:
    """Its further operands are the extreme, the last position, and the position."""
    builder, value = Builder(), len(expr) - 1
    builder.nodes += expr
    is_equal = builder.apply("equal", bool_, value, builder.memory(expr[-1].dtype))
    is_extreme = builder.apply("logical_or", bool_, is_equal, builder.apply("isnan", bool_, value))
    last = builder.scalar(int64)
    builder.apply("where", int64, is_extreme, builder.position(), last)
    return builder.finish()


def prepare(plan: Reduction) -> Run:
    shape, by_axis = zip(*reversed(plan.reduced + plan.kept), strict=True)
    out, *inputs = zip(*by_axis, strict=True)
    dtype, kept, reduced = plan.expr[-1].dtype, len(plan.kept), len(plan.reduced)
    axes = range(kept, kept + reduced)
    extremes = dense_strides(shape[:kept], dtype.size) + (0,) * reduced
    positions = (0,) * kept + dense_strides(shape[kept:], 1)
    first = plan_reduction(plan.name.removeprefix("arg"), plan.expr, dtype, shape, [extremes, *inputs], axes)
    strides = [out, *inputs, extremes, (0,) * len(shape), positions]
    second = plan_reduction("min", _position_of_extreme(plan.expr), int64, shape, strides, axes)
    find_extreme, find_position = (registry.choose("reduce", "cpu", each).run for each in (first, second))
    count = plan.count

    def run(workspace: int, result: int, *operands: float) -> int:
        find_extreme(workspace, *operands)
        return find_position(result, *operands, workspace, count - 1, 0)

    return with_workspace(size_of(plan.kept) * dtype.size, run)
