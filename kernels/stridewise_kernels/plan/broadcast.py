"""Shapes and strides of operands that meet in one operation. Strides may be in any one unit."""

from __future__ import annotations

from collections.abc import Sequence

from stridewise_kernels.plan.axes import Shape, Strides


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """None if the shapes don't broadcast."""
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and shape != result:
            sizes = [1] * (len(shape) - len(result)) + list(result)
            for axis, size in enumerate(shape, len(sizes) - len(shape)):
                if sizes[axis] == 1:
                    sizes[axis] = size
                elif size not in (1, sizes[axis]):
                    return None
            result = tuple(sizes)
    return result


def broadcast_strides(shape: Shape, strides: Strides, target: Shape) -> Strides:
    if shape == target:
        return strides
    kept = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (len(target) - len(shape)) + tuple(kept)


def dense_strides(shape: Shape, unit: int, order: Sequence[int] | None = None) -> Strides:
    """Strides without gaps. `order` lists the axes from slowest to fastest, and defaults to C's."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = unit
        unit *= shape[axis] or 1
    return tuple(strides)


def memory_order(shape: Shape, operand_strides: Sequence[Strides]) -> list[int]:
    """The axes from slowest to fastest, for a new output that follows its inputs through memory.

    Two axes keep C's order unless some input has them the other way round and none has them that way.
    """
    order: list[int] = []
    for axis, size in enumerate(shape):
        place = len(order)
        for position in range(len(order) - 1, -1, -1) if size > 1 else ():
            other = order[position]
            votes = [abs(s[axis]) > abs(s[other]) for s in operand_strides if s[axis] and s[other]]
            if shape[other] > 1 and votes:
                if not all(votes):
                    break
                place = position
        order.insert(place, axis)
    return order
