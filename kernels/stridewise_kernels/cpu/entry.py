"""The doors from Python into compiled code: built-in functions that turn their arguments into words.

A task is `task(arguments, constants, index, scratch)`, and may return a status. `arguments` holds a word for
each argument of the call, and `constants` the plan's record. `scratch` is the running thread's own memory.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from stridewise_kernels.cpu.native import (
    WORD,
    call_address,
    cpu,
    external,
    fetch_add,
    least,
    set_word,
    stack_buffer,
    stack_words,
    word,
)
from stridewise_kernels.dtypes import float64, int64
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.emitter import llvm_type
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.scalar.value import Value

SCRATCH_BYTES = 2 << 20

# The words of a launch, which the plan's constants follow.
TASK, TASK_COUNT, SHARED_SCRATCH, CONSTANTS = range(4)
# The words of a job. Each worker's next and last task follow, in cache lines of their own.
DRIVER, WORK, WORKERS, SCRATCH, LAUNCH, ARGUMENTS, STATUS, LEADER_TIME, LEADER_TASKS, TIME_SAVED = range(10)
_QUEUE_BYTES = 128
_MOST_QUEUES_VISITED = 8

_TYPE_WORD = object.__basicsize__ // WORD - 1  # an object's header ends with its type
_INTEGER_FLAG = 1 << 24  # Py_TPFLAGS_LONG_SUBCLASS
_METH_FASTCALL = 0x80
_MONOTONIC_CLOCK = time.CLOCK_MONOTONIC

bytes_address = external("PyBytes_AsString")
integer_bits = external("PyLong_AsUnsignedLongLongMask")
new_integer = external("PyLong_FromLongLong")
_type_flags = external("PyType_GetFlags")
_release_gil = external("PyEval_SaveThread")
_take_gil = external("PyEval_RestoreThread")
_read_clock = external("clock_gettime")


def job_words(workers: int) -> int:
    return (1 + workers) * _QUEUE_BYTES // WORD


@staged
def _is_integer(python_object: Value) -> Value:
    flagged: Value = _type_flags(word(python_object, _TYPE_WORD)) & _INTEGER_FLAG != 0
    return flagged


@staged
def float_bits(python_object: Value) -> Value:
    return Value(
        float64, 1, cpu().call("PyFloat_AsDouble", llvm_type(float64), python_object.handle)
    ).bits_as(int64)


@staged
def _nanoseconds() -> Value:
    clock = stack_buffer(2 * WORD)
    _read_clock(_MONOTONIC_CLOCK, clock)
    now: Value = word(clock, 0) * 1_000_000_000 + word(clock, 1)
    return now


@compiled
def _unbox(objects: int, count: int, arguments: int) -> None:
    """The objects are Python floats, or ints, which wrap to 64 bits."""
    for i in range(count):
        item = word(objects, i)
        set_word(arguments, i, integer_bits(item) if _is_integer(item) else float_bits(item))


@compiled
def run_tasks(launch: int, arguments: int, first: int, last: int, scratch: int) -> int:
    status = 0
    for index in range(first, last):
        status |= call_address(word(launch, TASK), arguments, launch + CONSTANTS * WORD, index, scratch)
    return status


@compiled
def run_briefly(launch: int, arguments: int) -> int:
    """Runs every task while holding the GIL, which also guards the shared scratch."""
    return run_tasks(launch, arguments, 0, word(launch, TASK_COUNT), word(launch, SHARED_SCRATCH))


def _call_briefly(words: int, objects: int, count: int) -> int:
    """`(*arguments)`"""
    launch, arguments = bytes_address(words), stack_words(count)
    _unbox(objects, count, arguments)
    return new_integer(run_briefly(launch, arguments))


def _call_with_job(words: int, objects: int, count: int) -> int:
    """`(job, first, last, workers, *arguments)`: runs a range of tasks without the GIL."""
    launch, given = bytes_address(words), stack_words(count)
    _unbox(objects, count, given)
    job, first, last, workers, arguments = (
        word(given, 0),
        word(given, 1),
        word(given, 2),
        word(given, 3),
        given + 32,
    )
    thread_state = _release_gil()
    if workers == 1:
        status = run_tasks(launch, arguments, first, last, word(job, SCRATCH))
    else:
        set_word(job, WORKERS, workers)
        set_word(job, LAUNCH, launch)
        set_word(job, ARGUMENTS, arguments)
        set_word(job, STATUS, 0)
        for worker in range(workers):
            queue = job + (1 + worker) * _QUEUE_BYTES
            set_word(queue, 0, first + (last - first) * worker // workers)
            set_word(queue, 1, first + (last - first) * (worker + 1) // workers)
        started = _nanoseconds()
        call_address(word(job, DRIVER), word(job, WORK), job, workers)
        # Thread 0's pace tells how long it would have taken alone.
        alone = word(job, LEADER_TIME) * (last - first) // (word(job, LEADER_TASKS) or 1)
        set_word(job, TIME_SAVED, alone - (_nanoseconds() - started))
        status = word(job, STATUS)
    _take_gil(thread_state)
    return new_integer(status)


def _work(job: int, worker: int) -> None:
    """Runs the worker's own share, which its cache may still hold, and then helps its neighbours."""
    launch, arguments, workers = word(job, LAUNCH), word(job, ARGUMENTS), word(job, WORKERS)
    scratch = word(job, SCRATCH) + worker * SCRATCH_BYTES
    started, done = _nanoseconds(), 0
    for neighbour in range(least(workers, _MOST_QUEUES_VISITED)):
        queue = job + (1 + (worker + neighbour) % workers) * _QUEUE_BYTES
        index = fetch_add(queue, 1)
        while index < word(queue, 1):
            status = run_tasks(launch, arguments, index, index + 1, scratch)
            if status:
                set_word(job, STATUS, status)
            done += 1
            index = fetch_add(queue, 1)
    if worker == 0:
        set_word(job, LEADER_TIME, _nanoseconds() - started)
        set_word(job, LEADER_TASKS, done)


def _build(name: str) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {"brief": _call_briefly, "job": _call_with_job, "work": _work}
    return functions[name]


def worker_address() -> int:
    return loader.address_of(_build, "work")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def binder(address: int) -> Callable[[object], Callable[..., Any]]:
    """Makes built-in functions of compiled code that takes `(self, objects, count)`, one for each `self`."""
    definition = _MethodDefinition(b"launch", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # the functions point to it until they die
    location = ctypes.addressof(definition)
    return lambda self: _new_function(location, self, None)


@cache
def door(name: str) -> Callable[[object], Callable[..., Any]]:
    """Binds a launch's words to the "brief" or the "job" entry."""
    return binder(loader.address_of(_build, name))


def brief_launch(run: object) -> bytes | None:
    """The words behind a function from the "brief" door, for compiled callers of `run_briefly`."""
    words = getattr(run, "__self__", None)
    return words if isinstance(words, bytes) else None
