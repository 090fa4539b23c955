"""Corners of Python where a translation could quietly give another answer."""

import cmath
import dataclasses
import functools
import math

import numba
import numpy as np
import pytest

import stridewise as sw

BYTES = np.array([0, 1, 3, 100, 200, 255], np.uint8)
SIGNED = np.array([-7, -1, 0, 1, 5])
PAIR = [1, 2]


def assigns_in_tests(x):
    a = b = x + 1
    while (x := x + 2) < 4:
        a += b + (b := x * a) * b
    for i in range(6):
        if (y := x * i) > 20:
            return y + (x := 5) + x
    return a - b


def joins_lists(x):
    items = [x]
    for i in range(3):
        items = items + [i]  # noqa: RUF005
    return sum(items) + max(*items, 1)


@pytest.mark.parametrize(
    ("function", "data"),
    [
        (lambda x: int(x) * x, BYTES),
        (lambda x: 2 ** int(x % 8) + x, BYTES),
        (lambda x: int(x) * x, np.array([-(2**31), 2**31 - 1], np.int32)),
        (lambda x: math.atan2(int(x), -1) + math.copysign(1, round(x)), np.array([-0.25, -0.0, -2.0])),
        (lambda x: cmath.log(x, -2), np.array([-3.0, 0.5])),
        (lambda x: 1 if range(x) else 0, SIGNED),
        (lambda x: x if range(0) else 9, SIGNED),
        (lambda x: x + sum({PAIR[0], 1}), SIGNED),
        (lambda x: x + (PAIR == [1, 2]), SIGNED),
        (joins_lists, SIGNED),
        (lambda x: (y := x + 1) * y, SIGNED),
        (lambda x: x + (x := x * 3) + x, SIGNED),
        (assigns_in_tests, SIGNED),
    ],
)
def test_agrees_with_python(function, data, device):
    result = sw.elementwise(function)(sw.asarray(data, device=device)).tolist()
    expected = [function(x) for x in data.tolist()]
    assert result == (expected if isinstance(expected[0], int) else pytest.approx(expected, rel=1e-12))


def grows_a_shared_list(x):
    a = b = [x]
    a += [1.0]
    return sum(b)


@dataclasses.dataclass
class Setting:
    value: float

    def __float__(self):
        return self.value


FIRST, SECOND = Setting(1.0), Setting(1.0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (grows_a_shared_list, "in place"),
        (lambda x: sum({x, 1}), "only constants"),
        (lambda x: x * float(FIRST), "unseen"),
        (lambda x: x * (FIRST == SECOND), "unseen"),
    ],
)
def test_what_would_go_wrong_is_refused(function, reason):
    with pytest.raises(sw.CompileError, match=reason):
        sw.elementwise(function)(sw.ones(2))


def test_objects_that_compare_by_identity_are_constants():
    mode, kind, options = object(), np.float32, {"scale": FIRST}
    op = sw.elementwise(lambda x: x + (mode == mode) + (kind == np.float32) + ("scale" in options))
    assert op(sw.ones(1)).item() == 4


def test_a_change_deep_in_a_container_takes_effect():
    rows = [[1.0], [2.0]]
    op = sw.elementwise(lambda x: x * max(rows)[0])
    assert op(sw.ones(1)).item() == 2
    rows[0][0] = 5.0
    assert op(sw.ones(1)).item() == 5


def test_a_changed_keyword_of_a_partial_takes_effect():
    scaled = functools.partial(lambda x, factor: x * factor, factor=2)
    op = sw.elementwise(scaled)
    assert op(sw.ones(1)).item() == 2
    scaled.keywords["factor"] = 3
    assert op(sw.ones(1)).item() == 3


def test_a_variant_sees_a_change_to_an_array_in_nested_tuples():
    tables = ((np.ones(1),),)

    @sw.lab.variant("exp", automatic=False)
    @numba.njit
    def filled(out, x):
        out[0] = tables[0][0][0]

    assert filled(sw.ones(1)).item() == 1
    tables[0][0][0] = 2
    assert filled(sw.ones(1)).item() == 2
