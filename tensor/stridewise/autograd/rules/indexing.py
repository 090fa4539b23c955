"""Gradients of reads and writes at indices and masks."""

from __future__ import annotations

from typing import Any

import stridewise as sw
from stridewise.autograd.rules.arranging import zeros_for
from stridewise.ops import accumulating, masks
from stridewise.ops.gathering import gather
from stridewise.tape.table import Site, define, joint


def _gathered(g: Any, call: Site, *indices: Any) -> Any:
    return accumulating.gather_gradient(call.parameters, call.operands[0].shape, g, indices)


def _rows(g: Any, call: Site, index: Any) -> Any:
    return accumulating.index_sums(g, index, call.operands[0].shape[0], call.parameters[1])


def _selected(g: Any, call: Site, mask: Any) -> Any:
    whole = zeros_for(call.operands[1])
    whole.view(whole.size)[masks.select(None, mask)] = g
    return whole


define("gather", "x *indices", x=_gathered)
define("embedding", "table index", table=_rows)
define("select", "mask x", x=_selected)
define(
    "masked_fill masked_assign",
    "mask value x",
    value=lambda g, mask: sw.where(mask, g, 0),
    x=lambda g, mask: sw.where(mask, 0, g),
)


@joint("scatter", "x values *indices", keeps_destination=True)
def _scattered(g: Any, call: Site, *indices: Any) -> list[Any]:
    scatter, picks, old, new = call.primitive, call.parameters, None, None
    if call.needs[0]:
        old = scatter(picks, g.clone(), sw.zeros((), g.dtype, device=g.device), *indices)
    if call.needs[1]:
        # Where an index is repeated only one value stays. Writing the values' numbers shows which.
        picked = gather(picks, g, *indices)
        numbers = sw.arange(picked.size, device=g.device).reshape(picked.shape)
        kept = scatter(picks, sw.empty(g.shape, numbers.dtype, device=g.device), numbers, *indices)
        new = sw.where(gather(picks, kept, *indices) == numbers, picked, 0)
    return [old, new]
