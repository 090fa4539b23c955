"""Elementary functions of real numbers: error bounds, special values, and independence of lanes."""

import numpy as np
import pytest

import stridewise as sw
from scalar.ulps import (
    CORE,
    OTHERS,
    all_pairs,
    assert_same_special_values,
    compiling_for,
    reference,
    run,
    samples,
    special_values,
    ulp_errors,
    worst_error,
)
from stridewise_kernels.jit import target
from stridewise_kernels.scalar.table import OPS

each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(params=target.NAMES)
def each_target(request):
    with compiling_for(request.param):
        yield


@np.errstate(all="ignore")
def check(name, dtype, bound):
    error, operands = worst_error(name, dtype)
    assert error <= bound, operands
    values = special_values(dtype)
    operands = all_pairs(values) if OPS[name].arity == 2 else [values]
    result, expected = run(name, *operands), reference(name, *operands).astype(dtype)
    assert_same_special_values(result, expected, operands, bound * np.finfo(dtype).eps)


@each_float
@pytest.mark.parametrize("name", CORE)
def test_core_functions_are_within_2_ulp(name, dtype, each_target):
    check(name, dtype, 2)


@each_float
@pytest.mark.parametrize("name", OTHERS)
def test_other_functions_are_within_4_ulp(name, dtype):
    check(name, dtype, 4)


@each_float
@pytest.mark.parametrize("name", CORE)
def test_a_result_does_not_depend_on_its_neighbours(name, dtype):
    operands = [x[:1001] for x in samples(name, dtype, 10_000)]
    order = np.argsort(abs(operands[0]))  # sorted, most vectors avoid the rare paths
    np.testing.assert_array_equal(run(name, *(x[order] for x in operands)), run(name, *operands)[order])


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_a_broadcast_operand_gives_the_same_bits(name):
    for x in np.float32([0.3, 7.7, 1e-42, 0, -1]):
        repeated = np.broadcast_to(x, (40,))
        np.testing.assert_array_equal(run(name, repeated), run(name, repeated.copy()))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin"])
@np.errstate(all="ignore")
def test_every_float16_is_within_1_ulp(name):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert ulp_errors(run(name, x), getattr(np, name)(x.astype(np.float64))).max() <= 1


@each_float
def test_exact_powers_are_exact(dtype, each_target):
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(25) if abs(x**y) < 2**24]
    cases += [(x * x, 0.5, x) for x in range(2000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(run("pow", x, y), expected)


@each_float
def test_logarithms_of_their_own_base_are_whole(dtype):
    for name, base, exponents in (("log2", 2.0, np.arange(-149, 128)), ("log10", 10.0, np.arange(11))):
        np.testing.assert_array_equal(run(name, (base**exponents).astype(dtype)), exponents)


@each_float
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "sigmoid"])
def test_bounded_functions_stay_in_bounds(name, dtype):
    assert abs(run(name, np.linspace(-25, 25, 500_000, dtype=dtype))).max() <= 1


@each_float
@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
@np.errstate(all="ignore")
def test_float_division_is_numpys_bit_for_bit(name, dtype, each_target):
    a, b = samples(name, dtype, 10_000)
    near_multiples = (b * np.rint(a)).astype(dtype)
    for operands in ([a, b], [near_multiples, b], all_pairs(special_values(dtype))):
        assert_same_special_values(run(name, *operands), getattr(np, name)(*operands), operands)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_powers_wrap_as_numpys(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    base = rng.integers(info.min, info.max, 1001, dtype, endpoint=True)
    exponent = rng.integers(0, info.max, 1001, dtype, endpoint=True) >> rng.integers(
        0, info.bits, 1001, dtype
    )
    base[:2] = exponent[1:3] = 0
    np.testing.assert_array_equal(run("pow", base, exponent), base**exponent)
    np.testing.assert_array_equal(sw.pow(sw.asarray(base), 3).numpy(), base**3)
