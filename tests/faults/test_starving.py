"""Running out of memory while LLVM, Numba or OpenMP is at work, each of which would end the process."""

import sys

import pytest

from support.processes import on_layer, run


def work_under_a_rising_cap():
    import resource

    import numpy as np

    import stridewise as sw
    from stridewise_bench.children.workloads import resident_bytes
    from stridewise_kernels.cpu import variants  # noqa: F401 (Python's own importer fails in many ways)

    small, large = sw.asarray(np.ones(3)), sw.asarray(np.ones(4_000_000))
    for work in (lambda: (small + small).tolist(), lambda: (small * 3).tolist(), lambda: large.sum().item()):
        refusals = 0
        for megabytes in (2, 4, 8, *range(16, 1000, 16)):
            cap = resident_bytes("VmSize") + (megabytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
            try:
                print(work(), refusals > 0)
                break
            except MemoryError:
                refusals += 1
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_compiling_loading_and_starting_threads_raise_memory_errors_and_then_work(tmp_path):
    for _ in ("cold", "warm"):
        output = run(work_under_a_rising_cap, STRIDEWISE_CACHE_DIR=tmp_path, **on_layer("omp"))
        assert output.splitlines() == ["[2.0, 2.0, 2.0] True", "[3.0, 3.0, 3.0] True", "4000000.0 True"]
