"""Changes of shape, dtype and memory order, which copy only when they must."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from stridewise.device import CPU, Device, resolve
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor
from stridewise.dtypes import Element, can_cast, element_of
from stridewise.forms import Map
from stridewise.layout import Layout, as_axis, dense, integers
from stridewise.ops import mapping, transfers
from stridewise.ops.views import view_plan
from stridewise.runners import allocating
from stridewise.shortcuts import Shortcut
from stridewise_kernels.plan.axes import Shape, Strides, axes_of, coalesce
from stridewise_kernels.plan.broadcast import dense_strides

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _resolved(shape: Shape, x: Layout, op: str) -> Shape:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise ValueError(f"{op}: shape {shape} may have one -1 and no other negative size")
    if (known == 0 or x.size % known) if -1 in shape else known != x.size:
        raise ValueError(f"{op}: shape {x.shape} has {x.size} elements, which don't fill shape {shape}")
    return tuple([x.size // known if size == -1 else size for size in shape])


def _view_strides(x: Layout, shape: Shape) -> Strides | None:
    """None if a new axis would have to span two runs of memory."""
    if x.is_contiguous:
        return dense_strides(shape, x.element.size)
    runs, strides = iter(coalesce(axes_of(x.shape, [x.strides]))), []
    left, stride = 1, x.element.size
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, (stride,) = next(runs)
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(strides[::-1])


def flattens_in_place(x: Layout) -> bool:
    return _view_strides(x, (x.size,)) is not None


def _reshape_rule(parameters: tuple[Shape, bool | None, str], x: Layout) -> Plan:
    requested, copy, op = parameters
    shape = _resolved(requested, x, op)
    strides = None if copy else _view_strides(x, shape)
    if strides is not None:
        return view_plan(x, shape, strides)
    if copy is False:
        steps = tuple(stride // x.element.size for stride in x.strides)
        raise ValueError(
            f"{op}: shape {x.shape} with strides {steps} can't be viewed as {shape}, because an axis would "
            "span memory that is not evenly spaced. Call .reshape(), which copies when it must, "
            "or .contiguous() first"
        )
    out, place = dense(shape, x.element, x.device), dense(x.shape, x.element, x.device)
    expr = mapping.copy_expr(x, x.element, op)

    def bind() -> Bound:
        if not x.size:
            return mapping.fresh((), out, []).bind()
        kernel = mapping.choose_kernel(expr, place, [x])
        why = "a copy was asked for" if copy else "no view has this shape, so it is copied"
        return Bound(allocating(out, kernel.run, [x]), [kernel._replace(reason=f"{why}; {kernel.reason}")])

    return Plan(out, bind, Map(expr, place))


_reshape = Primitive("reshape", _reshape_rule)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in C's order with another shape, in which one size may be -1. A view if possible."""
    return _reshape.unary((integers(shape, "reshape"), None if copy is None else bool(copy), "reshape"), x)


def view(x: Tensor, shape: Any) -> Tensor:
    return _reshape.unary((integers(shape, "view"), False, "view"), x)


def _flatten_rule(axes: tuple[int, int], x: Layout) -> Plan:
    shape = x.shape or (1,)
    first, last = (as_axis(axis, len(shape), "flatten") for axis in axes)
    if first > last:
        raise ValueError(f"flatten: the first axis, {axes[0]}, comes after the last, {axes[1]}")
    return _reshape_rule(
        ((*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]), None, "flatten"), x
    )


_flatten = Primitive("flatten", _flatten_rule)
_flattening = Shortcut("view", lambda x, axes: _flatten.unary(integers(axes, "flatten"), x))
_ravelling = Shortcut("view", lambda x: reshape(x, -1, copy=None if x._layout.is_contiguous else True))


def flatten(x: Tensor, /, start: int = 0, end: int = -1) -> Tensor:
    """Merge the axes from `start` to `end`, inclusive. A view if possible."""
    return _flattening.call(x, (start, end))


def ravel(x: Tensor, /) -> Tensor:
    """The elements in C's order along one axis, without gaps. A view if possible."""
    return _ravelling.call(x)


def contiguous(x: Tensor, /) -> Tensor:
    """The tensor itself if it is in C's order without gaps, else such a copy."""
    return x if x._layout.is_contiguous else mapping.copy.unary((None, True), x)


def clone(x: Tensor, /) -> Tensor:
    """A copy without gaps whose axes lie in memory as this tensor's do."""
    return mapping.copy.unary((None, False), x)


def moved_as(x: Tensor, device: Device, element: Element, non_blocking: bool) -> Tensor:
    """The cast runs on the GPU, whichever end of the move that is."""
    if element is not x._layout.element and device == CPU:
        x = mapping.copy.unary((element, False), x)
    x = transfers.moved(x, device, non_blocking)
    return x if element is x._layout.element else mapping.copy.unary((element, False), x)


def astype(
    x: Any, dtype: Any, /, *, copy: bool = True, device: Device | None = None, casting: str = "unsafe"
) -> Tensor:
    """The values as another dtype. Floats saturate at an integer dtype's bounds, and NaN gives 0."""
    x, element = as_tensor(x), element_of(dtype, "astype")
    if casting != "unsafe" and not can_cast(x._layout.element, element, casting):
        raise TypeError(f"astype: can't cast {x._layout.element} to {element} under the rule {casting!r}")
    if device is not None and (name := resolve(device)) != x._layout.device:
        return moved_as(x, name, element, False)
    return x if not copy and element is x._layout.element else mapping.copy.unary((element, False), x)
