"""A run as one HTML page that loads nothing else."""

from html import escape

from stridewise_bench.report.charts import bandwidth_chart, ratio_chart, roofline_chart, sweep_chart
from stridewise_bench.report.summary import summarise
from stridewise_bench.report.table import Table
from stridewise_bench.results import Run

_STYLE = """
body { font: 14px/1.4 sans-serif; color: #24292f; background: #fff; max-width: 900px; margin: 2em auto }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 2px 8px; border-bottom: 1px solid #d8dee4; text-align: left }
.figure { text-align: right } .good { color: #1a7f37 } .bad { color: #cf222e; font-weight: bold }
"""


def to_html(run: Run) -> str:
    if run.suite == "sweep":
        charts = [sweep_chart(title, series) for title, series in run.series().items()]
    else:
        charts = [ratio_chart(run)]
    charts += [chart for chart in (roofline_chart(run), bandwidth_chart(run)) if chart]
    report = summarise(run)
    title = escape(f"Stridewise benchmark: {run.suite}")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
            *(f"<p>{escape(note)}</p>" for note in report.notes),
            *charts,
            *map(_table, report.tables),
            "</body></html>\n",
        ]
    )


def _table(table: Table) -> str:
    kinds = ["text" if index < table.text_columns else "figure" for index in range(len(table.columns))]
    head = "".join(
        f'<th class="{kind}">{escape(column)}</th>' for kind, column in zip(kinds, table.columns, strict=True)
    )
    rows = [
        "".join(
            f'<td class="{kind} {cell.tone}">{escape(cell.text)}</td>'
            for kind, cell in zip(kinds, row, strict=True)
        )
        for row in table.cells()
    ]
    body = "\n".join(f"<tr>{row}</tr>" for row in [head, *rows])
    return f"<h2>{escape(table.title)}</h2><table>\n{body}\n</table>"
