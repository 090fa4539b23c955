"""Running a fresh Python process."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence

from stridewise_bench.errors import BenchError


def run_python(arguments: Sequence[str], cache_dir: str | None = None) -> tuple[str, float]:
    """The child's output and its wall time in seconds."""
    environment = {**os.environ, "STRIDEWISE_CACHE_DIR": cache_dir} if cache_dir else None
    start = time.perf_counter()
    child = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, errors="replace"
    )
    seconds = time.perf_counter() - start
    if child.returncode:
        raise BenchError(f"a child process exited with status {child.returncode}:\n{child.stderr.strip()}")
    return child.stdout, seconds
