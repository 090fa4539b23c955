"""The CPU's scalar functions compile, unchanged, to PTX. Nothing here runs on a GPU."""

import re

import pytest

from stridewise_kernels import dtypes, expr, registry
from stridewise_kernels.dtypes import bfloat16, bool_, float16, float32, float64, int64
from stridewise_kernels.plan.elementwise import plan_elementwise
from stridewise_kernels.scalar import table
from support.gpu import recording

pytest.importorskip("numba_cuda")

from stridewise_kernels.cuda.toolchain import compile_to_ptx

REPRESENTATIVES = ("bool", "uint8", "int64", "float16", "float32", "float64", "complex64", "complex128")


def expression_ptx(expression):
    """Of the kernel that evaluates an expression on one element."""
    operands = 1 + len(expr.leaves(expression))
    with recording(runs=False) as launches:
        registry.choose("elementwise", "emulator", plan_elementwise(expression, (), [()] * operands)).run(
            *[0] * operands
        )
    ptx, _ = compile_to_ptx(launches[0].source, (8, 0))
    assert "st.global" in ptx
    assert ".extern" not in ptx
    return ptx


def op_ptx(name, dtype):
    op, builder = table.OPS[name], expr.Builder()
    operands = [bool_, dtype, dtype] if op.rule == table.CHOICE else [dtype] * op.arity
    if name in ("random_fraction", "random_normal"):  # of a position and a key
        operands = [int64, float64]
    result = {table.TEST: bool_, table.COMPARISON: bool_, table.MAGNITUDE: dtype.real}.get(op.rule, dtype)
    builder.apply(name, result, *map(builder.memory, operands))
    return expression_ptx(builder.finish())


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (op.name, dtype)
        for op in table.OPS.values()
        for dtype in map(dtypes.BY_NAME.get, REPRESENTATIVES)
        if dtype.kind in op.kinds
    ],
    ids=str,
)
def test_every_op_compiles(name, dtype):
    op_ptx(name, dtype)


@pytest.mark.parametrize("dtype", dtypes.BY_NAME.values(), ids=str)
def test_every_dtype_casts_to_and_from_each_kind(dtype):
    for other in (bool_, int64, float32, dtypes.complex128):
        expression_ptx(expr.conversion(dtype, other))
        expression_ptx(expr.conversion(other, dtype))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "pow"])
def test_float32_functions_are_inline_float32_code(name):
    ptx = op_ptx(name, float32)
    assert "fma.rn.f32" in ptx
    assert not re.search(r"\.f64|\.local|\bcall\b|\.approx|\.ftz", ptx)


@pytest.mark.parametrize(
    ("name", "dtype", "instruction"),
    [
        ("exp", float64, "fma.rn.f64"),
        ("sqrt", float32, "sqrt.rn.f32"),
        ("divide", float32, "div.rn.f32"),
        ("floor", float32, "cvt.rmi.f32.f32"),
        ("round", float64, "cvt.rni.f64.f64"),
        ("add", float16, "cvt.f32.f16"),
        ("add", float16, "cvt.rn.f16.f32"),
        ("exp", bfloat16, "fma.rn.f32"),
    ],
    ids=str,
)
def test_primitives_become_single_instructions(name, dtype, instruction):
    assert instruction in op_ptx(name, dtype)


def test_products_and_sums_round_apart_as_on_the_cpu():
    builder = expr.Builder()
    a, b, c = (builder.memory(float32) for _ in range(3))
    builder.apply("add", float32, builder.apply("multiply", float32, a, b), c)
    ptx = expression_ptx(builder.finish())
    assert "mul.rn.f32" in ptx
    assert "fma" not in ptx
