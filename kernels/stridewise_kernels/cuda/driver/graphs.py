"""Replays a list of launches as one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy

from stridewise_kernels.cuda.driver.leases import Lease

if TYPE_CHECKING:
    from stridewise_kernels.cuda.driver.device import CudaDevice

_MOST_GRAPHS = 16
_REFUSALS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError, MemoryError)


class _Block(NamedTuple):
    nbytes: int
    owner: Any
    address: int


class Workspaces:
    """A graph's temporary memory, which lasts as long as it does. Its launches run in turn, so they share."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._idle = stream, list[_Block]()

    def take(self, nbytes: int, allocate: Callable[[int], tuple[Any, int]]) -> tuple[Any, int]:
        if fitting := [block for block in self._idle if block.nbytes >= nbytes]:
            block = min(fitting, key=lambda block: block.nbytes)
            self._idle.remove(block)
        else:
            with self._stream:  # the one that the graph runs on: the pool then reuses it only behind that
                block = _Block(nbytes, *allocate(nbytes))
        return Lease(block, partial(self._idle.append, block)), block.address


def _capture(device: CudaDevice, work: Callable[[], object], workspaces: Workspaces) -> Any:
    """Records on a stream of its own, because the default one can't."""
    with device.capture_lock, cupy.cuda.Stream(non_blocking=True) as recorder:
        recorder.begin_capture()
        try:
            device.thread.workspaces = workspaces
            work()
        finally:
            device.thread.workspaces = None
            graph = recorder.end_capture()
    return graph


def _as_graph(device: CudaDevice, work: Callable[[], object]) -> Callable[[], object]:
    """Or the work itself if the capture fails, as it does when another library waits for the device."""
    workspaces = Workspaces(device.stream())
    try:
        graph = device.call(_capture, device, work, workspaces)
    except _REFUSALS:
        return work
    return partial(_launch, device, graph, workspaces)


def _launch(device: CudaDevice, graph: Any, _kept_alive: Workspaces) -> None:
    device.call(graph.launch, device.stream())


def replayer(device: CudaDevice, launch_all: Callable[[list[Any]], object]) -> Callable[[list[Any]], object]:
    """A graph has its arguments built in. A loop's addresses soon repeat, so those seen before get one."""
    graphs: dict[tuple[int, str], Callable[[], object] | None] = {}

    def replay(arguments: list[Any]) -> object:
        key = device.stream().ptr, repr(arguments)  # as numbers, 0.0 would equal -0.0
        if launch := graphs.get(key):
            return launch()
        if key in graphs:
            launch = graphs[key] = _as_graph(device, partial(launch_all, list(arguments)))
            return launch()
        if len(graphs) >= _MOST_GRAPHS:
            graphs.clear()
        graphs[key] = None
        return launch_all(arguments)  # which also loads any kernel that these addresses need

    return replay
