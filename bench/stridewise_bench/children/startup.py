"""What a new process waits for: the import, and kernels from an empty and from a filled cache."""

import statistics
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from stridewise_bench.children.launch import run_python
from stridewise_bench.machine import describe_machine
from stridewise_bench.report.table import Cell, Report, Table, duration, machine_note
from stridewise_bench.report.terminal import with_progress

_WARM_RUNS = 3

_IMPORT = """
import time
start = time.perf_counter()
import stridewise
print(time.perf_counter() - start)
"""

_SIX_OPS = """
import numpy as np
import stridewise as sw
x = sw.asarray(np.random.default_rng(0).random((256, 256), np.float32))
y = sw.exp((x @ x.T) * 0.01) + x
print(y.sum(axis=0).max().item())
"""

_NEW_KERNELS = """
import time
import numpy as np
import stridewise as sw
x = sw.asarray(np.linspace(0.5, 1.5, 1000, dtype=np.float32))
for source in ("x + x", "x * x", "x - x", "x / x", "x < x", "sw.maximum(x, x)", "sw.sqrt(x)",
               "sw.exp(x)", "sw.log(x)", "sw.tanh(x)", "sw.sin(x)", "x ** x"):
    start = time.perf_counter()
    eval(source)
    print(time.perf_counter() - start, source)
"""

Times = list[tuple[str, float]]


def measure_startup() -> Report:
    steps: dict[str, Callable[[str], Times]] = {
        "import": _import,
        "six-op script": partial(_cold_and_warm, "six-op script with matmul", ["-c", _SIX_OPS]),
        "demo": partial(_cold_and_warm, "stridewise demo", ["-m", "stridewise", "demo"]),
        "new kernels": _new_kernels,
    }
    rows: list[list[str | Cell]] = []
    for name in with_progress(list(steps), str):
        with TemporaryDirectory(prefix="stridewise-bench-") as cache_dir:
            rows += [[label, duration(seconds)] for label, seconds in steps[name](cache_dir)]
    return Report([Table("Start-up", ["step", "time"], rows)], [machine_note(describe_machine([]))])


def _import(cache_dir: str) -> Times:
    times = [float(run_python(["-c", _IMPORT], cache_dir)[0]) for _ in range(_WARM_RUNS)]
    return [("import stridewise", statistics.median(times))]


def _cold_and_warm(label: str, arguments: list[str], cache_dir: str) -> Times:
    cold, *warm = (run_python(arguments, cache_dir)[1] for _ in range(1 + _WARM_RUNS))
    return [(f"{label}, cold", cold), (f"{label}, warm", statistics.median(warm))]


def _new_kernels(cache_dir: str) -> Times:
    lines = (line.split(maxsplit=1) for line in run_python(["-c", _NEW_KERNELS], cache_dir)[0].splitlines())
    (first, _), *later = ((float(seconds), source) for seconds, source in lines)
    slowest, source = max(later)
    return [
        ("first kernel, loading the compiler", first),
        (f"new elementwise kernel, median of {len(later)}", statistics.median(time for time, _ in later)),
        (f"new elementwise kernel, slowest: {source}", slowest),
    ]
