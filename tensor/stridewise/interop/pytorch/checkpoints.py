"""What `torch.save` writes: a zip archive, or before PyTorch 1.6 a row of pickles and then the storages."""

from __future__ import annotations

import io
import mmap
import struct
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from stridewise.device import Device
from stridewise.dtypes import uint8
from stridewise.interop.budget import ByteBudget
from stridewise.interop.pytorch.allowed import Fetch, TensorUnpickler
from stridewise.interop.pytorch.archive import Archive
from stridewise.ops import creation

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

SUFFIXES = ".pth", ".pt", ".bin", ".ckpt"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def fetcher(archive: Archive, folder: str, device: Device) -> Fetch:
    def fetch(key: str, nbytes: int) -> Tensor:
        storage = archive.read_storage(f"{folder}/{key}")
        if storage.size < nbytes:
            raise ValueError(f"storage {key!r} is cut short: it has {storage.size} of its {nbytes} bytes")
        return storage.to(device)

    return fetch


def from_archive(archive: Archive, device: Device) -> Any:
    unpickler = TensorUnpickler(fetcher(archive, "data", device), archive.budget)
    return unpickler.load(io.BytesIO(archive.read("data.pkl")))


def from_legacy(file: IO[bytes], budget: ByteBudget, device: Device) -> Any:
    """The storages come after the pickle that gives their sizes, so it is read once before and once after."""
    storages: dict[str, Tensor] = {}
    unclaimed = file.seek(0, io.SEEK_END)

    def reserve(key: str, nbytes: int) -> Tensor:
        nonlocal unclaimed
        if (unclaimed := unclaimed - nbytes) < 0:
            raise ValueError("it is cut short or damaged: its storages would be larger than the file")
        return storages.setdefault(key, creation.empty(nbytes, uint8))

    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        unpickler = TensorUnpickler(reserve, budget)
        if not isinstance(magic := unpickler.load(data), int) or magic != _LEGACY_MAGIC:
            raise ValueError("it is a pickle, but not one that torch.save wrote")
        for _ in ("version", "machine"):
            unpickler.load(data)
        start = data.tell()
        unpickler.load(data)
        keys = unpickler.load(data)
        if not (
            type(keys) is list and all(type(key) is str for key in keys) and sorted(keys) == sorted(storages)
        ):
            raise ValueError("it is damaged: its list of storages doesn't match its tensors")
        file.seek(data.tell())
        for key in keys:
            _fill(storages[key], file)
        data.seek(start)
        return TensorUnpickler(lambda key, _: storages[key].to(device), budget).load(data)


def _fill(storage: Tensor, file: IO[bytes]) -> None:
    """Its bytes follow the count of its elements."""
    header = file.read(8)
    if len(header) < 8 or file.readinto(storage.numpy().data) < storage.size:  # type: ignore[attr-defined]
        raise ValueError("it is cut short, in its storages")
    if storage.size not in [struct.unpack("<Q", header)[0] * size for size in (1, 2, 4, 8, 16)]:
        raise ValueError("it is damaged: a storage's length is not what its tensors say")


def read_checkpoint(path: Path, device: Device) -> Any:
    budget = ByteBudget(path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(32)
        if head.startswith(b"\x80"):
            return from_legacy(file, budget, device)
        if head.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
        if not head.startswith(b"PK"):
            raise ValueError("it is not a file that torch.save wrote" if head else "it is empty")
        archive = Archive(file, budget)
        if archive.holds_model:
            raise ValueError("it is an exported model, not a checkpoint; read it with sw.load_model()")
        return from_archive(archive, device)
