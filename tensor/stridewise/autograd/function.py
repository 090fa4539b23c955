"""`sw.autograd.Function`."""

from __future__ import annotations

from typing import Any

from stridewise.layout import Layout
from stridewise.ops.creation import zeros
from stridewise.tape.aliases import node_of
from stridewise.tape.graph import Node, Parts, Pullback, is_differentiable, part_of, track, version_of
from stridewise.tape.modes import is_grad_enabled, no_grad
from stridewise.tensor import Tensor
from stridewise_kernels.plan.broadcast import broadcast_shapes


class Context:
    """Carries values from `forward` to `backward`: tensors by `save_for_backward`, the rest as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant_results: set[int] = set()

    def mark_non_differentiable(self, *results: Tensor) -> None:
        """These results will require no gradient."""
        self._constant_results.update(map(id, results))

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`. `backward` raises if one has since been changed in place."""
        self.saved_tensors = tuple(None if x is None else x.detach() for x in tensors)


def _checked(name: str, found: Any, layouts: list[Layout | None]) -> list[Tensor | None]:
    gradients = found if isinstance(found, tuple | list) else (found,)
    if len(gradients) != len(layouts):
        raise RuntimeError(
            f"{name}.backward: gave {len(gradients)} gradients for {len(layouts)} arguments; "
            "return one for each, or None"
        )
    pairs = [(g, x) for g, x in zip(gradients, layouts, strict=True) if x is not None]
    for g, x in pairs:
        if g is not None and type(g) is not Tensor:
            raise TypeError(f"{name}.backward: a gradient must be a tensor or None, not {type(g).__name__}")
        if g is not None and (g.device != x.device or broadcast_shapes(g.shape, x.shape) != g.shape):
            raise ValueError(
                f"{name}.backward: a gradient of shape {g.shape} on {g.device} doesn't fit an argument of "
                f"shape {x.shape} on {x.device}"
            )
    return [None if g is None else g.detach() for g, _ in pairs]


class Function:
    """An op with its own gradient. Subclass it with the static methods `forward(ctx, *arguments)` and
    `backward(ctx, *gradients)`, and call `apply(*arguments)`.

    Neither method is recorded. `backward` gets a gradient for each result, and returns one for each argument.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        raise NotImplementedError("a Function needs a static method forward(ctx, *arguments)")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise NotImplementedError("a Function needs a static method backward(ctx, *gradients)")

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        """Run `forward`, and record it as one op."""
        name, is_enabled = cls.__name__, is_grad_enabled()
        needs = tuple(is_enabled and type(x) is Tensor and x.requires_grad for x in arguments)
        context, tracked = Context(needs), [x for x, need in zip(arguments, needs, strict=True) if need]
        if is_enabled and any(_holds_tracked(x) for x in arguments if type(x) is not Tensor):
            raise TypeError(
                f"{name}: a tensor inside a list or dict would get no gradient; pass it by itself"
            )
        versions = list(map(version_of, tracked))
        with no_grad():
            returned = cls.forward(context, *arguments)
            if not tracked:
                return returned
            if any(storage.writes != writes for storage, writes in versions):
                raise RuntimeError(f"{name}.forward changed an argument that requires a gradient; clone it")
            given = [version_of(x)[0] for x in arguments if type(x) is Tensor]
            made = returned if isinstance(returned, tuple) else [returned]
            results = [_own(x, given) for x in made]
        outs = [x._layout if type(x) is Tensor else None for x in results]
        layouts = [x._layout.plain if need else None for x, need in zip(arguments, needs, strict=True)]

        def run(parts: Parts, saved: Context) -> list[Tensor | None]:
            found = parts.gradients  # which other ops may share, while `backward` is free to change its own
            gradients = [found[i].clone() if i in found else _zeros(x) for i, x in enumerate(outs)]
            return _checked(name, cls.backward(saved, *gradients), layouts)

        node = Node(
            Pullback(name, run, list(filter(None, layouts))),
            list(map(node_of, tracked)),
            context,
            [version_of(x) for x in context.saved_tensors if x is not None],
        )
        for position, x in enumerate(results):
            is_constant = id(made[position]) in context._constant_results
            if type(x) is Tensor and is_differentiable(x._layout) and not is_constant:
                track(x, part_of(node, position))
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _holds_tracked(x: Any) -> bool:
    items = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else None
    return type(x) is Tensor and x.requires_grad if items is None else any(map(_holds_tracked, items))


def _own(result: Any, given: list[Any]) -> Any:
    """A result gets a history of its own, so a later write to it must reach no argument or other result."""
    if isinstance(result, list | dict):
        raise TypeError("a Function's forward must return a tensor or a tuple, not a list or dict")
    if type(result) is not Tensor:
        return result
    if (storage := version_of(result)[0]) in given:
        return result.clone()
    given.append(storage)
    return result.detach()


def _zeros(layout: Layout | None) -> Tensor | None:
    return None if layout is None else zeros(layout.shape, layout.dtype, device=layout.device)
