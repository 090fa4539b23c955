"""The tensors at which the graph starts: asking for a gradient, reading it, and cutting a history off."""

from __future__ import annotations

import itertools
import sys
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

from stridewise.base import TensorBase
from stridewise.dispatch import Primitive
from stridewise.layout import TrackedLayout
from stridewise.ops import host, snapshots
from stridewise.ops.views import view_plan
from stridewise.shortcuts import Shortcut
from stridewise.tape.graph import CUT, Leaf, Node, is_ours, track, version_of
from stridewise.tape.modes import state

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_detach = Primitive("detach", lambda _, x: view_plan(x, x.shape, x.strides))
_detaching = Shortcut("view", partial(_detach.unary, None))


def detach(x: Tensor, /) -> Tensor:
    """The same memory without a history: it requires no gradient, and writes through it are not recorded."""
    alias: Tensor = _detaching.call(x)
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


def history_of(x: Tensor) -> Node | Leaf | None:
    return x._node if type(x._layout) is TrackedLayout else None


def leaf_of(x: Tensor) -> Leaf:
    """The record of a leaf, which is made at first need."""
    if not hasattr(x, "_node"):
        x._node = Leaf(x)
    leaf: Leaf = x._node
    return leaf


def requires_grad_(x: Tensor, /, requires_grad: bool = True) -> Tensor:
    """Start or stop recording ops on this tensor, and return it."""
    if state.observer is not None and is_leaf(x):
        state.observer(x, False)
    if not is_leaf(x) and x._node.pullback is CUT:
        x._layout, x._node = x._layout.plain, Leaf(x)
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
        snapshots.unseal(x)
        x._base = None  # so that its own views lead back to it
        track(x, leaf_of(x))
    return x


def record_of(x: Tensor) -> Leaf | None:
    """What holds the `.grad`: a result has one only after `retain_grad`."""
    node = getattr(x, "_node", None)
    return node if node is None or type(node) is Leaf else node.watch and node.watch.kept


def gradient_of(leaf: Tensor, /) -> Tensor | None:
    """The sum of the gradients that `backward` has found for this leaf, or None."""
    if state.observer is not None and is_leaf(leaf):
        state.observer(leaf, False)
    if (record := record_of(leaf)) is not None:
        return record.gradient
    if not is_leaf(leaf):
        level = next(depth + 1 for depth in itertools.count() if not is_ours(sys._getframe(depth + 1)))
        warnings.warn("only leaves have a .grad; for a result's, call .retain_grad() first", stacklevel=level)
    return None


def set_gradient(leaf: Tensor, gradient: Tensor | None, /) -> None:
    """Replace a leaf's `.grad`."""
    record = leaf_of(leaf) if is_leaf(leaf) else record_of(leaf)
    if record is None:
        raise RuntimeError("grad: only a leaf has a .grad, and this tensor is the result of an op")
    if gradient is not None:
        if not isinstance(gradient, TensorBase):
            raise TypeError(f"grad: expected a tensor or None, not {type(gradient).__name__}")
        own, given = leaf._layout, gradient._layout
        if (own.shape, own.element, own.device) != (given.shape, given.element, given.device):
            raise ValueError(f"grad: {given} on {given.device} doesn't fit a leaf of {own} on {own.device}")
        snapshots.unseal(gradient := without_gradient(gradient))
    if state.observer is not None and is_leaf(leaf):
        state.observer(leaf, True)
    record.gradient = gradient


def set_data(x: Tensor, data: Tensor, /) -> None:
    """Make a leaf show other memory. It stays the same object, and compiled functions trace it again."""
    if not isinstance(data, TensorBase):
        raise TypeError(f"data: expected a tensor, not {type(data).__name__}; convert it with sw.asarray")
    now, new = detach(x), detach(data)
    snapshots.unseal(new)
    if (now._layout, now._address) == (new._layout, new._address):  # as after `x.data -= step`
        return
    if state.observer is not None:
        raise RuntimeError("data: sw.compile can't replay a change of memory; use .data.copy_(values)")
    if not is_leaf(x):
        raise RuntimeError("data: only a leaf's can be replaced; for a result y, use y + (new - y).detach()")
    is_tracked, gradient = requires_grad(x), gradient_of(x)
    if new.shape != x.shape or (is_tracked and new._layout.element.kind != "f"):
        raise ValueError(f"data: {new._layout} can't stand in for {x._layout}; make a new nn.Parameter")
    if gradient is not None:
        leaf_of(x).gradient = gradient.to(new.device, new.dtype)
    version_of(x)[0].writes += 1  # a graph that saved x would now read other values
    x._base, x._storage, x._address = None, new._storage, new._address
    x._layout = new._layout.tracked if is_tracked else new._layout


def refuse_as_option() -> None:
    """For `float(x)`. Where our own code asks, it is reading an option, which must not lose a gradient."""
    if state.is_enabled and is_ours(frame := sys._getframe(2)):
        while frame.f_code.co_name[0] in "_<" and frame.f_back and is_ours(frame.f_back):
            frame = frame.f_back
        raise TypeError(
            f"{frame.f_code.co_name}: this option is a number, so the tensor given for it would get no "
            "gradient; .detach() it, or write its effect with tensor ops"
        )


def is_parameter(x: Any) -> bool:
    return isinstance(x, TensorBase) and getattr(getattr(x, "_node", None), "is_parameter", False)


def as_leaf(x: Tensor, is_tracked: bool, is_parameter: bool) -> Tensor:
    if is_parameter:
        snapshots.unseal(x)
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
