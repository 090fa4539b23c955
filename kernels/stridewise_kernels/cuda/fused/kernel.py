"""A group of threads takes a row through the passes of its schedule (see `groups` and `plan.stages`).

Later passes read the row again, from the cache. After a pass the members fold their states, and each works
out the row's values for itself. When rows are cut into chunks, each launch makes one pass and leaves its
states in a workspace, where later launches merge them. No step is atomic, so every run gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stridewise_kernels.cuda import groups, hardware
from stridewise_kernels.cuda.access import Packet, Walk, shifted
from stridewise_kernels.cuda.flow import loop, when
from stridewise_kernels.cuda.groups import Shares
from stridewise_kernels.cuda.hardware import gpu, load, store
from stridewise_kernels.cuda.records import Integer, Nest, locate
from stridewise_kernels.dtypes import int64, uint32
from stridewise_kernels.expr import POSITION, SCALAR, Expr, evaluate_part
from stridewise_kernels.plan.stages import Scope, Stage, schedule
from stridewise_kernels.scalar.bundle import Bundle
from stridewise_kernels.scalar.reducers import State
from stridewise_kernels.scalar.value import Number, Value, lesser, select


class Spec(NamedTuple):
    expr: Expr
    arguments: tuple[int, ...]
    scopes: tuple[Scope, ...]
    walk: Walk
    unroll: int  # packets in one step
    is_huge: bool
    level: int | None  # the one pass to make, or their count for the rows' stores; None for everything


class Work(NamedTuple):
    offsets: tuple[Integer, ...]
    kept: Nest
    reduced: Nest
    count: Integer
    chunks: Integer  # in the workspace
    shares: Shares
    grid: Nest


def state_words(bundle: Bundle) -> int:
    return sum(map(hardware.count_words, bundle.dtypes))


class _Row:
    def __init__(self, spec: Spec, arguments: Sequence[Value], work: Work) -> None:
        self.spec, self.work, self.workspace = spec, work, arguments[-1]
        self.schedule = schedule(spec.expr, spec.scopes, False)
        self.bundles = [Bundle(spec.expr, stage.reductions, spec.is_huge) for stage in self.schedule.passes]
        self.share = groups.share_of_thread(work.shares, work.grid)
        pointers = shifted(spec.walk, [arguments[i] for i in spec.arguments], work.offsets)
        self.pointers = shifted(spec.walk, pointers, locate(work.kept, self.share.line))
        self.values: dict[int, Number] = {}

    def compute(self, stage: Stage) -> None:
        for node in stage.given:
            if node not in self.values:
                operand = self.schedule.operand_of[node]
                (kind, dtype, _), at = self.spec.walk.accesses[operand], self.pointers[operand]
                self.values[node] = at.bits_as(dtype) if kind in (SCALAR, POSITION) else load(at, dtype)[0]
        given = {i: self.values[i] for i in stage.given}
        # A group past the last row has reduced nothing, and a user's loop might never finish on that.
        self.values |= evaluate_part(self.spec.expr, stage.computed, given, self.share.is_real.to(int64))

    def _take(self, level: int, walk: Walk, firsts: Sequence[Value], state: State) -> State:
        """The packets that start at these positions. All loads come first, to be in flight together."""
        stage, bundle, operand_of = self.schedule.passes[level], self.bundles[level], self.schedule.operand_of
        packets = [Packet(walk, self.work.reduced, at) for at in firsts]
        fixed = {i: self.values[i] for i in stage.given if i in self.values}
        leaves = [i for i in stage.given if i not in fixed]
        inputs = [{i: p.read(operand_of[i], self.pointers[operand_of[i]]) for i in leaves} for p in packets]
        everything = []
        for packet, read in zip(packets, inputs, strict=True):
            given = (fixed | {i: read[i][j] for i in leaves} for j in range(walk.width))
            elements = [evaluate_part(self.spec.expr, stage.computed, each) for each in given]
            for node in stage.stores:
                operand, source = operand_of[node], self.spec.expr[node].inputs[0]
                packet.write(operand, self.pointers[operand], [values[source] for values in elements])
            everything += elements
        positions = [at + j for at in firsts for j in range(walk.width * bundle.needs_positions)]
        return bundle.absorb(
            state, {i: [values[i] for values in everything] for i in bundle.inputs}, positions
        )

    def sweep(self, level: int) -> State:
        share, shares, walk, unroll = self.share, self.work.shares, self.spec.walk, self.spec.unroll
        begin = share.chunk * shares.chunk_length
        end = select(share.is_real, lesser(begin + shares.chunk_length, self.work.count), 0)

        def steps(walk: Walk, unroll: int, start: Value, state: State) -> tuple[Value, State]:
            step = shares.group.members * walk.width
            last = end - (unroll - 1) * step - (walk.width - 1)

            def take(at: Value, state: State) -> State:
                return self._take(level, walk, [at + i * step for i in range(unroll)], state)

            return loop(start, last, unroll * step, take, state)

        at, state = steps(walk, unroll, begin + share.member * walk.width, self.bundles[level].identity(1))
        if unroll > 1:
            _, state = steps(walk, 1, at, state)
        if walk.width > 1:
            _, state = steps(walk.narrow, 1, (end & -walk.width) + share.member, state)
        return self._fold(level, state)

    def _fold(self, level: int, state: State) -> State:
        return (
            groups.fold(self.work.shares.group, self.bundles[level].merge, state, agree=True) if state else ()
        )

    def _slot(self, level: int, chunk: Value) -> Value:
        words = list(map(state_words, self.bundles))
        index = self.share.line.to(int64) * self.work.chunks.to(int64) + chunk.to(int64)
        return self.workspace + 4 * (index * sum(words) + sum(words[:level]))

    def post(self, level: int, state: State) -> None:
        with when(self.share.is_real & (self.share.member == 0)):
            for i, word in enumerate(hardware.to_words(state)):
                store(self._slot(level, self.share.chunk) + 4 * i, [word])

    def merge_chunks(self, level: int) -> State:
        bundle, members = self.bundles[level], self.work.shares.group.members

        def take(chunk: Value, state: State) -> State:
            at = self._slot(level, chunk)
            words = [load(at + 4 * i, uint32)[0] for i in range(state_words(bundle))]
            return bundle.merge(state, hardware.from_words(words, state))

        return self._fold(
            level, loop(self.share.member, self.work.chunks, members, take, bundle.identity(1))[1]
        )

    def store_values(self, stage: Stage) -> None:
        gpu().barrier()  # other members may have yet to read a leaf that is overwritten here
        with when(self.share.is_real & (self.share.member == 0)):
            for node in stage.stores:
                value = self.values[self.spec.expr[node].inputs[0]]
                store(self.pointers[self.schedule.operand_of[node]], [value])


def fuse_rows(spec: Spec, arguments: Sequence[Value], work: Work) -> None:
    """The arguments are the operands, and then the workspace if rows are cut."""
    row = _Row(spec, arguments, work)
    row.compute(row.schedule.uniform)
    row.compute(row.schedule.rows[0])
    for level, bundle in enumerate(row.bundles):
        if level == spec.level:
            row.post(level, row.sweep(level))
            return
        state = row.sweep(level) if spec.level is None else row.merge_chunks(level)
        row.values |= bundle.finish(state, work.count)
        row.compute(row.schedule.rows[level + 1])
    if row.schedule.rows[-1].stores:
        row.store_values(row.schedule.rows[-1])
