"""`sw.lab.layout`: a picture of how a view maps onto its storage."""

from __future__ import annotations

import colorsys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from stridewise.dispatch import as_tensor

_CELL, _MARGIN, _LINE = 30, 10, 22
_MOST_ITEMS = (4, 12, 24)  # matrices, rows and columns
_STORAGE_COLUMNS, _MOST_STORAGE_ROWS = 24, 12


def _text(x: float, y: float, text: Any, size: float = 13, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" font-size="{size:.1f}" text-anchor="{anchor}" fill="#222">{text}</text>'


def _cell(x: float, y: float, offset: int, colour: str, readers: int = 1) -> str:
    box = f'<rect x="{x}" y="{y}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" fill="{colour}"'
    box += ' stroke="#222" stroke-width="1.5"/>' if readers > 1 else "/>"
    return box + _text(x + _CELL / 2 - 1, y + _CELL / 2 + 3, offset, min(12, 44 / len(str(offset))), "middle")


class Drawing:
    """`offsets` holds the place in storage of each element that is drawn, as matrices by rows by columns."""

    def __init__(self, x: Any) -> None:
        base = x if x.base is None else x.base
        low, high = base._layout.extent
        self.length = (high - low) // x.itemsize
        self.summary = f"shape {x.shape}, strides {x.stride()}, offset {x.storage_offset()}"
        shape, strides = (1, 1, 1, *x.shape), (0, 0, 0, *x.stride())
        leading = (
            np.unravel_index(np.arange(min(int(np.prod(shape[:-2])), _MOST_ITEMS[0])), shape[:-2])
            if x.size
            else ()
        )
        starts = x.storage_offset() + sum(
            (i * s for i, s in zip(leading, strides, strict=False)), np.zeros(1, int)
        )
        rows, columns = (
            np.arange(min(shape[i], _MOST_ITEMS[i]) * bool(x.size)) * strides[i] for i in (-2, -1)
        )
        self.offsets = starts[:, None, None] + rows[:, None] + columns
        self.is_cut = self.offsets.size < x.size

    def __repr__(self) -> str:
        return (
            f"{self.summary}; each element's place in a storage of {self.length}:\n{self.offsets.squeeze()}"
        )

    def _colour(self, index: tuple[int, ...]) -> str:
        """A hue for each row, which darkens along it."""
        row, share = index[0] * self.offsets.shape[1] + index[1], index[2] / max(self.offsets.shape[2] - 1, 1)
        parts = colorsys.hls_to_rgb((0.58 + row * 0.382) % 1, 0.88 - 0.22 * share, 0.7)
        return "#" + "".join(f"{round(255 * part):02x}" for part in parts)

    def _storage_rows(self, used: list[int]) -> Iterator[int]:
        count = -(-self.length // _STORAGE_COLUMNS)
        yield from (
            range(count)
            if count <= _MOST_STORAGE_ROWS
            else sorted({at // _STORAGE_COLUMNS for at in used})[:_MOST_STORAGE_ROWS]
        )

    def _repr_svg_(self) -> str:
        _, rows, columns = self.offsets.shape
        across = max((_STORAGE_COLUMNS + 1) // (columns + 1), 1)
        y = bottom = _MARGIN + _LINE
        parts = [_text(_MARGIN, y - 8, f"The view{', in part' * self.is_cut}: {self.summary}")]
        readers = defaultdict(list)
        for index, offset in np.ndenumerate(self.offsets):
            x = _MARGIN + (index[0] % across * (columns + 1) + index[2]) * _CELL
            top = y + (index[0] // across * (rows + 0.5) + index[1]) * _CELL
            parts.append(_cell(x, top, offset, self._colour(index)))
            readers[int(offset)].append(index)
            bottom = max(bottom, int(top) + _CELL)
        y, previous = bottom + _LINE + _MARGIN, -1
        shared = "; the view reads the outlined ones more than once" * any(
            len(r) > 1 for r in readers.values()
        )
        parts.append(_text(_MARGIN, y - 8, f"Its storage: {self.length:,} elements{shared}"))
        for row in self._storage_rows(list(readers)):
            if row != previous + 1:
                parts.append(_text(_MARGIN + 6, y + 8, "..."))
                y += _CELL // 2
            for offset in range(row * _STORAGE_COLUMNS, min((row + 1) * _STORAGE_COLUMNS, self.length)):
                found = readers.get(offset, [])
                colour = self._colour(found[0]) if found else "#f1f1f1"
                parts.append(
                    _cell(_MARGIN + offset % _STORAGE_COLUMNS * _CELL, y, offset, colour, len(found))
                )
            y, previous = y + _CELL, row
        if (previous + 1) * _STORAGE_COLUMNS < self.length:
            parts.append(_text(_MARGIN + 6, y + 8, "..."))
        size = f'width="{2 * _MARGIN + _STORAGE_COLUMNS * _CELL}" height="{y + _MARGIN}"'
        paper = f'<rect {size} fill="white"/>'
        start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
        return "".join([start, paper, *parts, "</svg>"])


def layout(x: Any, /) -> Drawing:
    """Draw a view's elements above its storage. Each shows its place there, and has one colour in both."""
    return Drawing(as_tensor(x))
