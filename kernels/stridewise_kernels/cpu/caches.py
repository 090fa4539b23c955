"""The size of this CPU's shared cache, which steers speed but never a result."""

from __future__ import annotations

from functools import cache
from pathlib import Path

# A server's whole last level is rarely one process's to use, least of all in a virtual machine.
_MOST_SHARED_BYTES = 32 << 20
_ASSUMED_SHARED_BYTES = 16 << 20
CROWDED_STRIDE = 4096  # lines that lie a multiple of this apart share one set of L1


@cache
def shared_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text()
        return min(int(size.strip().removesuffix("K")) << 10 or _ASSUMED_SHARED_BYTES, _MOST_SHARED_BYTES)
    except (OSError, ValueError):
        return _ASSUMED_SHARED_BYTES
