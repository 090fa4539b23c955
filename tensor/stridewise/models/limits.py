"""How much a model file may unpack to, so that a small file can't exhaust the machine."""

from __future__ import annotations

from stridewise.models.errors import ModelFileError

MOST_STEPS = 1_000_000  # once functions and submodules are inlined
MOST_DEPTH = 64  # of blocks, functions or containers within one another
FREE_BYTES = 256 * 2**20
MOST_EXPANSION = 32


class Budget:
    """A load may unpack `FREE_BYTES`, plus `MOST_EXPANSION` times the bytes that it reads from disk."""

    def __init__(self, file_bytes: int) -> None:
        self.limit, self.spent, self.steps = FREE_BYTES, 0, 0
        self.add_file(file_bytes)

    def add_file(self, file_bytes: int) -> None:
        self.limit += MOST_EXPANSION * file_bytes

    def spend(self, nbytes: int, what: str) -> None:
        """Call it before allocating."""
        self.spent += nbytes
        if self.spent > self.limit:
            raise ModelFileError(
                f"{what} would bring the unpacked size to {self.spent:,} bytes, past the limit of "
                f"{self.limit:,} ({FREE_BYTES >> 20} MiB plus {MOST_EXPANSION} times the size on disk)"
            )

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise ModelFileError(f"the model has more than the limit of {MOST_STEPS:,} steps")


def check_depth(depth: int, what: str) -> None:
    if depth > MOST_DEPTH:
        raise ModelFileError(f"{what} are nested deeper than the limit of {MOST_DEPTH}")
