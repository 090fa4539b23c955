"""A small C from a very long k, as in `x.T @ x`, which leaves threads no rows or columns to share.

Equal chunks of k become a batch of products in a workspace, and a reduction adds them up. The chunks depend
on the shape alone, so the thread count changes no bit.
"""

from __future__ import annotations

from stridewise_kernels import registry
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.matmul import dots, packed
from stridewise_kernels.expr import conversion
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.plan.matmul import A, B, C, Matmul, in_callers_order, refuse_epilogue
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Run

_MOST_RESULTS = 128 * 128
_LEAST_CHUNK = 2048
_MOST_CHUNKS, _MOST_PARTIAL_SUMS = 1024, 32 * _MOST_RESULTS


def applies(plan: Matmul) -> str | None:
    is_small = plan.m.size * plan.n.size <= _MOST_RESULTS and not plan.batch
    if is_small and plan.k.size >= 2 * _LEAST_CHUNK and plan.dtypes[C].kind != "b":
        return (
            f"C is only {plan.m.size} x {plan.n.size}, so threads share the {plan.k.size} steps of k instead"
        )
    return None


def prepare(plan: Matmul) -> Run:
    refuse_epilogue(plan)
    return in_callers_order(plan, _prepare_chunks)


def _prepare_chunks(plan: Matmul) -> Run:
    m, n, k, dtype = plan.m, plan.n, plan.k, plan.dtypes[C].arithmetic
    most = min(k.size // _LEAST_CHUNK, _MOST_CHUNKS, _MOST_PARTIAL_SUMS // (m.size * n.size))
    chunks = 1 << most.bit_length() - 1
    length, left = divmod(k.size, chunks)
    row_bytes, plane_bytes = n.size * dtype.size, m.size * n.size * dtype.size
    part = plan._replace(
        dtypes=(dtype, plan.dtypes[A], plan.dtypes[B]),
        m=Axis(m.size, (row_bytes, *m.strides[1:])),
        n=Axis(n.size, (dtype.size, *n.strides[1:])),
    )
    step = Axis(chunks, (plane_bytes, length * k.strides[A], length * k.strides[B]))
    chunked = part._replace(k=Axis(length, k.strides), batch=[step])
    multiply = dots.prepare(chunked) if dots.applies(chunked) else packed.prepare(chunked)
    multiply_rest = packed.prepare(part._replace(k=Axis(left, k.strides))) if left else None
    shape = chunks + (left > 0), m.size, n.size
    strides = (0, m.strides[C], n.strides[C]), (plane_bytes, row_bytes, dtype.size)
    reduction = plan_reduction("sum", conversion(dtype, dtype), plan.dtypes[C], shape, strides, (0,))
    add_up = registry.choose("reduce", "cpu", reduction).run

    def run(parts: int, c: int, a: int, b: int) -> int:
        multiply(parts, a, b)
        if multiply_rest:
            multiply_rest(
                *(at + chunks * stride for at, stride in zip((parts, a, b), step.strides, strict=True))
            )
        return add_up(c, parts)

    return with_workspace(shape[0] * plane_bytes, run)
