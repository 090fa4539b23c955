"""The einsum primitive. Its plan holds every step, so a repeated call parses and orders nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.dtypes import Element, promote
from stridewise.layout import Layout, common_device, dense
from stridewise.ops import creation
from stridewise.ops.einsum.steps import Step, Steps, Term, term_of
from stridewise.ops.einsum.subscripts import from_lists, parse
from stridewise.ops.reductions import constant_plan
from stridewise.ops.views import view_plan

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_MOST_FACTORS = 8  # in one pass


@lru_cache(maxsize=1024)
def _order(inputs: tuple[str, ...], output: str, sizes: tuple[tuple[str, int], ...]) -> list[tuple[int, ...]]:
    """The positions of the terms to contract next. They leave the list, and their product joins its end."""
    if len(inputs) == 2:
        return [(0, 1)]
    from opt_einsum.paths import auto

    return list(auto(list(map(frozenset, inputs)), frozenset(output), dict(sizes)))


def _needed(terms: Sequence[Term], others: Sequence[Term], output: str) -> str:
    """The labels that can't be summed over yet, in the order of any later term that has them all."""
    own = dict.fromkeys(label for term in terms for label in term.strides)
    labels = "".join(x for x in own if x in output or any(x in other.strides for other in others))
    return next((x.in_memory_order(labels) for x in others if x.strides.keys() >= set(labels)), labels)


def _contract(steps: Steps, terms: list[Term], output: str, element: Element) -> Term:
    if len(terms) == 1:
        return steps.in_one_pass(terms, output, element)
    working = element.arithmetic  # so that no temporary has a half type
    for i, term in enumerate(terms):
        labels = _needed([term], terms[:i] + terms[i + 1 :], output)
        if len(labels) < len(term.strides):
            terms[i] = steps.in_one_pass([term], labels, working)
    if len(terms) <= _MOST_FACTORS and all(term.strides.keys() == terms[0].strides.keys() for term in terms):
        return steps.in_one_pass(terms, output, element)
    inputs = tuple("".join(term.strides) for term in terms)
    kept = "".join(label for label in output if steps.sizes[label] != 1)
    for positions in _order(inputs, kept, tuple(steps.sizes.items())):
        product, *factors = [terms[i] for i in sorted(positions)]
        terms = [term for i, term in enumerate(terms) if i not in positions]
        while factors:
            pair = product, factors.pop(0)
            if others := terms + factors:
                product = steps.product(*pair, _needed(pair, others, output), working)
            else:
                product = steps.product(*pair, output, element)
        terms.append(product)
    return terms[0]


def _bind(steps: Sequence[Step]) -> Bound:
    bound = [step.bind() for step in steps]
    if len(steps) == 1 and steps[0].slots == sorted(steps[0].slots):
        return bound[0]
    program = [(launch, step.slots) for (launch, _), step in zip(bound, steps, strict=True)]

    def run(*operands: Tensor) -> Tensor:
        values: list[Any] = list(operands)
        for launch, slots in program:
            values.append(launch(*[values[slot] for slot in slots]))
            for slot in slots:
                values[slot] = None  # so that the next step can reuse its memory
        return values[-1]

    return Bound(run, [kernel for _, kernels in bound for kernel in kernels])


def _rule(op: str, subscripts: str, *operands: Layout) -> Plan:
    inputs, output, sizes = parse(subscripts, [x.shape for x in operands])
    element, device = promote([x.element for x in operands]), common_device(operands, op, "")
    terms = [term_of(i, x, labels) for i, (x, labels) in enumerate(zip(operands, inputs, strict=True))]
    steps = Steps(len(terms), sizes, device)
    if len(terms) == 1 and set(inputs[0]) == set(output):
        return view_plan(operands[0], steps.shape(output), terms[0].along(output))
    if 0 in sizes.values():
        return constant_plan(dense(steps.shape(output), element, device), 0)
    result, (first, *others) = _contract(steps, terms, output, element).layout, steps.steps
    is_one_launch = not others and first.slots == list(range(len(operands)))
    return Plan(result, partial(_bind, steps.steps), first.form if is_one_launch else None)


def contraction(op: str) -> Primitive:
    """A primitive whose parameter is the subscripts."""
    return Primitive(op, partial(_rule, op))


_einsum = contraction("einsum")


def einsum(subscripts: Any, /, *operands: Any) -> Tensor:
    """The sum of the operands' products over the letters that the output lacks, as in `"ij,jk->ik"`."""
    if not isinstance(subscripts, str):
        subscripts, items = from_lists((subscripts, *operands))
        return einsum(subscripts, *items)
    run = _einsum.planned(subscripts, operands)
    return _einsum(subscripts, *creation.as_tensors(*operands)) if run is None else run(*operands)
