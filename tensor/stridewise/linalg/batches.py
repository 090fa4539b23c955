"""Real matrices for which the CPU's kernels beat LAPACK: small ones, and a large one's determinant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.linalg import LinAlgError

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan
from stridewise.layout import Layout, dense
from stridewise.ops.borrowed import Work, failure
from stridewise.ops.launching import launched, launched_together
from stridewise_kernels import registry
from stridewise_kernels.dtypes import float64
from stridewise_kernels.plan.matrices import MOST_ROWS, Determinant, plan_matrices
from stridewise_kernels.registry import Kernel

_LEAST_BATCH, _MOST_LONE_ROWS = 4, 16  # up to which a kernel with most lanes idle still beats LAPACK
_OPS = "cholesky", "det", "inv", "qr", "slogdet", "solve"
_PANELLED_ROWS = range(48, 4097)


def _infallible(outs: tuple[Layout, ...], inputs: Sequence[Layout], kernel_for: Callable[[], Kernel]) -> Plan:
    return (
        launched_together(outs, inputs, kernel_for)
        if len(outs) > 1
        else launched(outs[0], inputs, kernel_for)
    )


def kernel_plan(op: str, work: Work, inputs: Sequence[Layout]) -> Plan | None:
    """None unless our kernel suits the call. Its errors are those of NumPy's `work`."""
    if op not in _OPS or not all(x.device == CPU and x.element.kind == "f" and x.size for x in inputs):
        return None
    outs, is_scalar = tuple(dense(*result, CPU) for result in work.results), op in ("det", "slogdet")
    x = inputs[0]
    if is_scalar and outs[0].size == 1 and x.shape[-1] in _PANELLED_ROWS:
        large = Determinant(op, x.element, x.shape[-1], x.strides[-2:])
        return _infallible(outs, inputs, partial(registry.choose, "determinant", CPU, large))
    batch, matrix = outs[0].shape if is_scalar else outs[0].shape[:-2], inputs[0].shape[-2:]
    sides = outs[0].shape[-1] if op in ("inv", "qr", "solve") else 0
    lone_rows = 0 if op == "qr" and x.element is float64 else _MOST_LONE_ROWS  # which keeps NumPy's last bits
    if max(*matrix, sides) > (MOST_ROWS if math.prod(batch) >= _LEAST_BATCH else lone_rows):
        return None
    strides = [(*out.strides, 0, 0) if is_scalar else out.strides for out in outs]
    strides += [x.strides_for((*batch, *x.shape[-2:])) for x in inputs]
    problem = plan_matrices(op, outs[0].element, batch, matrix, sides, strides)
    kernel_for = partial(registry.choose, "matrices", CPU, problem)
    if is_scalar or op == "qr":
        return _infallible(outs, inputs, kernel_for)

    def failed(*_: Any) -> None:
        what = "Matrix is not positive definite" if op == "cholesky" else "Singular matrix"
        raise failure(op, LinAlgError(what), inputs[0], work)

    def bind() -> Bound:
        kernel = kernel_for()
        return Bound(runners.allocating(outs[0], kernel.run, inputs, failed), [kernel])

    return Plan(outs[0], bind)
