"""`sw.save` and `sw.load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stridewise.device import CPU, Device, resolve
from stridewise.interop.atomic import replacing
from stridewise.interop.formats import FORMATS, Array, Format
from stridewise.interop.pytorch import checkpoints
from stridewise.ops import host, transfers

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _locate(path: Any, op: str, suffixes: Collection[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{op}: the first argument is the file's path, not a {type(path).__name__}")
    file = Path(path)
    if file.suffix.lower() not in suffixes:
        raise ValueError(f"{op}: can't tell the format of {file}; its name must end in {', '.join(suffixes)}")
    return file


def _storable(value: Any, form: Format, where: str) -> Array:
    try:
        tensor = host.asarray(value)
    except TypeError as error:
        raise TypeError(f"save: can't store {where}: {error}") from error
    if tensor.dtype.name == form.lacks:
        others = " or ".join(suffix for suffix, other in FORMATS.items() if other.lacks != form.lacks)
        raise TypeError(
            f"save: can't store {where}: the format has no {form.lacks}; use {others}, or cast with .astype()"
        )
    return transfers.mirrored(tensor.detach(), CPU).numpy()


def _contents(data: Any, file: Path, form: Format) -> Array | dict[str, Array]:
    if form.allows_name is None:
        if isinstance(data, Mapping):
            raise TypeError(f"save: {file} holds one tensor; use .npz or .safetensors for a dict")
        return _storable(data, form, str(file))
    if not isinstance(data, Mapping):
        raise TypeError(f"save: {file} holds named tensors; pass a dict such as {{'x': x}}, or use .npy")
    for name in data:
        if not isinstance(name, str):
            raise TypeError(f"save: the names in {file} must be strings, not {name!r}")
        if not form.allows_name(name):
            raise ValueError(f"save: {file} can't hold the name {name!r}; choose another")
    return {name: _storable(value, form, f"{name!r} in {file}") for name, value in data.items()}


def save(path: str | os.PathLike[str], data: Any, /) -> None:
    """Write a tensor to `.npy`, or a dict of tensors to `.npz` or `.safetensors`.

    The file is replaced all at once: after any failure the old one is still whole.
    """
    file = _locate(path, "save", FORMATS)
    form = FORMATS[file.suffix.lower()]
    contents = _contents(data, file, form)
    try:
        with replacing(file) as draft:
            form.write(draft, contents)
    except OSError as error:
        if error.errno is None:
            raise OSError(f"save: can't write {file}: {error}") from error
        raise OSError(error.errno, f"save: {error.strerror}", str(file)) from error


def _as_tensor(array: Array, is_mapped: bool) -> Tensor:
    if array.dtype.str == "|V2":
        raise ValueError("it holds raw 2-byte items, as NumPy writes bfloat16; use .safetensors for those")
    if not is_mapped:
        return host.take_over(array)
    if not (array.dtype.isnative and array.flags.aligned):
        raise ValueError("its byte order or alignment needs a copy; load it without mmap")
    return host.asarray(array)


def _read_tensors(read: Callable[[Path], Any], file: Path, is_mapped: bool, device: Device) -> Any:
    found = read(file)
    if isinstance(found, dict):
        return {name: _as_tensor(array, is_mapped).to(device) for name, array in found.items()}
    return _as_tensor(found, is_mapped).to(device)


def load(path: str | os.PathLike[str], /, *, mmap: bool = False, device: Device | None = None) -> Any:
    """The tensor in a `.npy` file, the dict of tensors in a `.npz` or `.safetensors` file, or the state dict
    or checkpoint in PyTorch's `.pth`, `.pt`, `.bin` or `.ckpt`.

    With `mmap`, a `.npy` file gives a read-only tensor whose pages are read as they are used.
    """
    file, device = _locate(path, "load", (*FORMATS, *checkpoints.SUFFIXES)), resolve(device)
    form = FORMATS.get(file.suffix.lower())
    read = form and (form.map if mmap else form.read)
    if mmap and (read is None or device != CPU):
        raise ValueError(f"load: can't map {file}; mmap is for .npy files on the CPU")
    file.open("rb").close()  # a missing or forbidden file gets the system's own error
    try:
        return _read_tensors(read, file, mmap, device) if read else checkpoints.read_checkpoint(file, device)
    except MemoryError as error:
        raise MemoryError(f"load: {file} is too large for memory, or is damaged: {error}") from error
    except Exception as error:  # the parsers raise a dozen kinds between them
        raise ValueError(f"load: can't read {file} as {file.suffix}: {error}") from error
