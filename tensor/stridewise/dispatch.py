"""The one path of every op: primitive, the tape, this thread's hooks, plan cache, allocation, launch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise.base import TensorBase
from stridewise.forms import Form, Plain
from stridewise.layout import Layout, TrackedLayout
from stridewise.scalars import FLOAT, SMALL_INTEGER, scalar_type
from stridewise_kernels import registry
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

MOST_PLANS = 8192
NO_DATA = 1 << 64  # the addresses of tensors that are being traced start here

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
    `family` finds its gradient and its autocasting. That is its name, unless a user chose the name.
    """

    __slots__ = ("family", "kernels", "name", "recorders", "rule", "runners", "writes_first")

    def __init__(
        self, name: str, rule: Callable[..., Plan], writes_first: bool = False, family: str = ""
    ) -> None:
        self.name, self.rule, self.writes_first, self.family = name, rule, writes_first, family or name
        # Both by (parameters, *signatures). Hot ops look up `runners` themselves when no thread has a hook.
        self.runners: dict[Hashable, Runner] = {}
        self.kernels: dict[Hashable, Sequence[Kernel]] = {}
        self.recorders: dict[Hashable, Runner] = {}  # for tracked keys, while some thread has a hook
        _primitives.append(self)

    def __call__(self, parameters: Hashable, *operands: Any) -> Any:
        if not hooked:
            run = self.planned(parameters, operands)
            if run is not None:
                return run(*operands)
        elif cast := _thread.cast:
            operands = cast(self, operands)
        key = (parameters, *map(signature, operands))
        if hooked and TrackedLayout in map(type, key):
            return (self.recorders.get(key) or self._recorder(key))(*operands)
        return self.past_the_tape(key, *operands)

    def _recorder(self, key: tuple[Any, ...]) -> Runner:
        plain = _plain(key)
        if len(self.recorders) >= MOST_PLANS:
            self.recorders.clear()
        run = self.recorders[key] = _recording(self, key, plain, partial(self.past_the_tape, plain))
        return run

    def past_the_tape(self, key: tuple[Any, ...], *operands: Any) -> Any:
        if hooked:
            return _through_hooks(Call(self, key, operands), _thread.hooks, len(_thread.hooks))
        return self.bind(key).run(*operands)

    def planned(self, parameters: Hashable, operands: tuple[Any, ...]) -> Runner | None:
        """The runner of an earlier call like this one, for ops that can then skip their own checks."""
        if len(operands) == 2 and not hooked:  # the commonest case, without the cost of a list
            x, y = operands
            first = x._layout if type(x) is tensor_class else signature(x)
            return self.runners.get(
                (parameters, first, y._layout if type(y) is tensor_class else signature(y))
            )
        if len(operands) == 1 and not hooked:
            return self.runners.get((parameters, signature(operands[0])))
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
        if TrackedLayout in map(type, key):
            bound = self.bind(plain := _plain(key))
            bound = Bound(_recording(self, key, plain, bound.run), bound.kernels)
        else:
            bound = self.rule(*key).bind()
        if _plan_count >= MOST_PLANS:
            forget_plans()
        if generation == _generation:
            _plan_count += 1
            self.runners[key], self.kernels[key] = bound
        return bound

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def effect(name: str, run: Runner) -> Primitive:
    """A primitive that only calls `run` on its operands. A compiled function repeats it at each replay."""
    return Primitive(name, lambda *_: Plan(None, lambda: Bound(run), Plain.EFFECT))


def signature(operand: Any) -> Signature:
    if type(operand) is float:
        return FLOAT
    if type(operand) is int and 0 <= operand <= 127:
        return SMALL_INTEGER
    return operand._layout if isinstance(operand, TensorBase) else scalar_type(operand) or type(operand)


def _plain(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([item.plain if type(item) is TrackedLayout else item for item in key])


_primitives: list[Primitive] = []
_plan_count = _generation = 0
on_forgetting: list[Callable[[], None]] = []  # for those that keep runners of their own


def forget_plans() -> None:
    global _plan_count, _generation
    _plan_count, _generation = 0, _generation + 1
    for primitive in _primitives:
        primitive.runners.clear()
        primitive.kernels.clear()
        primitive.recorders.clear()
    for forget in on_forgetting:
        forget()


registry.on_change(forget_plans)


class Call(NamedTuple):
    """One use of a primitive, as a hook sees it. The key's layouts are plain; an operand's may not be."""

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
# Gets a primitive and its operands, and gives the operands to call it with.
Cast = Callable[[Primitive, tuple[Any, ...]], tuple[Any, ...]]


class _ThreadState(threading.local):
    hooks: tuple[Hook, ...] = ()
    cast: Cast | None = None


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


def current_hooks() -> tuple[Hook, ...]:
    return _thread.hooks


@contextmanager
def unhooked() -> Iterator[None]:
    """Hide this thread's primitives from its hooks, to make state that must outlive a trace."""
    outer, _thread.hooks = _thread.hooks, ()
    try:
        yield
    finally:
        _thread.hooks = outer


@contextmanager
def casting(function: Cast | None) -> Iterator[None]:
    """Send this thread's operands through `function`, before the tape and the hooks see them."""
    outer, _thread.cast = _thread.cast, function
    hooked.append(None)
    try:
        yield
    finally:
        hooked.pop()
        _thread.cast = outer


def current_cast() -> Cast | None:
    return _thread.cast


def _through_hooks(call: Call, hooks: tuple[Hook, ...], depth: int) -> Any:
    """Not a recursive closure: that would be a cycle, and keep the operands until the collector runs."""
    # All hooks see the primitives that a runner calls, such as the copy that an overlap needs.
    before, _thread.hooks = _thread.hooks, hooks[: depth - 1] if depth else hooks
    try:
        if depth:
            return hooks[depth - 1](call, lambda: _through_hooks(call, hooks, depth - 1))
        for x in call.operands:
            if type(x) is tensor_class and x._address >= NO_DATA:
                raise RuntimeError(
                    f"{call.primitive.name}: a tensor that sw.compile is tracing can't leave its thread"
                )
        return call.bind().run(*call.operands)
    finally:
        _thread.hooks = before


tensor_class: Any = None
_convert: Any = None
_recording: Any = None


def install(cls: type[Tensor], asarray: Callable[[Any], Tensor], recording: Callable[..., Runner]) -> None:
    """Called once, by the module of the public class, which is built on the ops that this one serves."""
    global tensor_class, _convert, _recording
    tensor_class, _convert, _recording = cls, asarray, recording


def as_tensor(x: Any) -> Tensor:
    tensor: Tensor = x if isinstance(x, TensorBase) else _convert(x)  # type: ignore[assignment]
    return tensor
