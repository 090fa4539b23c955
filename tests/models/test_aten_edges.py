"""Rows of the ATen table at values where the plain formula fails."""

import math

import numpy as np
import pytest

import stridewise as sw
from stridewise.models.pytorch.aten.table import OPS


@pytest.mark.parametrize("divisor", [np.int8([3, -3, 5, -128]), np.float32([3, -3, 2.5, np.inf])])
def test_fmod_takes_the_least_integer(divisor):
    x = np.int8([-128, -128, 127, -7])
    assert OPS["fmod"].run(sw.asarray(x), sw.asarray(divisor)).tolist() == np.fmod(x, divisor).tolist()


def test_erfc_keeps_its_digits_far_from_zero():
    x = [-math.inf, -4, 0, 1, 2.9, 3, 5, 9, 25, math.inf, math.nan]
    found = OPS["erfc"].run(sw.asarray(x, sw.float64)).numpy()
    np.testing.assert_allclose(found, list(map(math.erfc, x)), rtol=1e-11)


def test_gather_does_not_broadcast_its_data():
    with pytest.raises(ValueError, match="longer than the data"):
        OPS["gather"].run(sw.ones((1, 3)), 1, sw.zeros((2, 3), sw.int64))
