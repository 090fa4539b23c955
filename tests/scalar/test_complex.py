"""Functions of complex numbers: error bounds, branch cuts and special values."""

import numpy as np
import pytest

from scalar.ulps import (
    COMPLEX,
    all_pairs,
    assert_same_special_values,
    reference,
    run,
    ulp_errors,
    worst_error,
)
from stridewise_kernels.scalar.table import OPS

each_complex = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
SIZES = [0.0, 0.5, 1.0, 2.0, 30.0, np.inf]


def special_values(dtype):
    """The axes, with both signs of zero, hold every branch cut."""
    re, im = all_pairs([*SIZES, *(-size for size in SIZES), np.nan])
    return np.array(list(map(complex, re, im)), dtype)


def special_operands(name, dtype):
    return all_pairs(special_values(dtype)) if OPS[name].arity == 2 else [special_values(dtype)]


@each_complex
@pytest.mark.parametrize("name", COMPLEX)
def test_error_is_within_8_ulp_of_the_larger_part(name, dtype):
    error, operands = worst_error(name, dtype, 2000)
    assert error <= 8, operands


@np.errstate(all="ignore")
def standard_result(name, *operands):
    """NumPy's, but for three functions whose special cases it doesn't take from the array API standard."""
    z = operands[0]
    if name == "reciprocal":
        return np.divide(1, z)
    if name == "expm1":
        result = np.exp(z)
        result.real = np.where(z == 0, z.real, result.real - 1)
        return result
    return reference(name, z).astype(z.dtype) if name == "log1p" else getattr(np, name)(*operands)


@each_complex
@pytest.mark.parametrize("name", COMPLEX)
def test_branch_cuts_and_special_values(name, dtype):
    operands = special_operands(name, dtype)
    result, expected = run(name, *operands), standard_result(name, *operands)
    # The standard leaves open the signs that would follow from a NaN, or from the angle of an infinity.
    z, is_periodic = operands[0], name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    angle = z.real if name in ("sin", "cos", "tan") else z.imag
    has_sign = np.isfinite(angle) if is_periodic else True
    for part in (np.real, np.imag):
        assert_same_special_values(part(result), part(expected), operands, 1e-5, has_sign & ~np.isnan(z))


@pytest.mark.parametrize("name", ["conj", "equal", "not_equal", "isnan", "isinf", "isfinite", "real", "imag"])
def test_exact_functions_are_numpys(name):
    operands = special_operands(name, "complex64")
    assert run(name, *operands).tobytes() == getattr(np, name)(*operands).tobytes()


@each_complex
@pytest.mark.parametrize("name", ["expm1", "log1p", "sqrt", "asin", "asinh", "atan", "atanh", "tanh"])
def test_a_small_part_is_accurate_beside_a_large_one(name, dtype):
    z = np.array([1e-20 + 1e-12j, 1e-12 + 1e-20j, 0.25 + 1e-20j, 1e-20 + 3j, -3 + 1e-20j, 1 + 1e-30j], dtype)
    result, exact = run(name, z), reference(name, z)
    assert max(ulp_errors(part(result), part(exact)).max() for part in (np.real, np.imag)) <= 8


@each_complex
def test_log_is_accurate_near_the_unit_circle(dtype):
    z = (np.exp(1j * np.linspace(0, 6, 500)) * (1 + 100 * np.finfo(dtype).eps)).astype(dtype)
    assert ulp_errors(run("log", z).real, reference("log", z).real).max() <= 8


@each_complex
def test_pow_is_as_accurate_as_its_logarithm_allows(dtype):
    base, exponent = np.random.default_rng(0).uniform(-4, 4, (2, 5000, 2)).view(complex)[..., 0].astype(dtype)
    exponent[::2] = np.rint(exponent[::2].real)
    errors = ulp_errors(run("pow", base, exponent), reference("pow", base, exponent))
    assert (errors <= 4 + 4 * abs(exponent * np.log(base))).all()


@each_complex
@np.errstate(all="ignore")
def test_whole_powers_and_powers_of_zero_are_numpys(dtype):
    for bases, exponents in (([1j, 1 + 1j, -2, 0], [0, 1, 2, 3, 8, -1, -2]), ([0], [0.5, 1 + 1j, 1j, -0.5])):
        base, exponent = (grid.ravel().astype(dtype) for grid in np.meshgrid(bases, exponents))
        np.testing.assert_array_equal(run("pow", base, exponent), base**exponent)
