"""The sizes of this CPU's caches, which steer speed but never a result."""

from __future__ import annotations

from functools import cache
from pathlib import Path

# A server's whole last level is rarely one process's to use, least of all in a virtual machine.
_MOST_SHARED_BYTES = 32 << 20


def _level_bytes(level: int) -> int | None:
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return None


@cache
def private_bytes() -> int:
    """One core's L2."""
    return _level_bytes(2) or 512 << 10


@cache
def shared_bytes() -> int:
    return min(_level_bytes(3) or 16 << 20, _MOST_SHARED_BYTES)
