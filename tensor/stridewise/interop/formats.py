"""The file formats, each read and written as NumPy arrays by its own library."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from stridewise.dtypes import dtype_of
from stridewise_kernels.dtypes import bfloat16

Array = np.ndarray[Any, Any]


def _write_array(file: IO[bytes], array: Array) -> None:
    # Given a real file, NumPy writes through C's buffers, and can miss a disk that fills as they are flushed.
    npy.write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)


def _write_npy(path: Path, array: Array) -> None:
    with path.open("wb") as file:
        _write_array(file, array)


def _read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        return npy.read_array(file, allow_pickle=False)


def _map_npy(path: Path) -> Array:
    return npy.open_memmap(path, mode="r")


def _write_npz(path: Path, arrays: dict[str, Array]) -> None:
    """`np.savez` takes names as keywords, so it can't store "file" or "allow_pickle"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def _read_npz(path: Path) -> dict[str, Array]:
    """`np.load` confuses the names "a" and "a.npy", and returns members that are no arrays as bytes."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                arrays[entry.filename.removesuffix(".npy")] = npy.read_array(member, allow_pickle=False)
                if member.read(1):  # the checksum is only tested at the end
                    raise ValueError(f"{entry.filename} is longer than its header says")
    return arrays


def _write_safetensors(path: Path, arrays: dict[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        # The library takes any array's memory to be in C's order.
        save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def _read_safetensors(path: Path) -> dict[str, Array]:
    """The library checks that the tensors tile the file. Its own reader panics when memory runs out."""
    from safetensors import safe_open

    dtypes = {"BOOL": np.dtype(bool), "BF16": dtype_of(bfloat16)}
    dtypes |= {
        f"{x.kind.upper()}{8 * x.itemsize}": x.newbyteorder("<") for x in map(np.dtype, "bhiqBHIQefdF")
    }
    arrays = {}
    with safe_open(path, "np") as header, path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        for name in header.offset_keys():
            entry = header.get_slice(name)
            if entry.get_dtype() not in dtypes:
                raise ValueError(f"{name} has the dtype {entry.get_dtype()}, which is not supported")
            array = arrays[name] = np.empty(entry.get_shape(), dtypes[entry.get_dtype()])
            if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise ValueError(f"{name} is cut short")
    return arrays


class Format(NamedTuple):
    """`allows_name` is None for a format that holds one array, without a name."""

    write: Callable[[Path, Any], None]
    read: Callable[[Path], Any]
    lacks: str  # the dtype that would not come back
    allows_name: Callable[[str], bool] | None = None
    map: Callable[[Path], Any] | None = None


FORMATS = {
    ".npy": Format(_write_npy, _read_npy, "bfloat16", map=_map_npy),
    ".npz": Format(_write_npz, _read_npz, "bfloat16", lambda name: zipfile.ZipInfo(name).filename == name),
    ".safetensors": Format(
        _write_safetensors, _read_safetensors, "complex128", lambda name: name != "__metadata__"
    ),
}
