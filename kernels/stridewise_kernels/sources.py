"""This package's source files, which an edit or an upgrade may replace while a process runs the old ones."""

from __future__ import annotations

import os
from contextlib import suppress


def _survey() -> dict[str, tuple[int, int]]:
    found = {}
    for folder, subfolders, names in os.walk(os.path.dirname(__file__)):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            with suppress(FileNotFoundError):  # such as an editor's lock, which links to nowhere
                status = os.stat(path)
                found[path] = status.st_mtime_ns, status.st_size
    return found


_AT_IMPORT = _survey()


def paths() -> list[str]:
    return sorted(_survey())


def are_as_imported() -> bool:
    return _survey() == _AT_IMPORT
