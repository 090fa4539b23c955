"""The one path of every op: primitive, this thread's hooks, plan cache, allocation, launch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise.base import TensorBase
from stridewise.layout import Layout
from stridewise.scalars import FLOAT, SMALL_INTEGER, scalar_type
from stridewise_kernels import registry
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.forms import Form
    from stridewise.tensor import Tensor

MOST_PLANS = 8192

# What a plan knows of an operand: a tensor's Layout, a number's ScalarType, or any other object's class.
Signature = Any
Runner = Callable[..., Any]


class Bound(NamedTuple):
    """`run` takes the operands, and launches `kernels`."""

    run: Runner
    kernels: Sequence[Kernel] = ()


class Plan(NamedTuple):
    """`result` is known without data or compilation; `bind` then picks the kernels.

    It is None where the result is no tensor, and a tuple where it is several. Where a length depends on the
    data, it has the greatest.
    """

    result: Layout | tuple[Layout, ...] | None
    bind: Callable[[], Bound]
    form: Form | None = None


class Primitive:
    """An op that hooks see whole. `rule(parameters, *signatures)` checks a call and gives its plan.

    Parameters are hashable and shape the plan. Operands are given at each call, and are never part of a key.
    """

    __slots__ = ("kernels", "name", "rule", "runners", "writes_first")

    def __init__(self, name: str, rule: Callable[..., Plan], writes_first: bool = False) -> None:
        self.name, self.rule, self.writes_first = name, rule, writes_first
        # Both by (parameters, *signatures). Hot ops look up `runners` themselves when no thread has a hook.
        self.runners: dict[Hashable, Runner] = {}
        self.kernels: dict[Hashable, Sequence[Kernel]] = {}
        _primitives.append(self)

    def __call__(self, parameters: Hashable, *operands: Any) -> Any:
        run = self.planned(parameters, operands)
        if run is not None:
            return run(*operands)
        key = (parameters, *map(signature, operands))
        if hooked and (stack := _thread.hooks):
            return _through_hooks(Call(self, key, operands), stack, len(stack))
        return self.bind(key).run(*operands)

    def planned(self, parameters: Hashable, operands: tuple[Any, ...]) -> Runner | None:
        """The runner of an earlier call like this one, for ops that can then skip their own checks."""
        key = [parameters]
        for x in operands:
            key.append(x._layout if type(x) is tensor_class else signature(x))
        return None if hooked else self.runners.get(tuple(key))

    def unary(self, parameters: Hashable, x: Any) -> Any:
        """The same for one operand, which may be anything that `asarray` takes, and quicker."""
        if type(x) is not tensor_class:
            x = as_tensor(x)
        run = None if hooked else self.runners.get((parameters, x._layout))
        return self(parameters, x) if run is None else run(x)

    def bind(self, key: tuple[Any, ...]) -> Bound:
        global _plan_count
        run, kernels = self.runners.get(key), self.kernels.get(key)
        if run is not None and kernels is not None:
            return Bound(run, kernels)
        generation = _generation
        bound = self.rule(*key).bind()
        if _plan_count >= MOST_PLANS:
            forget_plans()
        if generation == _generation:
            _plan_count += 1
            self.runners[key], self.kernels[key] = bound
        return bound

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def signature(operand: Any) -> Signature:
    if type(operand) is float:
        return FLOAT
    if type(operand) is int and 0 <= operand <= 127:
        return SMALL_INTEGER
    return operand._layout if isinstance(operand, TensorBase) else scalar_type(operand) or type(operand)


_primitives: list[Primitive] = []
_plan_count = _generation = 0


def forget_plans() -> None:
    global _plan_count, _generation
    _plan_count, _generation = 0, _generation + 1
    for primitive in _primitives:
        primitive.runners.clear()
        primitive.kernels.clear()


registry.on_change(forget_plans)


class Call(NamedTuple):
    """One use of a primitive, as a hook sees it."""

    primitive: Primitive
    key: tuple[Any, ...]
    operands: tuple[Any, ...]

    @property
    def parameters(self) -> Any:
        return self.key[0]

    def infer(self) -> Layout | tuple[Layout, ...] | None:
        return self.primitive.rule(*self.key).result

    def bind(self) -> Bound:
        return self.primitive.bind(self.key)


# Gets a call and a function that carries it out, and returns the call's result.
Hook = Callable[[Call, Callable[[], Any]], Any]


class _ThreadState(threading.local):
    hooks: tuple[Hook, ...] = ()


_thread = _ThreadState()
hooked: list[None] = []  # an item for each hook of any thread: cheaper to test than the thread's own state


@contextmanager
def hook(function: Hook) -> Iterator[None]:
    """Send this thread's primitives through `function`. Ops that it runs itself skip it."""
    outer = _thread.hooks
    _thread.hooks = (*outer, function)
    hooked.append(None)
    try:
        yield
    finally:
        hooked.pop()
        _thread.hooks = outer


def _through_hooks(call: Call, hooks: tuple[Hook, ...], depth: int) -> Any:
    """Not a recursive closure: that would be a cycle, and keep the operands until the collector runs."""
    # All hooks see the primitives that a runner calls, such as the copy that an overlap needs.
    before, _thread.hooks = _thread.hooks, hooks[: depth - 1] if depth else hooks
    try:
        if depth:
            return hooks[depth - 1](call, lambda: _through_hooks(call, hooks, depth - 1))
        return call.bind().run(*call.operands)
    finally:
        _thread.hooks = before


tensor_class: Any = None
_convert: Any = None


def install(cls: type[Tensor], asarray: Callable[[Any], Tensor]) -> None:
    """Called once, by the module of the public class, which is built on the ops that this one serves."""
    global tensor_class, _convert
    tensor_class, _convert = cls, asarray


def as_tensor(x: Any) -> Tensor:
    tensor: Tensor = x if isinstance(x, TensorBase) else _convert(x)  # type: ignore[assignment]
    return tensor
