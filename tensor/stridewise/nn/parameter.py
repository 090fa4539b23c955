"""`nn.Parameter`."""

from __future__ import annotations

from typing import Any

from stridewise.dispatch import as_tensor
from stridewise.tape import leaves


class _Marking(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return leaves.is_parameter(instance)


class Parameter(metaclass=_Marking):
    """A leaf that a `Module` counts among its parameters. It shares the memory of `data`.

    The result's class is `Tensor`, so ops take it on their quickest path, but `isinstance` knows it.
    """

    def __new__(cls, data: Any, requires_grad: bool = True) -> Any:
        return leaves.as_leaf(as_tensor(data).detach(), requires_grad, is_parameter=True)
