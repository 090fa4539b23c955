"""Reading at positions that tensors give: gather and `take`, and the checks that scatter shares."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import CPU, Device
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import dtype_of
from stridewise.forms import Plain
from stridewise.layout import Layout, as_axis, common_device, dense, strided
from stridewise.ops import creation, reductions, shapes, views
from stridewise.ops.elementwise import FUNCTIONS
from stridewise.ops.host import as_tensor_on, take_over
from stridewise_kernels import registry
from stridewise_kernels.dtypes import bool_, int64, uint32, uint64
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, memory_order
from stridewise_kernels.plan.indexed import Index, plan_indexed
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class Picks(NamedTuple):
    """Which axes the index tensors pick from, and where their common shape goes among the other axes.

    `place` is None if the indices have every axis of the tensor, as in `take_along_axis`.
    """

    axes: tuple[int, ...]
    place: int | None
    names: tuple[int, ...] = ()  # for messages: the axes' numbers before a key dropped or added others


@cache
def picks_from(start: int, stop: int) -> Picks:
    """For indices into neighbouring axes, whose place they take."""
    return Picks(tuple(range(start, stop)), start)


FIRST_AXIS = picks_from(0, 1)


def picked_shape(picks: Picks, x: Layout, indices: Sequence[Layout]) -> tuple[Shape, list[Strides]]:
    """The shape of what is picked, and the strides along it of x and of each index tensor."""
    for index in indices:
        if not index.element.is_integer:
            fix = "select with x[mask]" if index.element.kind == "b" else "cast them with .astype()"
            raise IndexError(f"indices must be integers, not {index.element}; {fix}")
    index_shapes = [index.shape for index in indices]
    if picks.place is None:
        index_shapes.append(tuple(1 if i in picks.axes else size for i, size in enumerate(x.shape)))
    common = broadcast_shapes(*index_shapes)
    if common is None:
        raise IndexError(f"the index shapes {' and '.join(map(str, index_shapes))} don't broadcast together")
    if picks.place is None:
        along = tuple(
            0 if i in picks.axes or x.shape[i] == 1 else stride for i, stride in enumerate(x.strides)
        )
        return common, [along, *(index.strides_for(common) for index in indices)]
    others = [i for i in range(x.ndim) if i not in picks.axes]

    def around(outer: Sequence[int], middle: tuple[int, ...]) -> tuple[int, ...]:
        return (*outer[: picks.place], *middle, *outer[picks.place :])

    strides = [around([x.strides[i] for i in others], (0,) * len(common))]
    strides += [around([0] * len(others), index.strides_for(common)) for index in indices]
    return around([x.shape[i] for i in others], common), strides


def indexed_kernel(op: str, picks: Picks, plain: Layout, x: Layout, indices: Sequence[Layout]) -> Kernel:
    shape, strides = picked_shape(picks, x, indices)
    bounds = tuple(
        Index(i.element, x.shape[axis], x.strides[axis]) for i, axis in zip(indices, picks.axes, strict=True)
    )
    plan = plan_indexed(
        op == "scatter", (plain.element, x.element), bounds, shape, [plain.strides_for(shape), *strides]
    )
    return registry.choose(op, x.device, plan)


def check_range(picks: Picks, shape: Shape, indices: Sequence[Tensor]) -> None:
    for axis, name, index in zip(picks.axes, picks.names or picks.axes, indices, strict=True):
        size = shape[axis]
        for extreme in (reductions.max, reductions.min) if index._layout.size else ():
            if not -size <= (found := extreme(index).item()) < size:
                raise IndexError(f"index {found} is out of bounds for axis {name} with size {size}")


def _checked_read(
    op: str,
    out: Layout,
    inputs: Sequence[Layout],
    kernel_for: Callable[[], Kernel],
    check: Callable[..., object],
) -> Plan:
    """The kernel checks the indices as it goes, so `check`, which names a wrong one, may be slow."""

    def failed(*operands: Tensor) -> None:
        check(*operands)
        raise RuntimeError(f"{op}: another thread changed the indices during the read")

    def bind() -> Bound:
        if out.size:
            kernel = kernel_for()
            return Bound(runners.allocating(out, kernel.run, inputs, failed), [kernel])
        allocate = runners.allocator(out)
        return Bound(lambda *operands: allocate(check(*operands)))

    return Plan(out, bind)


def _gather_rule(picks: Picks, x: Layout, *indices: Layout) -> Plan:
    shape, (along, *by_index) = picked_shape(picks, x, indices)
    # Follow x through memory, as if each index were a slice of the fastest axis that is picked from.
    picked = min(abs(x.strides[axis]) for axis in picks.axes)
    strides = tuple(picked if any(steps) else own for own, *steps in zip(along, *by_index, strict=True))
    order = None if x.is_contiguous else memory_order(shape, [strides])
    out = dense(shape, x.element, common_device([x, *indices], "take", ""), order)

    def check(_: Tensor, *positions: Tensor) -> None:
        check_range(picks, x.shape, positions)

    return _checked_read(
        "take", out, (x, *indices), lambda: indexed_kernel("gather", picks, out, x, indices), check
    )


gather = Primitive("gather", _gather_rule)


def _range_test_rule(picks: Picks, x: Layout, *indices: Layout) -> Plan:
    """Raises if any index is out of range, after one pass over each."""
    picked_shape(picks, x, indices)
    flag = dense((), bool_, common_device([x, *indices], "assign", ""))

    def kernel_for(index: Layout) -> Kernel:
        builder, wide = Builder(), uint64 if index.element is uint64 else int64
        value, low, high = (
            builder.cast(builder.memory(index.element), wide),
            *map(builder.scalar, (int64, int64)),
        )
        tests = builder.apply("less", bool_, value, low), builder.apply("greater_equal", bool_, value, high)
        builder.apply("logical_or", bool_, *tests)
        still = (0,) * index.ndim
        plan = plan_reduction(
            "max",
            builder.finish(),
            bool_,
            index.shape,
            [still, index.strides, still, still],
            range(index.ndim),
        )
        return registry.choose("reduce", x.device, plan)

    def bind() -> Bound:
        tests = [
            (i, kernel_for(index), x.shape[picks.axes[i]]) for i, index in enumerate(indices) if index.size
        ]
        allocate = runners.allocator(flag)

        def run(_: Tensor, *positions: Tensor) -> None:
            result = allocate()
            for i, kernel, size in tests:
                kernel.run(result._address, positions[i]._address, -size, size)
                if result.item():
                    check_range(picks, x.shape, positions)

        return Bound(run, [kernel for _, kernel, _ in tests])

    return Plan(None, bind, Plain.EFFECT)


check_indices = Primitive("check_indices", _range_test_rule)


def as_index(indices: Any, device: Device) -> Tensor:
    """An empty list has no dtype of its own."""
    if isinstance(indices, TensorBase):
        return indices  # type: ignore[return-value]
    if type(indices) is list and device == CPU and (array := np.array(indices)).dtype.kind in "ib":
        return take_over(array)
    try:
        index = as_tensor_on(indices, device)
    except TypeError as error:
        raise IndexError("an array of indices must hold only bools or integers that fit 64 bits") from error
    return (
        shapes.astype(index, dtype_of(int64))
        if isinstance(indices, (list, tuple)) and not index._layout.size
        else index
    )


def unravelled(positions: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """The coordinates of positions in C's order. `positions` is overwritten, and becomes the first."""
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(FUNCTIONS["remainder"](positions, size))
        FUNCTIONS["floor_divide"](positions, size, out=positions)
    return (positions, *coordinates[::-1])


def flat_coordinates(x: Layout, index: Tensor) -> tuple[Tensor, ...]:
    """Of positions in the flattened tensor, for when flattening would copy all of it."""
    flat = views.broadcast_to(creation.empty((), x.dtype, device=x.device), (x.size,))
    check_indices(FIRST_AXIS, flat, index)
    return unravelled(shapes.astype(index, dtype_of(int64)), x.shape)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices at the given positions of an axis; without one, the elements of the flattened tensor."""
    x = as_tensor(x)
    if axis is None and len(x._layout.shape) != 1:
        if not shapes.flattens_in_place(x._layout):
            coordinates = flat_coordinates(x._layout, as_index(indices, x._layout.device))
            return gather(picks_from(0, x._layout.ndim), x, *coordinates)
        x = shapes.reshape(x, -1)
    axis = as_axis(operator.index(axis or 0), len(x._layout.shape), "take")
    return gather(picks_from(axis, axis + 1), x, as_index(indices, x._layout.device))


def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Tensor:
    """From each line along an axis, the elements at the positions in the matching line of `indices`."""
    x = as_tensor(x)
    index = as_index(indices, x._layout.device)
    if index._layout.ndim != x._layout.ndim:
        raise ValueError(
            f"take_along_axis: shapes {x._layout.shape} and {index._layout.shape} need as many axes"
        )
    return gather(Picks((as_axis(operator.index(axis), x._layout.ndim, "take_along_axis"),), None), x, index)


def _rows_rule(parameters: tuple[str, int | None], table: Layout, index: Layout) -> Plan:
    op, rows = parameters[0], table.shape[0]
    if not index.element.is_integer:
        raise TypeError(f"{op}: indices must be integers, not {index.element}; cast them with .astype()")
    out = dense((*index.shape, *table.shape[1:]), table.element, common_device([table, index], op, ""))
    # Read as unsigned, a negative index is out of range.
    unsigned = {4: uint32, 8: uint64}.get(index.element.size, index.element)

    positions = strided(index.shape, index.strides, unsigned, index.device)

    def check(_: Tensor, indices: Tensor) -> None:
        for extreme in (reductions.min, reductions.max) if index.size else ():
            if not 0 <= (found := extreme(indices).item()) < rows:
                raise IndexError(f"{op}: index {found} is outside the range 0 to {rows - 1}")

    return _checked_read(
        op, out, (table, index), lambda: indexed_kernel("gather", FIRST_AXIS, out, table, [positions]), check
    )


# Its parameters are the op to name in errors, and the row that gets no gradient, if any.
_rows = Primitive("embedding", _rows_rule)


def rows_at(op: str, table: Tensor, indices: Any, padding: int | None = None) -> Tensor:
    """`table[indices]`, where a negative index is an error too."""
    index = as_index(indices, table._layout.device)
    element = index._layout.element
    if element.kind == "i" and element.size < 8 and (element.size < 4 or table._layout.shape[0] > 1 << 31):
        index = shapes.astype(index, dtype_of(int64))
    rows: Tensor = _rows((op, padding), table, index)
    return rows
