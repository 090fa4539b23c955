"""Turns a box of sums in scratch into results: the bias, the epilogue, rounding and any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu import copy
from stridewise_kernels.cpu.access import access_for, lanes_for
from stridewise_kernels.cpu.blocks import Block
from stridewise_kernels.cpu.conv.products import panel_width
from stridewise_kernels.cpu.conv.tables import Table, record_reader, words_of
from stridewise_kernels.cpu.elementwise import rows as elementwise
from stridewise_kernels.cpu.native import fixed_word, least, stack_buffer
from stridewise_kernels.cpu.records import Pointers, advance
from stridewise_kernels.expr import MEMORY, Expr, Node
from stridewise_kernels.jit import loader, target
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, HEIGHT, LEAVES, OUT, WIDTH, Conv
from stridewise_kernels.scalar.value import Value

_SUMS = 1  # the operands are the result, the sums and the epilogue's leaves
_TRANSPOSED_PIXELS = 64


class Spec(NamedTuple):
    """Sums are planar if each channel's pixels are side by side. `rows` follows the result's fast axis."""

    rows: elementwise.RowSpec
    is_planar: bool
    transposed_channels: int  # the most, where the result is planar and the sums are not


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


def _with_sums(items: Any, value: Any) -> Any:
    return (items[0], value, *items[_SUMS + 1 :])


def _run_finisher(spec: Spec) -> Any:
    """`finish(output, pointers, pixels, channels, pitch)` for neighbouring pixels."""
    convert, dtype = elementwise.block_function(spec.rows), spec.rows.accesses[_SUMS].dtype

    @staged
    def block_of(output: Any, pointers: Pointers, pixels: Value, channels: Value, pitch: Value) -> Block:
        if spec.is_planar or spec.transposed_channels:
            return Block(pointers, channels, pixels, _with_sums(output.channel, pitch), output.width, 0)
        return Block(pointers, pixels, channels, _with_sums(output.width, pitch), output.channel, 0)

    if not spec.transposed_channels:
        return compiled(
            lambda o, at, pixels, count, pitch: convert(block_of(o, at, pixels, count, pitch), None, 0)
        )
    transpose, size = copy.transposing_copier(dtype, dtype, target.current()), dtype.size
    plane, with_sums = _TRANSPOSED_PIXELS * size, staged(_with_sums)
    new_buffer = staged(lambda: stack_buffer(spec.transposed_channels * plane))

    @compiled
    def finish_transposed(output: Any, pointers: Pointers, pixels: int, channels: int, pitch: int) -> None:
        planes = new_buffer()
        for first in range(0, pixels, _TRANSPOSED_PIXELS):
            count = least(pixels - first, _TRANSPOSED_PIXELS)
            transpose(pointers[_SUMS] + first * pitch, size, pitch, channels, count, planes, plane)
            at = with_sums(advance(pointers, output.width, first), planes)
            convert(block_of(output, at, count, channels, plane), None, 0)

    return finish_transposed


def build(spec: Spec) -> Callable[..., Any]:
    operands, size = len(spec.rows.accesses), spec.rows.accesses[_SUMS].dtype.size
    read, finish_run, is_planar = record_reader(Output, operands), _run_finisher(spec), spec.is_planar

    @staged
    def pointers_at(output: Any, arguments: Value, sums: Value, *position: Value) -> Pointers:
        slots = OUT, OUT, *range(LEAVES, LEAVES + operands - 2)
        pointers = [fixed_word(arguments, i) + at for i, at in zip(slots, output.offsets, strict=True)]
        for strides, steps in zip(output[-5:], position, strict=True):
            pointers = advance(pointers, strides, steps)
        return _with_sums(pointers, sums)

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
                    pointers = pointers_at(output, arguments, sums, n + i, channel, d + j, h + k, w)
                    finish_run(output, pointers, width, channels, pitch)
                    sums += line * (size if is_planar else pitch)

    return finish


def is_planar(shape: Shape, strides: Strides) -> bool:
    """Whether vectors are better taken along the width of a 5-D tensor than along its channels."""
    return shape[CHANNEL] == 1 or abs(strides[WIDTH]) < abs(strides[CHANNEL])


def table_for(
    expr: Expr, shape: Shape, strides: Sequence[Strides], offsets: Strides, sums_are_planar: bool
) -> Table:
    """`strides` and `offsets` are those of the result, and of each leaf after the sums."""
    dtype, along_width = expr[0].dtype, sums_are_planar or is_planar(shape, strides[0])
    by_axis = [(first, 0, *rest) for first, *rest in zip(*strides, strict=True)]
    steps = _with_sums(by_axis[WIDTH if along_width else CHANNEL], dtype.size)
    operands = Node(MEMORY, expr[-1].dtype), *expressions.leaves(expr)
    accesses = tuple(
        [access_for(x, step, step == 2 * x.dtype.size) for x, step in zip(operands, steps, strict=True)]
    )
    lanes = lanes_for(accesses, target.current().lanes(expressions.widest(expr)))
    transposed = panel_width(dtype) * (along_width and not sums_are_planar)
    spec = Spec(elementwise.RowSpec(expr, accesses, lanes), sums_are_planar, transposed)
    joining, pixels = [], 1
    for inner, outer in ((WIDTH, HEIGHT), (HEIGHT, DEPTH), (DEPTH, BATCH)):
        pixels *= shape[inner]
        joins = shape[outer] == 1 or all(s[outer] == s[WIDTH] * pixels for s in strides)
        joining.append(shape[inner] * joins)
    return words_of((loader.address_of(build, spec), *joining, (offsets[0], 0, *offsets[1:]), *by_axis))


def result_table(conv: Conv, sums_are_planar: bool = False) -> Table:
    shape, epilogue = (conv.batch, conv.groups * conv.filters, *conv.sizes), conv.epilogue
    offsets = conv.offsets[OUT], *conv.offsets[LEAVES:]
    return table_for(epilogue.expr, shape, [conv.out_strides, *epilogue.strides], offsets, sums_are_planar)
