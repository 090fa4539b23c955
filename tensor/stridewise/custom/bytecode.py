"""A function's blocks and loops, as Numba's front end reads them from bytecode. No source is needed."""

from __future__ import annotations

import dis
import inspect
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from stridewise.custom.errors import CompileError
from stridewise_kernels.jit import loader


class Flow(NamedTuple):
    """Blocks go by their labels."""

    statements: dict[int, list[Any]]
    order: list[int]  # every jump goes forward in it, except those that repeat a loop
    loops: dict[int, set[int]]  # from each loop's first block to all of its blocks
    live: dict[int, set[str]]  # the variables that may be read from each block on


def flow_of(code: CodeType) -> Flow:
    try:
        with loader.lock:
            return _read(code)
    except Exception as error:  # Numba raises many kinds for bytecode that it does not know
        line = getattr(getattr(error, "loc", None), "line", None) or code.co_firstlineno
        reason = str(error).strip().partition("\n")[0].partition(". Raised from")[0]
        raise CompileError(f"Numba can't read this function: {reason}").at(code, line) from None


def _blocks(function: FunctionType) -> dict[int, Any]:
    from numba.core import bytecode, compiler, interpreter

    steps = pairwise(i.opname for i in dis.get_instructions(function) if i.opname != "EXTENDED_ARG")
    if not any(a == "COPY" and b.startswith("STORE_") for a, b in steps):
        return dict(compiler.run_frontend(function).blocks)
    # Numba drops a temporary once it is stored, though `:=` goes on to use it.
    identity = bytecode.FunctionIdentity.from_function(function)
    reader = interpreter.Interpreter(identity)
    reader._remove_unused_temporaries = lambda: None
    return dict(reader.interpret(bytecode.ByteCode(identity)).blocks)


@lru_cache(maxsize=256)
def _read(code: CodeType) -> Flow:
    from numba.core import analysis

    if code.co_flags & inspect.CO_GENERATOR:
        raise ValueError("it is a generator")
    if getattr(code, "co_exceptiontable", b""):
        raise ValueError("a kernel has no exceptions, so `try`, `with` and comprehensions are out")
    if any(i.opname == "STORE_DEREF" and i.argval in code.co_freevars for i in dis.get_instructions(code)):
        raise ValueError("a kernel can't assign to a nonlocal variable")
    # With no globals and blank cells, the reading holds for every function that has this code.
    blank = FunctionType(code, {}, closure=tuple(CellType(None) for _ in code.co_freevars))
    blocks = _blocks(blank)
    graph, uses = analysis.compute_cfg_from_blocks(blocks), analysis.compute_use_defs(blocks)
    dominators = graph.dominators()
    # Numba's own `topo_order` can put a block ahead of one that jumps to it.
    before = {
        b: [a for a, _ in graph.predecessors(b) if b not in dominators[a]] for b in sorted(graph.nodes())
    }
    return Flow(
        {label: block.body for label, block in blocks.items()},
        list(TopologicalSorter(before).static_order()),
        {header: set(loop.body) for header, loop in graph.loops().items()},
        analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap),
    )
