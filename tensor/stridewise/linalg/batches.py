"""Many small real matrices on the CPU, for which calling LAPACK takes longer than the work does."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
from stridewise_kernels.plan.matrices import MOST_ROWS, plan_matrices

_LEAST_BATCH = 16
_OPS = "cholesky", "det", "inv", "qr", "slogdet", "solve"


def kernel_plan(op: str, work: Work, inputs: Sequence[Layout]) -> Plan | None:
    """None unless our kernel suits the call. Its errors are those of NumPy's `work`."""
    if op not in _OPS or not all(x.device == CPU and x.element.kind == "f" and x.size for x in inputs):
        return None
    outs, is_scalar = tuple(dense(*result, CPU) for result in work.results), op in ("det", "slogdet")
    batch, matrix = outs[0].shape if is_scalar else outs[0].shape[:-2], inputs[0].shape[-2:]
    sides = outs[0].shape[-1] if op in ("inv", "qr", "solve") else 0
    if math.prod(batch) < _LEAST_BATCH or max(*matrix, sides) > MOST_ROWS:
        return None
    strides = [(*out.strides, 0, 0) if is_scalar else out.strides for out in outs]
    strides += [x.strides_for((*batch, *x.shape[-2:])) for x in inputs]
    problem = plan_matrices(op, outs[0].element, batch, matrix, sides, strides)
    kernel_for = partial(registry.choose, "matrices", CPU, problem)
    if len(outs) > 1:
        return launched_together(outs, inputs, kernel_for)
    if is_scalar:
        return launched(outs[0], inputs, kernel_for)

    def failed(*_: Any) -> None:
        what = "Matrix is not positive definite" if op == "cholesky" else "Singular matrix"
        raise failure(op, LinAlgError(what), inputs[0], work)

    def bind() -> Bound:
        kernel = kernel_for()
        return Bound(runners.allocating(outs[0], kernel.run, inputs, failed), [kernel])

    return Plan(outs[0], bind)
