"""`sw.reduction`."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.custom.graph import Graph
from stridewise.custom.ops import check_callable, elementwise
from stridewise.custom.tracing import Edition, name_of
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.dtypes import Element, dtype_of, element_of, promote
from stridewise.layout import Layout, dense, integers
from stridewise.ops import mapping
from stridewise.ops.host import asarray
from stridewise.ops.reductions import Axes, Kind, reduction_rule
from stridewise.scalars import scalar_type
from stridewise_kernels.dtypes import bool_
from stridewise_kernels.expr import CARRY, LEAVES, parse_literal
from stridewise_kernels.scalar.fold import Fold

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_SAMPLES = 64


class _Folding(Edition):
    def __init__(self, combine: Any, identity: Any, check: bool) -> None:
        super().__init__(combine)
        self.name, self.identity, self.check = name_of(combine), identity, check
        self._kinds: dict[Element, Kind] = {}

    def kind_for(self, source: Element) -> Kind:
        if source not in self._kinds:
            state = source
            while True:  # the results of `combine` are also its arguments
                graph, node, result = self.trace([dense((), state.arithmetic, CPU)] * 2)
                if promote([state.arithmetic, result]) is state.arithmetic:
                    break
                state = promote([state, result])
            held, literals = state.arithmetic, Graph()
            start = literals.nodes[literals.constant(self._identity_as(held), held)]
            identity = parse_literal(start)
            with ThreadPoolExecutor(1) as aside:  # out of sight of this thread's hooks
                if self.check:
                    aside.submit(_check_laws, self, identity, held).result()
                # Idle lanes combine the identity with itself, which may well come to inf - inf.
                may_spoil = identity in (-math.inf, math.inf) and all(n.op != CARRY for n in graph.nodes)
                if may_spoil and aside.submit(_is_nan_on, self.function, identity, held).result():
                    node = _keeping(graph, graph.cast(node, held), graph.constant(identity, held))
            fold, result = Fold(graph.finish_with(node, held), start), state if result is held else result
            self._kinds[source] = Kind(fold, lambda _: result, 0, reads_as=lambda _: held)
        return self._kinds[source]

    def _identity_as(self, element: Element) -> Any:
        identity = self.identity
        if element.kind == "c" or (element.kind == "f" and not isinstance(identity, complex)):
            return identity
        if element.kind != "f" and not isinstance(identity, complex):
            low, high = element.bounds
            if identity in (-math.inf, math.inf):
                return low if identity < 0 else high
            if identity == -1 and element.kind != "i":  # all bits set
                return high
            if low <= identity <= high and identity == int(identity):
                return identity
        raise ValueError(f"{self.name}: the identity {identity} is no {element}; give a wider `dtype`")


def _is_nan_on(function: Any, value: Any, element: Element) -> bool:
    x = asarray(np.full(1, value, dtype_of(element)))
    return bool(np.isnan(elementwise(function)(x, x).item()))


def _keeping(graph: Graph, result: int, identity: int) -> int:
    """The identity where both operands are that, and elsewhere the result."""
    operands = [i for i, node in enumerate(graph.nodes) if node.op in LEAVES]
    is_idle = graph.apply("logical_and", bool_, *[graph.apply("equal", bool_, x, identity) for x in operands])
    return graph.apply("where", graph.nodes[result].dtype, is_idle, identity, result)


def _check_laws(folding: _Folding, identity: Any, element: Element) -> None:
    """Kernels combine values in any order and grouping, so a function that cares would give nonsense."""
    random = np.random.default_rng(0)
    sizes = random.random((_SAMPLES, 50)).argsort()[:, :3].T + 1  # never a tie, even in magnitude
    samples = sizes * (1 if element.kind == "u" else random.choice([-1, 1], sizes.shape))
    if element.kind in "fc":
        samples = samples / 17 * (np.exp(1j * sizes) if element.kind == "c" else 1)
    a, b, c = (samples > 0 if element.kind == "b" else samples).astype(dtype_of(element))
    op, e = elementwise(folding.function), np.full_like(a, identity)

    def f(x: Any, y: Any) -> Any:
        return op(asarray(x), asarray(y)).numpy().astype(a.dtype)

    for law, left, right in (
        ("commutative: f(a, b) and f(b, a)", f(a, b), f(b, a)),
        ("associative: f(f(a, b), c) and f(a, f(b, c))", f(f(a, b), c), f(a, f(b, c))),
        (f"unmoved by the identity {identity}: f(a, b) and f({identity}, f(a, b))", f(a, b), f(e, f(a, b))),
    ):
        agrees = left == right
        if element.kind in "fc":  # samples may lie outside the function's domain
            agrees = np.isclose(left, right, rtol=1e-3, atol=1e-3) | ~np.isfinite(left + right)
            if "identity" in law:  # but the identity must lie inside it
                agrees &= np.isfinite(right) | ~np.isfinite(left)
        if not agrees.all():
            i = agrees.argmin()
            raise ValueError(
                f"{folding.name}: a reduction's function must be {law} give {left[i]!s} and {right[i]!s} for "
                f"a={a[i]!s}, b={b[i]!s}, c={c[i]!s}. Transform the elements first; if your data "
                "rules such values out, pass check=False"
            )


def _rule(parameters: tuple[_Folding, Axes, bool, Element | None], x: Layout) -> Plan:
    folding, axis, keepdims, dtype = parameters
    kind = folding.kind_for(dtype or x.element)
    plan = reduction_rule(folding.name, kind, (axis, keepdims, dtype, 0), x)
    if x.size or not isinstance(plan.result, Layout):
        return plan
    identity = parse_literal(kind.reducer.identity)
    signature = scalar_type(identity)
    filling = mapping.fresh(
        mapping.copy_expr(signature, plan.result.element, "fill"), plan.result, [signature]
    )

    def bind() -> Bound:
        fill, kernels = filling.bind()
        return Bound(lambda _: fill(identity), kernels)

    return Plan(plan.result, bind)


@cache
def _primitive(name: str) -> Primitive:
    return Primitive(name, _rule, family="custom_reduction")


def reduction(
    combine: Callable[[Any, Any], Any], identity: Any, *, check: bool = True
) -> Callable[..., Tensor]:
    """Turn a function of two numbers into a reduction over any axes, with the arguments of `sw.sum`.

    `combine` must be associative and commutative. With `check`, that and the identity are tried on sample
    values for each dtype. On integers an infinite identity means the dtype's bound.
    """
    check_callable(combine, "reduction")
    if scalar_type(identity) is None:
        raise TypeError(f"reduction: the identity must be a number, not {type(identity).__name__}")
    identity = identity.item() if isinstance(identity, np.generic) else identity
    folding = _Folding(combine, identity, check)
    name, primitive = folding.name, _primitive(folding.name)

    def reduce(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
        nonlocal folding
        if not folding.hold():
            folding = _Folding(combine, identity, check)
        axes = axis if axis is None else integers(axis, name)
        element = dtype if dtype is None else element_of(dtype, name)
        result: Tensor = primitive.unary((folding, axes, keepdims, element), x)
        return result

    reduce.__name__ = reduce.__qualname__ = name
    return reduce
