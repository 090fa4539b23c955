"""`gpu.kernel`, on the emulator or the GPU that the tests are given."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.lab import gpu
from stridewise_kernels.cuda.emulator.scheduler import KernelFault
from support.user_kernels import block_sums, tiled_matmul


@pytest.fixture
def place(device):
    return "emulator" if device == "cpu" else device


@pytest.mark.parametrize("dtype", ["float16", "int8", "complex128"])
def test_shared_memory_shuffles_and_strides(dtype, place):
    data = np.random.default_rng(0).integers(0, 2, 2001).astype(dtype)
    out = sw.zeros(10, "complex64", device=place)
    block_sums[10, 128](out, sw.asarray(data, device=place)[::-2])
    assert out.sum().item() == data[::-2].sum(dtype="complex64")


def test_a_tiled_matmul_as_a_variant(place):
    @sw.lab.variant("matmul", device=place)
    def mine(out, a, b):
        tiled_matmul[-(-out.shape[0] // 8) * -(-out.shape[1] // 8), 64](out, a, b, tile=8)

    a, b = (np.random.default_rng(0).standard_normal(shape) for shape in ((19, 21), (10, 21)))
    report = sw.explain(sw.matmul, sw.asarray(a, device=place), sw.asarray(b, device=place).T)
    assert [launch.kernel for launch in report.launches[-2:]] == ["gpu.tiled_matmul", "matmul.mine"]
    np.testing.assert_allclose(report.result.cpu().numpy(), a @ b.T)


def test_constants_and_closures_take_effect(place):
    shift = 1

    @gpu.kernel
    def fill(out, value, *, scale):
        if gpu.thread_index() == 0:
            out[-1] = value * scale + shift

    out = sw.zeros(2, device=place)
    for shift, scale, expected in ((1, 2, 7), (2, 2, 8), (2, 3, 11)):  # noqa: B007
        fill[1, 32](out, 3, scale=scale)
        assert out.tolist() == [0, expected]


def test_the_emulator_reports_a_missing_barrier_and_an_overrun():
    @gpu.kernel
    def reverse(x):
        i, tile = gpu.thread_index(), gpu.shared(64, sw.float32)
        tile[i] = x[i]
        x[i] = tile[63 - i]

    with pytest.raises(KernelFault, match=r"reverse: thread .* races with another"):
        reverse[1, 64](sw.ones(64, device="emulator"))
    with pytest.raises(KernelFault, match=r"thread 5 .* out of the bounds"):
        reverse[1, 64](sw.ones(5, device="emulator"))


def test_bad_launches_are_explained():
    x = sw.ones(32, device="emulator")
    with pytest.raises(ValueError, match="move them"):
        block_sums[1, 128](x.cpu(), x.cpu())
    with pytest.raises(ValueError, match="a block has 32"):
        block_sums[1, 100]
    with pytest.raises(TypeError, match="blocks, threads"):
        block_sums(x, x)
    with pytest.raises(ValueError, match="read-only"):
        block_sums[1, 128](x[:1].expand(4), x)
    with pytest.raises(sw.CompileError, match="takes 2 integer indices"):
        block_sums[1, 128](x, x.reshape(4, 8))
    with pytest.raises(sw.CompileError, match="belongs in a"):
        sw.elementwise(lambda x: gpu.thread_index())(x)
