"""Seeded random programs give the same bits compiled as eagerly, in results and in what they write."""

import pytest

from stridewise.compiler.passes import pieces
from support.programs import Program


@pytest.fixture(autouse=True)
def small_buffers_are_cut_too(monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_ELEMENTS", 0)


@pytest.mark.parametrize("seed", range(16))
def test_integer_programs(device, seed):
    Program(seed, device, ["int64"], 6 + seed).check()


@pytest.mark.parametrize("seed", range(100, 108))
def test_programs_that_round_after_each_op(device, seed):
    Program(seed, device, ["float32", "float16", "float32", "int32"]).check()
