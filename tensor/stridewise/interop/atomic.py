"""Replacing a file all at once, or not at all."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which becomes `path` if the block ends well. Links and permissions are kept."""
    target = Path(os.path.realpath(path))
    mode = None
    if target.exists():
        # A rename would get past both of these.
        if not target.is_file():
            raise OSError(errno.EINVAL, "it is not a regular file")
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is write-protected")
        mode = stat.S_IMODE(target.stat().st_mode)
    draft = target.with_name(f".stridewise-{os.urandom(8).hex()}.tmp")
    draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
    try:
        if mode is None:  # what the umask allows; a writer may put a private file in the draft's place
            mode = stat.S_IMODE(draft.stat().st_mode)
        yield draft
        _flush(draft)
        with suppress(PermissionError):  # some file systems have no modes
            draft.chmod(mode)
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # nor can all flush a folder
        _flush(target.parent)
