"""From a kernel and a plan's numbers to a function that launches it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from stridewise_kernels.cuda import records
from stridewise_kernels.cuda.hardware import THREADS
from stridewise_kernels.cuda.runtime import WORD, Runtime, Source
from stridewise_kernels.expr import SCALAR, Node
from stridewise_kernels.jit import loader
from stridewise_kernels.registry import Run

# About what an H100 holds at once. It is no property of the device at hand, so that every GPU cuts a sum in
# the same places and gives the same bits.
ENOUGH_THREADS = 1 << 18
_MOST_BLOCKS = (1 << 31) - 1
_SCALAR_FORMATS = {"i": "q", "u": "Q", "f": "d"}


def formats_of(operands: Sequence[Node]) -> str:
    """How `struct` packs each operand's argument."""
    return "".join(_SCALAR_FORMATS[x.dtype.kind] if x.op == SCALAR else "q" for x in operands)


def launcher(
    device: Runtime,
    body: Callable[..., None],
    spec: Hashable,
    formats: str,
    record: Any,
    blocks: int,
    threads: int = THREADS,
    resident: int = 0,
) -> Run:
    """Grids have one axis, since CUDA's others stop at 65,535."""
    if blocks > _MOST_BLOCKS:
        raise ValueError(
            f"{body.__name__}: {blocks} blocks are too many for one launch; work in smaller pieces"
        )
    outline, constants, index = records.encode(record)
    parameters = len(formats) + len(constants) // WORD
    source = Source(body, spec, len(formats), parameters, outline, index, threads, resident)
    loader.announce(None, source)
    return device.launcher(source, blocks, struct.Struct(f"{formats}{len(constants)}s"), constants)


class Alignment(NamedTuple):
    """A wide access to an operand is safe if its argument plus `offset` is a multiple of `nbytes`."""

    operand: int
    offset: int
    nbytes: int


def by_alignment(needs: Sequence[Alignment], prepare: Callable[[frozenset[int]], Run]) -> Run:
    """Plans never see addresses, so each call picks its kernel. `prepare` takes the misaligned operands."""
    usual, unusual = prepare(frozenset()), cache(prepare)
    plain = [tuple(need) for need in needs]

    def run(*arguments: Any) -> int:
        for operand, offset, nbytes in plain:
            if (arguments[operand] + offset) % nbytes:
                return unusual(frozenset(i for i, at, n in plain if (arguments[i] + at) % n))(*arguments)
        return usual(*arguments)

    return run if needs else usual


def with_workspace(device: Runtime, nbytes: int, run: Run) -> Run:
    """Puts the address of temporary memory before the arguments."""

    def run_with(*arguments: Any) -> int:
        _owner, address = device.allocate(nbytes)
        return run(address, *arguments)

    return run_with
