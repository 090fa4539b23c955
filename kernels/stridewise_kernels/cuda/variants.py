"""The GPU's kernel variants. For each op, the first that applies is used.

The planner's layout cases keep their names, though several share a kernel here: it specialises on how each
operand's packets lie, or on where a group's members sit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels import registry
from stridewise_kernels.cuda import elementwise, gather, index_sums, reduce, scan, select, softmax, transpose
from stridewise_kernels.cuda.devices import EMULATOR, runtime_for
from stridewise_kernels.cuda.matmul import cublas, direct, tensor_cores, tiled
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.plan import elementwise as layouts
from stridewise_kernels.plan import indexed, lines, matmul
from stridewise_kernels.plan import reduce as reductions
from stridewise_kernels.registry import Run

Table = dict[str, list[tuple[str, Callable[[Any], str | None], Callable[[Runtime, Any], Run]]]]

_MOST_THIN_AREA = 64


def _thin(plan: matmul.Matmul) -> str | None:
    if plan.m.size * plan.n.size <= _MOST_THIN_AREA:
        return f"{plan.m.size} x {plan.n.size} results would leave most of a tile idle, so threads share k"
    return None


def _prepare_as_reduction(device: Runtime, plan: matmul.Matmul) -> Run:
    return registry.choose("reduce", device.name, matmul.as_reduction(plan)).run


def _either_way(prepare: Callable[[Any, matmul.Matmul], Run]) -> Callable[[Runtime, matmul.Matmul], Run]:
    return lambda device, plan: matmul.in_callers_order(plan, partial(prepare, device))


VARIANTS: Table = {
    "elementwise": [
        ("contiguous", layouts.contiguous, elementwise.prepare),
        ("scalar", layouts.scalar, elementwise.prepare),
        ("short", layouts.short_inner_axis, elementwise.prepare),
        ("transposed", transpose.applies, transpose.prepare),
        ("row", layouts.row, elementwise.prepare),
        ("column", layouts.column, elementwise.prepare),
        ("general", layouts.general, elementwise.prepare),
    ],
    "reduce": [
        ("interleaved", reductions.short_kept_axis, reduce.prepare_outer),
        ("short", reductions.short_reduced_axis, reduce.prepare_outer),
        ("outer", reductions.outer_axis, reduce.prepare_outer),
        ("inner", reductions.inner_axis, reduce.prepare_inner),
    ],
    "scan": [
        ("across", lines.across_lines, scan.prepare_across),
        ("along", lines.along_lines, scan.prepare_along),
    ],
    "softmax": [
        ("across", lines.across_lines, softmax.prepare_across),
        ("along", lines.along_lines, softmax.prepare_along),
    ],
    "gather": [
        ("rows", indexed.whole_rows, gather.prepare_gather),
        ("elements", indexed.single_elements, gather.prepare_gather),
    ],
    "scatter": [
        ("rows", indexed.whole_rows, gather.prepare_scatter),
        ("elements", indexed.single_elements, gather.prepare_scatter),
    ],
    "index_sums": [("rows", indexed.by_result_rows, index_sums.prepare)],
    "select": [("blocks", indexed.by_blocks, select.prepare)],
    "matmul": [
        ("cublas", cublas.applies, _either_way(cublas.prepare)),
        ("matrix_vector", matmul.matrix_vector, _prepare_as_reduction),
        ("small", direct.small, _either_way(direct.prepare)),
        ("batched", direct.batched, _either_way(direct.prepare)),
        ("thin", _thin, _prepare_as_reduction),
        ("tensor_cores", tensor_cores.applies, _either_way(tensor_cores.prepare)),
        ("tiled", tiled.applies, _either_way(tiled.prepare)),
    ],
}


def bound_to(device: str, table: Table) -> dict[str, list[Any]]:
    """The rows that the device can run, each with its runtime."""
    runtime = runtime_for(device)
    return {
        op: [
            (name, applies, partial(prepare, runtime))
            for name, applies, prepare in rows
            if device != EMULATOR or name != "cublas"
        ]
        for op, rows in table.items()
    }
