"""The doors from Python into compiled code: built-in functions that turn their arguments into words.

A task is `task(arguments, constants, index, scratch)`, and may return a status. `arguments` holds a word for
each argument of the call, and `constants` the plan's record. `scratch` is the running thread's own memory.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from stridewise_kernels.cpu import cores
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
from stridewise_kernels.cpu.objects import (
    attribute,
    bytes_address,
    call,
    drop,
    integer_bits,
    item,
    new_integer,
    numbers_in,
    type_of,
    vector_call,
)
from stridewise_kernels.dtypes import float64, int64
from stridewise_kernels.jit import loader
from stridewise_kernels.jit.emitter import llvm_type
from stridewise_kernels.jit.staging import compiled, staged
from stridewise_kernels.scalar.value import Value

SCRATCH_BYTES = 2 << 20

# The words of a launch, which the plan's constants follow.
TASK, TASK_COUNT, SHARED_SCRATCH, CONSTANTS = range(4)
# The words of a job. Each worker's queue follows, in cache lines of its own.
DRIVER, WORK, WORKERS, SCRATCH, LAUNCH, ARGUMENTS, STATUS, LEADER_TIME, LEADER_TASKS, TIME_SAVED = range(10)
MOST_WORKERS, LEAST_TIME, LAST_SHARED, PAUSED_UNTIL, CREDIT, SPINNING_THREADS, _LEADER_CORE = range(10, 17)
# The words of a queue.
_NEXT_TASK, _LAST_TASK, _HAS_ARRIVED = range(3)
# The words of the team: its job, if it has one, and objects.
TEAM_JOB, _ACQUIRE, _RELEASE, _THREAD, _IS_SOLO, _FALSE = range(6)

SPIN_TIME = 2_000_000  # idle workers spin for at least this long before they sleep
MOST_CREDIT, MOST_DEBT = 10_000_000, 1_000_000  # time saved by sharing, which excuses a stray stall
_JOB_BYTES, _QUEUE_BYTES = 256, 128
_LATE_TIME, _GIVING_WAY_TIME = 200_000, 1_000_000  # a worker on an idle core wakes before it is late
_MOST_QUEUES_VISITED = 8
_PATIENCE, _PATIENT_TIME = 30_000, 300_000  # the longest wait before helping, and until when in a launch
_LOOKING_INTERVAL = 500  # each look at a queue takes its cache line from the owner

_INTEGER_FLAG = 1 << 24  # Py_TPFLAGS_LONG_SUBCLASS
_METH_FASTCALL = 0x80
_MONOTONIC_CLOCK = time.CLOCK_MONOTONIC

clock = partial(time.clock_gettime_ns, _MONOTONIC_CLOCK)  # Python's reading of the jobs' own clock

_type_flags = external("PyType_GetFlags")
_release_gil = external("PyEval_SaveThread")
_take_gil = external("PyEval_RestoreThread")
_read_clock = external("clock_gettime")


def job_words(workers: int) -> int:
    return (_JOB_BYTES + workers * _QUEUE_BYTES) // WORD


@staged
def _queue_of(job: Value, worker: Value) -> Value:
    return job + _JOB_BYTES + worker * _QUEUE_BYTES


@staged
def _is_integer(python_object: Value) -> Value:
    flagged: Value = _type_flags(type_of(python_object)) & _INTEGER_FLAG != 0
    return flagged


@staged
def float_bits(python_object: Value) -> Value:
    return Value(
        float64, 1, cpu().call("PyFloat_AsDouble", llvm_type(float64), python_object.handle)
    ).bits_as(int64)


@staged
def _nanoseconds() -> Value:
    reading = stack_buffer(2 * WORD)
    _read_clock(_MONOTONIC_CLOCK, reading)
    now: Value = word(reading, 0) * 1_000_000_000 + word(reading, 1)
    return now


@compiled
def _unbox(objects: int, count: int, arguments: int) -> None:
    """The objects are Python floats, or ints, which wrap to 64 bits."""
    for i in range(count):
        number = word(objects, i)
        set_word(arguments, i, integer_bits(number) if _is_integer(number) else float_bits(number))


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


@compiled
def _run_job(launch: int, arguments: int, job: int, first: int, last: int, workers: int) -> int:
    """Runs a range of tasks without the GIL, and credits the job with the time that its workers saved."""
    thread_state = _release_gil()
    if workers == 1:
        status = run_tasks(launch, arguments, first, last, word(job, SCRATCH))
    else:
        set_word(job, WORKERS, workers)
        set_word(job, LAUNCH, launch)
        set_word(job, ARGUMENTS, arguments)
        set_word(job, STATUS, 0)
        set_word(job, _LEADER_CORE, cores.current() if workers <= word(job, SPINNING_THREADS) else -1)
        for worker in range(workers):
            queue = _queue_of(job, worker)
            set_word(queue, _NEXT_TASK, first + (last - first) * worker // workers)
            set_word(queue, _LAST_TASK, first + (last - first) * (worker + 1) // workers)
            set_word(queue, _HAS_ARRIVED, 0)
        started = _nanoseconds()
        call_address(word(job, DRIVER), word(job, WORK), job, workers)
        ended = _nanoseconds()
        # Thread 0's pace tells how long it would have taken alone.
        saved = word(job, LEADER_TIME) * (last - first) // (word(job, LEADER_TASKS) or 1) - (ended - started)
        set_word(job, TIME_SAVED, saved)
        set_word(job, CREDIT, least(word(job, CREDIT) + saved, MOST_CREDIT))
        set_word(job, LAST_SHARED, ended)
        status = word(job, STATUS)
    _take_gil(thread_state)
    return status


def _call_with_job(words: int, objects: int, count: int) -> int:
    """`(job, first, last, workers, *arguments)`"""
    given = stack_words(count)
    _unbox(objects, count, given)
    job, first, last, workers = word(given, 0), word(given, 1), word(given, 2), word(given, 3)
    return new_integer(_run_job(bytes_address(words), given + 4 * WORD, job, first, last, workers))


@compiled
def _is_in_burst(job: int, duration: int, workers: int) -> bool:
    if job == 0 or workers > word(job, MOST_WORKERS) or duration < word(job, LEAST_TIME):
        return False
    now = _nanoseconds()
    is_awake = now - word(job, LAST_SHARED) <= SPIN_TIME
    return is_awake and now >= word(job, PAUSED_UNTIL) and word(job, CREDIT) >= -MOST_DEBT


@compiled
def _answers_no(answer: int, team: int) -> bool:
    drop(answer)  # a bool, which lives on
    return answer == word(team, _FALSE)


def _call_in_burst(self: int, objects: int, count: int) -> int:
    """`(*arguments)`: shares a launch if the workers are awake and free, else leaves it to Python."""
    numbers, launch, otherwise = numbers_in(self), bytes_address(item(self, 1)), item(self, 2)
    team, duration, workers = word(numbers, 0), word(numbers, 1), word(numbers, 2)
    if (
        not _answers_no(attribute(word(team, _THREAD), word(team, _IS_SOLO)), team)
        or not _is_in_burst(word(team, TEAM_JOB), duration, workers)
        or _answers_no(call(word(team, _ACQUIRE), word(team, _FALSE)), team)
    ):
        return vector_call(otherwise, objects, count, 0)
    arguments = stack_words(count)
    _unbox(objects, count, arguments)
    status = _run_job(launch, arguments, word(team, TEAM_JOB), 0, word(launch, TASK_COUNT), workers)
    drop(call(word(team, _RELEASE)))
    return new_integer(status)


@compiled
def _let_workers_arrive(job: int, started: int) -> None:
    """A late worker may be waiting for this very core, which OpenMP would hold for a whole time slice."""
    for worker in range(1, word(job, WORKERS)):
        while fetch_add(_queue_of(job, worker) + _HAS_ARRIVED * WORD, 0) == 0:
            waited = _nanoseconds() - started
            if waited > _LATE_TIME + _GIVING_WAY_TIME:
                return
            if waited > _LATE_TIME:
                cores.give_way()


@compiled
def _leave_to_owner(queue: int, deadline: int) -> None:
    """Waits for a queue to empty, since helping with a brief launch costs more than it saves.

    A stolen task's data moves to the thief's cache, and back in the next launch. Between distant cores each
    move takes ten times as long as the task, which makes the owner late, and so is repeated in every launch.
    """
    now = _nanoseconds()
    while now < deadline and fetch_add(queue + _NEXT_TASK * WORD, 0) < word(queue, _LAST_TASK):
        next_look = now + _LOOKING_INTERVAL
        while now < next_look:
            now = _nanoseconds()


def _work(job: int, worker: int) -> None:
    """Runs the worker's own share, which its cache may still hold, and then helps its neighbours."""
    launch, arguments, workers = word(job, LAUNCH), word(job, ARGUMENTS), word(job, WORKERS)
    scratch, leader_core = word(job, SCRATCH) + worker * SCRATCH_BYTES, word(job, _LEADER_CORE)
    set_word(_queue_of(job, worker), _HAS_ARRIVED, 1)
    if worker and cores.current() == leader_core:
        cores.leave(leader_core)
    started, done, deadline, waited = _nanoseconds(), 0, 0, 0
    for neighbour in range(least(workers, _MOST_QUEUES_VISITED)):
        queue = _queue_of(job, (worker + neighbour) % workers)
        if neighbour:
            now = _nanoseconds()
            deadline = deadline or least(now + _PATIENCE, started + _PATIENT_TIME)
            _leave_to_owner(queue, deadline)
            waited += _nanoseconds() - now
        index = fetch_add(queue + _NEXT_TASK * WORD, 1)
        while index < word(queue, _LAST_TASK):
            status = run_tasks(launch, arguments, index, index + 1, scratch)
            if status:
                set_word(job, STATUS, status)
            done += 1
            index = fetch_add(queue + _NEXT_TASK * WORD, 1)
    if worker == 0:
        ended = _nanoseconds()
        set_word(job, LEADER_TIME, ended - started - waited)
        set_word(job, LEADER_TASKS, done)
        if leader_core >= 0:
            _let_workers_arrive(job, ended)


def _build(name: str) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {
        "brief": _call_briefly,
        "job": _call_with_job,
        "burst": _call_in_burst,
        "work": _work,
    }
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
    """Binds a launch's words to the "brief" or the "job" entry, or a state to the "burst" one."""
    return binder(loader.address_of(_build, name))


def brief_launch(run: object) -> bytes | None:
    """The words behind a function from the "brief" door, for compiled callers of `run_briefly`."""
    words = getattr(run, "__self__", None)
    return words if isinstance(words, bytes) else None
