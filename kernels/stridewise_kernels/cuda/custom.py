"""Users' own GPU kernels: expressions with nodes that touch memory or other threads.

Nodes run in order. Each of these kinds from `LOAD` on has a mask for its first input, and is skipped unless
that holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stridewise_kernels.cuda import hardware
from stridewise_kernels.cuda.devices import runtime_for
from stridewise_kernels.cuda.flow import either, when
from stridewise_kernels.cuda.hardware import gpu
from stridewise_kernels.cuda.launch import formats_of, launcher
from stridewise_kernels.expr import Expr, Node, evaluate, leaves
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Number, Value, constant

THREAD, BLOCK, SHARED = "thread_index", "block_index", "shared_memory"
LOAD, SHUFFLE, STORE, BARRIER = "load", "shuffle", "store", "barrier"


def _emit(node: Node, inputs: list[Number]) -> Number:
    if node.op in (THREAD, BLOCK):
        return gpu().thread_index() if node.op == THREAD else gpu().block_index()
    if node.op == SHARED:
        return hardware.reserve_shared(int(node.literal))
    mask, *operands = inputs
    if node.op == LOAD:
        return either(
            mask, lambda: hardware.load(operands[0], node.dtype)[0], lambda: constant(0, node.dtype)
        )
    if node.op == SHUFFLE:
        return either(mask, lambda: hardware.shuffle(*operands), lambda: operands[0])
    with when(mask):
        if node.op == STORE:
            hardware.store(operands[0], operands[1:])
        else:
            gpu().barrier()
    return mask


def user_kernel(expr: Expr, arguments: Sequence[Value], _: Any) -> None:
    evaluate(expr, lambda i: arguments[i].bits_as(leaves(expr)[i].dtype), other=_emit)


def prepare(device: str, expr: Expr, blocks: int, threads: int) -> Run:
    return launcher(runtime_for(device), user_kernel, expr, formats_of(leaves(expr)), (0,), blocks, threads)
