"""Products whose B never changes, such as a model's weights, and so is packed only once.

B becomes panels of NR columns, each with all of k in its own dtype, one after another and padded with zeros.
The kernels of `direct` and `packed` read those in place. A block is one panel wide, so a thread walks B in a
straight line, and the tiles that share a part of it fetch the next part between them as they multiply.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable

from stridewise_kernels import registry
from stridewise_kernels.cpu.matmul import blocking, direct, packed
from stridewise_kernels.cpu.matmul import tile as tiles
from stridewise_kernels.cpu.matmul.swapping import product_launcher
from stridewise_kernels.cpu.native import CACHE_LINE
from stridewise_kernels.dtypes import bfloat16, raw
from stridewise_kernels.expr import conversion
from stridewise_kernels.jit import target
from stridewise_kernels.plan.axes import Axis, ceil_div, even_block
from stridewise_kernels.plan.elementwise import SHORT_AXIS, plan_elementwise
from stridewise_kernels.plan.matmul import LEAVES, A, B, C, Matmul
from stridewise_kernels.registry import Kernel, Run

_MOST_DEPTH_OF_FEW_COLUMNS = 64  # past this, dot products waste fewer lanes
_MOST_UNPAIRED_ROWS = 32  # past this, bfloat16's dot instruction repays packing at each call
_A_BYTES = 384 << 10
_DEPTH = 128  # KC: this much of a panel stays in L1 from tile to tile
_BYTE_TIME = 0.02  # of B, from the shared cache


def _tile_shape(plan: Matmul) -> tuple[int, int]:
    """For any number of rows: NR depends on n alone, so that one packing serves every m."""
    return blocking.tile_shape(target.current(), tiles.sum_dtype(plan.dtypes[C]), 1 << 30, plan.n.size)


def _width(plan: Matmul) -> int:
    return _tile_shape(plan)[1] * target.current().lanes(tiles.sum_dtype(plan.dtypes[C]))


def suits(plan: Matmul) -> bool:
    is_paired = target.current().has_bfloat16_dot and set(plan.dtypes) == {bfloat16}
    return (
        plan.dtypes[C].kind == "f"
        and not plan.is_swapped
        and not any(axis.strides[B] for axis in plan.batch)
        and (plan.n.size > SHORT_AXIS or plan.k.size <= _MOST_DEPTH_OF_FEW_COLUMNS)
        and not (is_paired and plan.m.size > _MOST_UNPAIRED_ROWS)
    )


def packing(plan: Matmul) -> tuple[Hashable, int, Run]:
    """A key that tells one way of packing from another, the bytes of packed B, and `pack(destination, b)`."""
    dtype, n, k, width = raw(plan.dtypes[B]), plan.n, plan.k, _width(plan)
    panel_bytes, (panels, left) = k.size * width * dtype.size, divmod(n.size, width)
    strides = [
        (panel_bytes, width * dtype.size, dtype.size),
        (width * n.strides[B], k.strides[B], n.strides[B]),
    ]

    def copy(shape: tuple[int, ...], destination: int, b: int) -> None:
        plan = plan_elementwise(conversion(dtype, dtype), shape, strides)
        registry.choose("elementwise", "cpu", plan).run(destination, b)

    def pack(destination: int, b: int) -> int:
        if panels:
            copy((panels, k.size, width), destination, b)
        if left:
            ctypes.memset(destination + panels * panel_bytes, 0, panel_bytes)
            copy((1, k.size, left), destination + panels * panel_bytes, b + panels * strides[1][0])
        return 0

    key = "panels", width, dtype.size, k.size, k.strides[B], n.size, n.strides[B]
    return key, ceil_div(n.size, width) * panel_bytes, pack


def _with_b_strides(plan: Matmul, along_k: int, along_n: int) -> Matmul:
    def moved(axis: Axis, stride: int) -> Axis:
        return Axis(axis.size, (*axis.strides[:B], stride, *axis.strides[LEAVES:]))

    return plan._replace(k=moved(plan.k, along_k), n=moved(plan.n, along_n))


def _prepare_panels(plan: Matmul, width: int) -> Run:
    m, n, k, size = plan.m.size, plan.n.size, plan.k.size, plan.dtypes[B].size
    # Blocks start at whole panels, so this stride along n finds them.
    plan = _with_b_strides(plan, width * size, k * size)
    rows, vectors = _tile_shape(plan)
    spec = packed.spec_for(plan, (blocking.fitting_rows(m, rows), vectors), b_in_place=True)
    tile = spec.tile._replace(b_ahead=0)
    multiplying = k * tiles.multiplication_time(tile) * max(tile.lanes / n, 1)
    time = max(multiplying, k * size * _BYTE_TIME / m) + packed.finishing_time(spec)
    # A block's rows of A stay in L2 from panel to panel.
    most_rows = max(_A_BYTES // (k * plan.dtypes[A].size), 64)
    block = packed.block_for(plan, spec, (most_rows, width), time)
    tiers = ceil_div(block[0], tile.rows)
    steps, share = even_block(k, _DEPTH), ceil_div(width * size, tiers)
    lead = steps * width * size
    depth = packed.Depth(*plan.k, False, steps, k * width * size, lead, share)
    edges = (ceil_div(n % width, tile.lanes),) if n % width else ()
    spec = spec._replace(tile=tile, edges=edges, streamed_lines=ceil_div(share, CACHE_LINE))
    return product_launcher(packed.build, spec, [plan.n, plan.m, *plan.batch], block, time, depth)


def kernel_for(plan: Matmul) -> Kernel:
    """It takes the packed B."""
    size, width = plan.dtypes[B].size, _width(plan)
    reason = f"B is a constant of {plan.k.size} x {plan.n.size}, so it was packed once"
    if plan.n.size <= width and direct.fits(one_panel := _with_b_strides(plan, width * size, size)):
        return Kernel("matmul.constant", reason, direct.prepare(one_panel))
    return Kernel("matmul.constant", reason, _prepare_panels(plan, width))
