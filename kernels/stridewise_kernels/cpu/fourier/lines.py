"""Fourier transforms over any strides: each lane takes a line, which stays in scratch for all the passes.

Lanes never mix, so a line's result depends on no other line. The arithmetic is in the operands' precision,
with roots of unity rounded from float64. An inverse transform conjugates the points on their way in and out.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, accesses_for
from stridewise_kernels.cpu.blocks import block_task, grid_for, grid_launcher
from stridewise_kernels.cpu.entry import SCRATCH_BYTES
from stridewise_kernels.cpu.fourier.passes import Points, pass_runner
from stridewise_kernels.cpu.native import each, fixed_word, least, stepping, when
from stridewise_kernels.cpu.records import divide
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import DType, float64
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import compiled, procedure
from stridewise_kernels.plan.axes import Axis, Strides
from stridewise_kernels.plan.fourier import Fourier, radices
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Complex, Value

_SECOND_BUFFER = SCRATCH_BYTES // 2 + 2048  # so that the two buffers' points use different cache sets
_MOVING_INSTRUCTIONS, _PASS_INSTRUCTIONS = 40, 12  # for each point


class End(NamedTuple):
    """The output or the input. Dense lines are transposed in square tiles; `access` runs across others."""

    access: Access
    is_dense: bool

    @property
    def parts(self) -> int:
        return 2 if self.access.dtype.kind == "c" else 1


class Spec(NamedTuple):
    out: End
    source: End
    points: Points


class Detail(NamedTuple):
    length: int
    read: int
    written: int
    sign_bits: int
    scale_bits: int
    strides: Strides
    passes: int
    radices: bytes


def _tile_rows(block: Any, operand: int, at: Value, lanes: int) -> list[Value]:
    """Lanes past the last line share its address, so a tile is written from its last lane to its first."""
    return [at + least(block.columns - 1, lane) * block.column_strides[operand] for lane in range(lanes)]


def _loader(spec: Spec) -> Any:
    end, points, (dtype, lanes) = spec.source, spec.points, spec.points
    step = lanes // end.parts if end.is_dense else 1

    def read(block: Any, at: Value, left: Value) -> list[Any]:
        if not end.is_dense:
            return [end.access.read(at, block.column_strides[1], lanes, block.columns)]
        rows = [simd.load(row, dtype, lanes, left * end.parts) for row in _tile_rows(block, 1, at, lanes)]
        parts = simd.transpose(rows)
        return parts if end.parts == 1 else list(map(Complex, parts[::2], parts[1::2]))

    @procedure
    def load(block: Any, detail: Any, buffer: Value) -> None:
        sign = detail.sign_bits.bits_as(float64).to(dtype)

        def load_some(first: Value, _: Any) -> None:
            values = read(block, block.pointers[1] + first * detail.strides[1], detail.read - first)
            for i, x in enumerate(values):
                x = Complex(x.re, x.im * sign) if isinstance(x, Complex) else Complex(x, 0)
                points.store(buffer, first + i, x)

        stepping(0, detail.read, step, [], load_some)
        each(detail.read, detail.length, lambda i: points.store(buffer, i, points.zero()))
        if spec.out.parts == 1:
            _complete_hermitian(points, buffer, detail.length)

    return load


def _complete_hermitian(points: Points, buffer: Value, length: Value) -> None:
    def mirror(i: Value, _: Any) -> None:
        x = points.load(buffer, i)
        points.store(buffer, length - i, Complex(x.re, -x.im))

    stepping(1, length + 1 >> 1, 1, [], mirror)
    points.store(buffer, 0, Complex(points.load(buffer, 0).re, 0))
    with when(length & 1 == 0):
        points.store(buffer, length >> 1, Complex(points.load(buffer, length >> 1).re, 0))


def _storer(spec: Spec) -> Any:
    end, points, (dtype, lanes) = spec.out, spec.points, spec.points
    step = lanes // end.parts if end.is_dense else 1

    @procedure
    def store(block: Any, detail: Any, buffer: Value) -> None:
        sign, scale = (bits.bits_as(float64).to(dtype) for bits in (detail.sign_bits, detail.scale_bits))

        def store_some(first: Value, _: Any) -> None:
            at, parts = block.pointers[0] + first * detail.strides[0], []
            for i in range(step):
                x = points.load(buffer, least(first + i, detail.written - 1))
                parts += [x.re * scale, x.im * (scale * sign)][: end.parts]
            if end.is_dense:
                rows = zip(_tile_rows(block, 0, at, lanes), simd.transpose(parts), strict=True)
                for row, values in reversed(list(rows)):
                    simd.store(row, values, (detail.written - first) * end.parts)
            else:
                value = Complex(*parts) if end.parts == 2 else parts[0]
                end.access.write(at, block.column_strides[0], value, lanes, block.columns)

        stepping(0, detail.written, step, [], store_some)

    return store


def build(spec: Spec) -> Callable[..., Any]:
    load, run_pass, store = _loader(spec), pass_runner(spec.points), _storer(spec)

    @compiled
    def transform(block: Any, detail: Any, scratch: int) -> int:
        current, other, done, inner = scratch, scratch + _SECOND_BUFFER, 1, detail.length
        load(block, detail, current)
        for number in range(detail.passes):
            radix = fixed_word(detail.radices, number)
            inner, _ = divide(inner, radix)
            run_pass(current, other, block.pointers[2], radix, done, inner)
            current, other, done = other, current, done * radix
        store(block, detail, current)
        return 0

    return block_task(3, transform, Detail)


@lru_cache(maxsize=64)
def _roots(length: int, dtype: DType) -> array[int]:
    """Whole quarter turns are taken out of each angle, so those roots are exact and the others symmetric."""
    quarters = np.rint(4 * np.arange(length) / length).astype(int)
    rest = (4 * np.arange(length) - quarters * length) / length
    roots = np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp(-0.5j * np.pi * rest)
    return array("B", roots.astype(f"c{2 * dtype.size}").tobytes())


def prepare(plan: Fourier) -> Run:
    dtype, (length, strides) = plan.operands[0].dtype.real, plan.line
    points, factors = Points(dtype, target.current().lanes(dtype)), radices(length) or []
    ends = [
        End(access._replace(step=1), True) if stride == access.dtype.size else End(access, False)
        for access, stride in zip(
            accesses_for(plan.operands, plan.others[0].strides, 0), strides, strict=True
        )
    ]
    if ends[1].access.step == 0:  # a broadcast line must still fill every lane
        ends[1] = End(ends[1].access._replace(step=None), False)
    sign, scale = struct.unpack("2q", struct.pack("2d", -1 if plan.is_inverse else 1, plan.scale))
    table = struct.pack(f"{len(factors)}q", *factors)
    detail = Detail(length, plan.read, plan.written, sign, scale, (*strides, 0), len(factors), table)
    instructions = _MOVING_INSTRUCTIONS + sum(radix + _PASS_INSTRUCTIONS for radix in factors)
    time = length * instructions * INSTRUCTION_TIME / min(points.lanes, plan.others[0].size)
    axes = [Axis(size, (*steps, 0)) for size, steps in plan.others]
    grid = grid_for(axes, (0, 0, 0), (1, points.lanes), time)
    launch = grid_launcher(build, Spec(ends[0], ends[1], points), *grid, detail)
    roots = _roots(length, dtype)
    return lambda out, source: launch(out, source, roots.buffer_info()[0])
