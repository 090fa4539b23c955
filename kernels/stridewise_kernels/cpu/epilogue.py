"""Applies a `plan.epilogue.Epilogue` to vectors of results, on their way from registers to memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cpu.access import Access, access_for
from stridewise_kernels.cpu.threads import INSTRUCTION_TIME
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import Expr
from stridewise_kernels.jit import target
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.value import Number, Value, splat


class Finish(NamedTuple):
    """An epilogue as part of a kernel's spec, with an access for each leaf after the first.

    `expr.conversion(dtype, dtype)` with no accesses is the epilogue that only rounds.
    """

    expr: Expr
    accesses: tuple[Access, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.expr[-1].dtype

    @property
    def time(self) -> float:
        """Nanoseconds for each result."""
        lanes = target.current().lanes(expressions.widest(self.expr))
        return expressions.cost(self.expr) * INSTRUCTION_TIME / lanes

    def apply(
        self, sums: Number, pointers: Sequence[Value], strides: Sequence[Value], count: Value | None = None
    ) -> Number:
        """For staged code. The leaves' pointers are at the first lane, and their strides step along lanes."""

        def operand(i: int) -> Number:
            if not i:
                return cast(sums, self.expr[0].dtype)
            return self.accesses[i - 1].read(pointers[i - 1], strides[i - 1], sums.lanes, count)

        return splat(expressions.evaluate(self.expr, operand, count), sums.lanes)


def finish_for(expr: Expr, strides: Sequence[int]) -> Finish:
    """`strides` has one for each leaf after the first, along the axis that the kernel's vectors follow."""
    leaves = zip(expressions.leaves(expr)[1:], strides, strict=True)
    return Finish(expr, tuple([access_for(leaf, stride, shuffles=False) for leaf, stride in leaves]))
