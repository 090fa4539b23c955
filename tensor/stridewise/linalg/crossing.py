"""The cross product, as one fused kernel over the vectors' components."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.dtypes import promote
from stridewise.layout import Layout, common_device, common_shape, dense
from stridewise.ops import creation, mapping
from stridewise.ops.einsum.products import vector_axis
from stridewise_kernels import registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.fused import plan_fused

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _rule(axis: int, a: Layout, b: Layout) -> Plan:
    axis, element = vector_axis("cross", a.shape, b.shape, axis), promote([a.element, b.element])
    if a.shape[axis] != 3:
        raise ValueError(f"cross: shapes {a.shape} and {b.shape} must have size 3 along axis {axis}")
    if element.kind == "b":
        raise TypeError("cross: bools can't be subtracted; cast with .astype() to a number")
    out = dense(common_shape([a.shape, b.shape], "cross"), element, common_device([a, b], "cross", CPU))

    def bind() -> Bound:
        allocate, builder = runners.allocator(out), Builder()
        if not out.size:
            return Bound(allocate)
        p, q = (
            [Term(builder, mapping.leaf(builder, x, element.arithmetic, "cross")) for _ in range(3)]
            for x in (a, b)
        )
        for i, j in ((1, 2), (2, 0), (0, 1)):
            builder.store((p[i] * q[j] - p[j] * q[i]).to(element).node)
        shape = list(out.shape)
        shape[axis] = 1
        strides = [x.strides_for(out.shape) for x in (a, b, out) for _ in range(3)]
        kernel = registry.choose("fused", out.device, plan_fused(builder.finish(), tuple(shape), strides, ()))
        launch, (a_step, b_step, step) = kernel.run, (x.strides[axis] for x in (a, b, out))

        def run(first: Tensor, second: Tensor) -> Tensor:
            result = allocate()
            x, y, z = first._address, second._address, result._address
            launch(x, x + a_step, x + 2 * a_step, y, y + b_step, y + 2 * b_step, z, z + step, z + 2 * step)
            return result

        return Bound(run, [kernel])

    return Plan(out, bind)


_cross = Primitive("cross", _rule)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of 3 elements along an axis. The other axes broadcast."""
    result: Tensor = _cross(operator.index(axis), *creation.as_tensors(x1, x2))
    return result
