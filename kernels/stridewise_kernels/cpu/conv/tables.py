"""Records with tables in them, by which a task finds its routines and its taps.

Tasks call the routines that depend on dtypes, layouts and epilogues by address. So each of those is small,
and is compiled once for all the convolutions that need it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.native import WORD, call_address, fixed_word
from stridewise_kernels.cpu.records import reader
from stridewise_kernels.jit.loader import Builder
from stridewise_kernels.jit.staging import staged
from stridewise_kernels.registry import Run
from stridewise_kernels.scalar.value import Value

Table = list[int]  # compiled code sees its address
Triple = tuple[int, ...]  # a number for each of depth, height and width


def words_of(record: Sequence[Any]) -> Table:
    """In the order that `records.reader` takes them, with the tables at the end."""
    words = [word for field in record for word in (field if type(field) is tuple else [field])]
    for slot, table in enumerate(list(words)):
        if type(table) is list:
            words[slot] = len(words) * WORD
            words += table
    return words


def record_reader(record: type, operands: int = 3) -> Callable[..., Any]:
    read = reader((record,), operands)
    return staged(lambda address: read(address)[0])


def list_table(records: Sequence[Sequence[Any]]) -> Table:
    """The number of records, and then the offset of each from the start of the table."""
    return words_of([len(records), *map(words_of, records)])


def counters(sizes: Sequence[int], order: Sequence[int]) -> Table:
    """A nest in which `records.locate` gives a position along each axis. `order` starts with the fastest."""
    axes = [(sizes[i], *[int(i == j) for j in range(len(sizes))]) for i in order if sizes[i] > 1]
    return [len(axes), *[word for axis in axes for word in axis]]


@staged
def call_with(address: Value, *arguments: Any) -> Value:
    """Tuples among the arguments are passed item by item."""
    words = [word for each in arguments for word in (each if isinstance(each, tuple) else [each])]
    result: Value = call_address(address, *words)
    return result


@staged
def call(routine: Value, *arguments: Any) -> Value:
    """Calls the function in a record's first word with that record."""
    result: Value = call_with(fixed_word(routine, 0), routine, *arguments)
    return result


def launcher(build: Builder, spec: Hashable, record: Sequence[Any], tasks: int, time: float) -> Run:
    return threads.launcher(build, spec, [tuple(words_of(record))], tasks, time)
