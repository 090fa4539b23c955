"""Fourier transforms on the CPU's kernel, which takes lines of moderate length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan
from stridewise.dtypes import promote
from stridewise.layout import Layout, dense
from stridewise_kernels import registry
from stridewise_kernels.plan.fourier import plan_fourier

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# A real signal of n points has n // 2 + 1 distinct frequencies, along the last axis that is transformed.
FROM_REAL, TO_REAL = ("rfft", "rfftn", "ihfft"), ("irfft", "irfftn", "hfft")


def scale_for(op: str, norm: str, length: int) -> float:
    return float(length ** -(0.5 if norm == "ortho" else int(op.startswith("i") == (norm == "backward"))))


def kernel_plan(
    op: str, x: Layout, out: Layout, lengths: Sequence[int], axes: Sequence[int], norm: str
) -> Plan | None:
    """One launch for each axis, or None if the kernel doesn't suit them all."""
    if x.device != CPU:
        return None
    is_inverse, source, steps = op.startswith("i"), x, []
    for axis, length in list(zip(axes, lengths, strict=True))[:: 1 if op in TO_REAL else -1]:
        shape = (*source.shape[:axis], out.shape[axis], *source.shape[axis + 1 :])
        result = dense(shape, out.element if axis == axes[-1] else promote([x.element], "c"), CPU)
        pairs = (result.element, source.element), (shape, source.shape), (result.strides, source.strides)
        if (problem := plan_fourier(*pairs, axis, length, is_inverse, scale_for(op, norm, length))) is None:
            return None
        steps.append((result, source, problem))
        source = result

    def bind() -> Bound:
        kernels = [registry.choose("fourier", CPU, problem) for _, _, problem in steps]
        stages = [runners.allocating(y, k.run, [x]) for (y, x, _), k in zip(steps, kernels, strict=True)]

        def run(signal: Tensor) -> Tensor:
            for stage in stages:
                signal = stage(signal)
            return signal

        return Bound(run, kernels)

    return Plan(out, bind)
