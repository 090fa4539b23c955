"""A report as plain data, which the terminal, Markdown and HTML writers all render."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Tone = Literal["plain", "good", "bad"]
ABSENT = "-"


class Cell(NamedTuple):
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str | Cell]]
    # The leading columns that hold words. The rest hold figures, and align right.
    text_columns: int = 1

    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    notes: list[str] = field(default_factory=list)


def flagged(text: str) -> Cell:
    """A missed target. The mark keeps it visible where there is no colour."""
    return Cell(f"! {text}", "bad")


def duration(seconds: float) -> str:
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"


def ratio_cell(ratio: float | None, bad_below: float, good_from: float) -> Cell:
    if ratio is None:
        return Cell(ABSENT)
    text = f"{ratio:.2f}x"
    return flagged(text) if ratio < bad_below else Cell(text, "good" if ratio >= good_from else "plain")


def machine_note(machine: Mapping[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in machine.items()) + "."
