"""For an output whose inner axes are all short, as in a batch of small matrices or a pixel shuffle.

A cell is the output's neighbouring elements along those axes, and makes one vector. Each input's cell is
loaded whole, gaps included, and shuffled into the output's order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher, row_block
from stridewise_kernels.cpu.elementwise.rows import element_time, register_lanes
from stridewise_kernels.cpu.elementwise.short import MOST_INSTRUCTIONS
from stridewise_kernels.cpu.native import stepping
from stridewise_kernels.cpu.records import advance
from stridewise_kernels.expr import POSITION, Expr, cost, evaluate
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Axis, size_of
from stridewise_kernels.plan.elementwise import Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, splat

_MOST_ELEMENTS, _MOST_REGISTERS_LOADED = 64, 16
_LEAST_CELLS = 1024  # to repay a kernel that serves only these strides


class CellSpec(NamedTuple):
    expr: Expr
    accesses: tuple[Access, ...]  # of step 0 where a cell has one value, else 1
    places: tuple[tuple[int, ...], ...]  # of each operand's elements in a cell, from its first


def _read_cell(access: Access, places: tuple[int, ...], at: Value) -> Number:
    if access.step == 0:
        return access.read(at, at, 1)
    low = min(places)
    loaded = simd.load(at + low * access.dtype.size, access.dtype, max(places) - low + 1)
    return simd.pick(loaded, [place - low for place in places])


def build(spec: CellSpec) -> Callable[..., Any]:
    @staged
    def run_cells(block: Any, detail: Any, scratch: Value) -> int:
        def compute(cell: Value, _: object) -> None:
            at = advance(block.pointers, block.row_strides, cell)
            value = evaluate(
                spec.expr, lambda i: _read_cell(spec.accesses[i + 1], spec.places[i + 1], at[i + 1])
            )
            simd.store(at[0], splat(value, len(spec.places[0])))

        stepping(0, block.rows, 1, [], compute)
        return 0

    return block_task(len(spec.accesses), run_cells)


def _is_cell(plan: Elementwise, axes: list[Axis]) -> bool:
    elements = size_of(axes)
    if elements > _MOST_ELEMENTS or cost(plan.expr) * elements > MOST_INSTRUCTIONS * register_lanes(plan):
        return False
    if any(axis.strides[0] != size_of(axes[:i]) * plan.operands[0].dtype.size for i, axis in enumerate(axes)):
        return False
    most_bytes = _MOST_REGISTERS_LOADED * target.current().vector_bytes
    return all(
        sum((axis.size - 1) * abs(axis.strides[i]) for axis in axes) < most_bytes
        and not any(axis.strides[i] % plan.operands[i].dtype.size for axis in axes)
        for i in plan.in_memory
    )


def _cell_axes(plan: Elementwise) -> list[Axis]:
    """As many of the inner axes as make a cell."""
    count = 0
    while count < len(plan.axes) - 1 and _is_cell(plan, plan.axes[: count + 1]):
        count += 1
    return plan.axes[:count]


def applies(plan: Elementwise) -> str | None:
    if len(plan.axes) < 3 or plan.size < 4 * _LEAST_CELLS or any(x.op == POSITION for x in plan.operands):
        return None
    axes = _cell_axes(plan)
    if len(axes) > 1 and plan.size >= _LEAST_CELLS * size_of(axes):
        return f"the {len(axes)} inner axes have only {size_of(axes)} elements, which make one vector"
    return None


def _places(axes: list[Axis], operand: int, itemsize: int) -> tuple[int, ...]:
    places = [0]
    for size, strides in axes:
        places = [place + i * strides[operand] // itemsize for i in range(size) for place in places]
    return tuple(places)


def prepare(plan: Elementwise) -> Run:
    cell = _cell_axes(plan)
    places = tuple(_places(cell, i, operand.dtype.size) for i, operand in enumerate(plan.operands))
    accesses = tuple(Access(x.op, x.dtype, int(any(places[i]))) for i, x in enumerate(plan.operands))
    axes = [Axis(size_of(cell), cell[0].strides), *plan.axes[len(cell) :]]
    time = element_time(plan, accesses)
    grid = grid_for(axes, plan.offsets, row_block(axes, time), time)
    return grid_launcher(build, CellSpec(plan.expr, accesses, places), *grid)
