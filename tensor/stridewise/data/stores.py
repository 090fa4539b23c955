"""Where a cache keeps its records, within a number of bytes.

A full store takes no more of what this run uses. An epoch visits every sample once, so dropping the least
recently used would drop each just before its next turn.
"""

from __future__ import annotations

import hashlib
import os
import re
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

_ENTRY_OVERHEAD = 200  # of a dict entry, its key and a bytes object
_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?\.sample")
_DIGEST_BYTES = 32
_SURVEYS_WHILE_FILLING = 16


class MemoryStore:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.nbytes, self._lock = max_bytes, 0, threading.Lock()
        self._records: dict[Hashable, bytes] = {}

    def get(self, key: Hashable) -> bytes | None:
        return self._records.get(key)

    def put(self, key: Hashable, record: bytes) -> None:
        size = len(record) + _ENTRY_OVERHEAD
        with self._lock:
            if key not in self._records and self.nbytes + size <= self.max_bytes:
                self._records[key] = record
                self.nbytes += size


def _digest(key: str, record: bytes | memoryview) -> bytes:
    """It covers the key too, so a file that was copied or renamed is a miss."""
    digest = hashlib.sha256(key.encode())
    digest.update(record)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


class DiskStore:
    """A file for each key of 64 hex digits. Files that this run has not used make room, oldest first."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes, self._lock = folder, max_bytes, threading.Lock()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._used: set[str] = set()
        self._started = time.time()
        self._survey()
        self._make_room(0)

    def _survey(self) -> None:
        """Other processes may be filling the folder too."""
        found = []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if _NAME.fullmatch(entry.name):
                        found.append((entry.stat().st_mtime, entry.name, entry.stat().st_size))
        self.nbytes, self._unsurveyed = sum(size for _, _, size in found), 0
        self._old = sorted((entry for entry in found if entry[0] < self._started), reverse=True)

    def _make_room(self, size: int) -> bool:
        while self.nbytes + size > self.max_bytes >= size and self._old:
            _, name, freed = self._old.pop()
            with suppress(OSError):
                if name not in self._used:
                    (self.folder / name).unlink()
                    self.nbytes -= freed
        return self.nbytes + size <= self.max_bytes

    def get(self, key: str) -> memoryview | None:
        try:
            with open(self.folder / f"{key}.sample", "rb") as file:
                status = os.fstat(file.fileno())
                content = memoryview(
                    file.read() if _is_private(status) and status.st_size <= self.max_bytes else b""
                )
        except OSError:
            return None
        if content[:_DIGEST_BYTES] != _digest(key, content[_DIGEST_BYTES:]):
            return None
        self._used.add(f"{key}.sample")
        return content[_DIGEST_BYTES:]

    def put(self, key: str, record: bytes) -> None:
        """A folder that is full or can't be written costs speed, and no sample."""
        path, size = self.folder / f"{key}.sample", _DIGEST_BYTES + len(record)
        draft = self.folder / f"{key}.{os.urandom(8).hex()}.sample"
        # One at a time, or a survey would miss the files that are on their way.
        with self._lock, suppress(OSError):
            if self._unsurveyed > self.max_bytes // _SURVEYS_WHILE_FILLING:
                self._survey()
            with suppress(FileNotFoundError):  # a damaged one
                freed = path.stat().st_size
                path.unlink()
                self.nbytes -= freed
            if not self._make_room(size):
                return
            try:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.writelines([_digest(key, record), record])
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            self._used.add(path.name)
            self.nbytes, self._unsurveyed = self.nbytes + size, self._unsurveyed + size
