"""Streams, graphs and shared memory with the real CuPy and PyTorch. These need a GPU."""

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.cuda.devices import runtime_for
from support.arrays import assert_same, small

pytestmark = [pytest.mark.gpu_only, pytest.mark.hardware]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
def test_cupy_shares_memory_both_ways(device, dtype):
    import cupy

    x = sw.asarray(small((4, 6), dtype), device=device).T[1:]
    for array in (cupy.from_dlpack(x), cupy.asarray(x)):
        assert array.data.ptr == sw.asarray(array).data_ptr() == x.data_ptr()
        assert_same(x, array.get())


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32"])
def test_pytorch_shares_memory_both_ways_and_survives_a_flip(device, dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    x = sw.asarray(small((4, 6), dtype), device=device).T
    theirs = torch.from_dlpack(x)
    assert theirs.data_ptr() == sw.from_dlpack(theirs).data_ptr() == x.data_ptr()
    assert torch.from_dlpack(x[::-1]).tolist() == x[::-1].tolist()


def test_work_is_ordered_with_cupys_on_its_current_stream(device):
    import cupy

    with cupy.cuda.Device(int(device.removeprefix("cuda:"))), cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(1 << 24, np.float32)
        x = sw.asarray(array)
        for _ in range(20):
            array.fill(1)
            x += x
        assert x.min().item() == x.max().item() == 2


def test_launches_that_repeat_are_replayed_as_a_graph(device):
    """A capture that fails gives right answers too, so only the count of runs can tell."""
    x, runs = sw.zeros(1000, device=device), []
    replay = runtime_for(device).replayer(lambda _: runs.append(x.add_(1).mul_(2)))
    for _ in range(5):
        replay([])
    assert set(x.tolist()) == {62} and len(runs) == 2
