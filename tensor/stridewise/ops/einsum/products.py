"""The standard's products that are contractions: `tensordot` and `vecdot`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stridewise.layout import as_axes, as_axis, common_shape, integers
from stridewise.ops import creation
from stridewise.ops.einsum.contraction import contraction
from stridewise.ops.einsum.subscripts import letters
from stridewise.ops.elementwise import FUNCTIONS
from stridewise_kernels.plan.axes import Shape

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_tensordot, _vecdot = contraction("tensordot"), contraction("vecdot")


@lru_cache(maxsize=1024)
def _paired(a: Shape, b: Shape, a_axes: tuple[int, ...], b_axes: tuple[int, ...]) -> str:
    a_axes, b_axes = as_axes(a_axes, len(a), "tensordot"), as_axes(b_axes, len(b), "tensordot")
    if [a[i] for i in a_axes] != [b[i] for i in b_axes]:
        raise ValueError(
            f"tensordot: axes {a_axes} of shape {a} and axes {b_axes} of shape {b} must have the same "
            "sizes in the same order"
        )
    # The letters ascend, so the implicit output has a's other axes and then b's.
    shared = dict(zip(b_axes, a_axes, strict=True))
    return f"{letters(range(len(a)))},{letters([shared.get(i, len(a) + i) for i in range(len(b))])}"


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over x1's last and x2's first `axes` axes, or over a pair of lists of axes."""
    a, b = creation.as_tensors(x1, x2)
    if not isinstance(axes, Sequence):
        count = operator.index(axes)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise ValueError(
                f"tensordot: for shapes {a.shape} and {b.shape}, axes must be from 0 to "
                f"{min(a.ndim, b.ndim)}, not {count}"
            )
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a count or a list for each operand, not {axes!r}")
    return _tensordot(_paired(a.shape, b.shape, *[integers(own, "tensordot") for own in axes]), a, b)


@lru_cache(maxsize=1024)
def vector_axis(op: str, a: Shape, b: Shape, axis: int) -> int:
    """The axis counted from the last, once the vectors are known to match and the rest to broadcast."""
    ndim = min(len(a), len(b)) if axis < 0 else max(len(a), len(b))
    if axis >= 0 and len(a) != len(b):
        raise ValueError(f"{op}: shapes {a} and {b} differ in rank, so count the axis from the last, as -1")
    axis = as_axis(axis, ndim, op) - ndim
    if a[axis] != b[axis]:
        raise ValueError(f"{op}: shapes {a} and {b} must have the same size along axis {axis}")
    common_shape([a, b], op)
    return axis


@lru_cache(maxsize=64)
def _dots_along(axis: int) -> str:
    labels = letters(range(-axis))
    return f"...{labels},...{labels}->...{labels[1:]}"


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis. The others broadcast."""
    a, b = creation.as_tensors(x1, x2)
    subscripts = _dots_along(vector_axis("vecdot", a.shape, b.shape, operator.index(axis)))
    return _vecdot(subscripts, FUNCTIONS["conj"](a) if a._layout.element.kind == "c" else a, b)
