"""Factories, and the triangles of a matrix. Their values come from kernels, on the tensor's own device."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import Device, resolve
from stridewise.dispatch import Bound, Plan, Primitive, Signature, as_tensor, signature
from stridewise.dtypes import Element, dtype_of, element_of, promote
from stridewise.layout import MOST_BYTES, Layout, as_shape, check_broadcasts, common_device, dense, strided
from stridewise.ops import mapping, shapes, views
from stridewise.ops.host import as_tensor_beside
from stridewise.ops.mapping import leaf
from stridewise.ops.promotion import common_element
from stridewise.scalars import ScalarType, scalar_type
from stridewise_kernels.dtypes import bool_, complex128, float32, float64, int64, uint64
from stridewise_kernels.expr import Builder

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_LARGE_EYE = 1 << 14  # from this many elements, zeros and then a diagonal beat a test of each position


_dense = lru_cache(maxsize=1024)(dense)


def new_layout(op: str, shape: Any, dtype: Any, device: Device | None, default: Any = float32) -> Layout:
    return _dense(as_shape(shape, op), default if dtype is None else element_of(dtype, op), resolve(device))


@lru_cache(maxsize=1024)
def _dense_like(like: Layout, element: Element | None) -> Layout:
    return mapping.like_inputs(like.shape, element or like.element, [like], "")


def _layout_like(op: str, x: Any, dtype: Any, device: Device | None) -> Layout:
    out = _dense_like(as_tensor(x)._layout, None if dtype is None else element_of(dtype, op))
    return out if device is None else strided(out.shape, out.strides, out.element, resolve(device))


def _number(value: Any) -> Any:
    if getattr(value, "requires_grad", False):
        raise RuntimeError("a range's bound gets no gradient; .detach() it, or scale a range of numbers")
    return value.item() if isinstance(value, TensorBase) else value  # type: ignore[attr-defined]


unfilled = Primitive("empty", lambda out: Plan(out, lambda: Bound(runners.allocator(out))))


def _full_rule(out: Layout, value: Signature) -> Plan:
    if isinstance(value, Layout):
        check_broadcasts(value.shape, out.shape, "full")
        common_device([out, value], "full", "")
    return mapping.fresh(mapping.copy_expr(value, out.element, "full"), out, [value])


filled = Primitive("full", _full_rule)


def empty(
    shape: Any, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with arbitrary contents."""
    result: Tensor = unfilled(new_layout("empty", shape, dtype, device))
    return result.requires_grad_() if requires_grad else result


def zeros(
    shape: Any, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros, float32 by default."""
    result: Tensor = filled(new_layout("zeros", shape, dtype, device), 0)
    return result.requires_grad_() if requires_grad else result


def ones(
    shape: Any, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones, float32 by default."""
    result: Tensor = filled(new_layout("ones", shape, dtype, device), 1)
    return result.requires_grad_() if requires_grad else result


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, by default of the dtype that `asarray` gives that value."""
    value = signature(fill_value)
    default = None if dtype is not None and type(value) is ScalarType else common_element([value], "full")
    if isinstance(value, ScalarType) and value.carrier is uint64 and value.element is None:
        default = uint64
    result: Tensor = filled(new_layout("full", shape, dtype, device, default), fill_value)
    return result.requires_grad_() if requires_grad else result


def as_tensors(*items: Any) -> list[Tensor]:
    """Operands of one op. Lists and numbers go to the tensors' device, and promote as in `x + 1`."""
    for x in items:
        if not isinstance(x, TensorBase):
            break
    else:
        return list(items)
    found = [x if scalar_type(x) else as_tensor_beside(x, items) for x in items]
    layouts = [x._layout for x in found if isinstance(x, TensorBase)]

    def from_number(value: Any) -> Tensor:
        element = common_element([*layouts, signature(value)], "asarray")
        dtype = dtype_of(element) if signature(value).fits(element) else None
        return full((), value, dtype, device=layouts[0].device if layouts else None)

    return [as_tensor(x) if isinstance(x, TensorBase) else from_number(x) for x in found]


def empty_like(
    x: Any, /, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """`empty` with x's shape and memory order, and by default its dtype and device."""
    result: Tensor = unfilled(_layout_like("empty_like", x, dtype, device))
    return result.requires_grad_() if requires_grad else result


def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full` with x's shape and memory order, and by default its dtype and device."""
    result: Tensor = filled(_layout_like("full_like", x, dtype, device), fill_value)
    return result.requires_grad_() if requires_grad else result


def zeros_like(
    x: Any, /, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """`full_like` with zeros."""
    return full_like(x, 0, dtype, device=device, requires_grad=requires_grad)


def ones_like(
    x: Any, /, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Tensor:
    """`full_like` with ones."""
    return full_like(x, 1, dtype, device=device, requires_grad=requires_grad)


def _ramp_rule(parameters: tuple[Layout, bool], *signatures: Signature) -> Plan:
    """start + i * step, in 64 bits. With an end, the last element is exactly that."""
    (out, has_end), kinds = parameters, {s.kind for s in signatures[:3]}
    wide = complex128 if "c" in kinds else float64 if "f" in kinds else int64
    builder = Builder()
    start, step, end, last = (
        builder.cast(builder.scalar(s.carrier), to)
        for s, to in zip(signatures, (wide, wide, wide, int64), strict=False)
    )
    position = builder.position()
    value = builder.apply(
        "add", wide, start, builder.apply("multiply", wide, builder.cast(position, wide), step)
    )
    if has_end:
        value = builder.apply("where", wide, builder.apply("equal", bool_, position, last), end, value)
        value = builder.apply("floor", wide, value) if out.element.is_integer else value
    builder.cast(value, out.element)
    return mapping.fresh(builder.finish(), out, signatures, position=(1,))


_ramp = Primitive("ramp", _ramp_rule)


def multiples(step: float, first: int, out: Layout) -> Tensor:
    """`step` times each integer from `first` on."""
    result: Tensor = _ramp((out, False), 0.0, step, 0.0, 0, first)
    return result


@lru_cache(maxsize=256, typed=True)
def _range_layout(
    start: float, stop: float, step: float, element: Element, device: Device
) -> tuple[Layout, bool]:
    """Also whether the values would wrap as int64. The bounds are all integers, or all floats."""
    if step == 0:
        raise ZeroDivisionError("arange: the step can't be zero")
    span = -((start - stop) // step) if type(step) is int else (stop - start) / step
    if not abs(span) <= MOST_BYTES:
        raise ValueError(
            f"arange: {start} to {stop} by {step} is not a number of elements that a tensor can hold"
        )
    out = dense((max(math.ceil(span), 0),), element, device)
    low, high = (element if element.is_integer else int64).bounds
    fits = not out.size or (low <= int(start) <= high and low <= int(start + (out.size - 1) * step) <= high)
    if element.is_integer and not fits:
        raise OverflowError(f"arange: {start} to {stop} is outside {element}'s range; use a wider dtype")
    return out, not fits


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from `start` up to but not including `stop`. Integers give int64, and floats float32."""
    if stop is None:
        start, stop = 0, start
    is_whole = type(start) is type(stop) is type(step) is int
    if not is_whole:
        bounds = [_number(x) for x in (start, stop, step)]
        is_whole = common_element(list(map(signature, bounds)), "arange").kind in "biu"
        start, stop, step = map(int if is_whole else float, bounds)
    default = int64 if is_whole else float32
    element = default if dtype is None else element_of(dtype, "arange")
    out, needs_floats = _range_layout(start, stop, step, element, resolve(device))
    if needs_floats:
        start, step = float(start), float(step)
    result: Tensor = _ramp((out, False), start, step if out.size > 1 else 0, 0, 0, 0)
    return result.requires_grad_() if requires_grad else result


@lru_cache(maxsize=64)
def _spaced_as(*bounds: Signature) -> Element:
    return promote([], common_element(bounds, "linspace").kind.replace("u", "i") + "f")


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: Device | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, float32 by default."""
    start, stop = _number(start), _number(stop)
    kind = _spaced_as(signature(start), signature(stop))
    out = new_layout("linspace", operator.index(num), dtype, device, kind)
    start, stop = map(complex if kind.kind == "c" else float, (start, stop))
    last = out.size - 1 if endpoint and out.size > 1 else out.size
    result: Tensor = _ramp((out, True), start, (stop - start) / max(last, 1), stop, last, 0)
    return result.requires_grad_() if requires_grad else result


def _diagonal_distance(builder: Builder, zero: int, compare: str) -> int:
    """Compares column - row - k with zero; the position starts at -k."""
    return builder.apply(compare, bool_, builder.position(), builder.cast(zero, int64))


def _eye_rule(out: Layout, *signatures: Signature) -> Plan:
    builder = Builder()
    builder.cast(_diagonal_distance(builder, builder.scalar(int64), "equal"), out.element)
    plan = mapping.fresh(builder.finish(), out, signatures, position=(-1, 1))

    def run(zero: int, start: int) -> Tensor:
        result: Tensor = filled(out, zero)
        mapping.assign(None, views.diagonal(result, -start), 1)
        return result

    return plan if out.size < _LARGE_EYE else plan._replace(bind=lambda: Bound(run))


def _triangle_rule(compare: str, x: Layout, *signatures: Signature) -> Plan:
    if x.ndim < 2:
        raise ValueError(f"tril and triu need at least two axes, but the shape is {x.shape}")
    builder = Builder()
    value, zero = leaf(builder, x, x.element, "tril"), builder.scalar(int64)
    builder.apply(
        "where", x.element, _diagonal_distance(builder, zero, compare), value, builder.cast(zero, x.element)
    )
    out = mapping.like_inputs(x.shape, x.element, [x], "tril")
    return mapping.fresh(builder.finish(), out, (x, *signatures), position=(*[0] * (x.ndim - 2), -1, 1))


_eye, _triangle = Primitive("eye", _eye_rule), Primitive("triangle", _triangle_rule)


def _start_for(k: int) -> int:
    return -max(min(operator.index(k), 2**62), -(2**62))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones on the k-th diagonal and zeros elsewhere, float32 by default."""
    result: Tensor = _eye(
        new_layout("eye", (n_rows, n_rows if n_cols is None else n_cols), dtype, device), 0, _start_for(k)
    )
    return result.requires_grad_() if requires_grad else result


def tril(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above its k-th diagonal."""
    return _triangle("less_equal", as_tensor(x), 0, _start_for(k))


def triu(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below its k-th diagonal."""
    return _triangle("greater_equal", as_tensor(x), 0, _start_for(k))


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """A coordinate tensor for each 1-D input. "xy" swaps the first two axes; "ij" keeps their order."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    places = list(range(len(arrays)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = [
        shapes.reshape(x, [-1 if i == at else 1 for i in range(len(places))])
        for x, at in zip(arrays, places, strict=True)
    ]
    return tuple(mapping.copy.unary((None, True), grid) for grid in views.broadcast_arrays(*lines))
