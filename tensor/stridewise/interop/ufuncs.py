"""`__array_ufunc__`. NumPy picks the dtypes, and our kernels compute in them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.dispatch import Signature, signature
from stridewise.dtypes import DType, dtype_of, element_of, promote
from stridewise.interop import composing, counting, reducing
from stridewise.interop.fallback import (
    REFUSALS,
    answer,
    as_destination,
    as_operand,
    as_tensor,
    cast,
    delivered,
    refuse_unless,
)
from stridewise.layout import Layout, dense
from stridewise.ops import host, matmul, shapes
from stridewise.ops.einsum.products import vecdot
from stridewise.ops.elementwise import ELEMENTWISE, FUNCTIONS
from stridewise.ops.promotion import operand_elements
from stridewise.shortcuts import Shortcut
from stridewise_kernels.scalar.table import COMPARISON, OPS

# NumPy knows each of the standard's functions by the standard's name too.
NAMES = {ufunc: name for name in OPS if isinstance(ufunc := getattr(np, name, None), np.ufunc)}
NAMES |= {np.fabs: "abs", np.rint: "round", np.matmul: "matmul", np.vecdot: "vecdot"}
_DEFAULTS = {"where": True, "order": "K", "subok": True, "signature": None}
_PLAIN = {dispatch.tensor_class, bool, int, float, complex}
_PYTHON_TYPES = {"b": np.dtype(bool), "i": int, "f": float, "c": complex}


def _our_dtypes(name: str, signatures: tuple[Signature, ...]) -> list[DType]:
    """Those that an op computes on, and then its result's."""
    if name not in OPS:
        return [dtype_of(promote([s.element for s in signatures]))] * 3
    inputs, result = operand_elements(OPS[name], signatures)
    return list(map(dtype_of, (*inputs, result)))


@lru_cache(maxsize=2048)
def _casts(
    ufunc: np.ufunc, types: tuple[Any, ...], out: DType | None, dtype: DType | None, casting: Any
) -> tuple[DType, ...] | None:
    """The dtypes that the operands must be cast to, or None if our own promotion is NumPy's here."""
    name = NAMES[ufunc]
    signatures: tuple[Signature, ...] = tuple(
        t if hasattr(t, "element") else dense((), t, CPU) for t in types
    )
    given: list[Any] = [dtype_of(s.element) if s.element else _PYTHON_TYPES[s.kind] for s in signatures]
    fixed: Any = {} if dtype is None else {"signature": (*[None] * ufunc.nin, dtype)}
    *loop, result = ufunc.resolve_dtypes((*given, out), casting=casting, **fixed)
    ours = _our_dtypes(name, tuple(dense((), element_of(each), CPU) for each in loop))[-1]
    refuse_unless(ours == result, f"our {name} of {loop[0]} gives {ours}, not {result}")
    if name in OPS and OPS[name].rule == COMPARISON and all(each.kind in "iu" for each in loop):
        return None  # both compare any two integers exactly
    try:
        return None if _our_dtypes(name, signatures) == [*loop, result] else tuple(loop)
    except TypeError:
        return tuple(loop)


def call(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None, casting: str = "same_kind", **rest: Any
) -> Any:
    refuse_unless(ufunc in NAMES, "we have no kernel for it")
    along = {"axis": rest.pop("axis")} if ufunc is np.vecdot and "axis" in rest else {}
    for key, value in rest.items():
        is_default = key in _DEFAULTS and type(value) is type(_DEFAULTS[key]) and value == _DEFAULTS[key]
        refuse_unless(is_default, f"our kernel takes no {key}=")
    refuse_unless(casting in ("safe", "same_kind"), f"our kernel takes no casting={casting!r}")
    name, target = NAMES[ufunc], None if out is None else as_destination(out)
    operands = list(map(as_operand, inputs))
    types = tuple([s.element if isinstance(s, Layout) else s for s in map(signature, operands)])
    wanted = None if dtype is None else np.dtype(dtype)
    if casts := _casts(ufunc, types, None if target is None else target.dtype, wanted, casting):
        operands = list(map(cast, operands, casts))
    if name == "vecdot":
        return delivered(vecdot(*operands, **along), out)
    if name == "matmul":
        result = matmul.matmul(*operands, out=target)
    else:
        result = ELEMENTWISE[name].apply(target, *operands)
    return result if out is None else out


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return call(np.floor_divide, a, b), call(np.remainder, a, b)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **keywords: Any) -> Any:
    refuse_unless(ufunc.signature is None, "it is not elementwise")
    a, b = as_tensor(a), as_tensor(b)
    return call(ufunc, shapes.reshape(a, a.shape + (1,) * b.ndim), b, **keywords)


_METHODS: dict[str, Any] = {
    "__call__": call,
    "outer": _outer,
    "at": counting.ufunc_at,
    "reduce": reducing.ufunc_reduce,
    "accumulate": reducing.ufunc_accumulate,
}


def _is_foreign(x: Any) -> bool:
    """Whether x is of a class that wraps arrays, such as Dask's or xarray's, and should take the call."""
    own = np.ndarray.__array_ufunc__
    return not isinstance(x, TensorBase) and getattr(type(x), "__array_ufunc__", own) is not own


@lru_cache(maxsize=2048)
def _equivalent(ufunc: np.ufunc, *signatures: Signature) -> Shortcut | None:
    """Our own op, if it gives NumPy's answer for such operands as they stand."""
    if NAMES.get(ufunc) not in FUNCTIONS:
        return None
    types = tuple([s.element if isinstance(s, Layout) else s for s in signatures])
    return None if _casts(ufunc, types, None, None, "same_kind") else ELEMENTWISE[NAMES[ufunc]].quick


def _plainly(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """A short cut for a call without keywords. None leaves it to the general path."""
    operands, signatures = [], []
    try:
        for x in inputs:
            if type(x) is np.ndarray:
                x = host.asarray(x) if x.ndim else x[()]
            elif type(x) not in _PLAIN:
                return None
            operands.append(x)
            signatures.append(x._layout if type(x) is dispatch.tensor_class else signature(x))
        op = _equivalent(ufunc, *signatures)
        return None if op is None or reducing.is_trapping() else op.call(*operands)
    except REFUSALS:
        return None


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if method == "__call__" and not kwargs and (result := _plainly(ufunc, inputs)) is not None:
        return result
    outs = kwargs.get("out", ())
    if any(map(_is_foreign, inputs + outs)):
        return NotImplemented

    def ours() -> Any:
        reducing.refuse_trapping()
        if ufunc is np.divmod and method == "__call__":
            return _divmod(*inputs, **kwargs)
        if ufunc in composing.UFUNCS and method == "__call__":
            return composing.UFUNCS[ufunc](*inputs, **kwargs)
        refuse_unless(method in _METHODS and ufunc.nout == 1, "we have no kernel for it")
        return _METHODS[method](ufunc, *inputs, **(kwargs | {"out": outs[0]} if outs else kwargs))

    name = f"numpy.{ufunc.__name__}" + f".{method}" * (method != "__call__")
    return answer(name, ours, getattr(ufunc, method), inputs, kwargs, inputs[:1] if method == "at" else outs)
