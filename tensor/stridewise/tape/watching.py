"""Looking at a gradient on its way: `register_hook` and `retain_grad`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise.base import TensorBase
from stridewise.dispatch import as_tensor
from stridewise.tape.aliases import node_of
from stridewise.tape.graph import Leaf, Node, Watch
from stridewise.tape.leaves import is_leaf, requires_grad, without_gradient

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class HookHandle(NamedTuple):
    """`remove()` takes a hook off."""

    remove: Callable[[], object]


def _place_of(x: Tensor, op: str) -> Node | Leaf:
    if not requires_grad(x):
        raise RuntimeError(f"{op}: the tensor requires no gradient, so none will reach it")
    return node_of(x)


def _set_hooks(place: Node | Leaf, hooks: tuple[Callable[..., Any], ...]) -> None:
    watch = (place.watch or Watch())._replace(hooks=hooks)
    place.watch = watch if hooks or watch.kept else None


def register_hook(x: Tensor, /, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook(gradient)` in each backward pass that reaches this tensor. It may return a new gradient."""
    place, own = _place_of(x, "register_hook"), partial(hook)  # one function may be registered twice

    def others() -> tuple[Callable[..., Any], ...]:
        return tuple(each for each in (place.watch or Watch()).hooks if each is not own)

    _set_hooks(place, (*others(), own))
    return HookHandle(lambda: _set_hooks(place, others()))


def retain_grad(x: Tensor, /) -> None:
    """Give the result of an op a `.grad`, as a leaf has."""
    place = _place_of(x, "retain_grad")
    if not is_leaf(x) and not (watch := place.watch or Watch()).kept:
        place.watch = watch._replace(kept=Leaf(x))


def watched(watch: Watch, g: Tensor) -> Tensor:
    """The gradient after the hooks. They may keep or change what they get, so each gets a copy."""
    for hook in watch.hooks:
        layout, found = g._layout, hook(g := g.clone())
        if found is None:
            continue
        if not isinstance(found, TensorBase):
            raise TypeError(f"backward: a hook must return a tensor or None, not {type(found).__name__}")
        g = without_gradient(as_tensor(found))
        if (g.shape, g.dtype, g.device) != (layout.shape, layout.dtype, layout.device):
            raise ValueError(
                f"backward: a hook turned a gradient of {layout} on {layout.device} into {g._layout} on "
                f"{g.device}; keep its shape, dtype and device"
            )
    return g
