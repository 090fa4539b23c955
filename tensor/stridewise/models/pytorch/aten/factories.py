"""New tensors. They are made on the model's device, whichever the file names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import stridewise as sw
from stridewise.device import Device
from stridewise.models.pytorch.aten.shapes import check_layout, to
from stridewise.models.pytorch.aten.table import aten
from stridewise.models.pytorch.aten.values import cast, dtype_for, is_tensor, number, result_type
from stridewise.tensor import Tensor


def _factory(names: str) -> Callable[[Callable[..., Tensor]], Any]:
    """Gives `make(dtype or None, device, *arguments)` the options that all factories have."""

    def add(make: Callable[..., Tensor]) -> Any:
        def run(
            *arguments: Any,
            dtype: int | None = None,
            layout: int | None = None,
            device: Any = None,
            pin_memory: Any = None,
            memory_format: Any = None,
            requires_grad: bool = False,
            on: Device,
        ) -> Any:
            check_layout(layout)
            return make(dtype_for(dtype), on, *arguments)

        aten(names, on_host=True)(run)
        return make

    return add


@_factory("full")
def full(dtype: Any, on: Device, size: Any, value: Any) -> Tensor:
    dtype = result_type(number(value)) if dtype is None else dtype
    return sw.full(tuple(size), cast(value, dtype), dtype, device=on)


@_factory("new_full")
def new_full(dtype: Any, on: Device, x: Any, size: Any, value: Any) -> Tensor:
    return full(x.dtype if dtype is None else dtype, on, size, value)


@_factory("full_like fill")
def full_like(dtype: Any, on: Device, x: Any, value: Any) -> Tensor:
    return new_full(dtype, on, x, x.shape, value)


def _add_constant_factories(name: str, value: float) -> None:
    _factory(name)(lambda dtype, on, size: full(dtype, on, size, value))
    _factory(f"new_{name}")(lambda dtype, on, x, size: new_full(dtype, on, x, size, value))
    _factory(f"{name}_like")(lambda dtype, on, x: full_like(dtype, on, x, value))


_add_constant_factories("zeros", 0.0)
_add_constant_factories("ones", 1.0)
_add_constant_factories("empty", 0.0)  # so that a model can't show what was in memory before
_factory("empty_strided empty_permuted")(lambda dtype, on, size, order: full(dtype, on, size, 0.0))
_factory("zero")(lambda dtype, on, x: full_like(dtype, on, x, 0))
_factory("eye")(lambda dtype, on, n, m=None: sw.eye(n, m, dtype=dtype, device=on))
_factory("linspace")(
    lambda dtype, on, start, end, steps: sw.linspace(start, end, steps, dtype=dtype, device=on)
)


@_factory("arange")
def arange(dtype: Any, on: Device, start: Any, end: Any = None, step: Any = 1) -> Tensor:
    return sw.arange(number(start), number(end), number(step), dtype, device=on)


@_factory("tensor")
def tensor(dtype: Any, on: Device, data: Any) -> Any:
    if isinstance(data, list | tuple):
        return sw.asarray(data, dtype, device=on)
    dtype = result_type(data) if dtype is None else dtype
    return dtype.type(cast(data, dtype)) if dtype in (sw.int64, sw.float32) else full(dtype, on, (), data)


_factory("scalar_tensor")(lambda dtype, on, value: tensor(sw.float32 if dtype is None else dtype, on, value))


@aten("as_tensor", on_host=True)
def as_tensor(data: Any, dtype: int | None = None, device: Any = None, *, on: Device) -> Any:
    return to(data, dtype=dtype, on=on) if is_tensor(data) else tensor(dtype_for(dtype), on, data)


# Before PyTorch 1.7 it gave floats whatever the value.
_factory("old_full")(
    lambda dtype, on, size, value: full(sw.float32 if dtype is None else dtype, on, size, value)
)
