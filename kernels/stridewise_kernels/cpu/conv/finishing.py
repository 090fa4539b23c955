"""Turns a box of sums in scratch into results: the bias, the epilogue, rounding and any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from stridewise_kernels.cpu import simd
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.conv.patches import load_rows
from stridewise_kernels.cpu.conv.products import lanes_of, panel_width
from stridewise_kernels.cpu.conv.tables import Table, record_reader, words_of
from stridewise_kernels.cpu.epilogue import Finish, finish_for
from stridewise_kernels.cpu.native import by_vectors, each, fixed_word, when
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.expr import MEMORY, Expr, Node
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, HEIGHT, LEAVES, OUT, WIDTH, Conv
from stridewise_kernels.scalar.value import Value, quotient


class Writer(NamedTuple):
    """How vectors of sums become results. Its operands are the result and the epilogue's leaves."""

    out: Access
    finish: Finish

    def write(self, sums: Value, pointers: Pointers, strides: Any, count: Value | None) -> None:
        """`strides` step along the lanes."""
        value = self.finish.apply(sums, pointers[1:], strides[1:], count)
        self.out.write(pointers[0], strides[0], value, sums.lanes, count)


def writer_for(expr: Expr, strides: Sequence[int]) -> Writer:
    """A transposed convolution of stride 2 writes every other result."""
    dtype = expr[-1].dtype
    return Writer(
        access_for(Node(MEMORY, dtype), strides[0], strides[0] == 2 * dtype.size),
        finish_for(expr, strides[1:]),
    )


class Spec(NamedTuple):
    """Planar sums or results have each channel's pixels side by side."""

    writer: Writer
    sums_are_planar: bool
    results_are_planar: bool
    panel: int


class Output(NamedTuple):
    """Rows of the full width may follow each other in every operand, and then so may planes and images."""

    function: int
    joining_width: int
    joining_height: int
    joining_depth: int
    offsets: Strides
    image: Strides
    channel: Strides
    depth: Strides
    height: Strides
    width: Strides


def _finish_run(
    spec: Spec, output: Any, pointers: Pointers, sums: Any, pixels: Value, channels: Value
) -> None:
    """Of neighbouring pixels."""
    (at, pitch), writer, dtype = sums, spec.writer, spec.writer.finish.expr[0].dtype
    lanes, along, across = lanes_of(dtype), output.channel, output.width
    if spec.results_are_planar:
        along, across = across, along

    def write(row: Value, first: Any, count: Value | None, total: Value | None = None) -> None:
        total = simd.load(at + row * pitch + first * dtype.size, dtype, lanes) if total is None else total
        steps = [writer.out.stride(along[0]), *map(Access.stride, writer.finish.accesses, along[1:])]
        writer.write(total, advance(advance(pointers, across, row), steps, first), along, count)

    def write_transposed(channel: Value, first: Value, count: Value | None) -> None:
        rows = load_rows(at + first * pitch + channel * dtype.size, pitch, dtype, lanes, lanes)
        row = channel
        for total in simd.transpose(rows):
            with when(row < channels):
                write(row, first, count, total)
            row = simd.opaque(row + 1)

    def write_panel(pixel: Value) -> None:
        for first in range(0, spec.panel, lanes):
            write(pixel, first, None)

    if spec.sums_are_planar:
        each(0, channels, lambda channel: by_vectors(pixels, lanes, partial(write, channel)))
    elif spec.results_are_planar:
        tiles = quotient(channels + (lanes - 1), lanes)
        each(0, tiles, lambda tile: by_vectors(pixels, lanes, partial(write_transposed, tile * lanes)))
    else:
        with when(channels == spec.panel):
            each(0, pixels, write_panel)
        with when(channels != spec.panel):
            by_vectors(
                channels, lanes, lambda first, count: each(0, pixels, lambda i: write(i, first, count))
            )


def build(spec: Spec) -> Callable[..., Any]:
    leaves, size = len(spec.writer.finish.accesses), spec.writer.finish.expr[0].dtype.size
    read = record_reader(Output, 1 + leaves)
    finish_run = staged(lambda *rest: _finish_run(spec, *rest))
    is_planar = spec.sums_are_planar

    @staged
    def pointers_at(output: Any, arguments: Value, *position: Value) -> Pointers:
        slots = OUT, *range(LEAVES, LEAVES + leaves)
        pointers = [fixed_word(arguments, i) + at for i, at in zip(slots, output.offsets, strict=True)]
        for strides, steps in zip(output[-5:], position, strict=True):
            pointers = advance(pointers, strides, steps)
        return pointers

    def finish(
        record: int, arguments: int,
        sums: int, pitch: int, line: int,
        n: int, channel: int, d: int, h: int, w: int,
        images: int, channels: int, depth: int, height: int, width: int,
    ) -> None:  # fmt: skip
        """The box's origin and then its shape. Each row of sums has room for `line` pixels."""
        output = read(record)
        if width == line == output.joining_width:
            rows, height = height, 1
            if rows == output.joining_height:
                planes, rows, depth = depth, rows * depth, 1
                if planes == output.joining_depth:
                    rows, images = rows * images, 1
            width = line = width * rows
        for i in range(images):
            for j in range(depth):
                for k in range(height):
                    pointers = pointers_at(output, arguments, n + i, channel, d + j, h + k, w)
                    finish_run(output, pointers, (sums, pitch), width, channels)
                    sums += line * (size if is_planar else pitch)

    return finish


def is_planar(shape: Shape, strides: Strides) -> bool:
    """Whether vectors are better taken along the width of a 5-D tensor than along its channels."""
    return shape[CHANNEL] == 1 or abs(strides[WIDTH]) < abs(strides[CHANNEL])


def table_for(
    expr: Expr, shape: Shape, strides: Sequence[Strides], offsets: Strides, sums_are_planar: bool
) -> Table:
    """`strides` and `offsets` are those of the result, and of each leaf after the sums."""
    by_axis, along_width = list(zip(*strides, strict=True)), sums_are_planar or is_planar(shape, strides[0])
    writer = writer_for(expr, by_axis[WIDTH if along_width else CHANNEL])
    spec = Spec(writer, sums_are_planar, along_width, panel_width(expr[0].dtype))
    joining, pixels = [], 1
    for inner, outer in ((WIDTH, HEIGHT), (HEIGHT, DEPTH), (DEPTH, BATCH)):
        pixels *= shape[inner]
        joins = shape[outer] == 1 or all(s[outer] == s[WIDTH] * pixels for s in strides)
        joining.append(shape[inner] * joins)
    return words_of((loader.address_of(build, spec), *joining, offsets, *by_axis))


def result_table(conv: Conv, sums_are_planar: bool = False) -> Table:
    shape, epilogue = conv.out_shape, conv.epilogue
    offsets = conv.offsets[OUT], *conv.offsets[LEAVES:]
    return table_for(epilogue.expr, shape, [conv.out_strides, *epilogue.strides], offsets, sums_are_planar)
