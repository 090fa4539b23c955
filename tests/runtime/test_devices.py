"""Devices, as an install without the CUDA extra sees them."""

import subprocess
import sys

import numpy as np
import pytest

import stridewise as sw


def test_the_cpu_and_the_emulator_import_nothing_of_cudas():
    program = """
import sys
import stridewise as sw
for device in ("cpu", "emulator"):
    assert (sw.ones(5, device=device) + 1).sum().item() == 10
sw.synchronize()
assert not {"cupy", "numba.cuda.compiler", "cuda.core", "cuda.bindings"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:x", "CPU", 0])
def test_an_unknown_device_is_refused_with_the_known_ones(name):
    with pytest.raises(ValueError, match="'cuda:N'"):
        sw.ones(1, device=name)


def test_host_tensors_cross_by_dlpack():
    values = np.arange(6.0).reshape(2, 3)
    x = sw.from_dlpack(values).T
    assert np.shares_memory(np.from_dlpack(x), values)
    flipped = np.from_dlpack(x[::-1])
    assert min(flipped.strides) > 0 and flipped.tolist() == values.T[::-1].tolist()
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        x.to("emulator").__dlpack__()
