"""Sizes, dtypes, conversions, containers, strings and assertions: what TorchScript has besides tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.interop.pytorch.allowed import DeviceName
from stridewise.models.pytorch.aten.table import Shares, aten
from stridewise.models.pytorch.aten.values import code_of, is_tensor, kind_of, number
from stridewise.tensor import Tensor

_ERRORS = {f"builtins.{kind.__name__}": kind for kind in (IndexError, TypeError, NotImplementedError)}
_HOST_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


def _row(names: str, run: Any, shares: Shares = Shares.NOTHING, folds: bool = False) -> None:
    aten(names, shares, on_host=True, folds=folds)(run)


_row("size sym_size", lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim])
_row("dim ndimension", lambda x: x.ndim)
_row("numel sym_numel", lambda x: x.size)
_row("dtype", lambda x: code_of(x.dtype))
_row("element_size", lambda x: x.itemsize)
_row("is_floating_point", lambda x: kind_of(x.dtype) == "f")
_row("is_complex", lambda x: kind_of(x.dtype) == "c")
_row("_shape_as_tensor", lambda x, *, on: sw.asarray(list(x.shape), sw.int64, device=on))
# A model takes the branches that it would take for dense tensors on the CPU, with gradients off.
_row("device", lambda x, index=None: DeviceName(x if isinstance(x, str) else "cpu"), folds=True)
_row("type", lambda device: device.partition(":")[0], folds=True)
_row("layout", lambda x: 0)
_row("is_cpu", lambda x: True)
_row(
    "is_cuda is_mps is_xpu is_meta is_sparse is_sparse_csr is_quantized is_mkldnn requires_grad",
    lambda x: False,
)
_row("is_grad_enabled is_autocast_cpu_enabled has_torch_function", lambda *_: False, folds=True)
_row("is_autocast_enabled", lambda device_type=None: False, folds=True)
_row("is_scripting", lambda: True, folds=True)
_row("set_grad_enabled", lambda enabled: None, folds=True)
_row("warn", lambda message, stacklevel=2: None, folds=True)

_row("NumToTensor", lambda x: _HOST_SCALARS[x.__class__](x))
_row("item _local_scalar_dense ScalarImplicit", number)
_row("Int IntImplicit int sym_int", lambda x: int(number(x)), folds=True)
_row("Float FloatImplicit float sym_float", lambda x: float(number(x)), folds=True)
_row("Bool bool is_nonzero", lambda x: bool(number(x)), folds=True)
_row("tolist", lambda x: x.tolist())
_row("__is__", operator.is_, folds=True)
_row("__isnot__", operator.is_not, folds=True)
_row("__not__ sym_not", operator.not_, folds=True)
_row("sym_round", lambda *arguments: round(*arguments))
_row("sym_ite", lambda condition, a, b: a if condition else b)
_row("sym_sum", lambda *terms: sum(terms[0] if isinstance(terms[0], list) else terms))
_row("__range_length", lambda start, stop, step: len(range(start, stop, step)))
_row("__derive_index", lambda index, start, step: start + index * step)

_row("ListConstruct", lambda *items: list(items), Shares.ALL)
_row("TupleConstruct", lambda *items: items, Shares.ALL)
_row("DictConstruct", lambda *items: dict(zip(items[::2], items[1::2], strict=True)), Shares.ALL)
_row("list", lambda items: list(items), Shares.ALL)
_row("dict", lambda pairs=(): dict(pairs), Shares.ALL)
_row("__getitem__ getitem", lambda items, key: items[key], Shares.ALL)
_row("keys", lambda mapping: list(mapping.keys()), Shares.ALL)
_row("values", lambda mapping: list(mapping.values()), Shares.ALL)
_row("items", lambda mapping: list(mapping.items()), Shares.ALL)
_row("get", lambda mapping, key, default_value=None: mapping.get(key, default_value), Shares.ALL)
_row("sorted", lambda items: sorted(items), Shares.ALL)
_row("len", lambda items: len(items), folds=True)
_row("__contains__", operator.contains, folds=True)
_row("count", lambda items, item: items.count(item))


def _changer(method: str, returns_container: bool) -> Any:
    def run(container: Any, *arguments: Any) -> Any:
        if not isinstance(container, list | dict):
            raise TypeError(f"expected a list or a dict, not {type(container).__name__}")
        result = getattr(container, method)(*arguments)
        return container if returns_container else result

    return run


for _name in ("append", "extend", "insert", "remove", "reverse", "clear", "update", "pop", "setdefault"):
    _row(_name, _changer(_name, _name == "append"), Shares.STORES)
_row("_set_item", _changer("__setitem__", True), Shares.STORES)
_row("Delete", _changer("__delitem__", False), Shares.STORES)


def _text(value: Any) -> str:
    """A tensor's values would have to be computed, for what is nearly always an error message."""
    return f"<tensor {value._layout}>" if isinstance(value, Tensor) else str(value)


@aten("format", on_host=True)
def format_(template: str, *values: Any) -> str:
    """Not `str.format`, whose fields can read attributes."""
    first, *parts = template.split("{}", len(values))
    return first + "".join(_text(value) + part for value, part in zip(values, parts, strict=False))


_row("str", _text)
_row("lower", lambda text: text.lower(), folds=True)
_row("upper", lambda text: text.upper(), folds=True)
_row("startswith", lambda text, substr: text.startswith(substr), folds=True)
_row("endswith", lambda text, substr: text.endswith(substr), folds=True)
_row("join", lambda text, values: text.join(values))
_row("print", lambda *values: None)


@aten("RaiseException", on_host=True)
def raise_exception(message: Any, kind: str | None = None) -> None:
    raise _ERRORS.get(kind or "", ValueError)(f"the model raised: {message}")


@aten("_assert_scalar _assert _assert_async", on_host=True)
def assert_true(condition: Any, assert_msg: str = "an assertion failed") -> None:
    if not number(condition):
        raise_exception(assert_msg)


@aten("sym_constrain_range sym_constrain_range_for_size", on_host=True)
def constrain_range(size: int, min: int | None = None, max: int | None = None) -> None:
    if (min is not None and size < min) or (max is not None and size > max):
        raise_exception(f"{size} is outside the range {min} to {max} that it was exported for")


@aten("_assert_tensor_metadata", on_host=True)
def assert_metadata(
    x: Any, size: Any = None, stride: Any = None, dtype: Any = None, device: Any = None, layout: Any = None
) -> None:
    """Strides and devices are ours to choose."""
    if not is_tensor(x) or size not in (None, list(x.shape)) or dtype not in (None, code_of(x.dtype)):
        raise_exception("a tensor has another shape or dtype than when it was exported")
