"""The kernels of a contraction. A term's diagonals and permutations are only strides, so no view is made."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from stridewise import forms, runners
from stridewise.device import Device
from stridewise.dispatch import Bound
from stridewise.dtypes import Element
from stridewise.layout import Layout, dense, strided
from stridewise.ops import mapping
from stridewise_kernels import registry
from stridewise_kernels.expr import STORE, Builder, Expr, Node
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import memory_order
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.plan.matmul import UnfusableError, plan_matmul
from stridewise_kernels.plan.reduce import plan_reduction
from stridewise_kernels.registry import Kernel

# Axes that don't merge into a matrix's side become batch axes. But if that leaves the side shorter than this
# and the other matrix's is not, a copy costs less than reading the other again for each.
_LEAST_SIDE = 32
# From this many elements, reading a factor across its rows is slower than a tiled copy of it.
_LEAST_WORTH_TURNING = 1 << 17


class Term(NamedTuple):
    """An operand or a step's result, numbered by `slot`. `strides` has each label whose size is not 1."""

    slot: int
    layout: Layout
    strides: dict[str, int]

    def along(self, labels: Iterable[str]) -> Strides:
        return tuple([self.strides.get(label, 0) for label in labels])

    def in_memory_order(self, labels: Iterable[str]) -> str:
        return "".join(sorted(labels, key=lambda label: -abs(self.strides[label])))


def term_of(slot: int, layout: Layout, labels: str) -> Term:
    strides: dict[str, int] = {}
    for label, size, stride in zip(labels, layout.shape, layout.strides, strict=True):
        if size != 1:
            strides[label] = strides.get(label, 0) + stride
    return Term(slot, layout, strides)


class Step(NamedTuple):
    slots: list[int]
    bind: Callable[[], Bound]
    form: forms.Form  # what sw.compile can make of it, if it is the only step


def _product(terms: Sequence[Term], element: Element) -> Builder:
    builder = Builder()
    factors = [builder.cast(builder.memory(term.layout.element), element) for term in terms]
    reduce(lambda a, b: builder.apply("multiply", element, a, b), factors)
    return builder


class Steps:
    """Each method adds what it takes to get a term with the axes `labels`, summed over all the others."""

    def __init__(self, operand_count: int, sizes: dict[str, int], device: Device) -> None:
        self.operand_count, self.sizes, self.device = operand_count, sizes, device
        self.steps: list[Step] = []

    def shape(self, labels: Iterable[str]) -> Shape:
        return tuple([self.sizes[label] for label in labels])

    def _count(self, labels: Iterable[str]) -> int:
        return math.prod(self.shape(labels))

    def _new(self, labels: str, element: Element, order: Sequence[int] | None) -> Term:
        layout = dense(self.shape(labels), element, self.device, order)
        return term_of(self.operand_count + len(self.steps), layout, labels)

    def _add(
        self,
        out: Term,
        terms: Sequence[Term],
        choose: Callable[[], Kernel],
        why: str = "",
        form: forms.Form | None = None,
    ) -> Term:
        formula = f"{','.join(''.join(term.strides) for term in terms)}->{''.join(out.strides)}"

        def bind() -> Bound:
            kernel = choose()
            run = runners.allocating(out.layout, kernel.run, [term.layout for term in terms])
            return Bound(run, [kernel._replace(reason=f"{formula}: {why}{kernel.reason}")])

        self.steps.append(Step([term.slot for term in terms], bind, form or forms.Launch(choose)))
        return out

    def _map(self, expr: Expr, terms: Sequence[Term], out: Term, labels: str, why: str = "") -> Term:
        inputs = [strided(out.layout.shape, x.along(labels), x.layout.element, self.device) for x in terms]
        choose = partial(mapping.choose_kernel, expr, out.layout, inputs)
        strides = [x.strides for x in (*inputs, out.layout)]
        stored = (*expr, Node(STORE, out.layout.element, (len(expr) - 1,)))
        return self._add(out, terms, choose, why, forms.Staged(choose, stored, out.layout.shape, strides, ()))

    def _copy(self, term: Term, labels: str, why: str) -> Term:
        expr = mapping.copy_expr(term.layout, term.layout.element, "einsum")
        return self._map(expr, [term], self._new(labels, term.layout.element, None), labels, why)

    def _aligned(self, term: Term, leader: Term) -> Term:
        if term.strides.keys() != leader.strides.keys() or self._count(term.strides) < _LEAST_WORTH_TURNING:
            return term
        labels = leader.in_memory_order(leader.strides)
        is_broadcast = not all([*term.strides.values(), *leader.strides.values()])
        if is_broadcast or term.in_memory_order(term.strides)[-1] == labels[-1]:
            return term
        return self._copy(term, labels, "the factors' fast axes differ; ")

    def in_one_pass(self, terms: Sequence[Term], labels: str, element: Element) -> Term:
        """Multiplies and sums in one kernel, which suits terms whose elements are each used once."""
        summed = "".join(dict.fromkeys(x for term in terms for x in term.strides if x not in labels))
        if summed:
            terms = [self._aligned(term, terms[0]) for term in terms]
        order = memory_order(self.shape(labels), [term.along(labels) for term in terms])
        out, builder = self._new(labels, element, order), _product(terms, element.arithmetic)
        if not summed:
            builder.cast(len(builder.nodes) - 1, element)
            return self._map(builder.finish(), terms, out, labels)
        reducer, shape = "max" if element.kind == "b" else "sum", self.shape(labels + summed)
        strides, axes = [x.along(labels + summed) for x in (*terms, out)], range(len(labels), len(shape))
        plan = plan_reduction(reducer, builder.finish(), element, shape, [strides[-1], *strides[:-1]], axes)
        builder.store(builder.reduce(reducer, element, len(builder.nodes) - 1))
        choose = partial(registry.choose, "reduce", self.device, plan)
        return self._add(
            out, terms, choose, form=forms.Staged(choose, builder.finish(), shape, strides, axes)
        )

    def _runs(self, term: Term, labels: str) -> list[str]:
        """Cuts the labels, slowest first, into groups that the term steps through as one axis."""
        runs = [""]
        for label in labels:
            if runs[-1] and term.strides[runs[-1][-1]] != term.strides[label] * self.sizes[label]:
                runs.append("")
            runs[-1] += label
        return runs

    def _merges(self, term: Term, labels: str) -> bool:
        return len(self._runs(term, labels)) == 1

    def _as_matrix(self, term: Term, other: Term, depth: str) -> tuple[Term, str]:
        """The term, copied if it must be, and the labels of the side that the other term lacks."""
        free = term.in_memory_order(label for label in term.strides if label not in other.strides)
        side = max(self._runs(term, free), key=self._count)
        uses = self._count(other.strides.keys() - term.strides.keys())
        if self._merges(term, depth) and (side == free or not self._count(side) < _LEAST_SIDE <= uses):
            return term, side
        batch = term.in_memory_order(label for label in term.strides if label not in free + depth)
        is_depth_fast = term.in_memory_order(free + depth)[-1] in depth
        labels = batch + (free + depth if is_depth_fast else depth + free)
        return self._copy(term, labels, "no strides make this a matrix; "), free

    def _matrices_for(self, labels: str, element: Element, m: str, n: str) -> Term:
        """In C's order if that holds the matrices with dense lines, else with the batch axes outermost."""
        out = self._new(labels, element, None)
        last = "".join(out.strides)[-1]
        if last in m + n and self._merges(out, m) and self._merges(out, n):
            return out
        order = [label for label in labels if label not in m + n] + list(n + m if last in m else m + n)
        return self._new(labels, element, list(map(labels.index, order)))

    def product(self, a: Term, b: Term, labels: str, element: Element) -> Term:
        """Each label that is summed over belongs to both terms."""
        summed = [label for label in a.strides if label not in labels]
        free_sides = bool(a.strides.keys() - b.strides.keys()) + bool(b.strides.keys() - a.strides.keys())

        def copied(depth: str) -> int:
            return sum(self._count(term.strides) for term in (a, b) if not self._merges(term, depth))

        depth = min((term.in_memory_order(summed) for term in (a, b)), key=copied)
        # Against a vector each element is used once, so a copy could never pay.
        if not summed or not free_sides or (free_sides == 1 and copied(depth)):
            return self.in_one_pass([a, b], labels, element)
        (a, m), (b, n) = self._as_matrix(a, b, depth), self._as_matrix(b, a, depth)
        out = self._matrices_for(labels, element, m, n)
        axes = [*(label for label in out.strides if label not in m + n), m, n, depth]
        elements = element, a.layout.element, b.layout.element

        def kernel(layout: Layout, epilogue: Epilogue | None) -> Kernel | None:
            """The result and the epilogue's operands must each step through a side as one axis."""
            leaves = [
                strided(layout.shape, x, element, self.device) for x in (epilogue.strides if epilogue else ())
            ]
            c, *others = (term_of(0, x, labels) for x in (layout, *leaves))
            if not all(self._merges(x, side) for x in (c, *others) for side in (m, n)):
                return None
            if epilogue and not any(c.strides[side[-1]] == layout.element.size for side in (m, n) if side):
                return None
            strides = [term.along(run[-1:] for run in axes) for term in (c, a, b, *others)]
            plan = plan_matmul(elements, tuple(map(self._count, axes)), strides, epilogue and epilogue.expr)
            try:
                return registry.choose("matmul", self.device, plan)
            except UnfusableError:
                return None

        plain: Any = partial(kernel, out.layout, None)
        return self._add(out, [a, b], plain, form=forms.Product(kernel, lambda *_: None, out.layout))
