"""What a function does to Python's state happens at every call, whether it is traced or replayed."""

import collections
import sys
from types import SimpleNamespace

import pytest

import stridewise as sw

X = sw.ones(1)
COUNT, LOG = 0, []


def test_counters_and_lists_advance_without_a_new_trace(traces, monkeypatch):
    class Slotted:
        __slots__ = ("seen",)
        made = 0

    module, box, slotted, left = sys.modules[__name__], SimpleNamespace(seen=0, log=[]), Slotted(), 0
    slotted.seen, same_log = 0, box.log
    monkeypatch.setattr(module, "COUNT", 0)
    monkeypatch.setattr(module, "LOG", [])

    @sw.compile
    def function(x):
        global COUNT
        nonlocal left
        for name in "ab":
            COUNT += 1
            LOG.append(name)
        module.COUNT += 1
        left -= 1
        box.seen += 4
        slotted.seen += 5
        Slotted.made += 6
        box.log.append(1)
        same_log.append(None)
        return x + 1

    for _ in range(3):
        function(X)
    assert (COUNT, left, box.seen, slotted.seen, Slotted.made) == (9, -3, 12, 15, 18)
    assert (LOG, box.log) == (["a", "b"] * 3, [1, None] * 3)
    left = 100
    LOG.clear()
    sw.explain(function, X)
    assert (left, LOG, len(traces)) == (99, ["a", "b"], 1)


def count_in_a_float(box):
    box.total += 0.1


def count_in_a_dict(box):
    box.counts["calls"] += 1


def count_from_zero(box):
    box.steps = 0
    box.steps += 1


def count_a_float_in_an_integer(box):
    box.steps += 0.5


def count(box):
    box.steps += 1
    box.log.append(1)


def set_a_flag(box):
    box.steps = 7


def delete(box):
    del box.steps


@pytest.mark.parametrize(
    "effect",
    [
        *(count, count_in_a_float, count_in_a_dict, count_from_zero, count_a_float_in_an_integer),
        *(set_a_flag, delete),
        lambda box: box.log.append([]),
        lambda box: box.recent.append(1),
    ],
)
def test_any_change_is_made_as_eager_calls_make_it(effect):
    def states(wrap):
        box = SimpleNamespace(
            total=0.0, log=[], counts=collections.Counter(), recent=collections.deque([0], 3)
        )
        run, found = wrap(lambda x: effect(box) or x + 1), []
        for box.steps in (0, 7, 7, 1, 1, 2.5, 0):
            box.log = [] if box.steps == 2.5 else box.log
            run(X)
            found.append(repr(box))
        return found, len({id(item) for item in box.log})

    assert states(sw.compile) == states(lambda function: function)


def test_a_global_that_is_only_set_is_set_again(monkeypatch):
    @sw.compile
    def function():
        global COUNT
        COUNT = 1

    for before in (0, 1, 1, 0):
        monkeypatch.setitem(globals(), "COUNT", before)
        function()
        assert COUNT == 1


def test_a_counter_advances_once_in_a_call_that_finds_shared_memory():
    calls, x = 0, sw.ones(3)

    @sw.compile
    def function(a, b):
        nonlocal calls
        calls += 1
        a += b

    function(x[1:], x[:-1])
    function(x[1:], x[:-1])
    assert calls == 2 and x.tolist() == [1, 3, 4]


def test_what_only_a_constructor_sets_costs_no_trace(traces):
    class Progress:
        def __init__(self):
            self.step, self.gain = 0, 2

    progress = Progress()
    compiled = sw.compile(lambda x: x * Progress().gain * progress.gain)
    assert [compiled(X).item() for progress.step in range(3)] == [4] * 3 and len(traces) == 1
