"""The tensors at which the graph starts: asking for a gradient, reading it, and cutting a history off."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from stridewise.base import TensorBase
from stridewise.dispatch import Primitive
from stridewise.layout import TrackedLayout
from stridewise.ops import host
from stridewise.ops.views import view_plan
from stridewise.tape.graph import Leaf, track
from stridewise.tape.modes import state

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_detach = Primitive("detach", lambda _, x: view_plan(x, x.shape, x.strides))


def detach(x: Tensor, /) -> Tensor:
    """The same memory without a history: it requires no gradient, and writes through it are not recorded."""
    alias: Tensor = _detach.unary(None, x)
    alias._base = None  # which would keep the graph alive
    return alias


def without_gradient(x: Tensor) -> Tensor:
    return detach(x) if type(x._layout) is TrackedLayout else x


def requires_grad(x: Tensor, /) -> bool:
    """Whether ops on this tensor are recorded for `backward`."""
    return type(x._layout) is TrackedLayout


def is_leaf(x: Tensor, /) -> bool:
    """Whether it is not the result of a recorded op. Only leaves get a `.grad`."""
    return type(x._layout) is not TrackedLayout or type(x._node) is Leaf


def leaf_of(x: Tensor) -> Leaf:
    """The record of a leaf, which is made at first need."""
    if not hasattr(x, "_node"):
        x._node = Leaf(x)
    leaf: Leaf = x._node
    return leaf


def requires_grad_(x: Tensor, /, requires_grad: bool = True) -> Tensor:
    """Start or stop recording ops on this tensor, and return it."""
    if not is_leaf(x):
        if not requires_grad:
            raise RuntimeError("requires_grad_: only a leaf can stop requiring a gradient; use .detach()")
    elif not requires_grad:
        x._layout = x._layout.plain
    elif x._layout.element.kind != "f":
        raise TypeError(
            f"requires_grad: only real floats have gradients, not {x._layout.element}; cast with .astype()"
        )
    else:
        x._base = None  # so that its own views lead back to it
        track(x, leaf_of(x))
    return x


def gradient_of(leaf: Tensor, /) -> Tensor | None:
    """The sum of the gradients that `backward` has found for this leaf, or None."""
    if not is_leaf(leaf):
        warnings.warn("only leaves have a .grad; for a result's, use sw.autograd.grad", stacklevel=2)
        return None
    if state.observer is not None:
        state.observer(leaf, False)
    record = getattr(leaf, "_node", None)
    return None if record is None else record.gradient


def set_gradient(leaf: Tensor, gradient: Tensor | None, /) -> None:
    """Replace a leaf's `.grad`."""
    if not is_leaf(leaf):
        raise RuntimeError("grad: only a leaf has a .grad, and this tensor is the result of an op")
    if gradient is not None:
        if not isinstance(gradient, TensorBase):
            raise TypeError(f"grad: expected a tensor or None, not {type(gradient).__name__}")
        own, given = leaf._layout, gradient._layout
        if (own.shape, own.element, own.device) != (given.shape, given.element, given.device):
            raise ValueError(f"grad: {given} on {given.device} doesn't fit a leaf of {own} on {own.device}")
        gradient = without_gradient(gradient)
    if state.observer is not None:
        state.observer(leaf, True)
    leaf_of(leaf).gradient = gradient


def is_parameter(x: Any) -> bool:
    return isinstance(x, TensorBase) and getattr(getattr(x, "_node", None), "is_parameter", False)


def as_leaf(x: Tensor, is_tracked: bool, is_parameter: bool) -> Tensor:
    if is_parameter:
        leaf_of(x).is_parameter = True
    return requires_grad_(x, is_tracked)


def _traits(x: Tensor, op: str) -> tuple[bool, bool]:
    if not is_leaf(x):
        raise RuntimeError(f"{op}: the history of a result can't be copied; .detach() it first")
    return requires_grad(x), is_parameter(x)


def copied(x: Tensor) -> Tensor:
    """A leaf like x with memory of its own, and no `.grad`."""
    return as_leaf(without_gradient(x).clone(), *_traits(x, "deepcopy"))


def pickled(x: Tensor) -> tuple[Any, ...]:
    traits = _traits(x, "pickle")
    return (as_leaf, (detach(x), *traits)) if any(traits) else host.pickled(x)
