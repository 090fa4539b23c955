"""Replays a list of launches as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

_MOST_GRAPHS = 16


class Capturer(Protocol):
    def stream(self) -> Any: ...

    def capture(self, work: Callable[[], object]) -> Callable[[Any], object]: ...


def replayer(device: Capturer, launch_all: Callable[[list[Any]], object]) -> Callable[[list[Any]], object]:
    """A graph has its arguments built in. A loop's addresses soon repeat, so those seen before get one."""
    graphs: dict[tuple[int, str], Callable[[Any], object] | None] = {}

    def replay(arguments: list[Any]) -> object:
        stream = device.stream()
        key = stream.ptr, repr(arguments)  # as numbers, 0.0 would equal -0.0
        if launch := graphs.get(key):
            return launch(stream)
        if key in graphs:
            launch = graphs[key] = device.capture(lambda: launch_all(arguments))
            return launch(stream)
        if len(graphs) >= _MOST_GRAPHS:
            graphs.clear()
        graphs[key] = None
        return launch_all(arguments)  # which also loads any kernel that these addresses need

    return replay
