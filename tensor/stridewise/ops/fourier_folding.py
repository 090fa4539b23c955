"""Fourier transforms of lines that are too long or too few to fill the lanes of the CPU's kernel.

Each line is folded into a matrix: transform its rows, multiply by twiddles, and transform its columns.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan
from stridewise.dtypes import Element, dtype_of, promote
from stridewise.layout import Layout, dense, strided
from stridewise.ops import mapping
from stridewise.ops.fourier import FROM_REAL, TO_REAL, scale_for
from stridewise.scalars import SMALL_INTEGER
from stridewise_kernels import registry
from stridewise_kernels.cpu.buffers import ALIGNMENT, with_workspace
from stridewise_kernels.expr import Builder
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.fourier import LONGEST_LINE, plan_fourier, radices

Array = np.ndarray[Any, Any]

_LONGEST_TWIDDLE_TABLE = 1 << 14
_LEAST_LENGTH, _LEAST_COLUMNS = 300, 8  # for folding to beat a kernel whose lanes are mostly idle
_MOST_LINES_BYTES = 32  # of a point of each line together, in the same case
_LEAST_HALVED_LENGTH = 4096  # from which a real line's halved work repays two more copies
_LEAST_WORKSPACE = 64 << 10  # one size for all short lines, which the pool then finds at once
_WORKSPACE, _OUT, _INPUT, _NOWHERE = range(4)  # what an operand's offset counts from


class _Lines(NamedTuple):
    """An operand whose last axis is the line, or whose last two are its matrix."""

    layout: Layout
    origin: int
    offset: int = 0

    def cut(self, start: int, count: int, step: int = 1) -> _Lines:
        *batch, stride = self.layout.strides
        layout = strided((*self.layout.shape[:-1], count), (*batch, step * stride), self.layout.element, CPU)
        return _Lines(layout, self.origin, self.offset + start * stride)

    def split(self, shape: tuple[int, ...], steps: tuple[int, ...]) -> _Lines:
        *batch, stride = self.layout.strides
        strides = (*batch, *[step * stride for step in steps])
        return self._replace(
            layout=strided((*self.layout.shape[:-1], *shape), strides, self.layout.element, CPU)
        )

    @property
    def real(self) -> _Lines:
        x = self.layout
        return self._replace(layout=strided(x.shape, x.strides, x.element.real, CPU))


class _Step(NamedTuple):
    """A kernel takes the result and one or two inputs, where a scalar is an offset from nowhere."""

    kernel: registry.Kernel
    places: list[tuple[int, int]]


@lru_cache(maxsize=256)
def _middle_factor(n: int) -> int:
    return next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)


def is_quicker(x: Layout, length: int, axis: int) -> bool:
    """Whether to fold lines that the kernel could also take whole."""
    are_few = x.size // x.shape[axis] * x.element.real.size <= _MOST_LINES_BYTES
    return are_few and _LEAST_LENGTH <= length <= LONGEST_LINE and _middle_factor(length) >= _LEAST_COLUMNS


@lru_cache(maxsize=16)
def _twiddles(rows: int, columns: int, is_inverse: bool, element: Element) -> list[Array]:
    """Tables whose product is the matrix of the roots of unity to the power row * column.

    Its rows are in groups. A large matrix has a small table for the groups, and one for the rows in a group.
    """
    group, turn = _middle_factor(rows), (2j if is_inverse else -2j) * np.pi / (rows * columns)
    powers = [np.arange(0, rows, group)[:, None, None], np.arange(group)[None, :, None]]
    if rows * columns <= _LONGEST_TWIDDLE_TABLE:
        powers = [powers[0] + powers[1]]
    return [np.exp(turn * (row * np.arange(columns))).astype(dtype_of(element)) for row in powers]


def _mapped(formula: Callable[..., Term], out: _Lines, *inputs: _Lines) -> _Step:
    builder, layouts = Builder(), [x.layout for x in inputs]
    formula(*[Term(builder, builder.memory(x.element)) for x in layouts]).to(out.layout.element)
    kernel = mapping.choose_kernel(builder.finish(), out.layout, layouts)
    return _Step(kernel, [(x.origin, x.offset) for x in (out, *inputs)])


def _conjugate(x: Term) -> Term:
    return x.apply("conj")


def _copied(out: _Lines, x: _Lines) -> _Step:
    return _mapped(lambda value: value, out, x)


def _cleared(out: _Lines) -> _Step:
    expr = mapping.copy_expr(SMALL_INTEGER, out.layout.element, "fill")
    kernel = mapping.choose_kernel(expr, out.layout, [SMALL_INTEGER])
    return _Step(kernel, [(out.origin, out.offset), (_NOWHERE, 0)])


def _completed(whole: _Lines, x: _Lines, is_hermitian: bool) -> list[_Step]:
    """Pads the lines with zeros, and mirrors the half of a Hermitian one."""
    length = whole.layout.shape[-1]
    wanted = length // 2 + 1 if is_hermitian else length
    given = min(x.layout.shape[-1], wanted)
    steps = [_cleared(whole)] if given < wanted else []
    steps.append(_copied(whole.cut(0, given), x.cut(0, given)))
    if is_hermitian:
        ends = 2 if 2 * (given - 1) == length else 1  # which are their own mirror images, so real
        steps.append(_copied(whole.cut(0, ends, given - 1 or 1), x.cut(0, ends, given - 1).real))
        if count := given - ends:
            mirror = whole.cut(length - count, count)
            steps.append(_mapped(_conjugate, mirror, x.cut(count, count, -1)))
    return steps


def _transformed(out: _Lines, x: _Lines, axis: int, length: int, op: str, norm: str) -> _Step:
    a, b = out.layout, x.layout
    pairs = (a.element, b.element), (a.shape, b.shape), (a.strides, b.strides)
    problem = plan_fourier(*pairs, a.ndim + axis, length, op.startswith("i"), scale_for(op, norm, length))
    return _Step(registry.choose("fourier", CPU, problem), [(out.origin, out.offset), (x.origin, x.offset)])


def _along(x: Layout, axis: int, origin: int) -> _Lines:
    order = [*[i for i in range(x.ndim) if i != axis and x.shape[i] > 1], axis]
    shape, strides = (tuple(sizes[i] for i in order) for sizes in (x.shape, x.strides))
    return _Lines(strided(shape, strides, x.element, CPU), origin)


def _steps(op: str, out: _Lines, x: _Lines, matrix: _Lines, tables: list[Array], norm: str) -> list[_Step]:
    """`matrix` is the first half of the workspace. The second holds a completed input, or a whole output."""
    length, element = matrix.layout.shape[-1], matrix.layout.element
    spare, steps = matrix._replace(offset=_aligned(matrix.layout.nbytes)), []
    if op in TO_REAL or x.layout.shape[-1] < length:
        steps, x = _completed(spare, x, op in TO_REAL), spare
    columns = _middle_factor(length)
    rows = length // columns
    group = _middle_factor(rows)
    # A real result's columns are Hermitian before their transform, and a real input's rows after theirs.
    groups = ceil_div(rows // 2 + 1 if op in TO_REAL else rows, group)
    kept = columns // 2 + 1 if op in FROM_REAL and length >= _LEAST_HALVED_LENGTH else columns
    folded = matrix.split((groups * group, kept), (kept, 1))
    steps.append(_transformed(folded, x.split((groups * group, columns), (1, rows)), -1, columns, op, norm))
    grouped = matrix.split((groups, group, kept), (group * kept, kept, 1))
    for table in tables:
        layout = strided(table[:groups, :, :kept].shape, table.strides, element, CPU)
        steps.append(_mapped(operator.mul, grouped, grouped, _Lines(layout, _NOWHERE, table.ctypes.data)))
    if op not in FROM_REAL:
        result, last = out.split((rows, columns), (columns, 1)), []
    elif kept == columns:
        result, last = (
            spare.split((rows // 2 + 1, columns), (columns, 1)),
            [_copied(out, spare.cut(0, length // 2 + 1))],
        )
    else:
        result, last = spare.split((rows, kept), (kept, 1)), _unfolded(out, spare, rows, columns)
    return [*steps, _transformed(result, folded, -2, rows, op, norm), *last]


def _unfolded(out: _Lines, half: _Lines, rows: int, columns: int) -> list[_Step]:
    """The first half of a real line's spectrum, from the left half of its matrix."""
    kept, (whole, rest) = columns // 2 + 1, divmod(out.layout.shape[-1], columns)
    left, right = (whole, kept), (whole, columns - kept)
    mirror = half.cut((rows - 1) * kept + columns - kept, 1).split(right, (-kept, -1))
    return [
        _copied(out.split(left, (columns, 1)), half.split(left, (kept, 1))),
        _mapped(_conjugate, out.cut(kept, 1).split(right, (columns, 1)), mirror),
        _copied(out.cut(whole * columns, rest), half.cut(whole * kept, rest)),
    ]


def _aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def folded_plan(op: str, x: Layout, out: Layout, length: int, axis: int, norm: str) -> Plan | None:
    """None where the kernel couldn't take the rows and columns either."""
    if x.device != CPU or not _LEAST_LENGTH <= length <= LONGEST_LINE**2 or radices(length) is None:
        return None
    columns = _middle_factor(length)
    if length // columns > LONGEST_LINE:
        return None

    def bind() -> Bound:
        source, element = _along(x, axis, _INPUT), promote([x.element], "c")
        matrix = _Lines(dense((*source.layout.shape[:-1], length), element, CPU), _WORKSPACE)
        tables = _twiddles(length // columns, columns, op.startswith("i"), element)
        steps = _steps(op, _along(out, axis, _OUT), source, matrix, tables, norm)
        halves = 1 + any(origin == _WORKSPACE and offset for step in steps for origin, offset in step.places)
        nbytes = max(halves * _aligned(matrix.layout.nbytes), _LEAST_WORKSPACE)
        launch = with_workspace(nbytes, partial(_run, steps, tables))
        return Bound(runners.allocating(out, launch, [x]), [step.kernel for step in steps])

    return Plan(out, bind)


def _run(steps: list[_Step], _tables: list[Array], *addresses: int) -> int:
    """The steps hold only the tables' addresses, so the caller's hold on them keeps them alive."""
    origins = (*addresses, 0)
    for kernel, places in steps:
        kernel.run(*[origins[origin] + offset for origin, offset in places])
    return 0
