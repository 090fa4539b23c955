"""Every row of the table of elementwise ops: its dtypes, and its values where they are exact."""

import operator

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise_kernels.scalar.table import PUBLIC_OPS as OPS
from support.arrays import DTYPES, HALVES, Guarded, assert_same, extremes, float_for, kind, read, small

FUNCTIONS = sorted(OPS.keys() - {"where"})
TO_BOOL = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "signbit"}
TO_BOOL |= {"isnan", "isinf", "isfinite", "logical_and", "logical_or", "logical_xor", "logical_not"}
BITWISE = {name for name in OPS if name.startswith("bitwise")}
KEEP_DTYPE = {
    "add",
    "subtract",
    "multiply",
    "floor_divide",
    "remainder",
    "negative",
    "positive",
    "abs",
    "sign",
}
KEEP_DTYPE |= {
    "square",
    "maximum",
    "minimum",
    "ceil",
    "floor",
    "trunc",
    "round",
    "real",
    "imag",
    "conj",
    "pow",
}
KEEP_DTYPE |= BITWISE
EXACT = (TO_BOOL | KEEP_DTYPE | {"divide", "reciprocal", "sqrt", "copysign", "nextafter"}) - {"pow"}
NO_COMPLEX = {"floor_divide", "remainder", "maximum", "minimum", "copysign", "nextafter", "ceil", "floor"}
NO_COMPLEX |= {"trunc", "less", "less_equal", "greater", "greater_equal", "signbit", "rsqrt", "hypot"}
NO_COMPLEX |= {"sigmoid", "erf", "logaddexp", "atan2"}
NO_BOOL = {"subtract", "negative", "positive", "sign"}
BOOL_AS_INT8 = {"floor_divide", "remainder", "square", "pow", "bitwise_left_shift", "bitwise_right_shift"}


def result_dtype(name, dtype):
    """None where the op refuses the dtype."""
    refused = {"b": NO_BOOL, "f": BITWISE, "c": BITWISE | NO_COMPLEX}.get(kind(dtype), ())
    if name in refused:
        return None
    if name in TO_BOOL:
        return sw.bool
    if name in ("abs", "real", "imag") and kind(dtype) == "c":
        return np.finfo(dtype).dtype
    if dtype == "bool" and name in BOOL_AS_INT8:
        return sw.int8
    return np.dtype(dtype) if name in KEEP_DTYPE else float_for(dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_dtype_follows_the_rule_and_other_dtypes_are_refused(device, name):
    for dtype in DTYPES:
        arguments = [sw.empty((0, 2), dtype, device=device)] * OPS[name].arity
        if (expected := result_dtype(name, dtype)) is None:
            with pytest.raises(TypeError, match=f"{name}: {dtype} is not supported"):
                getattr(sw, name)(*arguments)
        else:
            assert_same(getattr(sw, name)(*arguments), np.empty((0, 2), expected))


def exact_cases():
    """Each op meets a float, a signed and an unsigned dtype and one other, and the choices take turns."""
    groups = [
        ["float32", "float64"],
        ["int8", "int16", "int32", "int64"],
        ["uint8", "uint16", "uint32", "uint64"],
        ["bool", "float16", "bfloat16"],
    ]
    for turn, name in enumerate(sorted(EXACT)):
        for group in groups:
            if taken := [dtype for dtype in group if result_dtype(name, dtype) is not None]:
                yield name, taken[turn % len(taken)]
    for name in [
        "add",
        "subtract",
        "multiply",
        "negative",
        "square",
        "round",
        "real",
        "imag",
        "conj",
        "equal",
    ]:
        yield name, "complex64"
    yield from [("not_equal", "complex128"), ("isnan", "complex128"), ("logical_and", "complex128")]


@pytest.mark.parametrize(("name", "dtype"), list(exact_cases()))
def test_exact_ops_match_numpy_at_the_extremes(device, name, dtype):
    grids = [grid.ravel() for grid in np.meshgrid(*[extremes(dtype)] * OPS[name].arity)]
    result = getattr(sw, name)(*(Guarded(grid, device).tensor for grid in grids))
    expected_dtype = result_dtype(name, dtype)
    if dtype in HALVES and name != "nextafter":
        grids = [grid.astype("float32") for grid in grids]
    elif kind(dtype) in "biu" and (kind(expected_dtype) == "f" or name in ("round", "conj")):
        grids = [grid.astype(expected_dtype) for grid in grids]
    with np.errstate(all="ignore"):
        expected = np.asarray(getattr(np, name)(*grids)).astype(expected_dtype)
    if name == "nextafter":  # between equal zeros the standard takes the second; NumPy's float16 does not
        expected = np.where(grids[0] == grids[1], grids[1], expected)
    assert_same(result, expected)
    if kind(expected_dtype) == "f" and name not in (
        "maximum",
        "minimum",
        "sign",
    ):  # whose zeros may have either
        zeros = expected == 0
        assert np.array_equal(np.signbit(read(result)[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - EXACT))
def test_inexact_ops_give_the_same_bits_in_any_layout(device, name):
    x = sw.asarray(np.linspace(-1.5, 1.5, 74, dtype="float32"), device=device)
    function, arity = getattr(sw, name), OPS[name].arity
    assert_same(function(*[x[::-2]] * arity), read(function(*[x] * arity))[::-2])


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"real", "imag"}))
def test_each_function_is_also_a_method_and_an_in_place_method(device, name):
    x = sw.empty(
        0, sw.bool if name in TO_BOOL else sw.int32 if name in BITWISE else sw.float32, device=device
    )
    others, seen = [x] * (OPS[name].arity - 1), []
    with dispatch.hook(lambda call, proceed: seen.append(call.primitive) or proceed()):
        assert getattr(x, name)(*others) is not x
        assert getattr(x, f"{name}_")(*others) is x
    assert [(primitive.name, primitive.writes_first) for primitive in seen] == [(name, False), (name, True)]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
)
def test_operators_work_forward_reflected_and_in_place(device, name):
    forward, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    a, b = np.array([1, 2, 3, 4], "int32"), np.array([4, 1, 2, 3], "int32")
    x, y = sw.asarray(a.copy(), device=device), sw.asarray(b, device=device)
    for _ in range(2):  # the second time, the plan is cached
        assert_same(forward(x, y), forward(a, b))
        assert_same(forward(5, y), forward(5, b))
        assert in_place(x, y) is x
        assert_same(x, in_place(a, b))
        a[...] = x[...] = 3


@pytest.mark.parametrize(
    "compare", [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
)
def test_comparison_operators_give_bools(device, compare):
    a = np.array([1, 2, 3], "float32")
    assert_same(compare(sw.asarray(a, device=device), 2.0), compare(a, 2.0))


def test_unary_operators_and_divmod(device):
    a = np.array([-7, 0, 9], "int32")
    x = sw.asarray(a, device=device)
    for function in (operator.neg, operator.pos, abs, operator.invert):
        assert_same(function(x), function(a))
    for actual, expected in zip(divmod(x, x - 2), divmod(a, a - 2), strict=True):
        assert_same(actual, expected)


@pytest.mark.cpu_only
def test_an_array_or_numpy_scalar_on_the_left_gives_a_tensor(device):
    a = small((3,))
    x = sw.asarray(a, device=device)
    assert_same(a - x, a - a)
    assert_same(np.float32(2) - x, 2 - a)
    assert_same(a @ x, a @ a)


def test_operators_leave_foreign_objects_to_their_own_class(device):
    class Foreign:
        def __radd__(self, other):
            return "foreign"

    x = sw.ones(2, device=device)
    assert x + Foreign() == "foreign"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError, match="unsupported operand"):
        x - "1"


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1, 1, 0, 4.0])
def test_common_powers_are_exact_and_do_not_share_a_plan(device, exponent):
    a = np.array([0.25, 1, 4, 16], "float32")
    assert_same(sw.asarray(a, device=device) ** exponent, a**exponent)


def test_integer_powers_wrap_and_refuse_negative_exponents(device):
    a, b = np.array([3, -2, 0, 7], "int32"), np.array([40, 31, 0, 1], "int32")
    x = sw.asarray(a, device=device)
    assert_same(x ** sw.asarray(b, device=device), a**b)
    for exponent in (-1, np.int32(-2), x):
        with pytest.raises(ValueError, match="negative integer powers"):
            x**exponent


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float64", "complex64"])
def test_where_takes_any_nonzero_condition(device, dtype):
    condition, a, b = np.array([[0.0], [np.nan], [-2]]), small((5,), dtype), small((3, 5), dtype, 1)
    result = sw.where(*(sw.asarray(x, device=device) for x in (condition, a, b)))
    assert_same(result, np.where(condition, a, b))


@pytest.mark.parametrize("bounds", [(-1, 2), (None, 2), (-1, None), (None, None), (2, -1), (np.nan, 1.0)])
def test_clip_matches_numpy(device, bounds):
    a = extremes("float32")
    assert_same(sw.clip(sw.asarray(a, device=device), *bounds), np.clip(a, *bounds))


def test_clip_ignores_integer_bounds_beyond_the_dtype(device):
    a = extremes("uint8")
    assert_same(sw.asarray(a, device=device).clamp(-5, 300), a)


def test_any_nonzero_byte_viewed_as_bool_is_true(device):
    raw = np.resize(np.array([0, 1, 2, 128, 255], "uint8"), 131)
    x = sw.asarray(raw, device=device).view(sw.bool)
    assert_same(x.astype(sw.int32), (raw != 0).astype("int32"))
    assert_same(~x, raw == 0)
    assert x.sum().item() == np.count_nonzero(raw)
    assert_same(sw.nonzero(x)[0], np.flatnonzero(raw))
