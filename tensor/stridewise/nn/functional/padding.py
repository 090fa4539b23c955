"""Padding and cropping. A result keeps its input's memory order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stridewise import runners
from stridewise.dispatch import Bound, Plan, Primitive, Signature, as_tensor
from stridewise.forms import Piece, Pieces
from stridewise.layout import Layout, dense, integers, strided
from stridewise.nn.functional.mapped import remembered
from stridewise.nn.functional.resampling import resample
from stridewise.ops import mapping
from stridewise.tensor import Tensor
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.plan.broadcast import memory_order
from stridewise_kernels.plan.taps import Border

__all__ = ["pad"]

Amounts = tuple[tuple[int, int], ...]  # before and after, for each of the last axes in their own order
_MODES = ("constant", "reflect", "replicate", "circular")


def _borders(out: Layout, starts: list[int], kept: Shape) -> Iterator[tuple[Shape, int]]:
    """The shapes and offsets of slabs that cover all but the kept box. The slowest axis gets the largest."""
    shape, offset = list(out.shape), 0
    for axis in sorted(range(out.ndim), key=out.strides.__getitem__, reverse=True):
        stop = starts[axis] + kept[axis]
        for first, size in ((0, starts[axis]), (stop, out.shape[axis] - stop)):
            shape[axis] = size
            if all(shape):
                yield tuple(shape), offset + first * out.strides[axis]
        shape[axis], offset = kept[axis], offset + starts[axis] * out.strides[axis]


def _constant_rule(amounts: Amounts, x: Layout, value: Signature) -> Plan:
    axes = list(zip(x.shape, ((0, 0),) * (x.ndim - len(amounts)) + amounts, strict=True))
    kept = tuple(size + min(before, 0) + min(after, 0) for size, (before, after) in axes)
    if min(kept, default=0) < 0:
        raise ValueError(f"pad: can't crop more than there is of shape {x.shape}")
    shape = tuple(size + before + after for size, (before, after) in axes)
    out = dense(shape, x.element, x.device, None if x.is_contiguous else memory_order(x.shape, [x.strides]))
    starts, fill = [max(before, 0) for _, (before, _) in axes], mapping.copy_expr(value, x.element, "pad")
    inside = sum(start * stride for start, stride in zip(starts, out.strides, strict=True))
    cropped = sum(max(-before, 0) * stride for (_, (before, _)), stride in zip(axes, x.strides, strict=True))

    def part(layout: Layout, shape: Shape) -> Layout:
        return strided(shape, layout.strides, x.element, x.device)

    def bind() -> Bound:
        allocate, source = runners.allocator(out), part(x, kept)
        fills = [
            (mapping.choose_kernel(fill, part(out, slab), [value]), at)
            for slab, at in _borders(out, starts, kept)
        ]
        copy = mapping.copy_expr(x, x.element, "pad")
        copies = [mapping.choose_kernel(copy, part(out, kept), [source])] if source.size else []

        def run(tensor: Tensor, number: Any) -> Tensor:
            result, words = allocate(), value.to_words(number)
            for kernel in copies:
                kernel.run(result._address + inside, tensor._address + cropped)
            for kernel, offset in fills:
                kernel.run(result._address + offset, *words)
            return result

        return Bound(run, [*copies, *(kernel for kernel, _ in fills)])

    borders = [Piece(1, part(out, slab), 0, at, fill) for slab, at in _borders(out, starts, kept)]
    return Plan(out, bind, Pieces([Piece(0, part(x, kept), cropped, inside), *borders], out.strides))


constant_pad = Primitive("constant_pad", _constant_rule)


def constant_pad_gradient(amounts: Amounts, gradient: Tensor) -> Tensor:
    """The gradient of the input of `constant_pad(amounts, input, value)`. Other modes are `resample`s."""
    return constant_pad(tuple((-before, -after) for before, after in amounts), gradient, 0)


@remembered
def _amounts(shape: Shape, flat: Shape, mode: str) -> Any:
    """Pairs for "constant", or else a `Border` for each axis."""
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if len(flat) % 2 or len(flat) > 2 * len(shape):
        raise ValueError(f"pad: {flat} must hold two amounts for each of some last axes of shape {shape}")
    amounts = tuple(zip(flat[-2::-2], flat[::-2], strict=True))
    if mode == "constant" or not any(flat):
        return amounts
    while amounts[0] == (0, 0):
        amounts = amounts[1:]
    if len(amounts) < len(shape) - 2 <= 3:  # so that axis 1 is seen as the channels
        amounts = ((0, 0),) * (len(shape) - 2 - len(amounts)) + amounts
    for size, (before, after) in zip(shape[-len(amounts) :], amounts, strict=True):
        most = size - 1 if mode == "reflect" else size + min(before, 0) + min(after, 0)
        if mode != "replicate" and max(before, after) > most:
            raise ValueError(f"pad: {mode!r} can add at most {most} to a size of {size}, but got {flat}")
    return tuple(Border(*pair, mode) for pair in amounts)


def pad(input: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    """Add (before, after) to the last axis, then to the one before it, and so on. A negative amount crops.

    "constant" fills with `value`. "reflect", "replicate" and "circular" take up to three axes.
    """
    x, flat = as_tensor(input), integers(pad, "pad")
    amounts = _amounts(x._layout.shape, flat, mode)
    if isinstance(value, Tensor):
        raise TypeError("pad: the value must be a number, not a tensor; use .item()")
    if value and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no value")
    if mode == "constant" or not any(flat):
        return constant_pad(amounts, x, 0 if value is None else value)
    return resample.unary(amounts, x)
