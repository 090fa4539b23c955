"""How attention's kernels find one head's matrices, and the tiles that they multiply them with."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from stridewise_kernels.cpu.access import Access
from stridewise_kernels.cpu.matmul import blocking
from stridewise_kernels.cpu.matmul.tile import Panel, Tile
from stridewise_kernels.dtypes import DType, float64
from stridewise_kernels.expr import MEMORY
from stridewise_kernels.jit import target
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.plan.attention import Attention
from stridewise_kernels.plan.axes import Strides, ceil_div
from stridewise_kernels.scalar.value import Value

# The axes of the rows and the columns of each operand's panel.
_AXES = {
    **dict.fromkeys(["q", "dq", "statistics", "delta"], ("query_strides", "feature_strides")),
    **dict.fromkeys(["out", "gradient"], ("query_strides", "channel_strides")),
    **dict.fromkeys(["k", "dk"], ("key_strides", "feature_strides")),
    **dict.fromkeys(["v", "dv"], ("key_strides", "channel_strides")),
    "mask": ("query_strides", "key_strides"),
}


class Detail(NamedTuple):
    queries: int
    query_strides: Strides
    keys: int
    key_strides: Strides
    features: int
    feature_strides: Strides
    channels: int
    channel_strides: Strides
    scale: int  # the bits of a float64
    key_block: int
    first_query: int  # of this launch
    shares: int


def detail_for(plan: Attention, key_block: int) -> Detail:
    (bits,) = struct.unpack("q", struct.pack("d", plan.scale))
    return Detail(
        *plan.queries, *plan.keys, *plan.features, *plan.channels, bits, key_block, 0, plan.shares.size
    )


def scale_of(detail: Any, dtype: DType) -> Value:
    scale: Value = detail.scale.bits_as(float64).to(dtype)
    return scale


def count_operands(roles: Any, mask: DType | None) -> int:
    return len(roles._fields) - (mask is None)


def panel_reader(roles: Any) -> Any:
    """`read(pointers, detail)` gives a panel for each of the roles."""

    def read(pointers: Any, detail: Any) -> Any:
        pairs = enumerate(zip(pointers, roles._fields, strict=False))
        return roles(
            *[Panel(at, *[getattr(detail, axis)[i] for axis in _AXES[role]]) for i, (at, role) in pairs]
        )

    return staged(read)


@staged
def turned(panel: Any) -> Panel:
    return Panel(panel.at, panel.column_stride, panel.row_stride)


def tile_of(rows: int, vectors: int, dtype: DType) -> Tile:
    dense = Access(MEMORY, dtype, 1)
    return Tile(rows, vectors, target.current().lanes(dtype), dtype, dense, dense)


def most_rows(vectors: int) -> int:
    """As many as make the sums of matmul's own tile."""
    sizes = blocking.blocking(target.current())
    return min(sizes.tile_rows * sizes.tile_vectors // vectors, blocking.MOST_TILE_ROWS)


def dividing_vectors(size: int, dtype: DType, most: int) -> int:
    """The widest tile that leaves no whole vector of a row unused."""
    count = ceil_div(size, target.current().lanes(dtype))
    return max(vectors for vectors in range(1, most + 1) if count % vectors == 0)
