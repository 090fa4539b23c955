"""Matrix products and convolutions: elementwise work goes into their epilogues, and weights are packed."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from stridewise.base import TensorBase
from stridewise.compiler import loops
from stridewise.compiler.graph import (
    Buffer,
    Graph,
    Kind,
    Launch,
    Loop,
    Node,
    Ref,
    Weighted,
    temporary,
    view_of,
)
from stridewise.compiler.passes.folding import constant_buffers, shared_value
from stridewise.compiler.spaces import Tiling
from stridewise.forms import Packed
from stridewise.layout import dense
from stridewise_kernels.dtypes import uint8
from stridewise_kernels.expr import CARRY, MEMORY
from stridewise_kernels.expr import Node as ExprNode
from stridewise_kernels.jit import loader
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.plan.overlap import may_overlap_itself
from stridewise_kernels.registry import Kernel

_MOST_EPILOGUE_REFS = 6


def _with_epilogue(product: Node, finisher: Node) -> Node | None:
    made, out, work, loop = product.outputs[0], finisher.outputs[0], product.work, finisher.work
    assert isinstance(work, Weighted) and isinstance(loop, Loop)
    read, *others = {x for x in finisher.refs if x.buffer is made.buffer}
    if others or may_overlap_itself(read.shape, read.strides, read.element.size):
        return None
    if math.prod(read.shape) != math.prod(made.shape) or any(node.op == CARRY for node in loop.expr):
        return None
    moved = Tiling(read, [out, *finisher.inputs]).seen_through(made)
    if moved is None or len(finisher.refs) > _MOST_EPILOGUE_REFS:
        return None
    out, merger = moved[0], loops.Merger()
    if out.span != (out.offset, out.offset + out.layout.nbytes):
        return None
    own = merger.leaf(ExprNode(MEMORY, made.element), made)
    last = merger.add(loop.expr, moved[1:], lambda i, _: own if finisher.inputs[i] == read else None)[-1]
    if last != len(merger.nodes) - 1:
        return None
    operands = merger.inputs[1:]
    strides = [x.strides if type(x) is Ref else (0,) * len(out.shape) for x in operands]
    work = work._replace(epilogue=Epilogue(tuple(merger.nodes), tuple(strides)))
    return Node(product.ops + finisher.ops, work, (*product.inputs, *operands), (out,), product.call)


def _packing(weights: Ref, packed: Packed) -> Node:
    kernel = partial(Kernel, "pack", "the weights are constant", packed.pack)
    bundle = temporary(dense((packed.nbytes,), uint8, weights.buffer.device))
    return Node(("pack",), Launch(kernel, ("pack", packed.key)), (weights,), (bundle,))


def packed_constant(weights: TensorBase, packed: Packed) -> Any:
    """For use outside a program. Its `value` is the copy that programs use too."""
    buffer = Buffer(Kind.CONSTANT, weights._layout.device, None, weights._storage)
    node = _packing(view_of(buffer, weights._layout, weights._address), packed)
    with loader.lock:
        return shared_value([node], node.outputs[0].buffer)


def _launches(node: Node, has_constant_weights: bool) -> list[Node] | None:
    """None if the op's kernels decline the layout or the epilogue."""
    work: Any = node.work
    out = node.outputs[0].layout
    if has_constant_weights and (packed := work.form.packed(out, work.epilogue)):
        packing = _packing(node.inputs[1], packed)
        inputs = (node.inputs[0], *packing.outputs, *node.inputs[2:])
        return [
            packing,
            replace(node, work=Launch(lambda: packed.kernel, (node.key, packed.key)), inputs=inputs),
        ]
    kernel = work.form.kernel(out, work.epilogue)
    return kernel and [replace(node, work=Launch(lambda: kernel, node.key))]


def fuse_epilogues(graph: Graph) -> None:
    """Each product becomes a launch, at its finisher's place. Of two with one finisher, the later has it."""
    nodes = [[node] for node in graph.nodes]
    places = {node: place for place, node in enumerate(graph.nodes)}
    readers, writers, kept, constants = graph.readers(), graph.writers(), graph.kept, constant_buffers(graph)

    def finisher_of(product: Node) -> Node | None:
        made = product.outputs[0].buffer
        if made in kept or made in constants or len(readers[made]) != 1 or len(writers[made]) != 1:
            return None
        finisher = readers[made][0]
        if nodes[places[finisher]] != [finisher] or not loops.is_elementwise(finisher):
            return None
        if finisher.outputs[0].buffer in finisher.reads | product.reads:
            return None
        between = chain.from_iterable(nodes[places[product] + 1 : places[finisher]])
        return None if any(map(product.must_precede, between)) else finisher

    for product in reversed(graph.nodes):
        if isinstance(product.work, Weighted):
            is_packed = product.inputs[1].buffer in constants and product.outputs[0].buffer not in constants
            finisher = finisher_of(product)
            fused = finisher and _with_epilogue(product, finisher)
            if finisher and fused and (launches := _launches(fused, is_packed)):
                nodes[places[product]], nodes[places[finisher]] = [], launches
            else:
                nodes[places[product]] = _launches(product, is_packed) or [product]
    graph.nodes = list(chain.from_iterable(nodes))
