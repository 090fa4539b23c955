"""The public class. Its methods are the ops, plus the stride vocabulary that PyTorch users know."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import conversions, dispatch, display, interop
from stridewise.device import CPU, Device, resolve
from stridewise.dtypes import DType, element_of
from stridewise.interop import methods
from stridewise.layout import as_axis, element_strides
from stridewise.ops import (
    creation,
    elementwise,
    exchange,
    gathering,
    host,
    indexing,
    joining,
    lines,
    mapping,
    masks,
    matmul,
    reductions,
    shapes,
    transfers,
)
from stridewise.ops.elementwise import ELEMENTWISE, FUNCTIONS, is_operand
from stridewise.shortcuts import attribute
from stridewise.tape import engine, leaves, recording, watching
from stridewise.torch_methods import TorchMethods
from stridewise.view_methods import ViewMethods
from stridewise_kernels.dtypes import BY_NAME
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.scalar.table import OPS

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_SHORT_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_SHORT_NAMES |= {"eq": "equal", "lt": "less", "gt": "greater"}
_SHORT_NAMES |= {"ne": "not_equal", "le": "less_equal", "ge": "greater_equal"}


def _of_layout(name: str, doc: str) -> Any:
    return property(operator.attrgetter(f"_layout.{name}"), doc=doc)


class Tensor(ViewMethods, TorchMethods):
    """An n-dimensional array: a shape, strides and an offset over storage that views share."""

    __slots__ = ()
    __array_priority__ = 100.0  # Dask picks the class of a joined result by it
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Tensor:
        raise TypeError("make a Tensor with sw.asarray(data) or a factory such as sw.zeros(shape)")

    shape: Shape = _of_layout("shape", "The size of each axis.")
    strides: Strides = _of_layout("strides", "The step in bytes along each axis.")
    ndim: int = _of_layout("ndim", "The number of axes.")
    size: int = _of_layout("size", "The number of elements.")
    dtype: DType = _of_layout("dtype", "The elements' type, which is NumPy's own object.")
    device: Device = _of_layout("device", 'The full name of the device, such as "cpu" or "cuda:0".')
    itemsize: int = _of_layout("element.size", "The bytes in one element.")
    nbytes: int = _of_layout("nbytes", "`size` times `itemsize`.")
    flags: exchange.Flags = attribute("fact", exchange.flags_of, exchange.Flags.__doc__)

    @property
    def base(self) -> Tensor | None:
        """The tensor that this one is a view of, or None."""
        return self._base

    def stride(self, axis: int | None = None) -> Any:
        """The step in elements along each axis, or along one."""
        steps = element_strides(self._layout)
        return steps if axis is None else steps[as_axis(operator.index(axis), self.ndim, "stride")]

    def storage_offset(self) -> int:
        """How many elements of the storage come before this tensor's first."""
        base = self._base
        if base is None:
            return self._layout.lead
        layout = base._layout
        return (
            self._address - base._address + layout.lead * layout.element.size
        ) // self._layout.element.size

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._address

    def is_contiguous(self) -> bool:
        """Whether the elements lie in C's order without gaps."""
        return self._layout.is_contiguous

    def copy(self) -> Tensor:
        """A copy in C's order."""
        return mapping.copy.unary((None, True), self)

    copy_ = fill_ = indexing.copy_

    def to(
        self, device: Any = None, dtype: Any = None, *, copy: bool = False, non_blocking: bool = False
    ) -> Tensor:
        """The tensor on a device, as a dtype or both, or itself. A lone argument may be either, or a
        tensor that has both."""
        layout = self._layout
        if device is layout.dtype and dtype is None and not copy:
            return self
        if type(device) is Tensor:
            device, dtype = device.device, device.dtype
        if dtype is None and (isinstance(device, (np.dtype, type)) or str(device) in BY_NAME):
            device, dtype = None, device
        element = layout.element if dtype is None else element_of(dtype, "to")
        if device is not None and (name := resolve(device)) != layout.device:
            return shapes.moved_as(self, name, element, bool(non_blocking))
        return mapping.copy.unary((element, False), self) if copy or element is not layout.element else self

    def to_device(self, device: Device, /, *, stream: None = None) -> Tensor:
        """The array API's spelling of `to`."""
        if stream is not None:
            raise ValueError("to_device: work goes to CuPy's current stream; use `with stream:` instead")
        return self.to(resolve(device))

    def cpu(self) -> Tensor:
        """The tensor on the CPU, or itself if it is there."""
        return self if self._layout.device == CPU else self.to(CPU)

    def cuda(self, index: int | None = None, non_blocking: bool = False) -> Tensor:
        """The tensor on a GPU: the one with this index, else its own, else CuPy's current one."""
        if index is None and self.device.startswith("cuda"):
            return self
        return self.to("cuda" if index is None else f"cuda:{index}", non_blocking=non_blocking)

    requires_grad = property(leaves.requires_grad, leaves.requires_grad_)  # type: ignore[arg-type]
    grad = attribute("fact", leaves.gradient_of, leaves.gradient_of.__doc__, leaves.set_gradient)
    is_leaf = property(leaves.is_leaf)
    requires_grad_, detach, backward = leaves.requires_grad_, leaves.detach, engine.backward
    data = property(leaves.detach, leaves.set_data, doc="`detach()`. Assigning gives a leaf other memory.")
    register_hook, retain_grad = watching.register_hook, watching.retain_grad
    numpy, item, tolist, tobytes = host.numpy, host.item, conversions.tolist, conversions.tobytes
    pin_memory, is_pinned = transfers.pin_memory, transfers.is_pinned
    __dlpack__, __dlpack_device__ = exchange.to_dlpack, exchange.dlpack_device
    __cuda_array_interface__ = property(exchange.cuda_array_interface)
    __array__, __reduce__, __sizeof__ = host.to_array, leaves.pickled, exchange.size_in_memory
    __array_ufunc__, __array_function__ = interop.array_ufunc, interop.array_function
    __array_struct__, __array_interface__ = property(methods.array_struct), property(methods.array_interface)
    fill, put = methods.fill, methods.put
    _array = attribute("export", host.numpy, None)
    flat: Any = property(
        operator.attrgetter("_array.flat"),
        doc="NumPy's iterator over the elements, which reads and writes this tensor's memory.",
    )
    dot, trace, repeat = map(methods.like_function, ("dot", "trace", "repeat"))
    argsort, argpartition = map(methods.like_function, ("argsort", "argpartition"))
    searchsorted, conjugate = methods.like_function("searchsorted"), FUNCTIONS["conj"]
    sort, partition = methods.in_place("sort"), methods.partition
    astype, clone, contiguous = shapes.astype, shapes.clone, shapes.contiguous
    masked_fill, masked_fill_ = masks.masked_fill, masks.masked_fill_
    take, nonzero, roll = gathering.take, masks.nonzero, joining.roll
    tril, triu = creation.tril, creation.triu
    sum, prod, mean = reductions.sum, reductions.prod, reductions.mean
    var, std = interop.lenient(reductions.var, "var"), interop.lenient(reductions.std, "std")
    max, min, argmax, argmin = reductions.max, reductions.min, reductions.argmax, reductions.argmin
    any, all, logsumexp = reductions.any_, reductions.all_, reductions.logsumexp
    cumsum, cumprod, softmax = lines.cumsum, lines.cumprod, lines.softmax
    clip = clamp = elementwise.clip
    __getitem__: Callable[..., Tensor] = indexing.getitem  # type: ignore[assignment]
    __setitem__: Callable[..., None] = indexing.setitem  # type: ignore[assignment]

    __add__, __radd__, __iadd__ = ELEMENTWISE["add"].operators()
    __sub__, __rsub__, __isub__ = ELEMENTWISE["subtract"].operators()
    __mul__, __rmul__, __imul__ = ELEMENTWISE["multiply"].operators()
    __truediv__, __rtruediv__, __itruediv__ = ELEMENTWISE["divide"].operators()
    __floordiv__, __rfloordiv__, __ifloordiv__ = ELEMENTWISE["floor_divide"].operators()
    __mod__, __rmod__, __imod__ = ELEMENTWISE["remainder"].operators()
    __pow__, __rpow__, __ipow__ = ELEMENTWISE["pow"].operators()
    __and__, __rand__, __iand__ = ELEMENTWISE["bitwise_and"].operators()
    __or__, __ror__, __ior__ = ELEMENTWISE["bitwise_or"].operators()
    __xor__, __rxor__, __ixor__ = ELEMENTWISE["bitwise_xor"].operators()
    __lshift__, __rlshift__, __ilshift__ = ELEMENTWISE["bitwise_left_shift"].operators()
    __rshift__, __rrshift__, __irshift__ = ELEMENTWISE["bitwise_right_shift"].operators()
    __eq__: Any = ELEMENTWISE["equal"].operators()[0]
    __ne__: Any = ELEMENTWISE["not_equal"].operators()[0]
    __lt__, __le__ = ELEMENTWISE["less"].operators()[0], ELEMENTWISE["less_equal"].operators()[0]
    __gt__, __ge__ = ELEMENTWISE["greater"].operators()[0], ELEMENTWISE["greater_equal"].operators()[0]
    __neg__, __pos__ = FUNCTIONS["negative"], FUNCTIONS["positive"]
    __abs__, __invert__ = FUNCTIONS["abs"], FUNCTIONS["bitwise_invert"]

    def __matmul__(self, other: Any) -> Tensor:
        return matmul.matmul(self, other) if type(other) is Tensor or is_operand(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Tensor:
        return matmul.matmul(other, self) if is_operand(other) else NotImplemented

    def __imatmul__(self, other: Any) -> Tensor:
        return matmul.matmul(self, other, out=self) if is_operand(other) else NotImplemented

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("a tensor with no axes has no length and can't be iterated; use .item()")
        return self._layout.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return indexing.rows_of(self, len(self))

    def __contains__(self, value: Any) -> bool:
        return is_operand(value) and bool((self == value).any())

    __bool__, __int__, __index__ = conversions.AS_BOOL, conversions.AS_INT, conversions.AS_INDEX
    __float__, __complex__, __round__ = conversions.as_float, conversions.as_complex, conversions.rounded

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The `stridewise` module. Each version of the standard is nearly a subset of the next."""
        if api_version not in (None, *_API_VERSIONS):
            raise ValueError(f"api_version must be one of {', '.join(_API_VERSIONS)}, not {api_version!r}")
        return sys.modules["stridewise"]

    def __copy__(self) -> Tensor:
        return self.clone()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return leaves.copied(self)

    __repr__, __format__, _repr_html_ = conversions.as_text, conversions.formatted, display.tensor_html

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Each elementwise function is also a method, as set below."""


def _in_place_method(name: str) -> Any:
    into, count = ELEMENTWISE[name].quick_into, OPS[name].arity - 1

    def method(x: Tensor, /, *operands: Any) -> Tensor:
        if len(operands) != count:
            raise TypeError(
                f"{name}_: expected {'one operand' if count else 'no operand'}, not {len(operands)}"
            )
        return into.call(x, x, *operands)

    return method


for _method, _name in ({name: name for name in FUNCTIONS.keys() - {"real", "imag"}} | _SHORT_NAMES).items():
    setattr(Tensor, _method, FUNCTIONS[_name])
    setattr(Tensor, f"{_method}_", _in_place_method(_name))
Tensor.round = interop.lenient(FUNCTIONS["round"], "round")  # type: ignore[attr-defined]
Tensor.matmul = matmul.matmul  # type: ignore[attr-defined]

dispatch.install(Tensor, host.asarray, recording.recording)
interop.add_ufunc_methods(FUNCTIONS)
interop.meet_clients()
