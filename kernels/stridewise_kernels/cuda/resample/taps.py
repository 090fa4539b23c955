"""Resampling over any strides: a thread for each result, in the order of memory, walks its taps.

The taps lie in the device's memory, and last as long as the plan. Nothing is scattered, so every gradient is
deterministic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stridewise_kernels.cuda.elementwise import indices_of_thread
from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.hardware import THREADS, load, moved, store
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.cuda.records import Integer, Nest, locate, nest_of
from stridewise_kernels.cuda.runtime import Runtime
from stridewise_kernels.dtypes import int32, int64
from stridewise_kernels.plan.axes import Axis, ceil_div, reorder
from stridewise_kernels.plan.resample import SPATIAL_AXES, Resampling
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.blends import ROUTE, Blend, State
from stridewise_kernels.scalar.value import Value, constant

_TABLE_ALIGNMENT = 16


class Spec(NamedTuple):
    blend: Blend
    rank: int


class Table(NamedTuple):
    """One axis: where its bounds and its (position, weight) entries start, and the sources' strides."""

    bounds: Integer
    entries: Integer
    length: Integer
    size: Integer
    strides: tuple[Integer, ...]


class Work(NamedTuple):
    """After the operands' strides, the nest has a counter for each table."""

    nest: Nest
    size: Integer
    tables: tuple[Table, ...]
    reach: Integer  # of any offset in a source, which decides how wide the kernel's integers are


def combine_taps(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    blend, (tables, *pointers), (index,) = spec.blend, arguments, indices_of_thread(work.size, 1)
    outputs, zero = len(blend.results), constant(0, index.dtype)
    with when(index < work.size):
        located = locate(work.nest, index)
        offsets, counters = located[: len(pointers)], located[len(pointers) :]
        own_position = zero
        for table, counter in zip(work.tables, counters, strict=True):
            own_position = own_position * table.length + counter

        def absorb(at: Sequence[Value], position: Value, weight: Value, state: State) -> State:
            x = load(moved(pointers[outputs], at[0]), blend.stored)[0]
            if blend.kind == ROUTE:
                return blend.route(
                    state, x, load(moved(pointers[-1], at[1]), blend.index_dtype)[0], own_position
                )
            return blend.absorb(state, blend.lift(x, position, 1), weight)

        def walk(axis: int, at: Sequence[Value], position: Value, weight: Value, state: State) -> Any:
            if axis == spec.rank:
                return absorb(at, position, weight, state)
            table = work.tables[axis]

            def step(entry: Value, state: State) -> Any:
                address = moved(tables, table.entries) + entry.to(int64) * (2 * blend.held.size)
                place, factor = load(address, blend.position, 2)
                place = place.to(index.dtype)
                further = [offset + place * stride for offset, stride in zip(at, table.strides, strict=True)]
                share = weight * factor.bits_as(blend.held)
                return walk(axis + 1, further, position * table.size + place, share, state)

            start, stop = load(moved(tables, table.bounds + counters[axis] * 8), int32, 2)
            return loop(start, stop, 1, step, state)[1]

        state = walk(0, offsets[outputs:], zero, constant(1, blend.held), blend.start(1))
        for pointer, offset, result in zip(pointers, offsets, blend.finish(state), strict=False):
            store(moved(pointer, offset), [result])


def prepare(device: Runtime, plan: Resampling) -> Run:
    blend, outputs, data = plan.blend, len(plan.blend.results), bytearray()
    # The padding that makes every problem three-dimensional has no strides, and needs no loop.
    first = next((i for i, strides in enumerate(plan.strides) if any(strides)), SPATIAL_AXES - 1)
    rank = SPATIAL_AXES - first

    def append(array: np.ndarray[Any, Any]) -> int:
        start = len(data)
        data.extend(array.tobytes() + bytes(-array.nbytes % _TABLE_ALIGNMENT))
        return start

    axes = [Axis(size, (*strides, *[0] * rank)) for size, strides in (plan.channels, *plan.batches)]
    reach, tables = sum(size * max(map(abs, strides)) for size, strides in axes), []
    for i, (taps, strides) in enumerate(zip(plan.taps[first:], plan.strides[first:], strict=True)):
        sources, bounds = strides[outputs:], taps.bounds.astype(np.int32)
        entries = np.zeros(
            len(taps.results), [("position", blend.position.name), ("weight", blend.held.name)]
        )
        entries["position"], entries["weight"] = taps.positions, taps.weights
        starts = append(np.stack([bounds[:-1], bounds[1:]], 1)), append(entries)
        tables.append(Table(*starts, taps.length, taps.size, sources))
        counters = (int(i == j) for j in range(rank))
        axes.append(Axis(taps.length, (*strides[:outputs], *[0] * len(sources), *counters)))
        reach += taps.size * max(map(abs, sources))
    reach = max(reach, len(data), int(np.prod([taps.size for taps in plan.taps])))
    work = Work(nest_of(reorder(axes, 0), 4), plan.size, tuple(tables), reach)
    formats, blocks = "q" * (1 + len(plan.channels.strides)), ceil_div(plan.size, THREADS)
    launch = launcher(device, combine_taps, Spec(blend, rank), formats, work, blocks)
    memory = device.allocate(len(data))
    device.upload(memory[1], np.frombuffer(data, np.uint8).ctypes.data, len(data))
    device.wait()
    return lambda *addresses: launch(memory[1], *addresses)
