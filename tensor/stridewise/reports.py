"""Seeing the dispatch: which kernels ran, why they were chosen, and how long they took."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from stridewise import dispatch, display
from stridewise.device import CPU, synchronize
from stridewise.layout import Layout
from stridewise.scalars import ScalarType


class Launch(NamedTuple):
    """One run of a kernel. An op that runs several shares its time out evenly; compiling is not counted."""

    op: str
    kernel: str
    device: str
    reason: str
    operands: str
    seconds: float | None = None


class Report:
    """The launches in order. `graphs` are those of compiled functions, and `result` is `explain`'s."""

    def __init__(self, is_timed: bool) -> None:
        self.launches: list[Launch] = []
        self.graphs: list[str] = []
        self.result: Any = None
        self._is_timed = is_timed
        self._finished: list[dispatch.Primitive] = []
        self._seconds_counted = 0.0

    @property
    def seconds(self) -> float:
        return sum(launch.seconds or 0 for launch in self.launches)

    def _record(self, call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
        if (graph := getattr(call.primitive, "graph", "")) and graph not in self.graphs:
            self.graphs.append(graph)
        started, counted = perf_counter(), self._seconds_counted
        kernels = call.bind().kernels
        layouts = [signature for signature in call.key[1:] if isinstance(signature, Layout)]
        launched, first_inner = perf_counter(), len(self._finished)
        result = proceed()
        device = max([x.device for x in layouts] + [getattr(result, "device", CPU)], key=CPU.__ne__)
        synchronize(device)
        ended = perf_counter()
        seconds = ended - launched - (self._seconds_counted - counted)
        self._seconds_counted = counted + ended - started
        # An op that met an overlap has called itself again with a copy, and run no kernel of its own.
        was_redone = call.primitive in self._finished[first_inner:]
        self._finished.append(call.primitive)
        operands = ", ".join(repr(s) for s in call.key[1:] if isinstance(s, Layout | ScalarType))
        for kernel in () if was_redone else kernels:
            share = seconds / len(kernels) if self._is_timed else None
            self.launches.append(
                Launch(call.primitive.name, kernel.name, device, kernel.reason, operands, share)
            )
        return result

    def __str__(self) -> str:
        return "\n\n".join([*self.graphs, self._table()])

    def _table(self) -> str:
        if not self.launches:
            return "No kernel ran."
        calls = [f"{launch.op}({launch.operands})" for launch in self.launches]
        call_width, kernel_width = min(max(map(len, calls)), 60), max(len(x.kernel) for x in self.launches)
        lines = []
        for call, launch in zip(calls, self.launches, strict=True):
            time = "" if launch.seconds is None else f"{launch.seconds * 1e6:10.1f} us  "
            lines.append(
                f"{time}{call:{call_width}}  {launch.device}  {launch.kernel:{kernel_width}}  {launch.reason}"
            )
        return "\n".join([*lines, f"{self.seconds * 1e6:10.1f} us  in all"] if self._is_timed else lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [
            [f"{x.op}({x.operands})", x.device, x.kernel, x.reason]
            + [display.duration(x.seconds or 0), f"{(x.seconds or 0) / (self.seconds or 1):.0%}"]
            * self._is_timed
            for x in self.launches
        ]
        times = ["time", "share"] * self._is_timed
        remark = f"{display.duration(self.seconds)} in all" * self._is_timed if rows else self._table()
        graphs = "".join(f"<pre>{html.escape(graph)}</pre>" for graph in self.graphs)
        return graphs + display.html_table(["call", "device", "kernel", "why", *times], rows, remark, times)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call `fn`, and report each kernel that it ran on this thread, hidden copies included."""
    report = Report(is_timed=False)
    with dispatch.hook(report._record):
        report.result = fn(*args, **kwargs)
    return report


@contextmanager
def profile() -> Iterator[Report]:
    """Report each kernel that the block runs on this thread, with its time."""
    from stridewise_kernels.cpu import threads

    threads.threading_layer()  # or the first large op would be charged for starting them
    report = Report(is_timed=True)
    with dispatch.hook(report._record):
        yield report
