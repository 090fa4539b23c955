"""Users' functions compile and assemble for a GPU, which takes none."""

import math

import pytest

import stridewise as sw
from support.user_kernels import block_sums, tiled_matmul


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
def test_an_op_with_a_loop_stays_in_float32(capability):
    @sw.elementwise
    def settle(x):
        while x > 0.1:
            x = math.log1p(x * 0.5)
        return x

    (code,) = sw.lab.inspect(settle, sw.ones(4096, device="emulator"), capability=capability)
    assert f".target sm_{capability[0]}0" in code.assembly
    assert (code.vector_bits, code.spills, code.lines(r"\.f64")) == (128, 0, "")
    assert code.registers > 0


def test_a_reduction():
    codes = sw.lab.inspect(sw.reduction(math.hypot, 0), sw.ones(4096, device="emulator"))
    assert codes[0].lines("shfl")


def test_whole_kernels():
    x = sw.ones((16, 16), device="emulator")
    (sums,) = sw.lab.inspect(block_sums[1, 128], x[0, :1], x[1])
    (product,) = sw.lab.inspect(tiled_matmul[1, 256], x.clone(), x, x)
    assert sums.lines(r"shfl\.sync")
    assert product.lines(r"bar\.sync|barrier\.sync")
    assert product.lines(r"ld\.shared")
    assert "def tiled_matmul" in product.source
