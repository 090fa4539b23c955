"""The signs of half types are read and written on the stored bits."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import read


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("repeats", [1, 601])
def test_a_nan_keeps_its_sign_and_payload(device, dtype, repeats):
    bits = np.tile(np.array([0xFE00, 0x7E00, 0xFD01, 0xFFC0, 0x7F81, 0x8000, 0, 0x3C00], "uint16"), repeats)
    signs = np.roll(bits, 1)
    x, y = (sw.asarray(each.view(dtype), device=device) for each in (bits, signs))
    assert np.array_equal(read(sw.signbit(x)), bits >= 0x8000)
    assert np.array_equal(read(sw.copysign(x, y)).view("uint16"), bits & 0x7FFF | signs & 0x8000)
    assert np.array_equal(read(sw.copysign(x, -1.0)).view("uint16"), bits | 0x8000)
