"""Sharing memory with other libraries, by DLPack and by the CUDA array interface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.device import CPU, resolve
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.dtypes import element_of
from stridewise.layout import Layout, strided
from stridewise.memory import ReadOnlyStorage, Storage
from stridewise.ops import mapping, transfers
from stridewise_kernels.cuda.devices import EMULATOR, runtime_for

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_MANAGED = 1, 2, 13


def is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def _adopt_rule(parameters: tuple[Layout, bool], _: type) -> Plan:
    layout, storage = parameters[0], ReadOnlyStorage if parameters[1] else Storage
    return Plan(layout, lambda: Bound(lambda view: runners.assemble(layout, storage(view), view.data.ptr)))


share = Primitive("asarray", _adopt_rule)


def from_gpu_array(array: Any) -> Tensor:
    resolve("cuda")  # says what is missing, if anything is
    from stridewise_kernels.cuda import driver

    view = driver.adopt(array)
    element = element_of(view.dtype, "asarray")
    if any(number % element.size for number in (view.data.ptr, *view.strides)):
        raise ValueError(
            f"asarray: a GPU can't read {element} that is not aligned to its size; pass a .copy()"
        )
    is_read_only = not hasattr(array, "__dlpack__") and array.__cuda_array_interface__["data"][1]
    layout = strided(tuple(view.shape), tuple(view.strides), element, resolve(f"cuda:{view.device.id}"))
    return share((layout, bool(is_read_only)), view)


def _is_read_only(x: Tensor) -> bool:
    return x._layout.overlaps_itself or not x._storage.is_writeable


@dataclass(frozen=True, slots=True)
class Flags:
    """The part of `ndarray.flags` that clients read. Dask copies a small slice that doesn't own its data."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, name.lower()))


def flags_of(x: Tensor) -> Flags:
    layout = x._layout
    turned = strided(layout.shape[::-1], layout.strides[::-1], layout.element, layout.device)
    return Flags(layout.is_contiguous, turned.is_contiguous, x._base is None, not _is_read_only(x))


def size_in_memory(x: Tensor) -> int:
    """For `sys.getsizeof`, which Dask spills by. Elements that share memory count once."""
    low, high = x._layout.extent
    return object.__sizeof__(x) + min(x._layout.nbytes, high - low)


def _interface_rule(_: None, x: Layout) -> Plan:
    device: Any = runtime_for(x.device)
    fixed = {
        "version": 3,
        "shape": x.shape,
        "typestr": x.dtype.str,
        "strides": None if x.is_contiguous else x.strides,
    }

    def run(tensor: Tensor) -> dict[str, Any]:
        data = tensor._address if x.size else 0, _is_read_only(tensor)
        return {**fixed, "data": data, "stream": device.stream_for_exchange()}

    return Plan(None, lambda: Bound(run))


def _capsule_rule(terms: tuple[Any, Any], x: Layout) -> Plan:
    device: Any = runtime_for(x.device)

    def run(tensor: Tensor) -> Any:
        described = tensor._storage, tensor._address, x.extent[1], x.shape, x.strides, x.dtype
        return device.to_dlpack(*described, stream=terms[0], max_version=terms[1])

    return Plan(None, lambda: Bound(run))


_interface, _capsule = Primitive("export", _interface_rule), Primitive("export", _capsule_rule)


def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    if x._layout.device in (CPU, EMULATOR):
        raise AttributeError(
            f"a tensor on {x._layout.device} has no CUDA array interface; call .cuda() first"
        )
    interface: dict[str, Any] = _interface.unary(None, x)
    return interface


def dlpack_device(x: Tensor) -> tuple[int, int]:
    device = x._layout.device
    if device == EMULATOR:
        raise BufferError("no other library can read the emulator's memory; call .cpu() first")
    return (_DLPACK_CPU, 0) if device == CPU else (_DLPACK_CUDA, int(device.removeprefix("cuda:")))


def to_dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. It holds a copy if the consumer asks for one, or could not safely take the memory."""
    is_moved = dl_device is not None and tuple(dl_device) != dlpack_device(x)
    if is_moved and tuple(dl_device) != (_DLPACK_CPU, 0):
        raise BufferError(
            f"can't export a tensor on {x._layout.device} to DLPack's device {dl_device}; use .to()"
        )
    is_on_host = dlpack_device(x)[0] == _DLPACK_CPU
    if is_on_host and stream is not None:
        raise ValueError(f"__dlpack__: the CPU has no streams, so stream must be None, not {stream!r}")
    # PyTorch aborts on a negative stride. Old capsules and CuPy's can't say that memory is read-only.
    has_flags = is_on_host and max_version is not None and max_version[0] >= 1
    is_unsafe = min(x._layout.strides, default=0) < 0 or (_is_read_only(x) and not has_flags)
    # PyTorch ignores that flag, and a write to a read-only mapping would end the process.
    if copy is None and not x._storage.is_writeable:
        copy = True
    if copy is False and (is_moved or is_unsafe):
        raise BufferError(
            "copy=False, but a flipped, read-only or moved tensor can only be exported as a copy"
        )
    if is_moved:
        x = transfers.moved(x, CPU)
    elif copy or is_unsafe:
        x = mapping.copy.unary((None, False), x)
    if is_on_host or is_moved:
        from stridewise.ops import capsules

        return capsules.from_array(x.numpy(), max_version, bool(copy or is_unsafe or is_moved))
    return _capsule.unary((stream, max_version and tuple(max_version)), x)
