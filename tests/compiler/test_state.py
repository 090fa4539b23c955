"""Every way to Python state is guarded, and state that a function doesn't read costs it no trace."""

import collections
import contextvars
import dataclasses
import functools
import logging
import operator
import os
import random
import sys
import threading
import weakref
from types import MappingProxyType, ModuleType

import numpy as np
import pytest

import stridewise as sw

X = sw.ones(1)
GAIN = 1


class Box:
    gain = 1


def check_follows(read, change):
    compiled = sw.compile(lambda x: x * read())
    assert [compiled(X).item() for _ in range(3)] == [1] * 3
    change()
    assert compiled(X).item() == read() == 2


class Made:
    def __init__(self):
        self.gain = GAIN


class MadeChild(Made):
    pass


@dataclasses.dataclass
class Record:
    gain: int = dataclasses.field(default_factory=lambda: GAIN)


@functools.singledispatch
def dispatched(_):
    return 0


dispatched.register(int, lambda _: GAIN)


class Partial:
    def times(self, factor):
        return GAIN * factor

    once = functools.partialmethod(times, 1)


@pytest.mark.parametrize(
    "read",
    [
        lambda: Made().gain,
        lambda: MadeChild().gain,
        lambda like=Made(): type(like)().gain,  # noqa: B008
        lambda: Record().gain,
        lambda: dispatched(0),
        lambda: Partial().once(),
        lambda: globals()["GAIN"],
        sw.no_grad()(lambda: GAIN),
        functools.partial(np.vectorize(lambda _: GAIN), 0),
    ],
)
def test_a_global_is_seen_from_any_code_that_runs(read, monkeypatch):
    check_follows(lambda: int(read()), lambda: monkeypatch.setitem(globals(), "GAIN", 2))


def matched(box):
    match box:
        case Box(gain=found):
            return found


@pytest.mark.parametrize(
    "reader",
    [
        lambda box: lambda table={box: 0}: next(iter(table)).gain,
        lambda box: lambda weak=weakref.ref(box): weak().gain,  # noqa: B008
        lambda box: functools.partial(operator.attrgetter("gain"), box),
        lambda box: lambda: int("{0.gain}".format(box)),  # noqa: UP030, UP032
        lambda box: lambda: matched(box),
        lambda box: lambda boxes=np.array([box]): boxes[0].gain,  # noqa: B008
        lambda box: lambda name="GAIN": getattr(box, name.lower()),
    ],
)
def test_an_attribute_is_seen_however_it_is_reached(reader):
    box = Box()
    box.gain = 1
    check_follows(reader(box), lambda: setattr(box, "gain", 2))


@pytest.mark.parametrize("wrap", [MappingProxyType, collections.ChainMap, collections.UserDict])
def test_the_standard_librarys_mappings_are_seen(wrap):
    mapping = wrap(table := {"gain": 1})
    check_follows(lambda: mapping["gain"], lambda: getattr(mapping, "data", table).update(gain=2))


def test_other_holders_are_seen():
    class Child(Box):
        pass

    class Slotted:
        __slots__ = ("gain",)

    def function():
        return function.gain

    local, variable, raw = threading.local(), contextvars.ContextVar("gain", default=1), bytearray([1])
    child, slotted, module, name = Child(), Slotted(), ModuleType("settings"), "gain"
    local.gain = function.gain = slotted.gain = 1
    check_follows(lambda: local.gain, lambda: setattr(local, "gain", 2))
    check_follows(variable.get, lambda: variable.set(2))
    check_follows(lambda: raw[0], lambda: raw.insert(0, 2))
    check_follows(function, lambda: setattr(function, "gain", 2))
    check_follows(lambda: child.gain, lambda: setattr(Child, "gain", 2))
    check_follows(lambda: getattr(slotted, name), lambda: setattr(slotted, "gain", 2))
    check_follows(lambda: getattr(module, "gain", 1), lambda: setattr(module, "gain", 2))


def test_a_module_that_the_function_imports_is_seen(tmp_path, monkeypatch):
    def plain():
        import late_settings

        return late_settings.GAIN

    def by_name():
        from late_settings import GAIN

        return GAIN

    (tmp_path / "late_settings.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    for read in (plain, by_name):
        check_follows(read, lambda: setattr(sys.modules["late_settings"], "GAIN", 2))
        del sys.modules["late_settings"]


def test_an_append_of_the_users_own_runs_at_each_call():
    class Cache:
        rows, count = sw.zeros(3), 0

        def append(self, x):
            self.rows[self.count] = x[0]
            self.count += 1

    cache = Cache()
    compiled = sw.compile(lambda x: cache.append(x))
    for value in (1, 2, 3):
        compiled(X * value)
    assert Cache.rows.tolist() == [1, 2, 3]


def test_arguments_that_only_compare_equal_are_told_apart():
    class Named(Box):
        def __eq__(self, other):
            return True

        def __hash__(self):
            return 0

    first, second = Named(), Named()
    second.gain = 2
    as_argument, as_key = sw.compile(lambda b: X * b.gain), sw.compile(lambda d: X * next(iter(d)).gain)
    assert [as_argument(box).item() for box in (first, second)] == [1, 2]
    assert as_key({first: 0}).item() == 1
    first.gain = 3
    assert as_key({first: 0}).item() == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda make=np.random.default_rng: make().random(),
        lambda: random.Random().random(),
        lambda: int.from_bytes(os.urandom(3)),
        random.SystemRandom().random,
    ],
)
def test_draws_seeded_by_the_system_are_fresh(draw):
    compiled = sw.compile(lambda x: x * draw())
    assert len({compiled(X).item() for _ in range(3)}) == 3


def test_a_training_loops_own_state_costs_no_trace(traces):
    @dataclasses.dataclass
    class Progress:
        gain: int = 2
        seen: int = 0

    class Net(sw.nn.Module):
        def __init__(self):
            self.weight, self.history, self.last = sw.nn.Parameter(sw.ones(1)), {"loss": []}, X

        def forward(self, x):
            return x * self.weight

    class Trainer:
        def __init__(self):
            self.net, self.progress, self.log = Net(), Progress(), logging.getLogger(__name__)
            self.optimiser = sw.optim.SGD(self.net.parameters(), lr=0.5)
            self.calls, self.step, self.sum, self.batches = 0, 0, 0.0, iter([X] * 5)

        @sw.compile
        def train(self, x):
            self.calls += 1
            self.log.debug("a step")
            self.optimiser.zero_grad()
            (loss := self.net(x).sum() * getattr(self.progress, "gain", 1)).backward()
            self.optimiser.step()
            return loss.detach()

    trainer = Trainer()
    for x in trainer.batches:
        trainer.net.last = loss = trainer.train(x)
        trainer.net.history["loss"].append(loss.item())
        trainer.step += 1
        trainer.sum += loss.item()
        trainer.progress.seen += 1
    assert trainer.net.history["loss"] == [2, 0, -2, -4, -6] and len(traces) == 1 and trainer.calls == 5


def test_the_warning_says_what_keeps_changing():
    box = Box()
    reads, given = sw.compile(lambda x: x * box.gain), sw.compile(lambda x, step: x * step)
    with pytest.warns(RuntimeWarning, match="reads gain") as caught:
        for box.gain in range(32):
            reads(X)
    with pytest.warns(RuntimeWarning, match="an integer") as also:
        for step in range(129):
            given(X, step)
    assert caught[0].filename == also[0].filename == __file__


def test_a_dataclass_with_slots_is_taken_apart(traces):
    @dataclasses.dataclass(slots=True, frozen=True)
    class Batch:
        values: sw.Tensor

    compiled = sw.compile(lambda batch: Batch(batch.values * 2))
    assert [compiled(Batch(X * i)).values.item() for i in range(3)] == [0, 2, 4] and len(traces) == 1


@pytest.mark.parametrize("make", [set, Box, collections.deque, bytearray])
def test_a_returned_object_is_new_at_each_call(make):
    compiled = sw.compile(lambda x: (x * 2, make()))
    assert compiled(X)[1] is not compiled(X)[1]


def test_a_caught_error_in_float_arithmetic_holds_only_for_its_values():
    @sw.compile
    def function(x, scale):
        try:
            return x * (1 / scale)
        except ZeroDivisionError:
            return x * 7

    assert [function(X, scale).item() for scale in (0.0, 0.5, 0.0)] == [7, 2, 7]


@pytest.mark.parametrize("ends_as_it_began", [False, True])
def test_an_array_that_changes_after_it_was_used_is_refused(ends_as_it_began):
    def function(x):
        mask = np.zeros(1, "float32")
        for mask[0] in (1, 2, 1)[: 2 + ends_as_it_began]:
            x = x * mask
        return x

    with pytest.raises(sw.CompileError, match="changes a NumPy array"):
        sw.compile(function)(X)


def test_python_runs_once_when_a_traced_call_finds_shared_memory():
    step = 0

    @sw.compile
    def function(a, b):
        nonlocal step
        step += 1
        a += b
        return b * step

    x = sw.arange(4, dtype=sw.float32)
    assert function(x[1:], x[:-1]).tolist() == [0, 1, 3] and x.tolist() == [0, 1, 3, 5] and step == 1


def test_a_table_cached_by_a_trace_that_fails_is_still_good():
    @functools.cache
    def tables():
        return sw.ones(2) * 3, sw.asarray([1, 2])

    with pytest.raises(sw.CompileError):
        sw.compile(lambda x: float(x * tables()[0][0]))(X)
    assert [x.tolist() for x in tables()] == [[3, 3], [1, 2]]


@pytest.mark.parametrize(
    ("layer", "option"), [(sw.nn.LeakyReLU(0.5), "negative_slope"), (sw.nn.Hardtanh(-0.5), "min_val")]
)
def test_a_layers_changed_option_is_seen(layer, option):
    compiled = sw.compile(layer)
    assert compiled(-X).item() == -0.5
    setattr(layer, option, getattr(layer, option) / 2)
    assert compiled(-X).item() == -0.25


def test_a_compiled_layer_is_still_a_layer():
    outer = sw.nn.Module()
    outer.drop, outer.linear = sw.compile(sw.nn.Dropout(1.0)), sw.compile(sw.nn.Linear(1, 1))
    assert list(outer.state_dict()) == ["linear.weight", "linear.bias"]
    assert outer.drop(X).item() == 0
    outer.drop.p = 0.0
    assert outer.drop(X).item() == 1
    assert not outer.eval().drop.training
