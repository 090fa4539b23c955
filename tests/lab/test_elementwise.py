"""`sw.elementwise`, against the same function run by Python on each element."""

import cmath
import collections
import functools
import itertools
import math
import subprocess
import sys

import numba
import numpy as np
import pytest

import stridewise as sw

REALS = np.array([-7.25, -3, -1, -0.5, 0, 0.1, 0.75, 1, 2.5, 3.5, 9, 30.3] * 3 + [4.0])
NATURALS = np.arange(1, 38)
COEFFICIENTS = [0.5, -1.0, 2.0, 0.25, 3.0, -0.125, 1.5]


def escape_time(c):
    z = 0j
    for i in range(50):
        z = z * z + c
        if z.real**2 + z.imag**2 > 4:
            return i
    return 50


def last_counter(x):
    for i in range(20):  # noqa: B007
        x *= 1.5
        if x > 10:
            break
    return i


def collatz(n):
    """Never ends on 0, which is what the lanes past the last element hold."""
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


def nested_loops(n):
    total = 0
    for i in range(n):
        if i % 3 == 1:
            continue
        j = i
        while True:
            if j < 2:
                break
            if total > 300:
                return -total
            total, j = total + j, j // 2
    else:
        total += 1000
    return total


def stepped_ranges(n):
    total = 0.0
    for i in range(n, -5, -3):
        for j in range(1, 30, n):
            total += i / j
    return total


def swaps(n):
    a, b, pair = 0, 1, (1.0, 2)
    while n > 0 and a < 10**6:
        a, b, n, pair = b, a + b, n - 1, (pair[1], pair[0])
        if a % 2:
            continue
        b += 1
    return a + pair[0]


def polynomials(x):
    total = 0
    for c in reversed(COEFFICIENTS):
        total = total * x + c
    for i in range(len(COEFFICIENTS)):
        total += COEFFICIENTS[i] * x**i
    for i, (a, b) in enumerate(zip((1, 2), (x, 4), strict=True)):
        total -= i * a * b
    return total


@numba.njit
def jitted(x, scale=2.0):
    return x * scale, x > 0


@sw.elementwise
def softsign(x):
    return x / (1 + abs(x))


@functools.wraps(softsign)
def doubled(x):
    return 2 * x


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def calls(x):
    y, is_positive = jitted(x, scale=3)
    return power(y, 3) if is_positive else jitted(x)[0] + doubled(x)


def branches(x):
    if x < -2 or x in (1, 2.5):
        y = 0.1
    elif -1 <= x < 1 and not x == 0:  # noqa: SIM201
        return math.log(abs(x))
    else:
        y = x and 1 / x
    return y + (x > 0) - (x < 0) + ((x > 1) + (x > 2))


def builtins(x):
    whole, part = divmod(x, 0.75)
    rounded = round(x) + int(x) + math.floor(x) * math.ceil(x)
    return rounded + max(x, 1, -x) + min((x, 2)) + whole * part + math.fmod(x, 2) + float(int(x) % 3)


def functions(x):
    z = cmath.exp(complex(x / 9, 1)).conjugate()
    return math.tanh(x) + np.sin(x) * np.sqrt(2) + math.log(abs(x) + 1, 3) + cmath.phase(z) + abs(z) + 2.0**x


def assert_matches_python(function, values, device):
    result = sw.elementwise(function)(sw.asarray(values, device=device)).cpu().numpy()
    expected = np.array([function(x) for x in values.tolist()])
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-13)


@pytest.mark.parametrize("function", [last_counter, polynomials, calls, branches, builtins, functions])
def test_functions_of_reals(function, device):
    assert_matches_python(function, REALS, device)


@pytest.mark.parametrize("function", [collatz, nested_loops, stepped_ranges, swaps])
def test_loops_over_integers(function, device):
    assert_matches_python(function, NATURALS, device)


def test_mandelbrot(device):
    grid = np.linspace(-2, 0.6, 23)[:, None] + 1j * np.linspace(-1, 1, 9)
    assert_matches_python(escape_time, grid.ravel(), device)


def test_a_loop_ignores_the_spare_lanes_of_every_layout(device):
    numbers = np.arange(1, 1 + 45 * 37).reshape(45, 37)
    op, x = sw.elementwise(lambda n, m: collatz(n * m)), sw.asarray(numbers, device=device)
    expected = np.vectorize(collatz)
    column = sw.asarray(np.arange(1, 186)[:, None], device=device)
    for a, b in (
        (x.T[:, :37].contiguous(), x[:37].T),
        (x.reshape(-1, 3)[:185], column),
        (x[:, ::3], x[0, ::3]),
    ):
        assert op(a, b).tolist() == expected(a.cpu().numpy() * b.cpu().numpy()).tolist()


def test_broadcasting_scalars_keywords_and_out(device):
    @sw.elementwise
    def blend(a, b, weight=0.25):
        return a + weight * (softsign(b) - a)

    a, b = REALS[:6].reshape(6, 1), REALS[5:12][::-1]
    x, y = sw.asarray(a, device=device), sw.asarray(b, device=device)
    for result, weight in ((blend(x, y), 0.25), (blend(x, y, 0.1), 0.1), (blend(x, weight=3, b=y), 3)):
        np.testing.assert_allclose(result.cpu().numpy(), a + weight * (b / (1 + abs(b)) - a))
    z = sw.asarray(REALS.copy(), device=device)
    assert softsign(z[:-1], out=z[1:]).shape == (36,)
    np.testing.assert_allclose(z.cpu().numpy()[1:], (REALS / (1 + abs(REALS)))[:-1])
    with pytest.raises(TypeError, match="can't store a float64"):
        softsign(z, out=sw.empty(37, sw.int32, device=device))


@pytest.mark.parametrize("count", [1, 9, 40])
def test_any_number_of_operands(count, device):
    def weighted(first, *others):
        total = max(first, 0, *others)
        for i, x in enumerate(others):
            total += i * x
        return total

    operands = [sw.full(5, i, device=device) if i % 3 < 2 else i for i in range(count)]
    assert sw.elementwise(weighted)(*operands).tolist() == [weighted(*range(count))] * 5


def test_math_functions_are_the_built_in_ones_bit_for_bit(device, set_threads):
    set_threads(2)
    x = sw.linspace(-9, 9, 200_001 if device == "cpu" else 999, device=device)
    result = sw.elementwise(lambda x: math.exp(x * 0.1) + 0.3)(x)
    assert result.dtype == sw.float32
    assert (result == sw.exp(x * 0.1) + 0.3).all()


@pytest.mark.parametrize(
    ("function", "dtype", "expected"),
    [
        (lambda x: 0.1 if x else 0.2, "float64", np.float64(0.1)),
        (lambda x: x * (0.1 if x else 0.2), "float32", np.float32(100) * np.float32(0.1)),
        (lambda x: x * np.sqrt(4), "float32", np.float32(200)),
        (lambda x: np.float64(x) / 3, "float32", np.float64(100 / 3)),
        (lambda x: x * 1000 / 1000, "float16", np.float16(100)),
        (lambda x: x / 8, "uint8", np.float32(12.5)),
        (lambda x: x * 3, "uint8", np.uint8(44)),
        (lambda x: x * 300, "uint8", np.int64(30000)),
        (lambda x: int(x) * 3, "uint8", np.int64(300)),
        (lambda x: x < 300, "uint8", np.True_),
        (lambda x: x // 0, "int32", np.int32(0)),
        (lambda x: x * 1j, "float32", np.complex64(100j)),
        (
            lambda x: (x * 0x9E3779B97F4A7C15) >> 60,
            "uint64",
            np.uint64(100 * 0x9E3779B97F4A7C15 % 2**64 >> 60),
        ),
    ],
)
def test_dtypes(function, dtype, expected, device):
    result = sw.elementwise(function)(sw.asarray(np.array([100], dtype), device=device))
    assert (result.dtype, result.item()) == (expected.dtype, expected.item())


def test_nothing_that_the_function_reads_goes_stale(device):
    names = {"math": math, "SCALE": 2.0, "TABLE": [[1.0]], "ARRAY": np.zeros(1), "box": lambda: 0}
    names["box"].offset = 0
    exec(
        "def helper(x): return x\ndef f(x): return helper(x) * SCALE + TABLE[0][0] + ARRAY[0] + box.offset",
        names,
    )
    sign = 0.0
    inner = names["f"]
    op = sw.elementwise(lambda x: inner(x) * math.copysign(1, sign))
    x = sw.asarray([3.0], device=device)
    assert op(x).item() == 7
    for edit, expected in [
        ("SCALE = 3", 10),
        ("TABLE[0][0] = 2", 11),
        ("ARRAY[0] = 1", 12),
        ("box.offset = 1", 13),
        ("def helper(x): return -x", -5),
        ("helper.__code__ = (lambda x: x + 1).__code__", 16),
    ]:
        exec(edit, names)
        assert op(x).item() == expected, edit
    sign = -0.0
    assert op(x).item() == -16


def test_branches_ignore_a_shadowed_bool_and_nonlocals_are_refused():
    function = eval("lambda x: 1 if x else bool(x)", {"bool": lambda x: 5})
    assert sw.elementwise(function)(sw.asarray([0, 3])).tolist() == [5, 1]
    total = 0

    def accumulate(x):
        nonlocal total
        total += x
        return total

    with pytest.raises(sw.CompileError, match="nonlocal"):
        sw.elementwise(accumulate)(sw.ones(1))


def test_another_process_with_the_same_names_gets_its_own_kernel():
    script = "import stridewise as sw; K = {}; print(sw.elementwise(lambda x: x * K)(sw.ones(1)).item())"
    outputs = [subprocess.check_output([sys.executable, "-c", script.format(k)], text=True) for k in (2, 3)]
    assert outputs == ["2.0\n", "3.0\n"]


def test_importing_the_library_leaves_the_lab_out():
    script = "import stridewise, sys; print([m for m in sys.modules if m.startswith(sys.argv[1])])"
    script = script.replace("sys.argv[1]", "('numba', 'matplotlib', 'stridewise.lab', 'stridewise.custom')")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("y = x\nprint(y)", 3, "print"),
        ("y = x\nreturn math.gamma(y)", 3, "gamma"),
        ("y = x\nreturn np.linalg.norm(y)", 3, "norm"),
        ("return x + missing", 2, "'missing' is not defined"),
        ("return x + 'a'", 2, "expected a number"),
        ("if x:\n  y = 1\nreturn y", 4, "'y' may be read before"),
        ("for i in range(int(x)):\n  pass\nreturn i", 4, "'i' may be read before"),
        ("if x:\n  return 1", 1, "None on"),
        ("return x, x", 1, "must return a number"),
        ("assert x > 0\nreturn x", 2, "can't raise"),
        ("return (1, 2)[int(x)]", 2, "index must be a constant"),
        ("return x[0]", 2, "can't index a number"),
        ("return 2 ** int(x)", 2, "may be negative"),
        ("return x & 1", 2, "float32 is not supported"),
        ("return f(x - 1) if x else 0", 2, "recursion"),
        ("y = [x]\ny[0] = 1\nreturn y[0]", 3, "can't change"),
        ("return round(x, 2)", 2, "round.. doesn't take these"),
        ("return x * queue[0]", 2, "deque would go unseen"),
        ("return x * tensor", 2, "pass it as an argument"),
        ("while True:\n  x += 1\nreturn x", 2, "never ends"),
        ("try:\n  return 1 / x\nexcept Exception:\n  return 0", 1, "no exceptions"),
        ("import math\nreturn x", 1, "Numba can't read"),
    ],
)
def test_an_error_is_short_and_shows_the_line(body, line, message, tmp_path):
    path = tmp_path / "cell.py"
    path.write_text("def f(x):\n" + "".join(f"  {text}\n" for text in body.split("\n")))
    names = {"math": math, "np": np, "tensor": sw.ones(1), "queue": collections.deque([1])}
    exec(compile(path.read_text(), str(path), "exec"), names)
    with pytest.raises(sw.CompileError, match=message) as caught:
        sw.elementwise(names["f"])(sw.ones(3))
    _, place, source = str(caught.value).split("\n")
    assert f"line {line}," in place
    assert source.strip() == path.read_text().split("\n")[line - 1].strip()


def random_block(random, depth, is_in_loop, names=itertools.count()):  # noqa: B008
    """Lines of a program over a, b and c whose loops all end."""
    lines = []
    for _ in range(random.integers(1, 4)):
        x, y = random.choice(["a", "b", "c"], 2)
        test, kind = f"({x} + {y}) % {random.integers(2, 5)}", random.integers(0, 7 if depth else 3)
        if kind < 2:
            lines.append(f"{x} = " + [f"({x} * 3 + {y} + 1) % 101", y, "7"][random.integers(3)])
        elif kind == 2:
            lines += [
                f"if not {test}:",
                " " + random.choice([f"return {x}", "break", "continue"][: 1 + 2 * is_in_loop]),
            ]
        else:
            i = f"i{next(names)}"
            lines += [
                [f"if {test}:"],
                [f"for {i} in range({x} % 4):", f" c = c + {i}"],
                [f"for {i} in range({random.choice([2, 6])}):"],
                [f"{i} = 0", f"while {i} < 3 and ({test} or a > 50):", f" {i} += 1"],
            ][kind - 3]
            lines += [" " + line for line in random_block(random, depth - 1, is_in_loop or kind > 3)]
            if random.integers(2):
                lines += ["else:", *(" " + line for line in random_block(random, 0, is_in_loop))]
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow(seed, device):
    lines = [
        "b, c = a % 5, 1",
        *random_block(np.random.default_rng(seed), 3, False),
        "return a + 100 * b + 10000 * c",
    ]
    names = {}
    exec("def f(a):\n" + "\n".join(" " + line for line in lines), names)
    assert_matches_python(names["f"], NATURALS, device)
