"""Reports as Markdown."""

import re
from collections.abc import Iterable

from stridewise_bench.report.table import Report, Table


def to_markdown(report: Report) -> str:
    return "\n\n".join([*map(_table, report.tables), *map(_escape, report.notes)]) + "\n"


def _table(table: Table) -> str:
    rules = ("---" if index < table.text_columns else "---:" for index in range(len(table.columns)))
    rows = (_row(cell.text for cell in row) for row in table.cells())
    return "\n".join([f"### {_escape(table.title)}", "", _row(table.columns), _row(rules), *rows])


def _row(texts: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape, texts)) + " |"


def _escape(text: str) -> str:
    return re.sub(r"([\\|*<`\[])", r"\\\1", " ".join(text.split()))
