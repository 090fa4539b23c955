"""The one path of every op: hooks, inference, write counts, the plan cache and the registry."""

import threading

import numpy as np
import pytest

import stridewise as sw
from stridewise import dispatch
from stridewise.ops import mapping
from stridewise_kernels import dtypes, registry
from stridewise_kernels.expr import Builder
from stridewise_kernels.jit import loader
from support.arrays import TRANSPOSED, assert_same, guarded, launched, read


def calls_of(function, *arguments):
    """Each primitive's call, with its result."""
    calls = []

    def record(call, proceed):
        calls.append((call, proceed()))
        return calls[-1][1]

    with dispatch.hook(record):
        function(*arguments)
    return calls


# The last primitive of each function of a 4 x 4 tensor.
PRIMITIVES = [
    ("add", lambda x: x + x),
    ("add", lambda x: x.__iadd__(1.0)),
    ("negative", lambda x: -x),
    ("subtract", lambda x: sw.subtract(x, 1.0, out=x)),
    ("assign", lambda x: x.__setitem__(0, 1.0)),
    ("copy", lambda x: x.T.astype(sw.int8)),
    ("slice", lambda x: x[1:]),
    ("slice", lambda x: x[0, ::2]),
    ("permute_dims", lambda x: x.T),
    ("reshape", lambda x: x.view(16)),
    ("broadcast_to", lambda x: x.expand(2, 4, 4)),
    ("gather", lambda x: x[sw.arange(2, device=x.device)]),
    ("scatter", lambda x: x.__setitem__(sw.arange(2, device=x.device), 1.0)),
    ("sum", lambda x: x.sum(0)),
    ("softmax", lambda x: x.softmax()),
    ("cumulative_sum", lambda x: x.cumsum(0)),
    ("matmul", lambda x: x @ x),
    ("concat", lambda x: sw.concat([x, x])),
    ("empty", sw.empty_like),
    ("full", sw.zeros_like),
    ("random", lambda x: sw.random.rand(2, device=x.device)),
    ("random", lambda x: sw.random.integers(5, size=2, device=x.device)),
    ("asarray", lambda x: sw.asarray([1.0])),
    ("numpy", read),
    ("item", lambda x: x[0, 0].item()),
]


@pytest.mark.parametrize(("name", "function"), PRIMITIVES, ids=[name for name, _ in PRIMITIVES])
def test_a_hook_sees_each_op_even_when_cached_and_can_infer_its_result(device, name, function):
    x = sw.ones((4, 4), device=device)
    function(x)
    call, result = calls_of(function, x)[-1]
    assert call.primitive.name == name
    inferred = call.infer()
    if isinstance(result, sw.Tensor):
        assert (inferred.shape, inferred.dtype, inferred.device) == (
            result.shape,
            result.dtype,
            result.device,
        )
        assert inferred.strides == tuple(step * result.itemsize for step in result.stride())
    else:
        assert inferred is None


def test_inference_neither_compiles_nor_allocates_nor_writes(device):
    x = sw.asarray(np.ones((1, 1), "int16"), device=device)
    huge, before = x.expand(2**20, 2**20), loader.counts.copy()
    with dispatch.hook(lambda call, proceed: call.infer()):
        results = [sw.atan2(huge, huge), huge @ huge, huge.std(0), x.mul_(3)]
    square = "[1048576, 1048576]"
    assert list(map(repr, results)) == [
        f"float32{square}",
        f"int16{square}",
        "float32[1048576]",
        "int16[1, 1]",
    ]
    assert loader.counts == before and x.item() == 1


def test_hooks_nest_and_skip_the_ops_that_they_run_themselves(device):
    x, seen = sw.ones(2, device=device), []

    def outer(call, proceed):
        seen.append(("outer", call.primitive.name))
        return proceed()

    def inner(call, proceed):
        seen.append(("inner", call.primitive.name))
        return -proceed()

    with dispatch.hook(outer), dispatch.hook(inner):
        result = x + x
    assert result.tolist() == [-2, -2]
    assert seen == [("inner", "add"), ("outer", "add"), ("outer", "negative")]


def test_a_hook_belongs_to_its_thread_and_ends_with_its_block(device):
    x, results = sw.ones(2, device=device), []
    with pytest.raises(ZeroDivisionError), dispatch.hook(lambda call, proceed: 1 / 0):
        thread = threading.Thread(target=lambda: results.append((x + x).tolist()))
        thread.start()
        thread.join()
        x + x
    assert results == [(x + x).tolist()] == [[2, 2]]
    assert not dispatch.hooked


def test_storage_counts_writes_through_any_view_but_not_reads_or_refusals(device):
    x = sw.ones((2, 2), device=device)
    (x + x).sum()
    with pytest.raises(ValueError, match="broadcast"):
        x[0].copy_(x)
    assert x._storage.writes == 0
    writes = [
        lambda: x.T.add_(1),
        lambda: x.add_(x.T),
        lambda: x.__setitem__(0, 1),
        lambda: x.__setitem__(x > 0, 1),
        lambda: x.__setitem__(sw.arange(1, device=device), 1),
        lambda: sw.matmul(x, x, out=x),
    ]
    for count, write in enumerate(writes, 1):
        write()
        assert x._storage.writes == count


def test_offsets_addresses_and_scalar_values_are_no_part_of_a_plans_key(device):
    x = sw.ones(100, device=device)
    calls = calls_of(lambda: [x.clone()[i : i + 5] * float(i) for i in range(20)])
    assert len(calls) == 60
    assert len({(call.primitive, call.key) for call, _ in calls}) == 3


def test_the_plan_cache_is_bounded(device, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_PLANS", 20)
    dispatch.forget_plans()
    for size in range(1, 100):
        assert sw.ones(size, device=device).sum().item() == size
        assert sum(len(primitive.runners) for primitive in dispatch._primitives) <= 20


def test_a_registered_variant_takes_over_where_it_applies_until_it_is_removed(device):
    x, y = sw.ones(7, device=device), sw.ones(8, device=device)
    assert launched(sw.negative, x)[1] == ["elementwise.contiguous"]
    prepare = registry.variants("elementwise", device)[-1].prepare
    variant = registry.Variant(
        "elementwise", device, "seven", 100, lambda plan: "it has 7" if plan.size == 7 else None, prepare
    )
    registry.register(variant)
    try:
        report = sw.explain(sw.negative, x)
        assert launched(sw.negative, y)[1] == ["elementwise.contiguous"]
    finally:
        registry.unregister(variant)
    assert [(launch.kernel, launch.reason) for launch in report.launches] == [
        ("elementwise.seven", "it has 7")
    ]
    assert report.result.tolist() == [-1] * 7
    assert launched(sw.negative, x)[1] == ["elementwise.contiguous"]


def three_ops(names, dtype):
    """`third(second(first(x, y), scalar), y)` as one primitive."""

    def rule(_, *signatures):
        builder = Builder()
        x, y, scalar = (mapping.leaf(builder, signature, dtype, "fused") for signature in signatures)
        for name, operand in zip(names, (y, scalar, y), strict=True):
            x = builder.apply(name, dtype, x, operand)
        return mapping.fresh(
            builder.finish(), mapping.broadcast_result(dtype, signatures, "fused"), signatures
        )

    return dispatch.Primitive("fused", rule)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 5), (67, 45)])
def test_three_ops_run_as_one_kernel_with_the_bits_of_three(device, dtype, shape):
    x = guarded(shape, dtype, device).tensor / 7
    y = guarded(shape, dtype, device, TRANSPOSED, seed=1).tensor
    fused = three_ops(["divide", "multiply", "add"], dtypes.BY_NAME[dtype])
    for scalar in (0.1, 3.0):
        result, kernels = launched(fused, None, x, y, scalar)
        assert len(kernels) == 1
        assert_same(result, read(x / y * scalar + y))
