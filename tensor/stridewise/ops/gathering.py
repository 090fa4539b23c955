"""Reading and writing at positions that tensors give: gather, scatter, masks and `nonzero`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import Device
from stridewise.dispatch import Bound, Plan, Primitive, Signature, as_tensor
from stridewise.dtypes import dtype_of
from stridewise.layout import Layout, as_axis, check_broadcasts, common_device, dense
from stridewise.ops import creation, mapping, reductions, shapes, views
from stridewise.ops.elementwise import FUNCTIONS, as_operand
from stridewise.ops.host import as_tensor_on
from stridewise_kernels import registry
from stridewise_kernels.dtypes import bool_, int64, uint64
from stridewise_kernels.expr import MEMORY, POSITION, Builder, Expr, Node
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_shapes, dense_strides, memory_order
from stridewise_kernels.plan.indexed import Index, plan_indexed, plan_selection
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


FIRST_AXIS = Picks((0,), 0)


def _picked(picks: Picks, x: Layout, indices: Sequence[Layout]) -> tuple[Shape, list[Strides]]:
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


def _kernel(op: str, picks: Picks, plain: Layout, x: Layout, indices: Sequence[Layout]) -> Kernel:
    shape, strides = _picked(picks, x, indices)
    bounds = tuple(
        Index(i.element, x.shape[axis], x.strides[axis]) for i, axis in zip(indices, picks.axes, strict=True)
    )
    plan = plan_indexed(
        op == "scatter", (plain.element, x.element), bounds, shape, [plain.strides_for(shape), *strides]
    )
    return registry.choose(op, x.device, plan)


def _check_range(picks: Picks, x: Tensor, indices: Sequence[Tensor]) -> None:
    for axis, name, index in zip(picks.axes, picks.names or picks.axes, indices, strict=True):
        size = x._layout.shape[axis]
        for extreme in (reductions.max, reductions.min) if index._layout.size else ():
            if not -size <= (found := extreme(index).item()) < size:
                raise IndexError(f"index {found} is out of bounds for axis {name} with size {size}")


def _gather_rule(picks: Picks, x: Layout, *indices: Layout) -> Plan:
    shape, (along, *by_index) = _picked(picks, x, indices)
    # Follow x through memory, as if each index were a slice of the fastest axis that is picked from.
    picked = min(abs(x.strides[axis]) for axis in picks.axes)
    strides = tuple(picked if any(steps) else own for own, *steps in zip(along, *by_index, strict=True))
    order = None if x.is_contiguous else memory_order(shape, [strides])
    out = dense(shape, x.element, common_device([x, *indices], "take", ""), order)

    def bind() -> Bound:
        allocate, kernels = (
            runners.allocator(out),
            [_kernel("gather", picks, out, x, indices)] if out.size else [],
        )

        def run(source: Tensor, *positions: Tensor) -> Tensor:
            result = allocate()
            # The kernel checks as it goes; finding which index was wrong can then be slow.
            if not kernels or kernels[0].run(
                result._address, source._address, *[i._address for i in positions]
            ):
                _check_range(picks, source, positions)
                if kernels:
                    raise RuntimeError("take: another thread changed the indices during the read")
            return result

        return Bound(run, kernels)

    return Plan(out, bind)


def _scatter_rule(picks: Picks, x: Layout, values: Layout, *indices: Layout) -> Plan:
    shape = _picked(picks, x, indices)[0]
    check_broadcasts(values.shape, dense(shape, x.element, x.device).shape, "assign")

    def kernel_for() -> Kernel | None:
        if 0 in shape:
            return None
        kernel = _kernel("scatter", picks, values, x, indices)
        return kernel._replace(run=lambda out, source, *positions: kernel.run(source, out, *positions))

    return mapping.warning_of_lost_parts(
        mapping.into(_scatter, picks, x, (values, *indices), kernel_for), values, x.element
    )


gather = Primitive("gather", _gather_rule)
_scatter = Primitive("scatter", _scatter_rule, writes_first=True)


def _range_test_rule(picks: Picks, x: Layout, *indices: Layout) -> Plan:
    """Whether any index is out of range, in one pass over each."""
    _picked(picks, x, indices)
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

        def run(_: Tensor, *positions: Tensor) -> bool:
            result = allocate()
            for i, kernel, size in tests:
                kernel.run(result._address, positions[i]._address, -size, size)
                if result.item():
                    return True
            return False

        return Bound(run, [kernel for _, kernel, _ in tests])

    return Plan(None, bind)


_is_out_of_range = Primitive("check_indices", _range_test_rule)


def _as_value_for(x: Tensor, value: Any) -> Tensor:
    return creation.filled(dense((), x._layout.element, x._layout.device), value)


def scatter(picks: Picks, x: Tensor, values: Any, indices: Sequence[Tensor]) -> None:
    if _is_out_of_range(picks, x, *indices):
        _check_range(picks, x, indices)
    _scatter(picks, x, values if isinstance(values, TensorBase) else _as_value_for(x, values), *indices)


def as_index(indices: Any, device: Device) -> Tensor:
    """An empty list has no dtype of its own."""
    if isinstance(indices, TensorBase):
        return as_tensor(indices)
    try:
        index = as_tensor_on(indices, device)
    except TypeError as error:
        raise IndexError("an array of indices must hold only bools or integers that fit 64 bits") from error
    return (
        shapes.astype(index, dtype_of(int64))
        if isinstance(indices, list | tuple) and not index._layout.size
        else index
    )


def _unravelled(positions: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """The coordinates of positions in C's order. `positions` is overwritten, and becomes the first."""
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(FUNCTIONS["remainder"](positions, size))
        FUNCTIONS["floor_divide"](positions, size, out=positions)
    return (positions, *coordinates[::-1])


def _take_flat(x: Tensor, index: Tensor) -> Tensor:
    """By coordinates, since flattening x would copy all of it."""
    layout = x._layout
    flat = views.broadcast_to(creation.empty((), layout.dtype, device=layout.device), (layout.size,))
    if _is_out_of_range(FIRST_AXIS, flat, index):
        _check_range(FIRST_AXIS, flat, [index])
    coordinates = _unravelled(shapes.astype(index, dtype_of(int64)), layout.shape)
    return gather(Picks(tuple(range(layout.ndim)), 0), x, *coordinates)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices at the given positions of an axis; without one, the elements of the flattened tensor."""
    x = as_tensor(x)
    if axis is None and len(x._layout.shape) != 1:
        if not shapes.flattens_in_place(x._layout):
            return _take_flat(x, as_index(indices, x._layout.device))
        x = shapes.reshape(x, -1)
    axis = as_axis(operator.index(axis or 0), len(x._layout.shape), "take")
    return gather(Picks((axis,), axis) if axis else FIRST_AXIS, x, as_index(indices, x._layout.device))


def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Tensor:
    """From each line along an axis, the elements at the positions in the matching line of `indices`."""
    x = as_tensor(x)
    index = as_index(indices, x._layout.device)
    if index._layout.ndim != x._layout.ndim:
        raise ValueError(
            f"take_along_axis: shapes {x._layout.shape} and {index._layout.shape} need as many axes"
        )
    return gather(Picks((as_axis(operator.index(axis), x._layout.ndim, "take_along_axis"),), None), x, index)


def _select_rule(_: None, mask: Layout, x: Layout | None = None) -> Plan:
    """Keeps x's values, or without x the positions in C's order."""
    kept = Node(POSITION, int64) if x is None else Node(MEMORY, x.element)
    device = common_device([mask, x or mask], "index", "")

    @lru_cache(maxsize=4)
    def allocator(count: int) -> Callable[[], Tensor]:
        return runners.allocator(dense((count,), kept.dtype, device))

    def bind() -> Bound:
        if not mask.size:
            return Bound(lambda *_: allocator(0)())
        strides = [mask.strides, dense_strides(mask.shape, 1) if x is None else x.strides]
        kernel = registry.choose("select", device, plan_selection(mask.element, kept, mask.shape, strides))

        def run(chosen: Tensor, source: Tensor | None = None) -> Tensor:
            results = []

            def address_for(count: int) -> int:
                results.append(allocator(count)())
                return results[0]._address

            if kernel.run(address_for, chosen._address, 0 if source is None else source._address):
                raise RuntimeError("index: another thread changed the mask during the read")
            return results[0]

        return Bound(run, [kernel])

    return Plan(dense((mask.size,), kept.dtype, device), bind)


select = Primitive("select", _select_rule)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the nonzero elements, in C's order."""
    x = as_tensor(x)
    if not x._layout.shape:
        raise ValueError("nonzero: a tensor with no axes has no coordinates; reshape it to (1,)")
    return _unravelled(select(None, x), x._layout.shape)


def _check_filling(x: Layout, mask: Layout, value: Signature) -> None:
    if mask.element.kind != "b":
        raise TypeError(
            f"masked_fill: the mask must be bool, not {mask.element}; compare it, as in mask != 0"
        )
    for layout in mapping.layouts_in([mask, value]):
        check_broadcasts(layout.shape, x.shape, "masked_fill")
    mapping.copy_expr(value, x.element, "masked_fill")  # raises for a number that the dtype can't hold


def _choice(x: Layout, value: Signature) -> Expr:
    """Of the mask, the value and x, in that order."""
    builder = Builder()
    nodes = (
        builder.memory(bool_),
        mapping.leaf(builder, value, x.element, "assign"),
        builder.memory(x.element),
    )
    builder.apply("where", x.element, *nodes)
    return builder.finish()


def _masked_fill_rule(_: None, mask: Layout, value: Signature, x: Layout) -> Plan:
    _check_filling(x, mask, value)
    out = mapping.broadcast_result(x.element, (mask, value, x), "masked_fill")
    return mapping.warning_of_lost_parts(
        mapping.fresh(_choice(x, value), out, (mask, value, x)), value, x.element
    )


def _masked_assign_rule(_: None, x: Layout, mask: Layout, value: Signature, old: Layout) -> Plan:
    _check_filling(x, mask, value)
    family, operands = (
        "masked_assign" if registry.variants("masked_assign", x.device) else "elementwise",
        (mask, value, old),
    )
    kernel_for = partial(mapping.choose_kernel, _choice(x, value), x, operands, family=family)
    plan = mapping.into(_masked_assign, None, x, operands, kernel_for, allows_same_place=True)
    return mapping.warning_of_lost_parts(plan, value, x.element)


_masked_assign = Primitive("masked_assign", _masked_assign_rule, writes_first=True)
_masked_fill = Primitive("masked_fill", _masked_fill_rule)


def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """A copy with `value` wherever the mask, which broadcasts to this shape, is true."""
    return _masked_fill(None, as_tensor_on(mask, x._layout.device), as_operand(value, [x]), x)


def masked_fill_(x: Tensor, mask: Any, value: Any) -> Tensor:
    """`masked_fill` in place."""
    return _masked_assign(None, x, as_tensor_on(mask, x._layout.device), as_operand(value, [x]), x)
