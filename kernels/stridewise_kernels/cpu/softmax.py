"""Softmax over any strides, as a formula for the fused kernel."""

from __future__ import annotations

from stridewise_kernels import registry
from stridewise_kernels.formula import softmax_expr
from stridewise_kernels.plan.fused import Fused, plan_fused
from stridewise_kernels.plan.lines import Lines


def _as_fused(plan: Lines) -> Fused:
    shape, steps = zip(*plan.others[::-1], plan.axis, strict=True)
    (out, x), (result, source) = zip(*steps, strict=True), plan.operands
    return plan_fused(softmax_expr(source.dtype, result.dtype), shape, [x, out], [len(shape) - 1], True)


def across_lines(plan: Lines) -> str | None:
    """All forms but the last give each lane a line."""
    fused = _as_fused(plan)
    return next(filter(None, (form.applies(fused) for form in registry.variants("fused", "cpu")[:-1])), None)


def prepare(plan: Lines) -> registry.Run:
    return registry.choose("fused", "cpu", _as_fused(plan)).run
