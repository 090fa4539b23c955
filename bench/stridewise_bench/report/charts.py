"""Ratio bars, size sweeps and the roofline, each a complete SVG document."""

import math
from collections.abc import Sequence

from stridewise_bench.report import svg
from stridewise_bench.report.summary import ratio_meaning
from stridewise_bench.report.svg import LogAxis
from stridewise_bench.results import OURS, Result, Run, cliffs, score

_WIN, _LOSS = "#1f6feb", "#cf222e"
_CONTENDER_COLOURS = {OURS: _WIN, "numpy": "#6e7781", "torch": "#d97706"}
_ROW = 14
_PANEL_WIDTH = 440


def ratio_chart(run: Run) -> str:
    """One bar per case, growing from 1x on a log scale, with the families in two columns."""
    families = {
        family: rated
        for family, results in run.families().items()
        if (rated := [(_bar_label(run, result), result.ratio) for result in results if result.ratio])
    }
    ratios = [ratio for bars in families.values() for _, ratio in bars]
    if not ratios:
        return svg.document(
            _PANEL_WIDTH, 30, "No ratios", [svg.text(8, 20, "No case has a peer to rate it.")]
        )
    scored = [result.ratio for result in run.headline if result.ratio] or ratios
    cases = "cases" if len(scored) == len(ratios) else "eager cases"
    title = f"{score(scored):.2f}x over {len(scored)} {cases}: {ratio_meaning(run)}"
    setting = (
        f"{run.machine.get('CPU')}, {run.machine.get('threads')} threads, against {', '.join(run.peers)}"
    )
    parts = [svg.text(8, 18, title, bold=True), svg.text(8, 33, setting)]

    columns: list[dict[str, list[tuple[str, float]]]] = [{}, {}]
    placed = 0
    for family, bars in families.items():
        columns[placed > 0 and placed + len(bars) / 2 > len(ratios) / 2][family] = bars
        placed += len(bars)
    bottom = 0
    for index, column in enumerate(filter(None, columns)):
        left = index * _PANEL_WIDTH
        x = LogAxis.covering([*ratios, 0.5, 2], left + 165, left + _PANEL_WIDTH - 45, base=2)
        column_parts, column_bottom = _bar_column(column, x, left)
        parts += column_parts
        bottom = max(bottom, column_bottom)
    return svg.document(2 * _PANEL_WIDTH, bottom + 10, title, parts)


def _bar_label(run: Run, result: Result) -> str:
    return f"{result.name} {result.elements}" if run.suite == "sweep" else result.name


def _bar_column(families: dict[str, list[tuple[str, float]]], x: LogAxis, left: int) -> tuple[list[str], int]:
    top = y = 60
    parts = []
    for family, bars in families.items():
        parts.append(svg.text(left + 8, y + 14, f"{family} {score(r for _, r in bars):.2f}x", bold=True))
        y += _ROW + 6
        for label, ratio in bars:
            parts.append(svg.text(x.start - 6, y + 9, label, "end"))
            parts.append(svg.bar(x(1), x(ratio), y, _ROW - 4, _WIN if ratio >= 1 else _LOSS))
            parts.append(svg.text(x(max(ratio, 1)) + 4, y + 9, f"{ratio:.2f}"))
            y += _ROW
    rules = []
    # Every few doublings over a wide range, or the labels would collide.
    step = math.ceil((x.high - x.low) / 7)
    for tick in (2.0**power for power in range(x.low, x.high + 1) if power % step == 0):
        rules.append(svg.line([(x(tick), top), (x(tick), y)], svg.INK if tick == 1 else svg.GRID))
        rules.append(svg.text(x(tick), top - 4, f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}", "middle"))
    return rules + parts, y


def sweep_chart(title: str, series: Sequence[Result]) -> str:
    """Time per element against size, a line per contender, with our cliffs in red."""
    curves: dict[str, list[tuple[Result, float]]] = {}
    for result in series:
        for name in result.timings:
            curves.setdefault(name, []).append((result, result.unit_time(name) * 1e9))
    x = LogAxis.covering([result.elements for result in series], 50, _PANEL_WIDTH - 20)
    y = LogAxis.covering([time for curve in curves.values() for _, time in curve], 250, 50)
    parts = [svg.text(8, 18, title, bold=True)]
    parts += svg.grid(x, y, "elements", "ns per flop" if series[0].flops else "ns per element")
    for index, (name, curve) in enumerate(curves.items()):
        colour = _CONTENDER_COLOURS.get(name, svg.INK)
        parts.append(svg.text(200 + 75 * index, 40, name, bold=True, colour=colour))
        parts.append(svg.line([(x(result.elements), y(time)) for result, time in curve], colour, 1.5))
        parts += [
            svg.dot(x(result.elements), y(time), 2, colour, f"{name}, {result.shapes}: {time:.3g} ns")
            for result, time in curve
        ]
    for _, after in cliffs(series):
        height = y(after.unit_time(OURS) * 1e9)
        parts.append(svg.dot(x(after.elements), height, 4, _LOSS, f"cliff at {after.shapes}"))
    return svg.document(_PANEL_WIDTH, 290, title, parts)


def roofline_chart(run: Run) -> str | None:
    """Matrix products under the measured roofs, or None if the run has none."""
    measured = [result for result in run.results if result.limit]
    products = [result for result in measured if result.flops and result.peak_flops and result.bandwidth]
    if not products:
        return None
    bandwidth = max(measured, key=lambda result: result.bytes_moved).bandwidth / 1e9
    peaks = sorted({result.peak_flops / 1e9 for result in products})
    points = [
        (result, result.flops / result.bytes_moved, 1e-9 / result.unit_time(OURS)) for result in products
    ]
    ridges = [peak / bandwidth for peak in peaks]
    x = LogAxis.covering([*ridges, *(intensity for _, intensity, _ in points)], 50, _PANEL_WIDTH - 20)
    leftmost, rightmost = x.ticks()[0], x.ticks()[-1]
    y = LogAxis.covering([*peaks, bandwidth * leftmost, *(rate for _, _, rate in points)], 250, 50)
    title = f"Roofline: {bandwidth:.0f} GB/s at the largest working set"
    parts = [svg.text(8, 18, title, bold=True), *svg.grid(x, y, "flops per byte", "GFLOP/s")]
    for peak, ridge in zip(peaks, ridges, strict=True):
        roof = [(x.start, y(bandwidth * leftmost)), (x(ridge), y(peak)), (x(rightmost), y(peak))]
        parts += [svg.line(roof, svg.INK, 1.5), svg.text(x.end, y(peak) - 4, f"{peak:.0f}", "end")]
    parts += [
        svg.dot(x(intensity), y(rate), 3.5, _WIN, f"{result.name}, {result.shapes}: {rate:.3g} GFLOP/s")
        for result, intensity, rate in points
    ]
    return svg.document(_PANEL_WIDTH, 290, title, parts)


def bandwidth_chart(run: Run) -> str | None:
    """The other cases' roofline: their speed under the bandwidth measured at each working-set size."""
    streams = [result for result in run.results if result.limit and result.bandwidth and not result.flops]
    if not streams:
        return None
    roof = sorted((result.bytes_moved, result.bandwidth / 1e9) for result in streams)
    points = [(result, result.bytes_moved / result.timings[OURS].median / 1e9) for result in streams]
    x = LogAxis.covering([size for size, _ in roof], 50, _PANEL_WIDTH - 20)
    y = LogAxis.covering([rate for _, rate in [*roof, *points]], 250, 50)
    title = "Bandwidth: cases under the measured limit"
    parts = [svg.text(8, 18, title, bold=True), *svg.grid(x, y, "bytes moved", "GB/s")]
    parts.append(svg.line([(x(size), y(rate)) for size, rate in roof], svg.INK, 1.5))
    parts += [
        svg.dot(x(result.bytes_moved), y(rate), 3, _WIN, f"{result.name}, {result.shapes}: {rate:.3g} GB/s")
        for result, rate in points
    ]
    return svg.document(_PANEL_WIDTH, 290, title, parts)
