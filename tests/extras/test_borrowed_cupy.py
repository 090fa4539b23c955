"""The ops that CuPy serves, on imaginary GPUs. CuPy's own kernels can't run there, so NumPy fills in."""

import inspect
from functools import partial
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise.linalg import batches
from stridewise.ops import borrowed, fourier
from support.arrays import assert_same, small

cupy = pytest.importorskip("cupy")
pytest.importorskip("numba_cuda")

from support import fake_cupy  # noqa: E402


@pytest.mark.parametrize("requires_grad", [False, True])
def test_cupy_gets_the_tensors_memory_on_its_device_and_keeps_its_result_there(monkeypatch, requires_grad):
    import cupyx

    values, seen = small((3, 3)), []
    with fake_cupy.installed():
        x, answer = (sw.asarray(array, device="cuda:1") for array in (values, -values))

        def inv(array):
            seen.append(
                (array.data.ptr, array.strides, cupy.cuda.runtime.getDevice(), cupyx.geterr()["linalg"])
            )
            return cupy.from_dlpack(answer)

        monkeypatch.setattr(cupy.linalg, "inv", inv)
        monkeypatch.setattr(cupy, "asarray", lambda array, dtype, order: array)
        result = sw.linalg.inv(x.requires_grad_(requires_grad).T)
        assert seen == [(x.data_ptr(), (4, 12), 1, "raise")]
        assert (result.device, result.data_ptr()) == ("cuda:1", answer.data_ptr())
        assert result.requires_grad == requires_grad
        assert_same(result.detach(), -values)


def test_every_call_fits_cupys_signatures(monkeypatch):
    called = set()

    def checked(name, *arguments, **keywords):
        inspect.signature(attrgetter(name)(cupy)).bind(*arguments, **keywords)
        called.add(name)
        return attrgetter(name)(np)(*arguments, **keywords)

    def standing_in(module, prefix=""):
        return SimpleNamespace(**{name: partial(checked, prefix + name) for name in dir(module)})

    library, arrays = standing_in(cupy), borrowed._arrays
    library.linalg, library.fft = standing_in(cupy.linalg, "linalg."), standing_in(cupy.fft, "fft.")
    monkeypatch.setattr(borrowed, "_arrays", lambda work, _, operands: arrays(work, library, operands))
    monkeypatch.setattr(borrowed.Work, "on_host", None)
    for cpu_kernels in (fourier, batches):
        monkeypatch.setattr(cpu_kernels, "kernel_plan", lambda *_: None)
    dispatch.forget_plans()
    x = sw.eye(2)
    linalg = ["cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "qr", "slogdet", "svd"]
    names = [f"linalg.{name}" for name in linalg]
    names += [f"fft.{name}" for name in sw.fft.__all__ if not name.endswith(("freq", "shift"))]
    for name in [*names, "argsort", "unique_all", "linalg.svdvals", "linalg.pinv"]:
        attrgetter(name)(sw)(x)
    sw.sort(x, descending=True), sw.searchsorted(x[1], x), sw.isin(sw.eye(20), x), sw.linalg.solve(x, x)
    x.argpartition(1)
    dispatch.forget_plans()
    assert called >= {*names, "sort", "argsort", "searchsorted", "isin", "unique", "linalg.solve"}


def test_cupy_running_out_of_memory_gives_our_error(monkeypatch):
    def inv(array):
        raise cupy.cuda.memory.OutOfMemoryError(1 << 30, 0)

    monkeypatch.setattr(cupy.linalg, "inv", inv)
    with fake_cupy.installed(), pytest.raises(MemoryError, match=r"cuda:0 is out of memory.*\.cpu\(\)"):
        sw.linalg.inv(sw.empty((3, 3), device="cuda"))
