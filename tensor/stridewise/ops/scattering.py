"""Writing at positions that tensors give: scatter and `put`. Nothing is written if an index is wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.dispatch import Plan, Primitive, signature
from stridewise.dtypes import int64
from stridewise.layout import Layout, check_broadcasts, dense, strided
from stridewise.ops import creation, host, mapping, shapes, views
from stridewise.ops.gathering import (
    FIRST_AXIS,
    Picks,
    as_index,
    check_indices,
    check_range,
    flat_coordinates,
    indexed_kernel,
    picked_shape,
    picks_from,
)
from stridewise.scalars import scalar_type
from stridewise.shortcuts import Shortcut
from stridewise.shortcuts.lessons import NOT_YET, Lesson, is_known_by_key
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

# Where a small scatter keeps things on the stack: a number to write, trial writes, and a copy of x.
_NUMBER, _TRIAL, _COPY = 0, 64, 128
_MOST_COPIED_BYTES = 16 << 10
_MOST_POSITIONS = 1 << 14  # more are never brief, so no kernel is compiled to find that out


def _scatter_rule(picks: Picks, x: Layout, values: Layout, *indices: Layout) -> Plan:
    shape = picked_shape(picks, x, indices)[0]
    check_broadcasts(values.shape, dense(shape, x.element, x.device).shape, "assign")

    def kernel_for() -> Kernel | None:
        if 0 in shape:
            return None
        kernel = indexed_kernel("scatter", picks, values, x, indices)
        return kernel._replace(run=lambda out, source, *positions: kernel.run(source, out, *positions))

    return mapping.warning_of_lost_parts(
        mapping.into(_scatter, picks, x, (values, *indices), kernel_for), values, x.element
    )


_scatter = Primitive("scatter", _scatter_rule, writes_first=True)


def _one_element(x: Layout) -> Layout:
    return strided((), (), x.element, x.device)


def _checked_scatter(picks: Picks, x: Tensor, values: Any, *indices: Tensor) -> None:
    check_indices(picks, x, *indices)
    if not isinstance(values, TensorBase):
        values = creation.filled(_one_element(x._layout), values)
    _scatter(picks, x, values, *indices)


def _launches(picks: Picks, x: Layout, seen_as: Layout, value: Any, indices: Sequence[Layout]) -> list[Any]:
    """For a sequence whose arguments are x, the value and the indices. The first to fail ends it."""
    from stridewise_kernels.cpu.sequence import STACK

    def copy(source: Any, out: Layout) -> Any:
        return mapping.choose_kernel(mapping.copy_expr(source, x.element, "assign"), out, [source]).run

    def scatter_to(out: Layout, source: Layout) -> Any:
        return indexed_kernel("scatter", picks, source, out, indices).run

    own, given, positions = (0, 0), (1, 0), [(2 + i, 0) for i in range(len(indices))]
    launches = []
    if not isinstance(value, Layout):
        launches.append((copy(value, _one_element(x)), [(STACK, _NUMBER), given]))
        value, given = _one_element(x), (STACK, _NUMBER)
    if seen_as.ndim != x.ndim and not shapes.flattens_in_place(x):
        packed, there = dense(x.shape, x.element, x.device), (STACK, _COPY)
        launches.append((copy(x, packed), [there, own]))
        launches.append((scatter_to(seen_as, value), [given, there, *positions]))
        return [*launches, (copy(packed, x), [own, there])]
    # The kernel checks each index as it goes, so first it writes all of them to one place.
    sizes = tuple([size if axis in picks.axes else 1 for axis, size in enumerate(seen_as.shape)])
    trial = scatter_to(strided(sizes, (0,) * len(sizes), x.element, x.device), _one_element(x))
    launches.append((trial, [(STACK, _NUMBER), (STACK, _TRIAL), *positions]))
    return [*launches, (scatter_to(seen_as, value), [given, own, *positions])]


def _as_one_launch(
    picks: Picks, seen_as: Layout, slowly: Callable[..., None], x: Tensor, values: Any, *indices: Tensor
) -> Lesson:
    """A small scatter on the host, with its check, in one native call."""
    from stridewise_kernels.cpu import sequence

    out, signatures = x._layout, list(map(signature, (values, *indices)))
    if not is_known_by_key(values) or not runners.is_plain(signatures[0]):
        return None
    for each in (out, *mapping.layouts_in(signatures)):
        if type(each) is not Layout or each.device != CPU or not each.size or each.element.kind == "c":
            return None
    if max(index.size for index in indices) > _MOST_POSITIONS:
        return None
    launches = _launches(picks, out, seen_as, signatures[0], signatures[1:])
    if not all(sequence.is_brief(run) for run, _ in launches):
        return None
    run = runners.writing(
        "assign",
        out,
        sequence.in_sequence(launches, _COPY + min(out.nbytes, _MOST_COPIED_BYTES)),
        signatures,
        again=lambda _, destination, operands: slowly(destination, *operands),
        check=lambda _, *positions: check_range(picks, seen_as.shape, positions),
    )
    return run, [False, 2 + len(indices), *range(2 + len(indices))], None


def _scatter_lesson(picks: Picks, x: Tensor, values: Any, *indices: Tensor) -> Lesson:
    source = values._layout if isinstance(values, TensorBase) else _one_element(x._layout)
    if (picks, x._layout, source, *map(signature, indices)) not in _scatter.runners:
        return NOT_YET  # which spares a shape that never comes again, and leaves the errors to Python
    return _as_one_launch(picks, x._layout, partial(_checked_scatter, picks), x, values, *indices)


@cache
def scatter(picks: Picks) -> Shortcut:
    """Of x, a tensor or number to write, and the index tensors."""
    return Shortcut("run", partial(_checked_scatter, picks), partial(_scatter_lesson, picks))


def _flat_positions(x: Tensor, indices: Any) -> Tensor:
    index = shapes.reshape(as_index(indices, x._layout.device), -1)
    return shapes.astype(index, int64) if index._layout.element.kind == "b" else index


def brought_into_range(x: Tensor, indices: Any, mode: str) -> Tensor:
    if mode not in ("wrap", "clip"):
        raise ValueError(f"put: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    index, size = _flat_positions(x, indices), x._layout.size
    if not size or not index._layout.element.is_integer:  # the write says what is wrong
        return index
    index = shapes.astype(index, int64, copy=False)
    return index % size if mode == "wrap" else index.clip(0, size - 1)


def _put(x: Tensor, values: Any, indices: Any) -> None:
    layout, index = x._layout, _flat_positions(x, indices)
    if not scalar_type(values):
        if not isinstance(values, TensorBase):
            values = host.asarray(values, layout.dtype, device=layout.device)
        if not values.size:
            return
        values = shapes.reshape(values, -1)
        if values.size not in (1, index.size):
            values = views.broadcast_to(values, (-(-index.size // values.size), values.size))
            values = shapes.reshape(values, -1)[: index.size]
    if shapes.flattens_in_place(layout):
        _checked_scatter(FIRST_AXIS, shapes.reshape(x, -1), values, index)
    else:
        _checked_scatter(picks_from(0, layout.ndim), x, values, *flat_coordinates(layout, index))


def _put_lesson(x: Tensor, values: Any, index: Any) -> Lesson:
    layout = x._layout
    if not isinstance(index, TensorBase) or index._layout.ndim != 1 or not index._layout.element.is_integer:
        return None
    if isinstance(values, TensorBase) and values._layout.shape not in ((), (1,), index._layout.shape):
        return None
    if layout.overlaps_itself or layout is not layout.plain:
        return None
    if shapes.flattens_in_place(layout):
        flat = shapes.reshape(x, -1)._layout
    elif layout.nbytes <= _MOST_COPIED_BYTES:
        flat = dense((layout.size,), layout.element, layout.device)
    else:
        return None
    return _as_one_launch(FIRST_AXIS, flat, _put, x, values, index)  # type: ignore[arg-type]


put = Shortcut("run", _put, _put_lesson)  # of x, the values and the positions
