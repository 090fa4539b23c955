"""How much a file may unpack to, so that a small one can't exhaust the machine."""

from __future__ import annotations

FREE_BYTES = 256 * 2**20
MOST_EXPANSION = 32


class ByteBudget:
    """A load may unpack `FREE_BYTES`, plus `MOST_EXPANSION` times the bytes that it reads from disk."""

    error: type[ValueError] = ValueError

    def __init__(self, file_bytes: int) -> None:
        self.limit, self.spent = FREE_BYTES, 0
        self.add_file(file_bytes)

    def add_file(self, file_bytes: int) -> None:
        self.limit += MOST_EXPANSION * file_bytes

    def spend(self, nbytes: int, what: str) -> None:
        """Call it before allocating."""
        self.spent += nbytes
        if self.spent > self.limit:
            raise self.error(
                f"{what} would bring the unpacked size to {self.spent:,} bytes, past the limit of "
                f"{self.limit:,} ({FREE_BYTES >> 20} MiB plus {MOST_EXPANSION} times the size on disk)"
            )
