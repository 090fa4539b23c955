"""Runs the parts of the check against the clock, and accounts for each one that gives no answer."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from stridewise_bench.gpu.worker import Failed, Unavailable, Worker
from stridewise_bench.report.table import Cell, Table, flagged

Item = TypeVar("Item")

_LONGEST_PART = 150  # seconds, after which a part counts as hung; exporting a model may take 60
_NO_TIME = "skipped: out of time"


class Budget:
    def __init__(self, seconds: float) -> None:
        self.deadline, self.worker = time.monotonic() + seconds, Worker()
        self.failures: dict[str, str] = {}
        self.skipped: dict[str, list[str]] = {}  # names, by reason
        self.is_interrupted = False

    @property
    def seconds_left(self) -> float:
        return 0 if self.is_interrupted else max(self.deadline - time.monotonic(), 0)

    def skip(self, name: str, reason: str = _NO_TIME) -> None:
        self.skipped.setdefault("skipped: interrupted" if self.is_interrupted else reason, []).append(name)

    def attempt(self, name: str, work: Callable[[], Item]) -> Item | None:
        """Does the work in the worker. After Ctrl-C all parts are skipped, which leads to the report."""
        seconds = min(self.seconds_left, _LONGEST_PART)
        try:
            if seconds:
                return self.worker.call(work, seconds)
            self.skip(name)
        except KeyboardInterrupt:
            self.is_interrupted = True
            self.skip(name)
        except Unavailable as error:
            self.skip(name, f"skipped: {error}")
        except (Failed, TimeoutError) as error:
            if isinstance(error, Failed) or self.seconds_left:
                self.failures[name] = str(error)
            else:
                self.skip(name, "stopped: out of time")
        return None

    def in_shares(self, groups: Mapping[str, Sequence[Item]], weights: Mapping[str, float]) -> Iterator[Item]:
        """Each group's items until it has had its share of the time that is left, and then all the rest."""
        postponed, later_weight = [], sum(weights[group] for group in groups)
        for group, items in groups.items():
            reserved = self.seconds_left * (1 - weights[group] / later_weight)
            later_weight -= weights[group]
            for item in items:
                if self.seconds_left > reserved:
                    yield item
                else:
                    postponed.append(item)
        yield from postponed

    def tables(self) -> list[Table]:
        rows: list[list[str | Cell]] = [
            [name, flagged(f"FAILED: {why}")] for name, why in self.failures.items()
        ]
        rows += [["; ".join(names), reason] for reason, names in self.skipped.items()]
        return [Table("Not measured", ["parts", "why"], rows, text_columns=2)] if rows else []
