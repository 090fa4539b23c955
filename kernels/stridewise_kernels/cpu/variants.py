"""The CPU's kernel variants. For each op, the first that applies is used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise_kernels.cpu import (
    bisection,
    determinant,
    extremes,
    gather,
    index_sums,
    matrices,
    scan,
    select,
    softmax,
)
from stridewise_kernels.cpu.elementwise import cells, masked, rows, short, tiles
from stridewise_kernels.cpu.fourier import lines as fourier_lines
from stridewise_kernels.cpu.fused import many_rows
from stridewise_kernels.cpu.matmul import deep, direct, dots, packed
from stridewise_kernels.cpu.reduce import launch as reduce
from stridewise_kernels.cpu.reduce import two_pass
from stridewise_kernels.plan import elementwise as layouts
from stridewise_kernels.plan import fourier, indexed, lines, matmul, ordered
from stridewise_kernels.plan import reduce as reductions
from stridewise_kernels.plan.matrices import by_panels, one_to_a_lane
from stridewise_kernels.registry import Run


def _large(plan: matmul.Matmul) -> str:
    return f"{plan.m.size} x {plan.k.size} by {plan.k.size} x {plan.n.size} is worth packing into blocks"


_BY_INDEX = [
    ("rows", indexed.whole_rows, gather.prepare_rows),
    ("columns", indexed.few_columns, gather.prepare_columns),
    ("elements", indexed.single_elements, gather.prepare_elements),
]
VARIANTS: dict[str, list[tuple[str, Callable[[Any], str | None], Callable[[Any], Run]]]] = {
    "elementwise": [
        ("contiguous", layouts.contiguous, rows.prepare),
        ("scalar", layouts.scalar, rows.prepare),
        ("cells", cells.applies, cells.prepare),
        ("short", layouts.short_inner_axis, short.prepare),
        ("transposed", layouts.transposed, tiles.prepare),
        ("row", layouts.row, rows.prepare),
        ("column", layouts.column, rows.prepare),
        ("general", layouts.general, rows.prepare),
    ],
    "masked_assign": [("rows", masked.applies, masked.prepare)],
    "reduce": [
        ("two_pass", two_pass.applies, two_pass.prepare),
        ("interleaved", reductions.short_kept_axis, reduce.prepare_interleaved),
        ("short", reductions.short_reduced_axis, reduce.prepare_outer),
        ("outer", reductions.outer_axis, reduce.prepare_outer),
        ("many_rows", many_rows.applies, many_rows.prepare),
        ("inner", reductions.inner_axis, reduce.prepare_inner),
    ],
    "scan": [
        ("across", lines.across_lines, scan.prepare_across),
        ("along", lines.along_lines, scan.prepare_along),
    ],
    "softmax": [
        ("across", softmax.across_lines, softmax.prepare),
        ("along", lines.along_lines, softmax.prepare),
    ],
    "gather": [*_BY_INDEX],
    "scatter": [*_BY_INDEX],
    "index_sums": [("rows", indexed.by_result_rows, index_sums.prepare)],
    "select": [("blocks", indexed.by_blocks, select.prepare)],
    "place": [("blocks", indexed.by_blocks, partial(select.prepare, is_placing=True))],
    "lookup": [("bisection", ordered.by_bisection, bisection.prepare)],
    "extremes": [("bounded", ordered.by_bound, extremes.prepare)],
    "matrices": [("lanes", one_to_a_lane, matrices.prepare)],
    "determinant": [("panels", by_panels, determinant.prepare)],
    "fourier": [("lines", fourier.across_lines, fourier_lines.prepare)],
    "matmul": [
        ("batched_vectors", direct.batched_vectors, direct.prepare_batched_vectors),
        ("matrix_vector", matmul.matrix_vector, dots.prepare_matrix_vector),
        ("narrow", dots.applies, dots.prepare),
        ("small", direct.small, direct.prepare),
        ("batched", direct.batched, direct.prepare),
        ("deep", deep.applies, deep.prepare),
        ("packed", _large, packed.prepare),
    ],
}
