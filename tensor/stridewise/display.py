"""Tables for terminals and for Jupyter. All text is escaped here, so callers pass it as it is."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

_EDGE_ITEMS = 5
_GAP = "⋯"


class Table:
    """A base for results that show as a table. The columns in `numeric` are aligned to the right."""

    numeric: Sequence[str] = ()

    def contents(self) -> tuple[Sequence[str], Sequence[Sequence[Any]], str]:
        """The headings, the rows and a closing remark."""
        raise NotImplementedError

    def __repr__(self) -> str:
        headings, rows, remark = self.contents()
        cells = [list(map(str, row)) for row in (headings, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        aligners = [str.rjust if heading in self.numeric else str.ljust for heading in headings]
        lines = [
            "  ".join(align(x, width) for align, x, width in zip(aligners, row, widths, strict=True)).rstrip()
            for row in cells
        ]
        return "\n".join([*lines, remark]).strip("\n")

    def _repr_html_(self) -> str:
        return html_table(*self.contents(), self.numeric)


def html_table(
    headings: Sequence[str], rows: Sequence[Sequence[Any]], remark: str, numeric: Sequence[str]
) -> str:
    def line(tag: str, row: Sequence[Any]) -> str:
        sides = ["right;white-space:nowrap" if heading in numeric else "left" for heading in headings]
        cells = (
            f'<{tag} style="text-align:{s}">{escape(str(x))}</{tag}>' for s, x in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    table = f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>" if rows else ""
    return table + (f"<p>{escape(remark)}</p>" if remark else "")


def duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def _shown(size: int) -> list[slice]:
    return (
        [slice(0, size)]
        if size <= 2 * _EDGE_ITEMS + 2
        else [slice(0, _EDGE_ITEMS), slice(size - _EDGE_ITEMS, size)]
    )


def _joined(parts: Sequence[list[Any]], gap: Any) -> list[Any]:
    return [*parts[0], gap, *parts[1]] if len(parts) > 1 else parts[0]


def _cell(value: Any, peak: float) -> str:
    style = ""
    if isinstance(value, int | float) and np.isfinite(float(value)) and peak:
        colour = "217,95,2" if value < 0 else "42,120,214"
        style = f' style="background:rgba({colour},{abs(value) / peak * 0.4:.2f})"'
    return f"<td{style}>{format(value, '.4g') if isinstance(value, float | complex) else value}</td>"


def tensor_html(x: Any) -> str:
    """The layout, and the first matrix's corners shaded by value. Only those are read from the device."""
    facts = f"<b>Tensor</b> {x.dtype} · shape {x.shape} · strides {x.stride()} · {x.device}"
    facts += f" · a view at offset {x.storage_offset()}" if x.base is not None else ""
    if not x.size:
        return f"<div>{facts}</div>"
    matrix = x[(0,) * (x.ndim - 2)] if x.ndim >= 2 else x.reshape(1, -1)
    facts += f" · showing [{'0, ' * (x.ndim - 2)}:, :]" if x.ndim > 2 else ""
    row_parts, column_parts = map(_shown, matrix.shape)

    def rows_of(part: slice) -> list[list[Any]]:
        blocks = [matrix[part, columns].tolist() for columns in column_parts]
        return [_joined(pieces, _GAP) for pieces in zip(*blocks, strict=True)]

    row_labels, column_labels = (
        _joined([list(range(part.start, part.stop)) for part in parts], "")
        for parts in (row_parts, column_parts)
    )
    rows = _joined([rows_of(part) for part in row_parts], ["⋮"] * len(column_labels))
    sizes = [abs(v) for row in rows for v in row if isinstance(v, int | float) and np.isfinite(float(v))]
    peak = max(sizes, default=0)
    head = f"<thead><tr><th></th>{''.join(f'<th>{j}</th>' for j in column_labels)}</tr></thead>" * (
        x.ndim > 0
    )
    body = "".join(
        f"<tr><th>{i if x.ndim > 1 else ''}</th>{''.join(_cell(v, peak) for v in row)}</tr>"
        for i, row in zip(row_labels, rows, strict=True)
    )
    return f"<div>{facts}<table>{head}<tbody>{body}</tbody></table></div>"
