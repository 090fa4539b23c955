"""How much a model file may unpack to, so that a small file can't exhaust the machine."""

from __future__ import annotations

from stridewise.interop.budget import ByteBudget
from stridewise.models.errors import ModelFileError

MOST_STEPS = 250_000  # once functions and submodules are inlined
MOST_DEPTH = 64  # of blocks, functions or containers within one another


class Budget(ByteBudget):
    """It counts a model's steps as well as its bytes."""

    error = ModelFileError
    steps = 0

    def count_step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MOST_STEPS:
            raise ModelFileError(f"the model has more than the limit of {MOST_STEPS:,} steps")


def check_depth(depth: int, what: str) -> None:
    if depth > MOST_DEPTH:
        raise ModelFileError(f"{what} are nested deeper than the limit of {MOST_DEPTH}")
