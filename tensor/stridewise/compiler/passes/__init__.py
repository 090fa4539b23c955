"""The passes, in the order in which they run. Each rewrites a graph's list of nodes."""

from __future__ import annotations

from stridewise.compiler.graph import Graph
from stridewise.compiler.passes.batch_norm import fold_batch_norms
from stridewise.compiler.passes.cleaning import drop_dead, drop_repeats
from stridewise.compiler.passes.folding import fold_constants
from stridewise.compiler.passes.inlining import (
    inline_into_crossing_reductions,
    inline_producers,
    inline_shared_producers,
)
from stridewise.compiler.passes.joining import join_loops
from stridewise.compiler.passes.pieces import inline_pieces
from stridewise.compiler.passes.products import fuse_epilogues
from stridewise.compiler.passes.scans import scan_in_place

_PASSES = (
    drop_dead,
    drop_repeats,
    fold_batch_norms,
    inline_producers,
    fuse_epilogues,
    inline_pieces,
    inline_into_crossing_reductions,
    join_loops,
    drop_dead,
    inline_shared_producers,
    fold_constants,
    scan_in_place,
)


def optimise(graph: Graph) -> None:
    for rewrite in _PASSES:
        rewrite(graph)
