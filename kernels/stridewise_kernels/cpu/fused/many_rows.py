"""Plain reductions of many short rows, whose time goes on folding: the fused kernel folds several at once."""

from __future__ import annotations

from stridewise_kernels import registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.elementwise import SHORT_AXIS
from stridewise_kernels.plan.fused import plan_fused
from stridewise_kernels.plan.reduce import Reduction

_LEAST_ROWS, _LONGEST_ROW = 1024, 256


def applies(plan: Reduction) -> str | None:
    is_built_in = isinstance(plan.name, str) and plan.expr[-1].dtype.kind != "c"
    is_dense = plan.reduced[0].strides[plan.leader] == plan.operands[plan.leader].dtype.size
    are_many = SHORT_AXIS < plan.count <= _LONGEST_ROW and plan.kept[0].size >= _LEAST_ROWS
    if is_built_in and is_dense and are_many and len(plan.reduced) == 1 and not any(plan.offsets):
        return f"rows have only {plan.count} elements, so several are folded together"
    return None


def prepare(plan: Reduction) -> registry.Run:
    builder = Builder()
    builder.nodes += plan.expr
    correction = plan.count - plan.divisor or None
    builder.store(builder.reduce(plan.name, plan.operands[0].dtype, len(plan.expr) - 1, correction))
    shape, steps = zip(*plan.kept[::-1], *plan.reduced, strict=True)
    out, *inputs = zip(*steps, strict=True)
    return registry.choose(
        "fused",
        "cpu",
        plan_fused(builder.finish(), shape, [*inputs, out], [len(shape) - 1], stores_first=True),
    ).run
