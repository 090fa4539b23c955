"""Draws a comparison."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

try:
    from matplotlib import pyplot, ticker
except ImportError as error:
    raise ImportError("plots need Matplotlib: pip install '.[lab]' in a clone") from error

if TYPE_CHECKING:
    from stridewise.lab.comparing import Measurement

# From a measurement and a time, its own or the roofline's, to a height.
_HEIGHTS: dict[str, Callable[[Measurement, float], float]] = {
    "GB/s": lambda m, seconds: m.nbytes / seconds / 1e9,
    "GFLOP/s": lambda m, seconds: m.flops / seconds / 1e9,
    "roofline": lambda m, seconds: m.flops / seconds / 1e9,
    "time": lambda m, seconds: seconds,
}
_MARKERS = "osD^vPX*"


def _literal(text: Any) -> str:
    """Matplotlib would read dollars as mathematics, and leave a label with a leading underscore out."""
    return "\N{ZERO WIDTH SPACE}" * str(text).startswith("_") + str(text).replace("$", r"\$")


def plot(measurements: Sequence[Measurement], kind: str, ax: Any) -> Any:
    if kind not in _HEIGHTS:
        raise ValueError(f"plot: the kind must be one of {', '.join(_HEIGHTS)}, not {kind!r}")
    if kind in ("GFLOP/s", "roofline") and not all(m.flops for m in measurements):
        raise ValueError(f"plot: {kind} needs a count of operations; give `flops` to compare")
    if ax is None:
        figure, ax = pyplot.subplots(figsize=(8, 4), layout="constrained")
        pyplot.close(figure)  # else a notebook would show it twice
    height, devices = _HEIGHTS[kind], list(dict.fromkeys(m.device for m in measurements))
    is_numeric = all(isinstance(m.size, Real) and float(m.size) > 0 for m in measurements)

    def place(m: Measurement) -> Any:
        return m.flops / m.nbytes if kind == "roofline" else m.size if is_numeric else _literal(m.size)

    for i, (name, device) in enumerate(dict.fromkeys((m.name, m.device) for m in measurements)):
        line = [m for m in measurements if (m.name, m.device) == (name, device)]
        label = (
            _literal(name)
            + f" on {device}" * (len(devices) > 1)
            + " (disagrees)" * any(m.fault for m in line)
        )
        heights = [height(m, m.seconds) for m in line]
        ax.plot(
            list(map(place, line)), heights, marker=_MARKERS[i % len(_MARKERS)], markersize=4, label=label
        )
    for device, style in zip(devices, ("--", ":", "-.") * len(devices), strict=False):
        roofed = [m for m in measurements if m.device == device and m.least_seconds]
        roof = {place(m): height(m, m.least_seconds) for m in roofed}
        if (
            roof and kind == "roofline"
        ):  # on to the left, so that the slope shows even if no point is under it
            first = min(roofed, key=place)
            ridge = first.peak / first.bandwidth
            roof |= {x: x * first.bandwidth / 1e9 for x in (ridge / 4, ridge) if x < place(first)}
            roof = dict(sorted(roof.items()))
        if roof:
            ax.plot(
                list(roof), list(roof.values()), style, color="0.35", marker="_", label=f"{device} roofline"
            )

    if is_numeric or kind == "roofline":
        ax.set_xscale("log")
        ticks = sorted({m.size for m in measurements})
        if kind != "roofline" and len(ticks) <= 8:
            ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            ax.xaxis.set_minor_locator(ticker.NullLocator())
    heights = [height(m, m.seconds) for m in measurements]
    if kind in ("time", "roofline") or max(heights) > 30 * min(heights):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(ticker.EngFormatter("s") if kind == "time" else "{x:g}")
    else:
        ax.set_ylim(bottom=0)
    ax.set_xlabel("operations per byte" if kind == "roofline" else "size")
    ax.set_ylabel({"roofline": "GFLOP/s", "time": "time of a call"}.get(kind, kind))
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax.figure
