"""All that a pickle may name, and the plain data that each name stands for."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stridewise.dtypes import DType, Element, dtype_of, element_of
from stridewise.interop.budget import ByteBudget
from stridewise.interop.pytorch.storages import DTYPES, is_count, tensor_in
from stridewise.interop.pytorch.unpickler import Maker, Unfinished, Unpickler, as_key
from stridewise_kernels.dtypes import BY_NAME

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# Gives a storage's bytes from its key and stated size.
Fetch = Callable[[str, int], "Tensor"]


class DeviceName(str):
    """Where PyTorch kept something. It has no bearing on where we do."""


class _Storage(NamedTuple):
    data: Tensor
    element: Element


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, flags: Any, dtype: Any = None) -> Tensor:
    if not isinstance(storage, _Storage) or not (dtype is None or isinstance(dtype, np.dtype)):
        raise TypeError("a tensor lacks its storage or dtype")
    if flags:
        raise NotImplementedError(
            "a tensor is lazily conjugated or negated; save its .resolve_conj().resolve_neg()"
        )
    return tensor_in(
        storage.data, storage.element if dtype is None else element_of(dtype), offset, shape, strides
    )


def _tensor_v2(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
    """The rest, which older files lack, is whether it requires a gradient, its hooks and its flags."""
    return _tensor(storage, offset, shape, strides, any(rest[2:]))


def _tensor_v3(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> Tensor:
    return _tensor(storage, offset, shape, strides, any(rest[3:]), rest[2])


def _tensor_with_attributes(maker: Any, _class: Any, arguments: Any, _attributes: Any) -> Any:
    if maker not in (Maker(_tensor_v2), Maker(_tensor_v3)):
        raise TypeError("a tensor is made by something else")
    return maker.make(*arguments)


def _first(value: Any, *_: Any) -> Any:
    return value


def _device(kind: Any, index: Any = None) -> DeviceName:
    if type(kind) is not str or len(kind) > 32 or not (index is None or is_count(index)):
        raise TypeError("a device has no name")
    return DeviceName(kind if index is None else f"{kind}:{index}")


class _NumpyDType(Unfinished):
    def __init__(self, code: Any, *_: Any) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[biufc]\d\d?", code)):
            raise NotImplementedError("it holds a NumPy array of something other than numbers")
        self.code = code

    def finish(self, state: Any) -> DType:
        return np.dtype((">" if state[1] == ">" else "<") + self.code)


def _numbers(dtype: Any, data: Any) -> np.ndarray[Any, Any]:
    if not isinstance(dtype, np.dtype):
        raise TypeError("a NumPy array has no dtype")
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype)


class _NumpyArray(Unfinished):
    def __init__(self, budget: ByteBudget) -> None:
        self.budget = budget

    def finish(self, state: Any) -> np.ndarray[Any, Any]:
        shape, dtype, is_fortran, data = state[1], state[2], state[3], state[4]
        self.budget.spend(len(data), "a NumPy array")
        return _numbers(dtype, data).copy().reshape(shape, order="F" if is_fortran else "C")


_MAKERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.Size": _first,
    "torch.torch_version.TorchVersion": _first,
    "torch.device": _device,
    "torch.jit._pickle.restore_type_tag": _first,
    **{f"torch.jit._pickle.build_{kind}list": _first for kind in ("int", "double", "bool", "tensor")},
    "collections.defaultdict": lambda _factory: {},
    "builtins.complex": complex,
    "builtins.bytes": lambda: b"",
    "numpy.dtype": _NumpyDType,
    "numpy.core.multiarray.scalar": lambda dtype, data: _numbers(dtype, data).item(),
}
# These stand only as arguments, which are then ignored.
_MENTIONED = {
    "torch.Tensor",
    "numpy.ndarray",
    "builtins.dict",
    "builtins.list",
    "builtins.int",
    "builtins.long",
}
_STORAGES = {f"torch.{n.storage}": BY_NAME[name] for name, n in DTYPES.items() if n.storage}
_STORAGES["torch.storage.UntypedStorage"] = BY_NAME["uint8"]
_LACKED = {"float8": "float8", "float4": "float4", "sparse": "sparse", "qtensor": "quantised"}
_LACKED |= {"qint": "quantised", "quint": "quantised", "nested": "nested", "meta_tensor": "data-less (meta)"}


class TensorUnpickler(Unpickler):
    def __init__(self, fetch: Fetch, budget: ByteBudget) -> None:
        self._fetch, self._budget = fetch, budget
        self._storages: dict[str, Tensor] = {}
        self._makers: dict[str, Callable[..., Any]] = {
            **_MAKERS,
            "collections.OrderedDict": self._dict,
            "collections.Counter": self._dict,
            "builtins.set": lambda items: set(map(as_key, self._paid(items))),
            "_codecs.encode": lambda text, _latin1: str.encode(self._paid(text, 1), "latin1"),
            "numpy.core.multiarray._reconstruct": lambda *_: _NumpyArray(budget),
        }

    def _paid(self, items: Any, item_bytes: int = 64) -> Any:
        """A pickle can refer to one large object many times, and have it copied each time."""
        if not isinstance(items, str | list | dict):
            raise TypeError(f"a container is made from a {type(items).__name__}")
        self._budget.spend(item_bytes * len(items), "the pickle's containers")
        return items

    def _dict(self, *sources: Any) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for source in map(self._paid, sources):
            result |= source if isinstance(source, dict) else {as_key(pair[0]): pair[1] for pair in source}
        return result

    def find(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        path = f"{'torch' if module == 'torch.cuda' else module}.{name}"
        if path in self._makers:
            return Maker(self._makers[path])
        if path in _STORAGES:
            return _STORAGES[path]
        if module == "torch" and name in DTYPES:
            return dtype_of(BY_NAME[name])
        if path in _MENTIONED:
            return None
        for word, kind in _LACKED.items():
            if module in ("torch", "torch._utils") and word in name.lower():
                raise NotImplementedError(f"it holds {kind} tensors, which are not supported")
        raise ValueError(
            f"it pickles the Python object {path[:200]!r}, and only tensors and plain data are read, since "
            "anything else would run code. If it is a whole model from torch.save(model), save "
            "model.state_dict() for sw.load, or export the model for sw.load_model"
        )

    def persistent(self, identity: Any) -> Any:
        match identity:
            case ("storage", Element() as element, str(key), _, count, *part) if is_count(count):
                if any(part):
                    raise NotImplementedError("it is from before PyTorch 0.4; save it again with a newer one")
                if key not in self._storages:
                    self._storages[key] = self._fetch(key, count * element.size)
                return _Storage(self._storages[key], element)
        raise TypeError("a storage's description is malformed")
