"""The two kinds of function that a kernel is made of. Neither imports Numba until something compiles.

`@compiled` marks control flow: Numba compiles its loops and branches over integers.
`@staged` marks straight-line vector code: it becomes a Numba intrinsic, whose body runs once at compile
time on `Value`s (see `scalar.value`). Both take and return integers, values, None and tuples of those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.jit import target


class KernelFunction:
    def __init__(self, function: Callable[..., Any], is_staged: bool, returns: bool = True) -> None:
        self.function, self.is_staged, self.returns = function, is_staged, returns
        self.__doc__ = function.__doc__
        self._types: dict[target.Target, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Staged functions call each other directly."""
        return self.function(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets the function in code that it is compiling."""
        from stridewise_kernels.jit import lowering

        cpu = target.current()
        if cpu not in self._types:
            self._types[cpu] = (
                lowering.bind_staged(self.function, cpu, self.returns)
                if self.is_staged
                else lowering.bind_compiled(self.function, cpu)
            )
        return self._types[cpu]


def staged(function: Callable[..., Any]) -> KernelFunction:
    return KernelFunction(function, is_staged=True)


def procedure(function: Callable[..., None]) -> KernelFunction:
    """A staged function with no result, whose body need not run an extra time to show its type."""
    return KernelFunction(function, is_staged=True, returns=False)


def compiled(function: Callable[..., Any]) -> KernelFunction:
    return KernelFunction(function, is_staged=False)
