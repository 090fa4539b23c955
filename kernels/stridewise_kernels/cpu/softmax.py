"""Softmax over any strides, as a formula for the fused kernel."""

from __future__ import annotations

from stridewise_kernels import registry
from stridewise_kernels.plan.lines import Lines, softmax_as_fused


def across_lines(plan: Lines) -> str | None:
    """All forms but the last two give each lane a line."""
    fused = softmax_as_fused(plan)
    return next(filter(None, (form.applies(fused) for form in registry.variants("fused", "cpu")[:-2])), None)


def prepare(plan: Lines) -> registry.Run:
    return registry.choose("fused", "cpu", softmax_as_fused(plan)).run
