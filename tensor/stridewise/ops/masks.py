"""Reading and writing where a mask is true, and `nonzero`."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.dispatch import Bound, Plan, Primitive, Signature, as_tensor
from stridewise.forms import Map, Plain
from stridewise.layout import Layout, check_broadcasts, common_device, dense
from stridewise.ops import mapping
from stridewise.ops.elementwise import as_operand
from stridewise.ops.gathering import unravelled
from stridewise.ops.host import as_tensor_on
from stridewise.shortcuts import Shortcut, lessons
from stridewise_kernels import registry
from stridewise_kernels.dtypes import bool_, int64
from stridewise_kernels.expr import MEMORY, POSITION, Builder, Expr, Node
from stridewise_kernels.plan.broadcast import dense_strides
from stridewise_kernels.plan.indexed import plan_selection
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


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

    return Plan(dense((mask.size,), kept.dtype, device), bind, Plain.SIZED_BY_DATA)


select = Primitive("select", _select_rule)


def _place_rule(_: None, x: Layout, mask: Layout, values: Layout) -> Plan:
    common_device([x, mask, values], "assign", "")

    def kernel_for() -> Kernel:
        plan = plan_selection(mask.element, Node(MEMORY, x.element), x.shape, [mask.strides, x.strides])
        kernel = registry.choose("place", x.device, plan)

        def run(out: int, chosen: int, source: int) -> int:
            def address_for(count: int) -> int:
                if count != values.size:
                    check_broadcasts(values.shape, (count,), "assign")
                return source

            return kernel.run(address_for, chosen, out)

        return kernel._replace(run=run)

    return mapping.into(place, None, x, (mask, values), kernel_for)


place = Primitive("place", _place_rule, writes_first=True)


def can_place(x: Layout, values: Layout) -> bool:
    """Whether `x[mask] = values` needs no list of positions, as a cast, a broadcast or a gradient does."""
    is_dense_run = len(values.shape) == 1 and 1 < values.size <= x.size and values.is_contiguous
    is_alike = values.element is x.element and values is values.plain and x is x.plain
    return is_dense_run and is_alike and bool(registry.variants("place", x.device))


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the nonzero elements, in C's order."""
    x = as_tensor(x)
    if not x._layout.shape:
        raise ValueError("nonzero: a tensor with no axes has no coordinates; reshape it to (1,)")
    return unravelled(select(None, x), x._layout.shape)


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
    return mapping.warning_of_lost_parts(plan._replace(form=Map(_choice(x, value), x)), value, x.element)


_masked_assign = Primitive("masked_assign", _masked_assign_rule, writes_first=True)
_masked_fill = Primitive("masked_fill", _masked_fill_rule)


def _fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    return _masked_assign(None, x, as_tensor_on(mask, x._layout.device), as_operand(value, [x]), x)


def _filling_lesson(x: Tensor, mask: Any, value: Any) -> lessons.Lesson:
    return (
        lessons.running(_masked_assign, None, (x, mask, value), (0, 1, 2, 0))
        if type(mask) is type(x)
        else None
    )


_filling = Shortcut("run", _fill, _filling_lesson)


def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """A copy with `value` wherever the mask, which broadcasts to this shape, is true."""
    return _masked_fill(None, as_tensor_on(mask, x._layout.device), as_operand(value, [x]), x)


def masked_fill_(x: Tensor, mask: Any, value: Any) -> Tensor:
    """`masked_fill` in place."""
    return _filling.call(x, mask, value)
