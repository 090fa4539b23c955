"""The CPU's kernel variants. For each op, the first that applies is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stridewise_kernels.cpu import elementwise
from stridewise_kernels.plan import elementwise as layouts
from stridewise_kernels.registry import Run, Variant, register

_VARIANTS: dict[str, list[tuple[str, Callable[[Any], str | None], Callable[[Any], Run]]]] = {
    "elementwise": [
        ("contiguous", layouts.contiguous, elementwise.prepare_rows),
        ("scalar", layouts.scalar, elementwise.prepare_rows),
        ("short", layouts.short_inner_axis, elementwise.prepare_short),
        ("transposed", layouts.transposed, elementwise.prepare_tiles),
        ("row", layouts.row, elementwise.prepare_rows),
        ("column", layouts.column, elementwise.prepare_rows),
        ("general", layouts.general, elementwise.prepare_rows),
    ],
}

for _op, _rows in _VARIANTS.items():
    for _rank, (_name, _applies, _prepare) in enumerate(_rows):
        register(Variant(_op, "cpu", _name, -_rank, _applies, _prepare))
