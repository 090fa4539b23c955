"""Folds a model's batch norm into the constant weights and bias of the conv or linear layer before it."""

from __future__ import annotations

from typing import Any

from stridewise.compiler import loops
from stridewise.compiler.graph import Graph, Node, Ref, Weighted, fills_buffer, temporary
from stridewise.compiler.passes.folding import constant_buffers
from stridewise.compiler.spaces import Tiling, squeezed
from stridewise.layout import dense
from stridewise_kernels.expr import CONSTANT, LEAVES, MEMORY, Expr
from stridewise_kernels.expr import Node as ExprNode

_CHANNEL_AXES = {"conv": 1, "linear": -1}  # of the result; the weights' is their first


def _without_shift(expr: Expr, leaves: set[int]) -> Expr | None:
    """For `a * x + b` in the given leaves, however it is spelled, `a * x`. None for any other expression."""
    varying, nodes = set(leaves), list(expr)
    for i, node in enumerate(expr):
        if moving := [j for j in node.inputs if j in varying]:
            is_first = moving == [node.inputs[0]]
            if len(moving) == 1 and (node.op == "add" or (node.op == "subtract" and is_first)):
                nodes[i] = ExprNode("cast", node.dtype, (moving[0],))
            elif not (len(moving) == 1 and node.op == "multiply") and not (
                is_first and node.op in ("divide", "cast")
            ):
                return None
            varying.add(i)
    return tuple(nodes)


def _applied(expr: Expr, inputs: list[Any], made: Ref, source: Ref | None, out: Ref, axis: int) -> Node:
    """The norm's loop on `source`, or on zeros, whose channels lie along its first axis."""
    merger = loops.Merger()

    def along_channels(x: Any) -> Any:
        strides = (x.strides[axis], *[0] * (len(out.shape) - 1)) if type(x) is Ref else ()
        return x._replace(shape=out.shape, strides=strides) if strides else x

    def supply(i: int, _: Any) -> int | None:
        if inputs[i] != made:
            return None
        leaf = ExprNode(MEMORY, made.element) if source else ExprNode(CONSTANT, made.element, literal="0.0")
        return merger.add((leaf,), [source])[0]

    last = merger.add(expr, list(map(along_channels, inputs)), supply)[-1]
    return squeezed(merger.finish(("batch_norm",), [(out, last)], frozenset()))


def _folded(product: Node, norm: Node) -> list[Node] | None:
    assert product.call
    (primitive, key), made, loop = product.call, product.outputs[0], norm.work
    x, weights, *bias = product.inputs
    reads, axis = {ref for ref in norm.refs if ref.buffer is made.buffer}, _CHANNEL_AXES[primitive.name]
    if len(reads) != 1 or not fills_buffer(read := next(iter(reads))) or len(weights.shape) < 2:
        return None
    moved = Tiling(read, [*norm.outputs, *norm.inputs]).seen_through(made)
    if moved is None or any(ref.element is not made.element for ref in (moved[0], weights, *bias)):
        return None
    out, *inputs = moved
    inputs = [made if old in reads else new for old, new in zip(norm.inputs, inputs, strict=True)]
    channels = made.shape[axis]
    others = [ref for ref in inputs if type(ref) is Ref and ref != made]
    if (
        any(ref.count != (channels if ref.strides[axis] else 1) for ref in others)
        or out.strides != made.strides
    ):
        return None
    expr: Expr = loop.expr  # type: ignore[union-attr]
    leaves = [i for i, node in enumerate(expr) if node.op in LEAVES]
    scaling = _without_shift(expr, {i for i, operand in zip(leaves, inputs, strict=True) if operand == made})
    if scaling is None or (bias and bias[0].shape != (channels,)):
        return None
    layouts = [dense(shape, made.element, made.buffer.device) for shape in (weights.shape, (channels,))]
    new_weights, new_bias = map(temporary, layouts)
    key = key[0], key[1], *layouts
    form: Any = primitive.rule(*key).form
    return [
        _applied(scaling, inputs, made, weights, new_weights, axis),
        _applied(expr, inputs, made, bias[0] if bias else None, new_bias, axis),
        Node(
            product.ops + norm.ops,
            Weighted(form),
            (x, new_weights, new_bias),
            (out,),
            (primitive, key),
        ),
    ]


def fold_batch_norms(graph: Graph) -> None:
    """Only in models, because it changes the rounding."""
    if not graph.is_model:
        return
    readers, writers, kept, constants = graph.readers(), graph.writers(), graph.kept, constant_buffers(graph)
    replacements: dict[Node, list[Node]] = {}
    for product in graph.nodes:
        if not isinstance(product.work, Weighted) or product.ops[0] not in _CHANNEL_AXES:
            continue
        made = product.outputs[0].buffer
        if made in kept or len(readers[made]) != 1 or len(writers[made]) != 1:
            continue
        norm = readers[made][0]
        if norm.ops != ("batch_norm",) or not loops.is_elementwise(norm):
            continue
        fixed = (norm.reads - {made}) | {x.buffer for x in product.inputs[1:]}
        out, source = norm.outputs[0], product.inputs[0].buffer
        is_movable = len(writers[source]) <= 1 and not (source.is_external and writers[source])
        if fixed <= constants and is_movable and fills_buffer(out) and (nodes := _folded(product, norm)):
            replacements[product], replacements[norm] = [], nodes
    graph.nodes = [part for node in graph.nodes for part in replacements.get(node, [node])]
