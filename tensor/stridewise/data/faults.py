"""What becomes of a sample that can't be loaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stridewise.data.checks import at_least


class SampleError(RuntimeError):
    """A sample could not be loaded. It has the `index` and `path`, and the fault as its `__cause__`."""

    index: Any = None
    path: Any = None


class SampleTimeoutError(SampleError, TimeoutError):
    """A sample took longer than the loader's `timeout`."""


@dataclass(frozen=True)
class FaultPolicy:
    on_error: str
    retries: int
    max_errors: int | None
    callback: Callable[[SampleError], object] | None

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "skip"):
            raise ValueError(
                f"DataLoader: on_error is 'raise' or 'skip', not {self.on_error!r}; see also retries="
            )
        at_least(0, self.retries, "retries", "DataLoader")
        if self.max_errors is not None:
            at_least(0, self.max_errors, "max_errors", "DataLoader")
            if not self.skips:
                raise ValueError("DataLoader: max_errors needs on_error='skip'")

    @property
    def skips(self) -> bool:
        return self.on_error == "skip"

    def judge(self, error: SampleError, count: int) -> None:
        """Called in the consumer's thread and in sampler order, for the epoch's `count`th bad sample."""
        if self.callback:
            self.callback(error)
        if not self.skips:
            raise error
        if self.max_errors is not None and count > self.max_errors:
            error.args = (f"{count} bad samples in this epoch, over max_errors={self.max_errors}; {error}",)
            raise error
