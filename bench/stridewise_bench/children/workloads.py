"""The child of a memory measurement: `python -m ... LIBRARY WORKLOAD SIZE` prints its figures as JSON."""

import importlib
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CHURN = "churn"
WORKLOADS: dict[str, Callable[[Any, Any], Any]] = {
    "elementwise chain": lambda xp, a: a / (1 + xp.exp(-a)) * a + a,
    "standardise columns": lambda xp, a: (a - a.mean(axis=0)) / a.std(axis=0),
    "a + a.T": lambda xp, a: a + a.T,
    "matmul": lambda xp, a: a.T @ a[:, : a.shape[1] // 4],
    "boolean mask": lambda xp, a: a[a > 0.5],
    "growing outputs": lambda xp, a: [(a[: a.shape[0] * part // 16] * 2.0).max() for part in range(1, 17)],
}
_REHEARSAL_SIDE = 1024
_CHECKPOINTS = 10
_OPS_PER_STEP = 4


def resident_bytes(field: str) -> int:
    """Linux's VmRSS (now) or VmHWM (peak). Other systems report only the peak."""
    status = Path("/proc/self/status")
    if status.exists():
        for line in status.read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024
    import resource  # Windows has none.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _matrix(xp: Any, side: int) -> Any:
    return xp.asarray(np.random.default_rng(0).random((side, side), np.float32))


def _peak(xp: Any, workload: str, side: int) -> dict[str, Any]:
    # The rehearsal loads the compiler, the kernels and the threads, which cost the same at any size.
    WORKLOADS[workload](xp, _matrix(xp, min(side, _REHEARSAL_SIDE)))
    if xp is not np:
        xp.memory.release()
    baseline = resident_bytes("VmRSS")
    a = _matrix(xp, side)
    for _ in range(2):
        WORKLOADS[workload](xp, a)
    return {"baseline": baseline, "peak": resident_bytes("VmHWM")}


def _churn(xp: Any, ops: int) -> dict[str, Any]:
    rng = random.Random(0)
    a = _matrix(xp, _REHEARSAL_SIDE)
    steps = max(ops // (_CHECKPOINTS * _OPS_PER_STEP), 1)
    resident = []
    for checkpoint in range(1, _CHECKPOINTS + 1):
        for step in range(steps):
            # Mostly small, for speed, and now and then large enough to come from the buffer pool.
            largest = _REHEARSAL_SIDE if step % 100 == 0 else 200
            block = a[: rng.randint(1, largest), : rng.randint(1, largest)]
            ((block + block) * 0.5).sum(axis=step % 2)
        resident.append((checkpoint * steps * _OPS_PER_STEP, resident_bytes("VmRSS")))
    return {"resident": resident}


def main(library: str, workload: str, size: str) -> None:
    xp: Any = importlib.import_module(library)
    figures = _churn(xp, int(size)) if workload == CHURN else _peak(xp, workload, int(size))
    if xp is not np:
        stats = xp.memory.stats()
        figures.update(pooled=stats.pooled_bytes, pool_limit=stats.pool_limit_bytes)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
