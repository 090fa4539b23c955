"""Tensors made of copies of others: concat, stack, roll and tile."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stridewise import dispatch, runners
from stridewise.base import TensorBase
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import promote
from stridewise.forms import Piece, Pieces
from stridewise.layout import Layout, as_axis, as_shape, common_device, dense, integers, strided
from stridewise.ops import banding, mapping, shapes, views
from stridewise.ops.host import as_tensor_beside
from stridewise_kernels.plan.broadcast import dense_strides, memory_order
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _assembly_plan(op: str, out: Layout, pieces: Sequence[Piece], strides: tuple[int, ...] | None) -> Plan:
    def bind() -> Bound:
        if strides and (banded := banding.bind(op, out, pieces, strides)):
            return banded
        allocate, steps = runners.allocator(out), []
        kernels: dict[Layout, Kernel] = {}
        for operand, source, source_offset, offset, _ in pieces:
            if source.size:
                if source not in kernels:
                    steps_there = (
                        dense_strides(source.shape, out.element.size) if strides is None else strides
                    )
                    place = strided(source.shape, steps_there, out.element, out.device)
                    kernels[source] = mapping.choose_kernel(
                        mapping.copy_expr(source, out.element, op), place, [source]
                    )
                steps.append((kernels[source].run, offset, operand, source_offset))

        def run(*operands: Tensor) -> Tensor:
            result = allocate()
            for launch, offset, operand, source_offset in steps:
                launch(result._address + offset, operands[operand]._address + source_offset)
            return result

        return Bound(run, [kernels[piece.source] for piece in pieces if piece.source.size])

    return Plan(out, bind, Pieces(pieces, strides))


def _concat_rule(axis: int, *inputs: Layout) -> Plan:
    axis = as_axis(axis, inputs[0].ndim, "concat")
    before, after = inputs[0].shape[:axis], inputs[0].shape[axis + 1 :]
    for x in inputs:
        if x.ndim != inputs[0].ndim or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ValueError(
                f"concat: shapes {inputs[0].shape} and {x.shape} may differ only along axis {axis}"
            )
    *starts, length = itertools.accumulate((x.shape[axis] for x in inputs), initial=0)
    shape, distinct = (*before, length, *after), list(dict.fromkeys(inputs))
    order = memory_order(
        shape, [tuple(s * (n > 1) for n, s in zip(x.shape, x.strides, strict=True)) for x in distinct]
    )
    out = dense(shape, promote([x.element for x in distinct]), common_device(distinct, "concat", ""), order)
    pieces = [
        Piece(i, x, 0, start * out.strides[axis])
        for i, (x, start) in enumerate(zip(inputs, starts, strict=True))
    ]
    return _assembly_plan("concat", out, pieces, out.strides)


def _concat_flat_rule(_: None, *inputs: Layout) -> Plan:
    *starts, size = itertools.accumulate((x.size for x in inputs), initial=0)
    out = dense((size,), promote([x.element for x in inputs]), common_device(inputs, "concat", ""))
    pieces = [Piece(i, inputs[i], 0, start * out.element.size) for i, start in enumerate(starts)]
    return _assembly_plan("concat", out, pieces, None)


_concat_flat = Primitive("concat", _concat_flat_rule)


def _stack_rule(axis: int, *inputs: Layout) -> Plan:
    axis, shape = as_axis(axis, inputs[0].ndim + 1, "stack"), inputs[0].shape
    for x in inputs:
        if x.shape != shape:
            raise ValueError(
                f"stack: shapes {shape} and {x.shape} must be the same; use concat to join along an axis"
            )
    element, device = promote([x.element for x in inputs]), common_device(inputs, "stack", "")
    out = dense((*shape[:axis], len(inputs), *shape[axis:]), element, device)
    pieces = [Piece(i, x, 0, i * out.strides[axis]) for i, x in enumerate(inputs)]
    return _assembly_plan("stack", out, pieces, out.strides[:axis] + out.strides[axis + 1 :])


def _roll_rule(shifts: tuple[int, ...], x: Layout) -> Plan:
    out, pieces = mapping.like_inputs(x.shape, x.element, [x], "roll"), []
    # For each axis: the length, source start and destination start of its one or two parts.
    parts = [
        [(size - shift, 0, shift), (shift, size - shift, 0)][: 1 + (shift > 0)]
        for size, shift in zip(x.shape, shifts, strict=True)
    ]
    for choice in itertools.product(*parts):
        source = strided(tuple(part[0] for part in choice), x.strides, x.element, x.device)
        source_offset, offset = (
            sum(part[i] * s for part, s in zip(choice, y.strides, strict=True)) for i, y in ((1, x), (2, out))
        )
        pieces.append(Piece(0, source, source_offset, offset))
    return _assembly_plan("roll", out, pieces, out.strides)


_concat, _stack, _roll = (
    Primitive("concat", _concat_rule),
    Primitive("stack", _stack_rule),
    Primitive("roll", _roll_rule),
)


def _tensors(arrays: Any, op: str) -> list[Tensor]:
    items = list(arrays)
    tensors = [x for x in items if type(x) is dispatch.tensor_class]
    if len(tensors) < len(items):
        arrays = {x._layout.element: x for x in items if isinstance(x, TensorBase)}  # one of each will do
        tensors = [as_tensor_beside(x, list(arrays.values())) for x in items]
    if not tensors:
        raise ValueError(f"{op}: there must be at least one tensor to join")
    return tensors


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have, or flattened if `axis` is None."""
    tensors = _tensors(arrays, "concat")
    if axis is None:
        return _concat_flat(None, *tensors)
    return _concat(operator.index(axis), *tensors)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return _stack(operator.index(axis), *_tensors(arrays, "stack"))


@lru_cache(maxsize=256)
def _shifts(amounts: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """How far each axis is rolled in all."""
    if len(amounts) != len(axes) and 1 not in (len(amounts), len(axes)):
        raise ValueError(f"roll: give one shift, or one for each of the axes {axes}, not {amounts}")
    totals = [0] * len(shape)
    for i in range(max(len(amounts), len(axes)) if amounts and axes else 0):
        totals[as_axis(axes[i % len(axes)], len(shape), "roll")] += amounts[i % len(amounts)]
    return tuple(total % (size or 1) for total, size in zip(totals, shape, strict=True))


def roll(x: Any, /, shift: int | tuple[int, ...], axis: int | tuple[int, ...] | None = None) -> Tensor:
    """Shift elements along axes, wrapping round; without an axis, along the flattened tensor."""
    x = as_tensor(x)
    shape = x._layout.shape
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(shape)
    return _roll.unary(_shifts(integers(shift, "roll"), integers(axis, "roll"), shape), x)


def tile(x: Any, repetitions: tuple[int, ...], /) -> Tensor:
    """The tensor repeated along each axis."""
    x, counts = as_tensor(x), as_shape(repetitions, "tile")
    ndim = max(len(counts), x._layout.ndim)
    pairs = list(
        zip(*((1,) * (ndim - len(sizes)) + sizes for sizes in (counts, x._layout.shape)), strict=True)
    )
    spread = shapes.reshape(x, [n for _, size in pairs for n in (1, size)])
    repeated = views.broadcast_to(spread, tuple(itertools.chain(*pairs)))
    return shapes.reshape(repeated, [count * size for count, size in pairs], copy=True)
