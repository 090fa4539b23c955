"""What each thread has asked of the tape."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from functools import wraps
from inspect import isgeneratorfunction
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Observer = Callable[["Tensor", bool], object]


class _State(threading.local):
    is_enabled = True
    finds_anomalies = False
    observer: Observer | None = None


state = _State()


def is_grad_enabled() -> bool:
    """Whether this thread records ops for `backward`."""
    return state.is_enabled


class Reusable(ContextDecorator):
    """Makes a block that can be entered once into one that can be kept, nested and shared by threads."""

    def __init__(self, block: Callable[[], AbstractContextManager[None]]) -> None:
        self._block = block
        self._entered: dict[int, list[AbstractContextManager[None]]] = {}

    def __enter__(self) -> None:
        (block := self._block()).__enter__()
        self._entered.setdefault(threading.get_ident(), []).append(block)

    def __exit__(self, *error: Any) -> None:
        self._entered[threading.get_ident()].pop().__exit__(*error)


class _Mode:
    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._outer: dict[int, list[bool]] = {}  # by thread, since several may be in one block

    def __enter__(self) -> None:
        self._outer.setdefault(threading.get_ident(), []).append(state.is_enabled)
        state.is_enabled = self._is_enabled

    def __exit__(self, *_: object) -> None:
        state.is_enabled = self._outer[threading.get_ident()].pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        is_enabled = self._is_enabled
        if isgeneratorfunction(function):
            raise TypeError("a generator runs after its call has returned; put the `with` block inside it")

        @wraps(function)
        def in_mode(*arguments: Any, **keywords: Any) -> Any:
            with _Mode(is_enabled):
                return function(*arguments, **keywords)

        return in_mode


def no_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """A block, or a decorator, in which this thread records nothing and results require no gradient."""
    return _Mode(False) if function is None else _Mode(False)(function)


def enable_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """A block, or a decorator, that undoes an outer `no_grad`."""
    return _Mode(True) if function is None else _Mode(True)(function)


class set_grad_enabled(_Mode):
    """Turn this thread's recording on or off: from now on, or for a block if it is used as one."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)


@contextmanager
def _setting(name: str, value: Any) -> Iterator[None]:
    outer = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, outer)


def detect_anomaly() -> Reusable:
    """A block whose ops remember their lines. `backward` then raises at the first NaN, and names its op."""
    return Reusable(lambda: _setting("finds_anomalies", True))


def observing(observer: Observer | None) -> AbstractContextManager[None]:
    """A block in which `observer(leaf, is_write)` is called before each use of a `.grad` on this thread."""
    return _setting("observer", observer)
