"""A compiled function gives what the function gives, however Python state changes around it."""

import dataclasses
import gc
import math
import pickle
import random
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import stridewise as sw
from support.arrays import assert_same, read

SCALE = 2
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    values: sw.Tensor
    name: str


def ramp(count=4, device="cpu"):
    return sw.arange(count, dtype=sw.float32, device=device)


def scaled(x):
    return x * SCALE


@sw.compile
def doubled(x):
    return x * 2


def test_it_is_traced_once_for_each_signature(traces):
    @sw.compile
    def function(x, scale, shift=1):
        return x * (1 - scale**2) + shift

    for scale in (2.0, 3.0, -0.5):
        assert_same(function(ramp(), scale), read(ramp() * (1 - scale**2) + 1))
    assert len(traces) == 1
    assert function(ramp(2), 0.0).tolist() == [1, 2] and function(ramp(2), 0.0, shift=3).tolist() == [3, 4]
    assert function(sw.arange(2), 0, True).dtype == sw.int64 and len(traces) == 4


def test_nested_arguments_and_results(device):
    @sw.compile
    def function(tree, *, extra):
        total = tree["a"][0] + tree["a"][1].second * extra.values
        return {
            "total": total,
            3: [Pair(total, None), extra.name, tree["rate"] * 2],
            "b": Batch(total + 1, ""),
        }

    for rate in (0.5, 4.0):
        x = ramp(2, device) + rate
        result = function({"a": [x, Pair(1, x)], "rate": rate}, extra=Batch(x, "name"))
        assert result["total"].tolist() == (x + x * x).tolist() == (result["b"].values - 1).tolist()
        assert result[3][0].first is result["total"] and result[3][1:] == ["name", rate * 2]
        assert type(result[3][2]) is float


def test_arrays_are_taken_as_tensors():
    assert_same(doubled(np.arange(3.0)), np.arange(3.0) * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * math.sqrt(abs(s)),
        lambda x, s: x + 1 if s > 1 else x - s,
        lambda x, s: (x + 0.1) ** s,
        lambda x, s: x[: int(s)] * round(s, 1),
        lambda x, s: x * (np.float32(3) * s) + s * np.ones(4, "float32"),
        lambda x, s: x + (isinstance(s, float) and s.is_integer()) + len(f"{s:.0e}"),
        lambda x, s: 1 / (x * 0 * s),
        lambda x, s: sw.full(2, s) + sw.asarray([s, max(s, 1.0)]) + sw.linspace(0, s, 2),
        lambda x, s: sw.nn.functional.leaky_relu(x - 2, s),
    ],
)
def test_whatever_python_does_with_a_float_holds_for_the_next_one(function):
    compiled = sw.compile(function)
    for value in (2.0, 3.0, 2.5, 0.5, 0.0, -0.0, -1.0, 2.0):
        assert_same(compiled(ramp(), value), read(function(ramp(), value)))


def test_an_error_in_float_arithmetic_is_raised():
    compiled = sw.compile(lambda x, s: x * (1 / s))
    compiled(ramp(), 1.0)
    with pytest.raises(ZeroDivisionError):
        compiled(ramp(), 0.0)


def test_a_changed_global_is_seen(monkeypatch):
    compiled = sw.compile(lambda x: scaled(x) + 1)
    assert compiled(ramp(2)).tolist() == [1, 3]
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert compiled(ramp(2)).tolist() == [1, 6]


def test_changed_closures_attributes_and_containers_are_seen():
    class Layer:
        __slots__ = ("__dict__", "slotted")
        gain = 1

        @property
        def total(self):
            return self.gain + self.slotted

        def __call__(self, x):
            return x * self.total

    layer, options, table, array, shift = Layer(), SimpleNamespace(on=1), {"k": [1]}, np.ones(1), ramp(1)
    layer.slotted = 0

    def function(x):
        return layer(x) * options.on + sum(table["k"]) + float(array[0]) + shift

    compiled = sw.compile(function)
    changes = [
        lambda: setattr(Layer, "gain", 2),
        lambda: setattr(layer, "gain", 3),
        lambda: setattr(layer, "slotted", 4),
        lambda: setattr(options, "on", -1),
        lambda: table["k"].append(5),
        lambda: array.fill(7),
        lambda: shift.add_(1),
    ]
    for change in changes:
        compiled(ramp())
        change()
        assert_same(compiled(ramp()), read(function(ramp())))
    shift = ramp(1) + 100
    assert_same(compiled(ramp()), read(function(ramp())))


def test_a_function_that_changes_its_own_state_is_not_frozen():
    step, total, kept, numbers = 0, ramp(1), [], iter(range(9))

    def counting(x):
        nonlocal step
        step += 1
        return x * step

    def rebinding(x):
        nonlocal total
        total = total + x
        return total

    def storing(x):
        kept.append((x + len(kept))[:1])
        return kept[-1] + 1

    for function in (counting, rebinding, storing, lambda x: x + next(numbers)):
        compiled = sw.compile(function)
        assert [compiled(sw.ones(1)).item() - (function is storing) for _ in range(3)] == [1, 2, 3]
    assert [x.item() for x in kept] == [1, 2, 3] and total.item() == 3


def test_endless_tracing_is_warned_of():
    kept = []
    compiled = sw.compile(lambda x: kept.append(x + 1))
    with pytest.warns(RuntimeWarning, match="traced again at every call"):
        for _ in range(32):
            compiled(ramp())


def test_state_that_is_made_at_the_first_call_is_kept(device):
    state = {}

    @sw.compile
    def accumulate(x):
        if not state:
            state["total"] = sw.zeros_like(x)
        state["total"] += x

    for _ in range(3):
        accumulate(ramp(2, device))
    assert state["total"].tolist() == [0, 3]


def test_changing_a_given_container_is_refused():
    def update(parameters):
        parameters["w"] = parameters["w"] - 1

    with pytest.raises(sw.CompileError, match="changes a list, dict or dataclass"):
        sw.compile(update)({"w": ramp()})


def test_writes_to_memory_that_is_shared_take_effect_in_order(device):
    captured = ramp(6, device)

    def function(a, b):
        a += 1
        return a * b + captured[:3]

    compiled = sw.compile(function)
    for places in [(None, None), (0, 0), (0, 1), (3, 0), (None, 0), (1, None)]:
        results = []
        for run in (function, compiled):
            captured.copy_(ramp(6, device))
            given = [ramp(3, device) if at is None else captured[at : at + 3] for at in places]
            results.append([run(*given).tolist(), captured.tolist()])
        assert results[0] == results[1]
    x = ramp(3, device)
    captured.copy_(ramp(6, device))
    assert compiled(x, x).tolist() == [1, 5, 11]


def test_a_read_only_argument_is_not_written():
    compiled, array = sw.compile(lambda x: x.add_(1)), np.zeros(3, "float32")
    assert compiled(x := sw.asarray(array)) is x and array[0] == 1
    array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(sw.asarray(array))


def test_results_share_memory_as_eager_ones_do(device):
    def function(x):
        return x + 1, x + 1, sw.zeros(2, device=device), sw.asarray([1, 2]), x[1:]

    compiled, x = sw.compile(function), ramp(3, device)
    for _ in range(3):
        *new, view = compiled(x)
        assert [y.tolist() for y in new] == [[1, 2, 3], [1, 2, 3], [0, 0], [1, 2]]
        assert view.base is x and view.data_ptr() == x[1:].data_ptr()
        new[0] += 5
        assert new[1].tolist() == [1, 2, 3]
        for y in new:
            y += 1


@pytest.mark.parametrize(
    "function", [lambda: sw.asarray(np.zeros(2)), lambda: sw.asarray(np.ones(2)).sub_(1) + 0]
)
def test_an_array_that_the_function_makes_is_new_at_each_call(function):
    compiled = sw.compile(function)
    assert [compiled().add_(1).tolist() for _ in range(3)] == [[1, 1]] * 3


def test_random_draws_are_those_of_eager_mode(device):
    def noisy(x):
        sw.random.rand(2)
        return sw.nn.functional.dropout(x + sw.random.randn(50, device=device)) + sw.random.randint(
            9, size=50, device=device
        )

    draws = []
    for function in (noisy, compiled := sw.compile(noisy), compiled):
        sw.random.seed(3)
        draws.append([function(ramp(50, device)).tolist() for _ in range(3)])
    assert draws[0] == draws[1] == draws[2] and draws[0][1] != draws[0][2]
    seeded = sw.compile(lambda: sw.random.default_rng(1).random(3))
    assert seeded().tolist() == seeded().tolist() == sw.random.default_rng(1).random(3).tolist()


@pytest.mark.parametrize("draw", [random.random, np.random.rand, np.random.default_rng(0).random])
def test_other_libraries_draws_are_fresh(draw):
    compiled = sw.compile(lambda x: x + draw())
    assert len({compiled(ramp(1)).item() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * float(x[0]),
        lambda x: x[x > 1],
        lambda x: sw.unique_values(x) + 1,
        lambda x: sw.unique_counts(x),
        lambda x: np.median(x),
        lambda x: print(x),
    ],
)
def test_needing_a_value_points_at_the_line(function):
    with pytest.raises(
        sw.CompileError, match=rf"(?s)sw.where.*test_semantics.py.*{function.__code__.co_firstlineno}"
    ):
        sw.compile(function)(ramp())


def test_a_tensor_from_a_failed_trace_or_another_thread_raises():
    kept = []

    def failing(x):
        kept.append(x + 1)
        with ThreadPoolExecutor() as pool:
            pool.submit(sw.exp, x).result()

    with pytest.raises(RuntimeError, match="can't leave its thread"):
        sw.compile(failing)(ramp(1))
    for use in (sw.exp, sw.Tensor.item, sw.Tensor.numpy, doubled, lambda x: x[0], lambda x: x.copy_(1)):
        with pytest.raises(RuntimeError, match="has no values"):
            use(kept[0])


def test_bad_indices_raise_before_later_writes(device):
    @sw.compile
    def function(x, index):
        x[index] = 7
        x += 1
        return x[index] ** index

    x = sw.arange(3, device=device)
    assert function(x, sw.asarray([2], device=device)).tolist() == [64]
    with pytest.raises(IndexError, match="index 3"):
        function(x, sw.asarray([3], device=device))
    assert x.tolist() == [1, 2, 8]
    with pytest.raises(ValueError, match="negative integer powers"):
        function(x, sw.asarray([-1], device=device))


def test_ops_that_are_not_fused_are_replayed(device):
    def function(x):
        order = sw.argsort(-x)
        moved = sw.einsum("i,j->ij", x[order], x).cpu()
        return sw.repeat(moved, 2, axis=0)[:0], sw.linalg.solve(moved + sw.eye(4) * 50, ramp()) * 1j

    compiled = sw.compile(function)
    for x in (ramp(4, device), ramp(4, device) % 3):
        for result, right in zip(compiled(x), function(x), strict=True):
            assert_same(result, read(right))


def test_threads_share_a_compiled_function():
    @sw.compile
    def function(x, scale):
        return sw.cumulative_sum(x * scale) + x.sum()

    def work(seed):
        x = ramp([8, 50_000][seed % 2]) % (seed + 2)
        return all((function(x, float(i)) == function.__wrapped__(x, float(i))).all() for i in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))


def test_methods_nesting_and_pickling():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @sw.compile
        def apply(self, x):
            return doubled(x) * self.scale

    assert [Scaler(scale).apply(ramp(2)).tolist() for scale in (1, 3)] == [[0, 2], [0, 6]]
    assert len(sw.explain(Scaler(2).apply, ramp()).launches) == 1
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(sw.compile(scaled)))(ramp(2)).tolist() == [0, 2]


def test_no_argument_or_result_is_kept_alive():
    gc.disable()
    try:
        compiled = sw.compile(lambda x: (x + 1).sum())
        for _ in range(2):
            x = ramp()
            witnesses = weakref.ref(x), weakref.ref(compiled(x))
            del x
            assert [witness() for witness in witnesses] == [None, None]
    finally:
        gc.enable()
