"""Gather and scatter by integer arrays, over any strides. Whole rows move in packets of up to 16 bytes.

An index out of range is skipped, so none can reach outside the operand. A gather reports it in a status word,
which the host waits for; the indices of a scatter have been checked before it starts.

Where a scatter could write different values to one place, the last in C's order wins, as on the CPU: each
write first claims its place with an integer maximum, whose outcome no order of threads can change.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.cuda.access import Packet, Walk, full_width, walk_for
from stridewise_kernels.cuda.elementwise import indices_of_thread
from stridewise_kernels.cuda.flow import either, when
from stridewise_kernels.cuda.hardware import THREADS, atomic_max, load, store
from stridewise_kernels.cuda.launch import by_alignment, launcher, with_workspace
from stridewise_kernels.cuda.records import NARROW_REACH, Integer, Nest, nest_of
from stridewise_kernels.cuda.runtime import WORD, Runtime
from stridewise_kernels.dtypes import DType, int32, int64, uint8
from stridewise_kernels.expr import POSITION, Node
from stridewise_kernels.plan.axes import Axis, ceil_div, size_of
from stridewise_kernels.plan.elementwise import LEAST_SPECIALISED_SIZE
from stridewise_kernels.plan.indexed import Indexed
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.casts import cast
from stridewise_kernels.scalar.indices import position_in
from stridewise_kernels.scalar.value import Number, Value, constant, lesser

_PLAIN, _INDEXED = range(2)
_GATHER, _SCATTER, _RESET, _CLAIM = "gather", "scatter", "reset", "claim"


class Spec(NamedTuple):
    """With a `claim` dtype, two more operands count a write's slot among the claims, and its turn."""

    stage: str
    walk: Walk
    unroll: int
    claim: DType | None


class Work(NamedTuple):
    """For each index operand: the size of its axis, and the stride there of the tensor and of the claims."""

    nest: Nest
    packets: Integer
    axes: tuple[tuple[Integer, Integer, Integer], ...]


class _Place(NamedTuple):
    packet: Packet
    is_valid: Value
    address: Value
    slot: Value
    turn: Value


def _resolve(spec: Spec, work: Work, workspace: Value, pointers: Sequence[Value], index: Value) -> _Place:
    packet = Packet(spec.walk, work.nest, lesser(index, work.packets - 1) * spec.walk.width)
    is_valid, address, slot, turn = index < work.packets, pointers[_INDEXED], workspace, workspace
    if spec.claim:
        slot, turn = (packet.read(i, at)[0] for i, at in ((-2, workspace), (-1, constant(0, int64))))
    for i, (size, stride, slot_stride) in enumerate(work.axes, 2):
        position, fits = position_in(packet.read(i, pointers[i])[0], size.to(int64))
        is_valid, address = is_valid & fits, address + position * stride.to(int64)
        slot = slot + position * slot_stride.to(int64)
    return _Place(packet, is_valid, address, slot, turn.to(spec.claim or int64))


def move_by_index(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    """The first argument is the status word or the claims, if there are any."""
    workspace, *pointers = arguments
    plain, indexed = (access.dtype for access in spec.walk.accesses[:2])
    indices = indices_of_thread(work.packets, spec.unroll)
    places = [_resolve(spec, work, workspace, pointers, index) for index in indices]

    def fetch(place: _Place) -> Sequence[Number]:
        if spec.stage == _SCATTER:
            return place.packet.read(_PLAIN, pointers[_PLAIN])
        zeros = [constant(0, indexed)] * spec.walk.width
        values: Sequence[Number] = either(
            place.is_valid, lambda: place.packet.read(_INDEXED, place.address), lambda: zeros
        )
        return values

    fetched = [fetch(place) if spec.stage in (_GATHER, _SCATTER) else () for place in places]
    for index, place, values in zip(indices, places, fetched, strict=True):
        with when(place.is_valid):
            if spec.stage == _GATHER:
                place.packet.write(_PLAIN, pointers[_PLAIN], [cast(x, plain) for x in values])
            elif spec.stage == _RESET:
                store(place.slot, [constant(0, place.turn.dtype)])
            elif spec.stage == _CLAIM:
                atomic_max(place.slot, place.turn)
            else:
                with when(load(place.slot, spec.claim)[0] == place.turn if spec.claim else place.is_valid):
                    place.packet.write(_INDEXED, place.address, [cast(x, indexed) for x in values])
        if spec.stage == _GATHER:
            with when(~place.is_valid & (index < work.packets)):
                store(workspace, [constant(1, uint8)])


def _walk(plan: Indexed, axes: Sequence[Axis], operands: Sequence[Node]) -> Walk:
    row = axes[0]
    is_row = not any(row.strides[2:]) and size_of(axes) >= LEAST_SPECIALISED_SIZE
    width = math.gcd(full_width(operands[:2]), row.size) if is_row else 1
    picked = [Axis(2, (0, index.stride, *[0] * (len(operands) - 2))) for index in plan.indices]
    walk = walk_for(operands, axes, width, picked)
    return walk if walk.accesses[_PLAIN].is_wide and walk.accesses[_INDEXED].is_wide else walk.narrow


def _stage(
    device: Runtime,
    plan: Indexed,
    stage: str,
    axes: Sequence[Axis],
    claim: DType | None = None,
    slot: int = 0,
) -> Run:
    """`slot` is the claims' stride along the first index."""
    operands = (*plan.operands, *[Node(POSITION, int64)] * (2 if claim else 0))
    wide, size = _walk(plan, axes, operands), size_of(axes)
    sizes = [index.size for index in plan.indices]
    bounds = tuple((x.size, x.stride, slot * math.prod(sizes[:i])) for i, x in enumerate(plan.indices))

    def for_alignment(misaligned: frozenset[int]) -> Run:
        walk = wide.narrow if misaligned else wide
        unroll = 1 if size < LEAST_SPECIALISED_SIZE else 2 if walk.width > 1 else 4
        work = Work(nest_of(axes, 2), size // walk.width, bounds)
        formats, blocks = "q" * (1 + len(plan.operands)), ceil_div(work.packets, THREADS * unroll)
        return launcher(device, move_by_index, Spec(stage, walk, unroll, claim), formats, work, blocks)

    return by_alignment(
        [need._replace(operand=need.operand + 1) for need in wide.alignments()], for_alignment
    )


def prepare_gather(device: Runtime, plan: Indexed) -> Run:
    gather = _stage(device, plan, _GATHER, plan.axes)

    def run(status: int, *addresses: int) -> int:
        device.clear(status, WORD)
        gather(status, *addresses)
        return device.read_word(status)

    return with_workspace(device, WORD, run)


def prepare_scatter(device: Runtime, plan: Indexed) -> Run:
    # Writes can collide only along the axes on which an index changes or the tensor stands still.
    collides = [axis.size > 1 and (any(axis.strides[2:]) or not axis.strides[_INDEXED]) for axis in plan.axes]
    contested = [axis for axis, is_contested in zip(plan.axes, collides, strict=True) if is_contested]
    if not any(axis.strides[_PLAIN] for axis in contested):
        scatter = _stage(device, plan, _SCATTER, plan.axes)
        return lambda *addresses: scatter(0, *addresses)

    claim = int32 if size_of(contested) < NARROW_REACH else int64
    axes, slot, turn = [], claim.size, 1
    for (size, strides), is_contested in zip(plan.axes, collides, strict=True):
        has_slots = is_contested and strides[_INDEXED] != 0
        axes.append(Axis(size, (*strides, slot * has_slots, turn * is_contested)))
        slot, turn = slot * (size if has_slots else 1), turn * (size if is_contested else 1)
    claimed = [axis for axis, is_contested in zip(axes, collides, strict=True) if is_contested]
    stages = [
        _stage(device, plan, stage, along, claim, slot)
        for stage, along in ((_RESET, claimed), (_CLAIM, claimed), (_SCATTER, axes))
    ]

    def run(*addresses: int) -> int:
        return sum(stage(*addresses) for stage in stages)

    return with_workspace(device, slot * math.prod(index.size for index in plan.indices), run)
