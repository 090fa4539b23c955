"""Reports and the progress bar on a terminal."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import rich.box
import rich.table
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from stridewise_bench.report.table import Report

Item = TypeVar("Item")

_STYLES = {"plain": "", "good": "green", "bad": "bold red"}
_PIPED_WIDTH = 100


def show(report: Report) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    for table in report.tables:
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, column in enumerate(table.columns):
            justify: rich.console.JustifyMethod = "left" if index < table.text_columns else "right"
            grid.add_column(Text(column), justify=justify, overflow="fold")
        for row in table.cells():
            grid.add_row(*(Text(cell.text, _STYLES[cell.tone]) for cell in row))
        console.print(Text(table.title, "bold"))
        console.print(grid)
        console.print()
    for note in report.notes:
        console.print(Text(note))


def with_progress(items: Sequence[Item], label: Callable[[Item], str]) -> Iterator[Item]:
    """Yield the items under a progress bar, drawn between them so that no thread disturbs a timing."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    hidden = not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=hidden) as progress:
        task = progress.add_task("", total=len(items))
        for done, item in enumerate(items):
            progress.update(task, completed=done, description=label(item), refresh=True)
            yield item
