"""Elementwise expressions over any strides.

A thread takes a few packets, a block apart, so that a warp's accesses are neighbours. A packet is 16 bytes of
the largest operand, moved in one access wherever an operand is dense and aligned. Threads past the end read
the last packet again, so loads need no branch and are all in flight together; only stores are guarded.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels import expr as expressions
from stridewise_kernels.cuda.access import Packet, Walk, evaluate_each, full_width, shifted, walk_for
from stridewise_kernels.cuda.flow import when
from stridewise_kernels.cuda.hardware import THREADS, gpu
from stridewise_kernels.cuda.launch import by_alignment, formats_of, launcher
from stridewise_kernels.cuda.records import Integer, Nest, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import ceil_div
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE, Elementwise
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value, lesser

_BYTES_IN_FLIGHT = 32  # for each thread: what it takes to cover the latency of an H100's memory
_MOST_UNROLLED_COST = 256


class Spec(NamedTuple):
    expr: Expr
    walk: Walk
    unroll: int


class Extent(NamedTuple):
    offsets: tuple[Integer, ...]
    nest: Nest
    packets: Integer
    size: Integer


def indices_of_thread(like: Value, unroll: int) -> list[Value]:
    """This thread's packets, counted in the dtype of `like`."""
    first = gpu().block_index().to(like.dtype) * (THREADS * unroll) + gpu().thread_index().to(like.dtype)
    return [first + i * THREADS for i in range(unroll)]


def map_packets(spec: Spec, arguments: Sequence[Value], extent: Extent) -> None:
    walk, pointers = spec.walk, shifted(spec.walk, arguments, extent.offsets)
    indices = indices_of_thread(extent.size, spec.unroll)
    packets = [Packet(walk, extent.nest, lesser(i, extent.packets - 1) * walk.width) for i in indices]
    inputs = [packet.read_inputs(pointers) for packet in packets]
    for index, packet, values in zip(indices, packets, inputs, strict=True):
        with when(index < extent.packets):
            packet.write(0, pointers[0], evaluate_each(spec.expr, values))
    if walk.width > 1:
        with when(indices[0] < extent.size - extent.packets * walk.width):
            last = Packet(walk.narrow, extent.nest, extent.packets * walk.width + indices[0])
            last.write(0, pointers[0], evaluate_each(spec.expr, last.read_inputs(pointers)))


def _unroll_for(plan: Elementwise, width: int) -> int:
    loaded = width * sum(plan.operands[i].dtype.size for i in plan.in_memory[1:] if plan.axes[0].strides[i])
    unroll = min(
        _BYTES_IN_FLIGHT // max(loaded, 1), _MOST_UNROLLED_COST // (width * expressions.cost(plan.expr))
    )
    most = 16 if width == 1 else 4  # single elements take more loads to put as many bytes in flight
    return 1 << max(min(unroll, most), 1).bit_length() - 1


def _launch(device: Runtime, plan: Elementwise, walk: Walk, unroll: int, least_rank: int = 1) -> Run:
    packets = plan.size // walk.width
    extent = Extent(plan.offsets, nest_of(plan.axes, least_rank), packets, plan.size)
    spec, blocks = Spec(plan.expr, walk, unroll), ceil_div(packets, THREADS * unroll)
    return launcher(device, map_packets, spec, formats_of(plan.operands), extent, blocks)


def prepare(device: Runtime, plan: Elementwise) -> Run:
    wide = walk_for(plan.operands, plan.axes, full_width(plan.operands))
    if plan.size < LEAST_SPECIALISED_SIZE:  # the launch is all the time, so one kernel serves every layout
        return _launch(device, plan, wide.narrow, 1, least_rank=4)

    def for_alignment(misaligned: frozenset[int]) -> Run:
        walk = wide.without_alignment(misaligned)
        # Narrow stores merge only if neighbouring threads write neighbouring elements.
        walk = walk if walk.accesses[0].is_wide else walk.narrow
        return _launch(device, plan, walk, _unroll_for(plan, walk.width))

    return by_alignment(wide.alignments(plan.offsets) if wide.accesses[0].is_wide else [], for_alignment)
