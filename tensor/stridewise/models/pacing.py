"""Decides when new input shapes are worth tracing. Until then, a model runs step by step.

Tracing a text model takes ten times as long as running it, and text has a new length at almost every call.
So shapes are traced once the calls made without a trace have lost as much time as one takes. Times are
estimates from counts, never measured, so the same calls always take the same paths.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stridewise import constants, dispatch
from stridewise.models.program import Block
from stridewise.tensor import Tensor

# In nanoseconds: to trace a step, to interpret one, and to write and read a byte that fusion would not.
_TRACING_TIME, _STEP_TIME, _BYTE_TIME = 70_000, 2_500, 0.02
_MOST_WAITING = 4096  # sets of shapes
_LEAST_WEIGHT_BYTES = 256 << 10
_REWRITTEN = {"conv", "conv_transpose", "batch_norm"}


def _needs_compiler(call: dispatch.Call, result: Tensor) -> bool:
    """Whether running this op as it stands would be far slower, or round otherwise than fused code does.

    The compiler chooses the layouts of convolutions, folds batch norm, and computes on weights only once.
    """
    tensors = [x for x in call.operands if type(x) is Tensor]
    is_of_weights = all(map(constants.is_constant, tensors)) and any(
        x._layout.is_contiguous and x.nbytes >= _LEAST_WEIGHT_BYTES and x.size == result.size for x in tensors
    )
    return call.primitive.name in _REWRITTEN or result._layout.element.is_half or is_of_weights


def _extent(inputs: Sequence[Any]) -> int:
    """A model's work is taken to grow as its first tensor does."""
    return max(next((x.size for x in inputs if type(x) is Tensor), 1), 1)


class Pacing:
    """For one block of steps. Threads may race on it, which only moves a trace by a call."""

    def __init__(self, block: Block) -> None:
        self._steps = sum(1 for _ in block.walk())
        self._bytes_per_element: float | None = None  # None while all shapes are to be traced at once
        self._lost: dict[Hashable, float] = {}

    @contextmanager
    def surveying(self, inputs: Sequence[Any]) -> Iterator[None]:
        """Around a trace, to learn what the steps would cost without one."""
        calls, written, needs_compiler = 0, 0, False

        def note(call: dispatch.Call, proceed: Callable[[], Any]) -> Any:
            nonlocal calls, written, needs_compiler
            calls, result = calls + 1, proceed()
            if type(result) is Tensor and result._base is None:
                written += result.nbytes
                needs_compiler = needs_compiler or _needs_compiler(call, result)
            return result

        with dispatch.hook(note):
            yield
        self._steps = max(self._steps, calls)  # one step may be a whole recurrent layer
        self._bytes_per_element = None if needs_compiler else written / _extent(inputs)

    def can_wait(self, key: Hashable, inputs: Sequence[Any]) -> bool:
        """Counts a call that has no trace. One that a hook watches, as `sw.explain` does, always gets one."""
        rate = self._bytes_per_element
        if rate is None or dispatch.current_hooks():
            return False
        lost = self._lost.pop(key, 0) + self._steps * _STEP_TIME + rate * _extent(inputs) * _BYTE_TIME
        if lost >= self._steps * _TRACING_TIME:
            return False
        if len(self._lost) >= _MOST_WAITING:
            self._lost.clear()
        self._lost[key] = lost
        return True
