"""Rows for the table of elementwise ops: each function, and the operators."""

from collections.abc import Iterator

import stridewise as sw
from stridewise_bench.cases.everything.rows import FLOATS, INTEGERS, NUMBERS, Row, row
from stridewise_kernels.scalar import table

_NOT_IN_NUMPY = {"rsqrt": "1 / xp.sqrt(a)", "sigmoid": "1 / (1 + xp.exp(-a))", "erf": None}
_IN_TORCH = {"equal": "eq", "bitwise_invert": "bitwise_not", "imag": None}
_OPERATORS = {
    NUMBERS: ("+", "-", "*", "/", "//", "%", "**", "<", "<=", ">", ">=", "==", "!="),
    INTEGERS: ("&", "|", "^", "<<", ">>"),
}


def _function_rows(op: table.Op) -> Iterator[Row]:
    is_float = op.rule == table.FLOAT or op.kinds == "f"
    dtypes = FLOATS if is_float else NUMBERS if "f" in op.kinds or op.rule == table.LOGICAL else INTEGERS
    arguments, peer = ", ".join("abc"[: op.arity]), _IN_TORCH.get(op.name, op.name)
    source = f"xp.{op.name}({arguments})"
    numpy = _NOT_IN_NUMPY.get(op.name, source)
    if op.name in ("real", "imag", "positive", "conj"):  # the peers' give no new array
        numpy, peer = "xp.zeros_like(a)" if op.name == "imag" else "a.copy('K')", None
    options = {"dtypes": dtypes, "span": (1.1, 3) if op.name == "acosh" else None}
    operands = "bMM" if op.arity == 3 else "M" * op.arity
    reference = "erf(a)" if op.name == "erf" else None
    torch = peer and f"xp.{peer}({arguments})"
    yield row(op.name, source, operands, numpy, torch, reference=reference, **options)


def _operator_rows(symbol: str, dtypes: tuple[str, ...]) -> Iterator[Row]:
    yield row(f"a {symbol} b", f"a {symbol} b", "MM", dtypes=dtypes)
    yield row(f"a {symbol} 3", f"a {symbol} 3", dtypes=dtypes)
    yield row(f"3 {symbol} a", f"3 {symbol} a", dtypes=dtypes)
    if symbol in ("+", "-", "%", "&", "|", "^", "<<", ">>"):  # the others would run to zero or infinity
        yield row(f"a {symbol}= b", f"a {symbol}= b", "MM", dtypes=tuple(x for x in dtypes if x != "float16"))


def elementwise_rows() -> Iterator[Row]:
    for op in table.OPS.values():
        if hasattr(sw, op.name):
            yield from _function_rows(op)
    for dtypes, symbols in _OPERATORS.items():
        for symbol in symbols:
            yield from _operator_rows(symbol, dtypes)
    yield from (row(source, source) for source in ("-a", "abs(a)", "a ** 2"))
    yield row("a ** 0.5", "a ** 0.5", dtypes=FLOATS)
    yield row("~a", "~a", dtypes=INTEGERS)
    yield row("a *= 1", "a *= 1")
    yield row("a /= 1", "a /= 1", dtypes=FLOATS)
    yield row("a + row", "a + b", "MR")
    yield row("divmod", "divmod(a, b)", "MM", torch="a // b, a % b")
    yield row("clip", "xp.clip(a, 2, 5)")
    yield row("where with numbers", "xp.where(a, b, 0)", "bM")
    yield row("out=", "_ = xp.add(b, c, out=a)", "MMM")
    yield row("add_", "_ = a.add_(b)", "MM", numpy="a += b")
    yield row("ndarray + tensor", "np.asarray(b) + a", "MM", torch="a + xp.from_numpy(b.numpy())")
    yield row("np.exp(tensor)", "np.exp(a)", torch="a.exp()", dtypes=FLOATS)
    yield row("np.sum(tensor)", "np.sum(a, axis=0)", torch="a.sum(0)")
