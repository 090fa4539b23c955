"""Plans for any elementwise expression, into a new or an existing tensor, and the copies built on them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.exceptions import ComplexWarning

from stridewise import forms, runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, Signature
from stridewise.dtypes import Element
from stridewise.layout import Layout, check_broadcasts, common_device, common_shape, dense
from stridewise.scalars import ScalarType
from stridewise_kernels import registry
from stridewise_kernels.dtypes import raw
from stridewise_kernels.expr import Builder, Expr, conversion
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import memory_order
from stridewise_kernels.plan.elementwise import plan_elementwise
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def leaf(builder: Builder, signature: Signature, element: Element, op: str) -> int:
    """The node that reads an operand as `element`."""
    if isinstance(signature, Layout):
        return builder.cast(builder.memory(signature.element), element)
    if not isinstance(signature, ScalarType):
        raise TypeError(f"{op}: expected a tensor or a number, not {signature.__name__}")
    if not signature.fits(element):
        low, high = element.bounds
        raise OverflowError(
            f"{op}: a Python integer is outside {element}'s range, {low} to {high}; use a wider dtype"
        )
    return builder.cast(builder.scalar(signature.carrier), element)


def layouts_in(signatures: Sequence[Signature]) -> list[Layout]:
    return [signature for signature in signatures if isinstance(signature, Layout)]


def like_inputs(shape: Shape, element: Element, inputs: Sequence[Layout], op: str) -> Layout:
    """A dense layout whose axes lie in memory as the inputs' do."""
    in_c_order = all(layout.is_contiguous for layout in inputs)
    order = None if in_c_order else memory_order(shape, [layout.strides_for(shape) for layout in inputs])
    return dense(shape, element, common_device(inputs, op, CPU), order)


def broadcast_result(element: Element, signatures: Sequence[Signature], op: str) -> Layout:
    inputs = layouts_in(signatures)
    return like_inputs(common_shape([layout.shape for layout in inputs], op), element, inputs, op)


def choose_kernel(
    expr: Expr,
    out: Layout,
    signatures: Sequence[Signature],
    position: Strides = (),
    family: str = "elementwise",
    is_new: bool = False,
) -> Kernel:
    """`position` gives the strides of a position leaf, which is the last operand."""
    strides = [out.strides]
    for signature in signatures:
        if isinstance(signature, Layout):
            strides.append(signature.strides_for(out.shape))
        else:
            strides += [(0,) * out.ndim] * (1 + (signature.kind == "c"))
    if position:
        strides[-1] = position
    plan = plan_elementwise(expr, out.shape, strides)
    return registry.choose(family, out.device, plan._replace(is_new=True) if is_new else plan)


def fresh(expr: Expr, out: Layout, signatures: Sequence[Signature], position: Strides = ()) -> Plan:
    def bind() -> Bound:
        if not out.size:
            return Bound(runners.allocator(out))
        kernel = choose_kernel(expr, out, signatures, position, is_new=True)
        return Bound(runners.allocating(out, kernel.run, signatures), [kernel])

    return Plan(out, bind, forms.Map(expr, out, position))


def into(
    primitive: Primitive,
    parameters: Hashable,
    out: Layout,
    signatures: Sequence[Signature],
    kernel_for: Callable[[], Kernel | None],
    allows_same_place: bool = False,
) -> Plan:
    """The plan of a primitive that writes to its first operand. Operands that overlap it are copied first."""
    common_device([out, *layouts_in(signatures)], primitive.name, CPU)

    def again(i: int, destination: Tensor, operands: tuple[Any, ...]) -> None:
        copied = _copy_for_overlap(None, operands[i])
        primitive(parameters, destination, *[copied if x is operands[i] else x for x in operands])

    def bind() -> Bound:
        kernel = kernel_for() if out.size else None
        launch, kernels = (kernel.run, [kernel]) if kernel else (None, [])
        return Bound(
            runners.writing(primitive.name, out, launch, signatures, again, allows_same_place), kernels
        )

    return Plan(out, bind)


def map_into(
    primitive: Primitive, parameters: Hashable, expr: Expr, out: Layout, signatures: Sequence[Any]
) -> Plan:
    for layout in layouts_in(signatures):
        check_broadcasts(layout.shape, out.shape, primitive.name)
    plan = into(primitive, parameters, out, signatures, lambda: choose_kernel(expr, out, signatures), True)
    return Plan(out, plan.bind, forms.Map(expr, out))


def copy_expr(source: Signature, element: Element, op: str) -> Expr:
    if isinstance(source, Layout):
        return (
            conversion(raw(element), raw(element))
            if source.element is element
            else conversion(source.element, element)
        )
    if isinstance(source, ScalarType) and source.kind == "c" and element.kind not in "cb":
        raise TypeError(f"{op}: can't store a complex number as {element}; take its .real")
    builder = Builder()
    leaf(builder, source, element, op)
    return builder.finish()


def warning_of_lost_parts(plan: Plan, source: Signature, element: Element) -> Plan:
    """As NumPy does, whenever complex values become real."""
    if not isinstance(source, Layout) or source.element.kind != "c" or element.kind in "cb":
        return plan

    def bind() -> Bound:
        run, kernels = plan.bind()

        def warn_and_run(*operands: Any) -> Any:
            message = (
                f"casting {source.element} to {element} discards the imaginary part; use .real to mean it"
            )
            warnings.warn(message, ComplexWarning, stacklevel=4)
            return run(*operands)

        return Bound(warn_and_run, kernels)

    return Plan(plan.result, bind)


def _copy_rule(parameters: tuple[Element | None, bool], x: Layout) -> Plan:
    element, in_c_order = parameters[0] or x.element, parameters[1]
    out = dense(x.shape, element, x.device) if in_c_order else like_inputs(x.shape, element, [x], "copy")
    return warning_of_lost_parts(fresh(copy_expr(x, element, "copy"), out, [x]), x, element)


def _copy_for_overlap_rule(_: None, x: Layout) -> Plan:
    plan = _copy_rule((None, False), x)

    def bind() -> Bound:
        run, kernels = plan.bind()
        return Bound(
            run,
            [
                k._replace(reason=f"an input overlaps the output, so it is copied; {k.reason}")
                for k in kernels
            ],
        )

    return Plan(plan.result, bind)


def _assign_rule(_: None, out: Layout, source: Signature) -> Plan:
    plan = map_into(assign, None, copy_expr(source, out.element, "assign"), out, [source])
    return warning_of_lost_parts(plan, source, out.element)


copy = Primitive("copy", _copy_rule)  # its parameters are the new dtype, if any, and whether to use C's order
assign = Primitive("assign", _assign_rule, writes_first=True)
_copy_for_overlap = Primitive("copy", _copy_for_overlap_rule)
