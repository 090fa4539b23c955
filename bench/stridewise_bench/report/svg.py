"""The few SVG shapes and the logarithmic axes that the charts are drawn with."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

INK = "#24292f"
GRID = "#d8dee4"


def document(width: int, height: int, title: str, parts: Iterable[str]) -> str:
    """A chart on its own white ground, so that it also reads on a dark page."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="{INK}">'
        f'<title>{escape(title)}</title><rect width="{width}" height="{height}" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def text(x: float, y: float, words: str, anchor: str = "start", bold: bool = False, colour: str = INK) -> str:
    style = (' font-weight="bold"' if bold else "") + (f' fill="{colour}"' if colour != INK else "")
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def bar(x0: float, x1: float, y: float, height: float, colour: str) -> str:
    width = max(abs(x1 - x0), 1)
    return f'<rect x="{min(x0, x1):.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def dot(x: float, y: float, radius: float, colour: str, tooltip: str) -> str:
    return (
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}">'
        f"<title>{escape(tooltip)}</title></circle>"
    )


@dataclass(frozen=True)
class LogAxis:
    """Maps base**low .. base**high onto the pixels start .. end."""

    base: int
    low: int
    high: int
    start: float
    end: float

    @classmethod
    def covering(cls, values: Sequence[float], start: float, end: float, base: int = 10) -> "LogAxis":
        low = math.floor(math.log(min(values), base) + 1e-9)
        high = math.ceil(math.log(max(values), base) - 1e-9)
        return cls(base, low, max(high, low + 1), start, end)

    def __call__(self, value: float) -> float:
        share = (math.log(value, self.base) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> list[float]:
        return [float(self.base) ** power for power in range(self.low, self.high + 1)]


def grid(x: LogAxis, y: LogAxis, x_label: str, y_label: str) -> list[str]:
    def tick_label(value: float) -> str:
        return f"{value:g}" if 0.001 <= value <= 1000 else f"1e{round(math.log10(value))}"

    parts = [text((x.start + x.end) / 2, y.start + 30, x_label, "middle"), text(8, y.end - 10, y_label)]
    for tick in x.ticks():
        parts.append(line([(x(tick), y.start), (x(tick), y.end)], GRID))
        parts.append(text(x(tick), y.start + 14, tick_label(tick), "middle"))
    for tick in y.ticks():
        parts.append(line([(x.start, y(tick)), (x.end, y(tick))], GRID))
        parts.append(text(x.start - 5, y(tick) + 4, tick_label(tick), "end"))
    return parts
