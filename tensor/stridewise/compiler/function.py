"""`sw.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import update_wrapper
from operator import is_
from types import MethodType
from typing import Any
from weakref import WeakSet

import numpy as np

from stridewise import dispatch
from stridewise.compiler import showing, trees
from stridewise.compiler.specialisation import MISSED, OVERLAPS, Specialisation
from stridewise.compiler.tracing import is_tracing
from stridewise.custom.ops import check_callable
from stridewise.custom.tracing import name_of
from stridewise.dispatch import hooked
from stridewise.layout import TrackedLayout
from stridewise.ops.host import asarray
from stridewise.tape.leaves import is_leaf
from stridewise.tape.modes import state
from stridewise.tensor import Tensor
from stridewise_kernels import registry

_MOST_SIGNATURES = 128
_MOST_TRACES = 4  # for one signature
_WARNING_AT = 32  # traces in a row for one signature
_ARGUMENTS = {Tensor, float, np.ndarray}
_NEEDS_TAPE = "its result requires a gradient; call it under sw.no_grad(), or put backward() inside it"
_ARGUMENT_CHANGES = (
    "an integer, a NumPy scalar or an object among its arguments keeps changing; pass a float or a tensor"
)


class _Signature:
    def __init__(self) -> None:
        self.traces: tuple[Specialisation, ...] = ()
        self.misses = 0
        self.needs_tape = False
        self.gradient_hooks: list[Any] = []


class Compiled:
    """What `sw.compile` gives. A model's surroundings never change, and its layouts may be chosen.

    `can_wait(signature, leaves)` may put off tracing a new signature. The function then runs as it stands.
    """

    __slots__ = ("__dict__", "__weakref__", "_can_wait", "_function", "_is_model", "_quick", "_signatures")

    def __init__(
        self,
        function: Callable[..., Any],
        is_model: bool = False,
        can_wait: Callable[[Hashable, list[Any]], bool] | None = None,
    ) -> None:
        self._function, self._is_model, self._can_wait = function, is_model, can_wait
        self._signatures: dict[tuple[Any, ...], _Signature] = {}
        # For plain positional arguments: the latest trace's guards, if it has any, and its call.
        self._quick: dict[Hashable, tuple[Callable[[], bool] | None, Callable[..., Any]]] = {}
        update_wrapper(self, function, updated=())
        _all_compiled.add(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or hooked:
            return self._call(arguments, keywords, None)
        parts = [state.is_enabled]
        for x in arguments:
            if type(x) is np.ndarray:
                i = len(parts) - 1
                arguments = (*arguments[:i], x := asarray(x), *arguments[i + 1 :])
            parts.append(x._layout if type(x) is Tensor else type(x))  # type: ignore[arg-type]
        key = tuple(parts)
        quick = self._quick.get(key)
        if quick is not None and (quick[0] is None or quick[0]()):
            result = quick[1](*arguments)
            if result is not MISSED and result is not OVERLAPS:
                return result
        return self._call(arguments, keywords, key)

    def _call(self, arguments: tuple[Any, ...], keywords: dict[str, Any], quick_key: Hashable) -> Any:
        if hooked and is_tracing():
            return self._plainly(arguments, keywords)
        leaves: list[Any] = []
        fixed: list[Any] = []
        template = trees.flatten((arguments, keywords) if keywords else arguments, _ARGUMENTS, leaves, fixed)
        key = [template, bool(keywords), state.is_enabled, dispatch.current_cast() if hooked else None]
        has_history = False
        for i, x in enumerate(leaves):
            if type(x) is np.ndarray:
                x = leaves[i] = asarray(x)
            key.append(None if type(x) is float else x._layout)
            has_history |= type(key[-1]) is TrackedLayout and not is_leaf(x)
        if self._can_wait and tuple(key) not in self._signatures and self._can_wait(tuple(key), leaves):
            return self._plainly(arguments, keywords)
        signature = self._signature(tuple(key))
        if signature.needs_tape or (has_history and state.is_enabled):
            return self._eagerly(arguments, keywords, _NEEDS_TAPE)
        for trace in signature.traces:
            if (
                trace.hold()
                and (result := (trace.call if hooked else trace.quick_call)(*leaves)) is not MISSED
            ):
                signature.misses = 0
                if quick_key and len(leaves) == len(arguments) and all(map(is_, leaves, arguments)):
                    self._quick[quick_key] = None if self._is_model else trace.hold, trace.quick_call
                break
        else:
            trace = Specialisation(self._function, fixed + signature.gradient_hooks, self._is_model)
            result = trace.first_call(trees.flatten((arguments, keywords), _ARGUMENTS, [], []), leaves)
            self._keep(signature, trace)
        if result is OVERLAPS:
            return self._eagerly(arguments, keywords, "a tensor that it writes shares memory with another")
        return result

    def _signature(self, key: tuple[Any, ...]) -> _Signature:
        if (found := self._signatures.get(key)) is None:
            if len(self._signatures) >= _MOST_SIGNATURES:
                entries = list(self._signatures.items())
                self._signatures, self._quick = dict(entries[_MOST_SIGNATURES // 2 :]), {}
                if not self._is_model and len({old[1:] for old, _ in entries}) <= _MOST_SIGNATURES // 8:
                    self._warn(_ARGUMENT_CHANGES)
            found = self._signatures.setdefault(key, _Signature())
        return found

    def _keep(self, signature: _Signature, trace: Specialisation) -> None:
        signature.needs_tape, earlier = trace.needs_tape, signature.traces
        signature.gradient_hooks = trace.gradient_hooks
        if not trace.why_not_reusable:
            signature.traces = (trace, *signature.traces)[:_MOST_TRACES]
        signature.misses += 1
        if signature.misses == _WARNING_AT:
            self._warn(trace.why_not_reusable or (earlier or [trace])[0].why_missed())

    def _warn(self, why: str) -> None:
        message = f"{name_of(self._function)} is traced again at every call, which is slow, because {why}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _eagerly(self, arguments: tuple[Any, ...], keywords: dict[str, Any], why: str) -> Any:
        if dispatch.current_hooks():
            showing.announce(f"{name_of(self._function)} ran eagerly, because {why}")
        return self._plainly(arguments, keywords)

    def _plainly(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        leaves: list[Any] = []
        template = trees.flatten((arguments, keywords), {np.ndarray}, leaves, [])
        if leaves:
            arguments, keywords = trees.rebuild(template, map(asarray, leaves))
        return self._function(*arguments, **keywords)

    def forget(self) -> None:
        """Drop every trace, and the memory that it holds."""
        self._signatures, self._quick = {}, {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """A compiled module still has its `parameters`, `eval` and the rest."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """What can be read through the wrapper is also set through it."""
        if name in Compiled.__slots__ or name.startswith("__") or isinstance(self._function, MethodType):
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    def __reduce__(self) -> Any:
        """By name if it replaced its function there, as a decorator does."""
        from pkgutil import resolve_name

        try:
            if resolve_name(f"{self.__module__}:{vars(self)['__qualname__']}") is self:
                return vars(self)["__qualname__"]
        except (KeyError, ValueError, AttributeError):
            pass
        return Compiled, (self._function, self._is_model)

    def __repr__(self) -> str:
        return f"<compiled {name_of(self._function)}>"


_all_compiled: WeakSet[Compiled] = WeakSet()


def _forget_programs() -> None:
    for compiled in list(_all_compiled):
        compiled.forget()


registry.on_change(_forget_programs)


def compile(function: Callable[..., Any], /) -> Compiled:
    """Trace a function of tensors once for each input signature, fuse its ops, and replay the result.

    It gives what the function gives, but for the order of sums. It may be a decorator, of methods too.
    """
    check_callable(function, "compile")
    return function if isinstance(function, Compiled) else Compiled(function)
