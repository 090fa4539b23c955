"""Adding values up at positions that tensors give, in a fixed order: the gradients of gathers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stridewise.device import CPU
from stridewise.dispatch import Plan, Primitive
from stridewise.dtypes import int64
from stridewise.layout import Layout, common_device, dense
from stridewise.ops import creation, shapes, sorting, views
from stridewise.ops.elementwise import where
from stridewise.ops.gathering import Picks
from stridewise.ops.launching import launched
from stridewise_kernels import registry
from stridewise_kernels.plan.axes import Axis, Shape
from stridewise_kernels.plan.indexed import IndexSums

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_MOST_PARTS, _LEAST_PART, _PICKS_PER_SUM, _MOST_PARTED_COLUMNS = 8, 1 << 15, 4, 3


def _rule(parameters: tuple[int, int, int], values: Layout, index: Layout, *order: Layout) -> Plan:
    (rows, skipped, parts), (picks, columns) = parameters, values.shape
    device = common_device([values, index], "index_sums", "")
    out = dense((parts * rows, columns), values.element.arithmetic, device)
    plan = IndexSums(
        (out.element, values.element, index.element),
        rows,
        skipped,
        Axis(picks, (0, values.strides[0], index.strides[0])),
        Axis(columns, (0, values.strides[1], 0)),
        parts,
    )
    return launched(out, [values, index, *order], lambda: registry.choose("index_sums", out.device, plan))


_index_sums = Primitive("index_sums", _rule)


def _from_the_start(index: Tensor, size: int) -> Tensor:
    index = shapes.astype(index, int64, copy=False)
    return where(index < 0, index + size, index)


def _parts(index: Tensor, rows: int, columns: int) -> int:
    """Threads can't share narrow rows, since each would read every index. So they share the indices."""
    if index.device != CPU or columns > _MOST_PARTED_COLUMNS:
        return 1
    most = min(index.size // max(_PICKS_PER_SUM * rows * columns, _LEAST_PART), _MOST_PARTS)
    return 1 << max(most.bit_length() - 1, 0)


def index_sums(values: Tensor, index: Tensor, rows: int, skipped: int | None = None) -> Tensor:
    """`rows` rows of zeros, to which each `values[i]` is added at `index[i]`. Half types sum in float32.

    The shape of `values` starts with that of `index`. Negative indices count from the end. Those that are out
    of range, which the gather has refused already, add nothing; nor do those of the row `skipped`.
    """
    if not index._layout.element.is_integer or values._layout.element.kind == "b":
        raise TypeError(f"index_sums: can't add {values.dtype} values at {index.dtype} indices; cast them")
    if values.shape[: index.ndim] != index.shape:
        raise ValueError(f"index_sums: the values' shape {values.shape} must start with {index.shape}")
    shape = (rows, *values.shape[index.ndim :])
    if not values.size:
        return creation.zeros(shape, values.dtype, device=values.device)
    indices = [shapes.reshape(index, -1)]
    if index.device != CPU:
        positions = _from_the_start(indices[0], rows)
        indices = [sorting.sort(positions), sorting.argsort(positions, stable=True)]
    terms = shapes.reshape(values, (index.size, -1))
    parts = _parts(index, rows, terms.shape[1])
    sums = _index_sums((rows, -1 if skipped is None else skipped, parts), terms, *indices)
    if parts > 1:
        sums = shapes.reshape(sums, (parts, sums.size // parts)).sum(0)
    return shapes.astype(shapes.reshape(sums, shape), values.dtype, copy=False)


def _flat_positions(coordinates: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    if len(coordinates) == 1:
        return coordinates[0]
    flat = _from_the_start(coordinates[0], sizes[0])
    for index, size in zip(coordinates[1:], sizes[1:], strict=True):
        flat = flat * size + _from_the_start(index, size)
    return flat


def gather_gradient(picks: Picks, shape: Shape, gradient: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """The gradient for an `x` of this shape, from that of `gather(picks, x, *indices)`."""
    axes, coordinates = picks.axes, dict(zip(picks.axes, indices, strict=True))
    if picks.place is None:
        axes = tuple(range(len(shape)))
        for axis in set(axes) - set(picks.axes):
            along = creation.arange(shape[axis], device=gradient.device)
            coordinates[axis] = shapes.reshape(along, (shape[axis], *[1] * (len(shape) - 1 - axis)))
    sizes = [shape[axis] for axis in axes]
    flat = _flat_positions([coordinates[axis] for axis in axes], sizes)
    if picks.place:
        own = tuple(range(picks.place, picks.place + flat.ndim))
        gradient = views.moveaxis(gradient, own, tuple(range(flat.ndim)))
    sums = index_sums(gradient, flat, math.prod(sizes))
    return views.moveaxis(shapes.reshape(sums, (*sizes, *sums.shape[1:])), tuple(range(len(axes))), axes)
