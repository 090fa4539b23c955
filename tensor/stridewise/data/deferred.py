"""A part of a sample whose last step waits for its place in a batch, which saves a copy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class Deferred(ABC):
    """Only the package's own datasets give these out, and only to `default_collate`."""

    shape: tuple[int, ...]
    dtype: Any

    @abstractmethod
    def write(self, out: Tensor) -> None:
        """Whatever could fail because of the sample has been done by now."""
