"""The primitives of `scalar.value`, bound to LLVM instructions."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from stridewise_kernels.dtypes import DType, bool_, float16, float32, float64, int32, int64
from stridewise_kernels.scalar.floats import bits_of, fraction_bits, largest_exponent, power_of_two, rounder
from stridewise_kernels.scalar.value import Complex, Number, Value, by_part, rarely, select, splat

_FLOAT_TYPES = {float32: ir.FloatType(), float64: ir.DoubleType()}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_SIGNED_INSTRUCTIONS = {"and": "and_", "or": "or_", "shr": "ashr", "quotient": "sdiv"}
_UNSIGNED_INSTRUCTIONS = {"and": "and_", "or": "or_", "shr": "lshr", "quotient": "udiv"}
I32, I64 = ir.IntType(32), ir.IntType(64)


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    element = _FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype is bool_ else dtype.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def type_suffix(dtype: DType, lanes: int) -> str:
    """How a type is spelled in the name of an LLVM intrinsic."""
    return ("" if lanes == 1 else f"v{lanes}") + ("f" if dtype in _FLOAT_TYPES else "i") + str(dtype.bits)


class _Splat(ir.Constant):
    """A vector constant that is not written out lane by lane, which would dominate the compile time."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.type, self.constant = ir.VectorType(element.type, lanes), element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


class Emitter:
    """Appends instructions at a builder's position. A device overrides the primitives it spells apart."""

    has_fma = True
    converts_half = True
    has_register_lookup = False  # whether `lookup` in 128 bytes of floats is one instruction

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def constant(self, number: Any, dtype: DType, lanes: int) -> Value:
        if dtype.kind != "f" and number != int(number):
            raise TypeError(f"{number} is not a constant of {dtype}")
        element = llvm_type(dtype)(float(number) if dtype in _FLOAT_TYPES else int(number))
        return Value(dtype, lanes, element if lanes == 1 else _Splat(element, lanes))

    def constants(self, numbers: Sequence[Any], dtype: DType) -> Value:
        """A different constant in each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype, 1)
        return Value(dtype, len(numbers), llvm_type(dtype, len(numbers))(list(numbers)))

    def splat(self, x: Value, lanes: int) -> Value:
        kind = llvm_type(x.dtype, lanes)
        first = self.builder.insert_element(kind(ir.Undefined), x.handle, I32(0))
        zeros = ir.VectorType(I32, lanes)(None)
        return Value(x.dtype, lanes, self.builder.shuffle_vector(first, kind(ir.Undefined), zeros))

    def unary(self, name: str, x: Value) -> Value:
        if name == "not":
            return x ^ (1 if x.dtype is bool_ else -1)
        return Value(x.dtype, x.lanes, self.builder.fneg(x.handle)) if x.dtype.kind == "f" else 0 - x

    def binary(self, name: str, a: Value, b: Value) -> Value:
        if a.dtype.is_half:
            raise TypeError(f"{a.dtype} is a storage type: cast it to float32 first")
        if a.dtype.kind == "f":
            instruction = _FLOAT_INSTRUCTIONS[name]
        else:
            instruction = (_SIGNED_INSTRUCTIONS if a.dtype.kind == "i" else _UNSIGNED_INSTRUCTIONS).get(
                name, name
            )
        return Value(a.dtype, a.lanes, getattr(self.builder, instruction)(a.handle, b.handle))

    def compare(self, symbol: str, a: Value, b: Value) -> Value:
        if a.dtype.kind == "f":
            instruction = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            instruction = self.builder.icmp_signed if a.dtype.kind == "i" else self.builder.icmp_unsigned
        return Value(bool_, a.lanes, instruction(symbol, a.handle, b.handle))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return Value(a.dtype, a.lanes, self.builder.select(condition.handle, a.handle, b.handle))

    def convert(self, x: Value, dtype: DType) -> Value:
        source = x.dtype
        if dtype is bool_:
            return x != 0
        if source.kind == "f" and dtype.kind == "f":
            instruction = "fpext" if dtype.size > source.size else "fptrunc"
        elif source.kind == "f":
            instruction = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        elif dtype.size < source.size:
            instruction = "trunc"
        else:
            instruction = "sext" if source.kind == "i" else "zext"
        return Value(dtype, x.lanes, getattr(self.builder, instruction)(x.handle, llvm_type(dtype, x.lanes)))

    def bitcast(self, x: Value, dtype: DType) -> Value:
        lanes = x.lanes * x.dtype.size // dtype.size
        return Value(dtype, lanes, self.builder.bitcast(x.handle, llvm_type(dtype, lanes)))

    def widen_half(self, x: Value) -> Value:
        half = self.builder.bitcast(x.handle, _half_type(x.lanes))
        return Value(float32, x.lanes, self.builder.fpext(half, llvm_type(float32, x.lanes)))

    def narrow_to_half(self, x: Value) -> Value:
        half = self.builder.fptrunc(x.handle, _half_type(x.lanes))
        return Value(float16, x.lanes, self.builder.bitcast(half, llvm_type(float16, x.lanes)))

    def call(self, name: str, result_type: Any, *handles: Any) -> Any:
        """Call an LLVM intrinsic or an external function, declaring it on first use."""
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result_type, [handle.type for handle in handles]), name)
        return self.builder.call(module.globals[name], handles)

    def apply(self, name: str, *operands: Value) -> Value:
        """Call a function whose result has the type of its first operand."""
        first = operands[0]
        return Value(
            first.dtype, first.lanes, self.call(name, first.handle.type, *(x.handle for x in operands))
        )

    def intrinsic(self, name: str, *operands: Value) -> Value:
        return self.apply(f"llvm.{name}.{type_suffix(operands[0].dtype, operands[0].lanes)}", *operands)

    def lane(self, x: Value, index: int) -> Value:
        return x if x.lanes == 1 else Value(x.dtype, 1, self.builder.extract_element(x.handle, I32(index)))

    def from_lanes(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
        for index, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar.handle, I32(index))
        return Value(scalars[0].dtype, len(scalars), vector)

    def libm(self, name: str, *operands: Value) -> Value:
        name += "f" * (operands[0].dtype is float32)
        lanes = range(operands[0].lanes)
        return self.from_lanes([self.apply(name, *(self.lane(x, i) for x in operands)) for i in lanes])

    def lookup(self, table: Sequence[float], index: Value, dtype: DType) -> Value:
        module, entries = self.builder.module, ir.ArrayType(llvm_type(dtype), len(table))(list(table))
        name = "table_" + hashlib.sha256(str(entries).encode()).hexdigest()[:16]
        if name not in module.globals:
            variable = ir.GlobalVariable(module, entries.type, name)
            variable.initializer, variable.global_constant, variable.linkage = entries, True, "internal"
        index = index.to(int32) & (len(table) - 1)

        def entry(position: Value) -> Value:
            pointer = self.builder.gep(module.globals[name], [I32(0), position.handle])
            return Value(dtype, 1, self.builder.load(pointer))

        return self.from_lanes([entry(self.lane(index, i)) for i in range(index.lanes)])

    def scale(self, x: Value, n: Value, is_normal: bool) -> Value:
        if is_normal:
            return x * power_of_two(n)
        # Two factors, each a normal number, reach the subnormals and infinity.
        both = bits_of(n + (rounder(x.dtype) + 2 * largest_exponent(x.dtype)))
        first, second = (half << fraction_bits(x.dtype) for half in (both >> 1, both - (both >> 1)))
        return x * first.bits_as(x.dtype) * second.bits_as(x.dtype)

    def split_exponent(self, x: Value) -> tuple[Value, Value]:
        def unusual() -> tuple[Value, Value]:
            m, n = _split_normal(x * 2.0**64)
            edge = select(x == 0, -math.inf, select(x > 0, x, math.nan))
            return select((x > 0) & (x < math.inf), (m, n - 64), (select(x >= 0, 1, edge), edge))

        is_normal = (x >= 2.0 ** (1 - largest_exponent(x.dtype))) & (x < math.inf)
        parts: tuple[Value, Value] = rarely(~is_normal, unusual, _split_normal(x))
        return parts

    def split_signed(self, x: Value) -> tuple[Value, Value]:
        m, n = self.split_exponent(abs(x))
        return self.intrinsic("copysign", m, x), n

    def lane_bits(self, condition: Value) -> Value:
        """An int64 whose bit i tells whether the condition holds in lane i."""
        bits = self.builder.bitcast(condition.handle, ir.IntType(condition.lanes))
        return Value(int64, 1, self.builder.zext(bits, I64))

    def any_lane(self, condition: Value) -> Value:
        bits = self.builder.bitcast(condition.handle, ir.IntType(condition.lanes))
        return Value(bool_, 1, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def rarely(self, condition: Value, exceptional: Callable[[], Number], usual: Number) -> Number:
        builder = self.builder
        usual = _spread(usual, condition.lanes)
        needed, usual_block = self.any_lane(condition), builder.block
        with builder.if_then(needed.handle, likely=False):
            other, exceptional_block = exceptional(), builder.block

        def join(a: Any, b: Any) -> Any:
            if isinstance(a, tuple):
                return tuple(map(join, a, b))
            if isinstance(a, Complex):
                return by_part(join, a, b)
            phi = builder.phi(a.handle.type)
            phi.add_incoming(a.handle, usual_block)
            phi.add_incoming(b.handle, exceptional_block)
            return Value(a.dtype, a.lanes, phi)

        return join(usual, other)

    def repeat_while(
        self,
        condition: Callable[..., Value],
        step: Callable[..., tuple[Number, ...]],
        state: tuple[Number, ...],
    ) -> tuple[Number, ...]:
        builder, before = self.builder, self.builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        current = [by_part(lambda x: Value(x.dtype, x.lanes, builder.phi(x.handle.type)), x) for x in state]
        following = step(*current)
        again = self.any_lane(condition(*following))

        def connect(phi: Value, first: Value, later: Value) -> Value:
            phi.handle.add_incoming(first.handle, before)
            phi.handle.add_incoming(later.handle, builder.block)
            return phi

        for versions in zip(current, state, following, strict=True):
            by_part(connect, *versions)
        builder.cbranch(again.handle, body, after)
        builder.position_at_end(after)
        return following


def _split_normal(x: Value) -> tuple[Value, Value]:
    width, bias = fraction_bits(x.dtype), largest_exponent(x.dtype)
    field = bits_of(x) + (1 << width - 1) >> width  # a fraction of 1.5 or more carries into the exponent
    m = bits_of(x) - (field - bias << width)
    # As the low bits of 2**width, the field becomes a float with no conversion, which AVX2 lacks for int64.
    n = (field | bias + width << width).bits_as(x.dtype) - (2.0**width + bias)
    return m.bits_as(x.dtype), n


def _half_type(lanes: int) -> Any:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def _spread(x: Any, lanes: int) -> Any:
    if isinstance(x, tuple):
        return tuple(_spread(item, lanes) for item in x)
    return splat(x, max(lanes, x.lanes))
