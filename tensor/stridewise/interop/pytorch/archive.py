"""PyTorch's zip archives, whose members all lie in one folder of any name."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from stridewise.dtypes import uint8
from stridewise.interop.budget import MOST_EXPANSION, ByteBudget
from stridewise.ops import creation

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

GRAPH, OLD_GRAPH = "models/model.json", "serialized_exported_program.json"
_LANDMARKS = "data.pkl", "archive_format", GRAPH, OLD_GRAPH
_CHUNK_BYTES = 1 << 20
_ZIP_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, UnicodeError


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _ZIP_FAULTS as error:
        raise ValueError(f"the archive is cut short or damaged ({error or 'it ends early'})") from error


class Archive:
    """Reads members after checking their stated size against the budget, and tests their checksums."""

    def __init__(self, file: IO[bytes], budget: ByteBudget) -> None:
        with _as_damage():
            self._zip = zipfile.ZipFile(file)
        self.budget = budget
        names = self._zip.namelist()
        roots = [n.removesuffix(m) for n in names for m in _LANDMARKS if f"/{n}".endswith(f"/{m}")]
        if not roots:
            raise ValueError(f"this zip archive is not PyTorch's; unpack it first. It holds {names[:5]}")
        self._root = min(roots, key=len)
        self._names = {name.removeprefix(self._root) for name in names if name.startswith(self._root)}
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine; save it again on a little-endian one")

    def __contains__(self, name: str) -> bool:
        return name in self._names

    @property
    def holds_model(self) -> bool:
        return any(name in self for name in ("constants.pkl", "archive_format", OLD_GRAPH))

    def _entry(self, name: str, cost: int) -> zipfile.ZipInfo:
        if name not in self:
            raise ValueError(f"the archive is damaged: it lacks {name!r}")
        entry = self._zip.getinfo(self._root + name)
        # `zipfile` unpacks the other methods without a bound.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name!r} is damaged, or compressed in a way that PyTorch doesn't read either")
        self.budget.spend(entry.file_size * cost, repr(name))
        if getattr(entry, "CRC", None) == 0:
            del entry.CRC  # PyTorch can be told to write no checksums
        return entry

    def _fill(self, entry: zipfile.ZipInfo, buffer: memoryview) -> None:
        with _as_damage(), self._zip.open(entry) as member:
            for start in range(0, len(buffer), _CHUNK_BYTES):
                part = buffer[start : start + _CHUNK_BYTES]
                if member.readinto(part) != len(part):  # type: ignore[attr-defined]
                    raise EOFError(f"{entry.filename!r} ends early")

    def read(self, name: str, *, is_parsed: bool = True) -> bytearray:
        """Parsing makes objects many times a member's size, so that counts against the budget too."""
        entry = self._entry(name, MOST_EXPANSION if is_parsed else 1)
        self._fill(entry, memoryview(data := bytearray(entry.file_size)))
        return data

    def read_storage(self, name: str) -> Tensor:
        """A member's bytes, on the host."""
        entry = self._entry(name, 1)
        storage = creation.empty(entry.file_size, uint8)
        self._fill(entry, storage.numpy().data)
        return storage
