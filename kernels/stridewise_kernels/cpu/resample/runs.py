"""Copies whose dense lines are mostly one run of the source, as in padding a planar image.

The run goes by whole vectors, of which the last overlaps the one before. The other elements go singly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cpu import simd, threads
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.native import fixed_word
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.cpu.resample.tables import only_offset, row_table, with_counters
from stridewise_kernels.dtypes import DType
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.plan.axes import Axis, coalesce, even_block
from stridewise_kernels.plan.resample import Resampling
from stridewise_kernels.plan.taps import Taps
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.blends import COPY

_LONGEST_LINE = 1 << 14  # a task takes whole lines
_MOVE_TIME = 0.6


class Spec(NamedTuple):
    dtype: DType
    lanes: int


class Detail(NamedTuple):
    """Offsets are bytes along a line. `singles` has two for each element: the result's and the source's."""

    start: int
    source_start: int
    last_vector: int
    single_count: int
    singles: bytes
    rows: bytes


def build(spec: Spec) -> Callable[..., Any]:
    dtype, step = spec.dtype, spec.lanes * spec.dtype.size
    move_vector = procedure(lambda out, source: simd.store(out, simd.load(source, dtype, spec.lanes)))
    move_one = procedure(lambda out, source: simd.store(out, simd.load(source, dtype, 1)))

    @compiled
    def copy_lines(block: Any, detail: Any, scratch: int) -> int:
        for row in range(block.rows):
            out, plane, number, _ = advance(block.pointers, block.row_strides, row)
            source = plane + only_offset(detail.rows, number)
            run, source_run = out + detail.start, source + detail.source_start
            for at in range(0, detail.last_vector, step):
                move_vector(run + at, source_run + at)
            move_vector(run + detail.last_vector, source_run + detail.last_vector)
            for i in range(detail.single_count):
                move_one(
                    out + fixed_word(detail.singles, 2 * i), source + fixed_word(detail.singles, 2 * i + 1)
                )
        return 0

    return block_task(4, copy_lines, Detail, counters=2)


def _longest_run(taps: Taps) -> range:
    """The results whose sources follow each other."""
    breaks = np.flatnonzero(np.diff(taps.positions, prepend=-2, append=-2) != 1)
    longest = int(np.diff(breaks).argmax())
    return range(breaks[longest], breaks[longest + 1])


def applies(plan: Resampling) -> str | None:
    width, dtype = plan.taps[2], plan.blend.stored
    if plan.blend.kind != COPY or plan.strides[2] != (dtype.size,) * 2 or width.length > _LONGEST_LINE:
        return None
    run = len(_longest_run(width))
    if run >= max(target.current().lanes(dtype), 0.8 * width.length):
        return f"{run} of each line's {width.length} elements are one run of the source"
    return None


def prepare(plan: Resampling) -> Run:
    width, size, lanes = plan.taps[2], plan.blend.stored.size, target.current().lanes(plan.blend.stored)
    run, (rows, row_taps, _) = _longest_run(width), row_table(plan)
    singles = np.delete(np.stack([width.results, width.positions], 1), run, 0).astype(np.int64) * size
    starts = run.start * size, int(width.positions[run.start]) * size
    detail = Detail(*starts, (len(run) - lanes) * size, len(singles), singles.tobytes(), row_taps)
    time = (len(run) / lanes + len(singles) + 2) * _MOVE_TIME
    axes = [Axis(1, (0,) * 4), rows, *map(with_counters, coalesce([plan.channels, *plan.batches]))]
    grid = grid_for(axes, (0,) * 4, (even_block(rows.size, int(threads.TASK_TIME / time)), 1), time)
    return grid_launcher(build, Spec(plan.blend.stored, lanes), *grid, detail)
