"""Object code on disk. An entry that is missing, cut short, altered or someone else's is a miss."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from stridewise_kernels import sources

MOST_BYTES = 128 << 20
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("STRIDEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("stridewise", appauthor=False)


@cache
def _toolchain_digest() -> str:
    """Covers all that shapes the code of any kernel: our sources, Python, Numba and LLVM."""
    import llvmlite

    digest = hashlib.sha256(f"{sys.version} {sys.platform} {llvmlite.__version__}".encode())
    numba = find_spec("numba")  # found, not imported: a warm process never loads it
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("Stridewise needs numba: pip install numba")
    for path in (Path(numba.origin).with_name("_version.py"), *map(Path, sources.paths())):
        digest.update(path.read_bytes())
    if not sources.are_as_imported():  # then the entries for these files don't fit the code that is running
        digest.update(os.urandom(16))
    return digest.hexdigest()


@cache
def _module_digest(module: str) -> str:
    return module + hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes()).hexdigest()


def key_for(module: str, description: str) -> str:
    """`module` builds the kernel, and may lie outside this package."""
    described = _toolchain_digest() + _module_digest(module) + description
    return hashlib.sha256(described.encode()).hexdigest()[:40]


def _checksum(key: str, code: bytes) -> bytes:
    """Includes the key, so that a file under another entry's name does not pass."""
    return hashlib.sha256(key.encode() + code).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """In a shared folder, code that another user could have written is not ours to run."""
    return not hasattr(os, "geteuid") or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    try:
        with open(directory() / f"{key}.kernel", "rb") as file:
            entry = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Atomic, so processes may race. Where nothing can be written, kernels last as long as the process."""
    if not sources.are_as_imported():
        return
    folder = directory()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _prune(folder)
        descriptor, partial = tempfile.mkstemp(dir=folder, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.chmod(partial, 0o644)
            os.replace(partial, folder / f"{key}.kernel")
        finally:
            Path(partial).unlink(missing_ok=True)


def is_writeable() -> bool:
    try:
        directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory()).close()
    except OSError:
        return False
    return True


def entries() -> dict[Path, int]:
    """The size in bytes of each entry, oldest first."""
    found = []
    for path in directory().glob("*.kernel"):
        with suppress(OSError):  # another process may be pruning
            status = path.stat()
            found.append((status.st_mtime, path, status.st_size))
    return {path: size for _, path, size in sorted(found)}


@cache
def _prune(folder: Path) -> None:
    """Once a process. Each new version of the sources leaves the old one's entries behind."""
    sizes = entries()
    excess = sum(sizes.values()) - MOST_BYTES
    for path, size in sizes.items():
        if excess > 0 and re.fullmatch(r"[0-9a-f]{40}", path.stem):
            path.unlink(missing_ok=True)
            excess -= size
