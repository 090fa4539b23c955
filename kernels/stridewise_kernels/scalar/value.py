"""Values in registers, and the primitives that scalar functions are written in.

A scalar function is plain Python that runs once, while a kernel compiles. Its arguments are `Value`s, and
each operator on them emits an instruction. So one function serves every dtype, any number of lanes (16 on
AVX-512, one in a CUDA thread) and every device, and `if x.dtype is float32:` costs nothing at run time.
Python numbers take the dtype of the value that they meet: `x * 0.5` never widens float32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stridewise_kernels.dtypes import BY_NAME, DType

if TYPE_CHECKING:
    from stridewise_kernels.jit.emitter import Emitter

# Only the thread that holds the compiler lock emits code.
_emitters: list[Emitter] = []


def emitter() -> Emitter:
    """The binding of the primitives for the kernel that is being compiled."""
    return _emitters[-1]


@contextmanager
def emitting(binding: Emitter) -> Iterator[None]:
    _emitters.append(binding)
    try:
        yield
    finally:
        _emitters.pop()


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if isinstance(other, Complex):
            return NotImplemented
        return emitter().binary(name, *(unify(other, self) if reflected else unify(self, other)))

    return method


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: emitter().compare(symbol, *unify(self, other))


class Value:
    """`lanes` elements of one real dtype. Integers wrap; a value of one lane broadcasts to any width.

    Half types are only bits here: `casts.cast` widens them before any arithmetic.
    """

    __slots__ = ("dtype", "handle", "lanes")

    def __init__(self, dtype: DType, lanes: int, handle: Any) -> None:
        self.dtype, self.lanes, self.handle = dtype, lanes, handle

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    # A shift by the width or more is undefined.
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")

    def __neg__(self) -> Value:
        return emitter().unary("neg", self)

    def __invert__(self) -> Value:
        return emitter().unary("not", self)

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return emitter().intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use select() instead of a branch")

    def to(self, dtype: DType) -> Value:
        """The machine's conversion; a float must be in the integer's range. `casts.cast` takes any input."""
        return self if dtype is self.dtype else emitter().convert(self, dtype)

    def bits_as(self, dtype: DType) -> Value:
        """The same bytes as another dtype; the number of lanes follows from the sizes."""
        return self if dtype is self.dtype else emitter().bitcast(self, dtype)


class Complex:
    """Complex numbers as two values, one of real parts and one of imaginary parts."""

    __slots__ = ("im", "re")

    def __init__(self, re: Operand, im: Operand) -> None:
        self.re, self.im = unify(re, im)

    @property
    def dtype(self) -> DType:
        return BY_NAME[f"complex{2 * self.re.dtype.bits}"]

    @property
    def lanes(self) -> int:
        return self.re.lanes

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __add__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.re + other.re, self.im + other.im)
        return Complex(self.re + other, self.im)

    def __sub__(self, other: Complex | Operand) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
        return Complex(self.re * other, self.im * other)

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | int | float
Number = Any  # a Value or a Complex: which one is known only once a kernel's dtypes are


def constant(number: complex, dtype: DType, lanes: int = 1) -> Number:
    if dtype.kind == "c":
        return Complex(constant(number.real, dtype.real, lanes), constant(number.imag, dtype.real, lanes))
    return emitter().constant(number, dtype, lanes)


def splat(x: Number, lanes: int) -> Number:
    return x if x.lanes == lanes else by_part(lambda part: emitter().splat(part, lanes), x)


def unify(*operands: Operand) -> list[Value]:
    """Operands as values of one dtype and one width."""
    values = [x for x in operands if isinstance(x, Value)]
    dtype, lanes = values[0].dtype, max(x.lanes for x in values)
    if any(x.dtype is not dtype for x in values):
        raise TypeError(f"operands of {[x.dtype for x in values]} need an explicit conversion")
    return [splat(x, lanes) if isinstance(x, Value) else constant(x, dtype, lanes) for x in operands]


def by_part(function: Callable[..., Value], *operands: Number) -> Number:
    """Apply a function of real values to real ones, or to each part of complex ones."""
    if any(isinstance(x, Complex) for x in operands):
        parts = [(x.re, x.im) if isinstance(x, Complex) else (x, 0) for x in operands]
        return Complex(*(function(*part) for part in zip(*parts, strict=True)))
    return function(*operands)


def select(condition: Value, a: Number, b: Number) -> Number:
    """`a` where the condition holds, else `b`. One may be a Python number; tuples go item by item."""
    if isinstance(a, tuple):
        return tuple(select(condition, x, y) for x, y in zip(a, b, strict=True))

    def choose(x: Operand, y: Operand) -> Value:
        x, y = unify(x, y)
        lanes = max(condition.lanes, x.lanes)
        return emitter().select(splat(condition, lanes), splat(x, lanes), splat(y, lanes))

    return by_part(choose, a, b)


def rarely(condition: Value, exceptional: Callable[[], Number], usual: Number) -> Number:
    """`select(condition, exceptional(), usual)` that skips the exceptional code unless a lane needs it."""
    return emitter().rarely(condition, lambda: select(condition, exceptional(), usual), usual)


def repeat_while(
    condition: Callable[..., Value], step: Callable[..., tuple[Number, ...]], state: tuple[Number, ...]
) -> tuple[Number, ...]:
    """`state = step(*state)`, once and then until no lane meets `condition(*state)`.

    Lanes that have finished go on stepping, which must leave their results alone.
    """
    return emitter().repeat_while(condition, step, state)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once where `has_fma()` and twice elsewhere."""
    a, b, c = unify(a, b, c)
    return emitter().intrinsic("fma", a, b, c) if a.dtype.kind == "f" and has_fma() else a * b + c


def has_fma() -> bool:
    return emitter().has_fma


def lesser(a: Operand, b: Operand) -> Value:
    """The smaller operand in one instruction; `b` if either is NaN."""
    a, b = unify(a, b)
    return select(a < b, a, b)


def greater(a: Operand, b: Operand) -> Value:
    """The larger operand in one instruction; `b` if either is NaN."""
    a, b = unify(a, b)
    return select(a > b, a, b)


def quotient(a: Operand, b: Operand) -> Value:
    """Integer division toward zero. It traps on a zero divisor and on overflow."""
    return emitter().binary("quotient", *unify(a, b))


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return emitter().intrinsic("copysign", *unify(magnitude, sign))


def sqrt(x: Value) -> Value:
    return emitter().intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return emitter().intrinsic("floor", x)


def ceil(x: Value) -> Value:
    return emitter().intrinsic("ceil", x)


def trunc(x: Value) -> Value:
    return emitter().intrinsic("trunc", x)


def rint(x: Value) -> Value:
    """The nearest integer, ties to even."""
    return emitter().intrinsic("rint", x)


def scale(x: Value, n: Value, is_normal: bool = False) -> Value:
    """x * 2**n, for a whole float n of at most twice the largest exponent, less 2, in size.

    `is_normal` promises that 2**n is a normal number, which saves some targets a step.
    """
    x, n = unify(x, n)
    return emitter().scale(x, n, is_normal)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """m in [0.75, 1.5) and a whole float n, with x = m * 2**n.

    Zero and infinity give m = 1 and an infinite n. A negative number or NaN gives a NaN for both.
    """
    return emitter().split_exponent(x)


def split_signed(x: Value) -> tuple[Value, Value]:
    """As `split_exponent`, but m has x's sign, and a size in [0.75, 2) that depends on the target."""
    return emitter().split_signed(x)


def lookup(table: Sequence[float], index: Value, dtype: DType) -> Value:
    """`table[index % len(table)]` in each lane. The length is a power of two."""
    return emitter().lookup(table, index, dtype)


def libm(name: str, *operands: Operand) -> Value:
    """The C library's function of that name (its float64 spelling), called lane by lane."""
    return emitter().libm(name, *unify(*operands))
