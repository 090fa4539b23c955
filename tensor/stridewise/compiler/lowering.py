"""From one call of a primitive to nodes, by the form that its plan gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stridewise import forms
from stridewise.compiler.graph import (
    POSITIONS,
    Launch,
    Loop,
    Node,
    Opaque,
    Ref,
    Symbol,
    Weighted,
    temporary,
)
from stridewise.compiler.spaces import squeezed
from stridewise.dispatch import Primitive
from stridewise.layout import dense
from stridewise.scalars import scalar_type
from stridewise_kernels import expr as expressions
from stridewise_kernels.dtypes import int64
from stridewise_kernels.expr import MEMORY, POSITION, REDUCE, STORE, Expr, conversion
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.broadcast import broadcast_strides, dense_strides


def _words(operands: Sequence[Any]) -> list[Any]:
    """Numbers as a launch takes them."""
    words: list[Any] = []
    for operand in operands:
        kind = scalar_type(operand)
        words += kind.to_words(operand) if kind else [operand]
    return words


def _walked(operand: Any, leaf: expressions.Node, shape: Shape, strides: Strides) -> Any:
    if leaf.op == POSITION:
        return Ref(POSITIONS, operand, shape, strides, int64)
    return operand._replace(shape=shape, strides=strides) if type(operand) is Ref else operand


def _elementwise(op: str, expr: Expr, inputs: Sequence[Any], out: Ref) -> list[Node]:
    if 0 in out.shape:
        return []
    if len(expr) == 1 and expr[0].op == MEMORY:  # eager copies move raw bytes, which would hide the dtype
        expr = conversion(out.element, out.element)
    node = squeezed(Node((op,), Loop(expr, (len(expr) - 1,)), tuple(inputs), (out,)))
    if not any(x != node.outputs[0] and x.may_touch(node.outputs[0]) for x in node.refs):
        return [node]
    between = temporary(dense(out.shape, out.element, out.buffer.device))
    return _elementwise(op, expr, inputs, between) + copied("assign", between, out)


def copied(op: str, source: Ref, out: Ref) -> list[Node]:
    return _elementwise(op, conversion(source.element, out.element), [source], out)


def with_staged_writes(nodes: list[Node]) -> list[Node]:
    """Each loop finishes reading before it writes, so the nodes are right whatever memory is shared."""
    staged = []
    for node in nodes:
        out = node.outputs[0] if node.outputs else None
        if out and out.buffer.is_external and isinstance(node.work, Loop):
            between = temporary(dense(out.shape, out.element, out.buffer.device))
            staged += [replace(node, outputs=(between,)), *copied("assign", between, out)]
        else:
            staged.append(node)
    return staged


def _mapped(op: str, form: forms.Map, operands: Sequence[Any], out: Ref) -> list[Node]:
    shape = form.place.shape

    def strides(x: Any) -> Strides:
        return (
            broadcast_strides(x.shape, x.strides, shape)
            if type(x) is Ref
            else form.position or (0,) * len(shape)
        )

    pairs = zip(_words(operands), expressions.leaves(form.expr), strict=True)
    inputs = [_walked(x, leaf, shape, strides(x)) for x, leaf in pairs]
    return _elementwise(op, form.expr, inputs, out._replace(shape=shape, strides=form.place.strides))


def _assembled(op: str, form: forms.Pieces, operands: Sequence[Any], out: Ref) -> list[Node]:
    nodes = []
    for operand, source, source_offset, offset, fill in form.pieces:
        x, shape = operands[operand], source.shape
        strides = dense_strides(shape, out.element.size) if form.strides is None else form.strides
        place = Ref(out.buffer, offset, shape, strides, out.element)
        if fill:
            nodes += _elementwise(op, fill, _words([x]), place)
        else:
            nodes += copied(
                op, Ref(x.buffer, x.offset + source_offset, shape, source.strides, x.element), place
            )
    return nodes


def _staged(node: Node, form: forms.Staged) -> Node:
    """`node` is the same work as a launch."""
    reduces = any(x.op == REDUCE for x in form.expr)
    if 0 in form.shape or (reduces and all(form.shape[axis] == 1 for axis in form.axes)):
        return node
    given = {False: iter(node.inputs), True: iter(node.outputs)}
    walked: dict[bool, list[Any]] = {False: [], True: []}
    for x, strides in zip(expressions.operands(form.expr), form.strides, strict=True):
        walked[x.op == STORE].append(_walked(next(given[x.op == STORE]), x, form.shape, tuple(strides)))
    places = {old: new for new, old in enumerate(i for i, x in enumerate(form.expr) if x.op != STORE)}
    moved = [x._replace(inputs=tuple([places[i] for i in x.inputs])) for x in form.expr]
    stored = tuple([x.inputs[0] for x in moved if x.op == STORE])
    loop = Loop(tuple([x for x in moved if x.op != STORE]), stored, frozenset(form.axes), form.kernel)
    return squeezed(Node(node.ops, loop, tuple(walked[False]), tuple(walked[True]), node.call))


def lowered(
    primitive: Primitive, key: tuple[Any, ...], form: Any, operands: Sequence[Any], outputs: tuple[Ref, ...]
) -> list[Node]:
    """Tensors among the operands have become refs, and traced floats symbols."""
    op, call = primitive.name, (primitive, key)
    if isinstance(form, forms.Map):
        return _mapped(op, form, operands[primitive.writes_first :], outputs[0])
    if isinstance(form, forms.Pieces):
        return _assembled(op, form, operands, outputs[0])
    if isinstance(form, forms.Product) and not primitive.writes_first:
        return [Node((op,), Weighted(form), tuple(_words(operands)), outputs, call)]
    if isinstance(form, forms.Launch | forms.Staged) and not primitive.writes_first:
        launch = Launch(form.kernel, call, isinstance(form, forms.Launch) and form.may_overwrite)
        node = Node((op,), launch, tuple(_words(operands)), outputs, call)
        return [_staged(node, form) if isinstance(form, forms.Staged) else node]
    if op == "empty" and not operands:
        return []
    # Any other object among the operands, such as a random generator, may have state of its own.
    is_pure = bool(outputs) and all(type(x) in (Ref, Symbol) or scalar_type(x) for x in operands)
    return [Node((op,), Opaque(is_pure), tuple(operands), outputs, call)]
