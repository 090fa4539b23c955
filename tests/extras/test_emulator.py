"""The emulator catches what would be undefined on a GPU, in broken kernels and in mutants of real ones."""

import importlib
import itertools
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.cuda import probes, records
from stridewise_kernels.cuda.devices import runtime_for
from stridewise_kernels.cuda.emulator import twins
from stridewise_kernels.cuda.emulator.machine import Emulator
from stridewise_kernels.cuda.emulator.scheduler import KernelFault
from stridewise_kernels.cuda.flow import when
from stridewise_kernels.cuda.hardware import THREADS, gpu, load, moved, reserve_shared, shuffle, store
from stridewise_kernels.cuda.launch import launcher
from stridewise_kernels.dtypes import int32
from stridewise_kernels.plan.axes import Axis
from stridewise_kernels.scalar.value import constant
from support.arrays import read, small, wide
from support.gpu import placed

EMULATOR = "emulator"


@pytest.fixture(params=[False, True], ids=["forward", "reversed"])
def is_reversed(request, monkeypatch):
    monkeypatch.setattr(Emulator, "is_reversed", request.param)
    return request.param


def guarded_by(condition, action):
    with when(condition):
        action()


def race(first, second):
    def kernel(out, thread):
        cells = reserve_shared(4 * THREADS)
        first(cells + 4 * thread, thread)
        second(cells + 4 * (thread ^ 1), thread)

    return kernel


def get(cell, thread):
    load(cell, int32)


def put(cell, thread):
    store(cell, [thread])


KERNELS = {
    "past the end": lambda out, t: store(moved(out, 4 * t + 4), [t]),
    "before the start": lambda out, t: load(moved(out, 4 * t - 4), int32),
    "misaligned": lambda out, t: load(out + 8, int32, 4),
    "past shared memory": lambda out, t: store(reserve_shared(4 * THREADS) + 4 * t + 4, [t]),
    "read after write": race(put, get),
    "write after read": race(get, put),
    "write after write": race(put, put),
    "half a warp at a barrier": lambda out, t: guarded_by(t < 16, gpu().barrier),
    "half a block at a barrier": lambda out, t: guarded_by(t < 128, gpu().barrier),
    "two barriers": lambda out, t: [guarded_by(side, gpu().barrier) for side in (t < 64, t >= 64)],
    "half a warp at a shuffle": lambda out, t: guarded_by(t & 1 == 0, lambda: shuffle(t, t)),
    "a copy of 17 bytes": lambda out, t: gpu().copy_async(reserve_shared(16), out, constant(17, int32)),
    "a copy past the end": lambda out, t: gpu().copy_async(
        reserve_shared(4096) + 16 * t, moved(out, 16 * t), t & 15
    ),
    "unwritten shared memory": lambda out, t: store(moved(out, 4 * t), load(reserve_shared(16), int32)),
    "last writer": lambda out, t: store(out, [gpu().block_index() * THREADS + t]),
}


class Nothing(NamedTuple):
    unused: int = 0


def named_kernel(name, arguments, record):
    KERNELS[name](arguments[0], gpu().thread_index())


def run(name, blocks=1):
    out = sw.zeros(THREADS, sw.int32, device=EMULATOR)
    launcher(runtime_for(EMULATOR), named_kernel, name, "q", Nothing(), blocks)(out.data_ptr())
    return out.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("past the end", "thread 255 of block 0 touched 4 bytes .* out of the bounds"),
        ("before the start", "thread 0 of block 0 touched 4 bytes .* out of the bounds"),
        ("misaligned", "misaligned access of 16 bytes"),
        ("past shared memory", "bounds of shared memory"),
        *[(name, "races") for name in ("read after write", "write after read", "write after write")],
        *[(name, "diverged") for name in KERNELS if "half a" in name or name == "two barriers"],
        ("a copy of 17 bytes", "17 bytes"),
        ("a copy past the end", "out of the bounds"),
    ],
)
def test_a_broken_kernel_is_stopped(name, message, is_reversed):
    with pytest.raises(KernelFault, match=message):
        run(name)


def test_fresh_memory_is_poisoned():
    assert set(run("unwritten shared memory")) == {-1}
    assert np.isnan(read(sw.empty(5, device=EMULATOR))).all()


def test_the_order_of_blocks_warps_and_lanes_can_be_reversed(is_reversed):
    assert run("last writer", blocks=100)[0] == (0 if is_reversed else 100 * THREADS - 1)


def test_freed_memory_and_host_memory_are_out_of_bounds():
    launch = launcher(runtime_for(EMULATOR), named_kernel, "last writer", "q", Nothing(), 1)
    host = sw.zeros(4)
    for address in (sw.zeros(4, device=EMULATOR).data_ptr(), host.data_ptr()):
        with pytest.raises(KernelFault, match="out of the bounds"):
            launch(address)
        with pytest.raises(KernelFault, match="out of the bounds"):
            runtime_for(EMULATOR).read_word(address)


def mutant(spec, arguments, record):
    """The named kernel without its `victim`-th use of an operation."""
    module, name, original_spec, operation, victim = spec
    uses, real = itertools.count(), getattr(gpu(), operation)
    setattr(gpu(), operation, lambda *operands: None if next(uses) == victim else real(*operands))
    getattr(importlib.import_module(module), name)(original_spec, arguments, record)
    assert next(uses) > victim


def product(dtype):
    return lambda x: x.astype(dtype) @ x.astype(dtype).T


# For each kernel: the shape of an input, an op that launches it, and how often it uses each operation.
VICTIMS = {
    "map_tiles": ((100, 100), lambda x: x.T.copy(), {"barrier": 2}),
    "reduce_groups": ((2, 8192), lambda x: x.sum(1), {"barrier": 2}),
    "merge_chunks": ((1 << 23,), lambda x: x.sum(), {"barrier": 2}),
    "scan_lines": ((2, 6000), lambda x: x.cumsum(1), {"barrier": 2}),
    "softmax_lines": ((2, 2048), lambda x: x.softmax(1), {"barrier": 4}),
    "count_chosen": ((3000,), lambda x: x[x > 0], {"barrier": 2}),
    "write_chosen": ((3000,), lambda x: x[x > 0], {"barrier": 1}),
    "multiply_tiles": ((64, 64), product("float32"), {"barrier": 2}),
    "multiply_on_tensor_cores": (
        (64, 320),
        product("float16"),
        {"barrier": 1, "commit_copies": 3, "wait_for_copies": 1},
    ),
}


@pytest.mark.parametrize(
    ("kernel", "operation", "victim"),
    [
        (kernel, op, i)
        for kernel, (*_, uses) in VICTIMS.items()
        for op, count in uses.items()
        for i in range(count)
    ],
)
def test_removing_any_barrier_commit_or_wait_is_noticed(kernel, operation, victim, is_reversed):
    shape, op, _ = VICTIMS[kernel]
    x, run_real = placed(small(shape), EMULATOR), Emulator.run
    op(x)

    def run_mutant(emulator, source, *launch):
        if source.name == kernel:
            source = source._replace(
                body=mutant, spec=(source.body.__module__, kernel, source.spec, operation, victim)
            )
        run_real(emulator, source, *launch)

    with mock.patch.object(Emulator, "run", run_mutant), pytest.raises(KernelFault, match="races"):
        op(x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_the_twin_of_mma_follows_the_manuals_formulas(dtype):
    per_word = 4 // np.dtype(dtype).itemsize
    a, b, c = small((16, 8 * per_word), dtype), small((8 * per_word, 8), dtype, 1), small((16, 8), seed=2)
    expected, lanes, sums = wide(a) @ wide(b) + c, [], []
    for lane in range(32):
        group, place = lane >> 2, lane % 4
        if dtype == "float32":
            from_a = [a[group + 8 * (i % 2), place + 4 * (i >= 2)] for i in range(4)]
            from_b = [b[place + 4 * i, group] for i in range(2)]
        else:
            from_a = [
                a[group + 8 * (i in (2, 3, 6, 7)), place * 2 + (i & 1) + 8 * (i >= 4)] for i in range(8)
            ]
            from_b = [b[place * 2 + (i & 1) + 8 * (i >= 2), group] for i in range(4)]
        cells = [(group + 8 * (i >= 2), place * 2 + (i & 1)) for i in range(4)]
        lanes.append(
            [
                *np.array(from_a + from_b, dtype).view("uint32"),
                *np.array([c[at] for at in cells]).view("uint32"),
            ]
        )
        sums.append([expected[at] for at in cells])
    assert twins.TWINS[f"mma.{dtype}"](np.array([lanes], "uint32")).view("float32").tolist() == [sums]


def test_the_twin_of_ldmatrix_gives_each_four_lanes_a_row():
    values = np.arange(256, dtype="uint16").reshape(4, 8, 8)
    for name, matrices in [("ldmatrix", values), ("ldmatrix.trans", values.swapaxes(1, 2))]:
        words = twins.TWINS[name](values.view("uint32").reshape(1, 32, 4))[0]
        for lane, matrix in itertools.product(range(32), range(4)):
            low, high = map(int, matrices[matrix, lane // 4, lane % 4 * 2 :][:2])
            assert words[lane, matrix] == low | high << 16


@pytest.mark.parametrize("name", probes.PROBES)
def test_each_probe_gives_varied_output_whatever_the_order(name, monkeypatch):
    forward = probes.run_probe(runtime_for(EMULATOR), name)
    monkeypatch.setattr(Emulator, "is_reversed", True)
    assert np.array_equal(forward, probes.run_probe(runtime_for(EMULATOR), name))
    assert len(np.unique(forward)) > 2


@pytest.mark.parametrize("bits", [32, 64])
def test_multipliers_divide_exactly_up_to_the_sign_bit(bits):
    top = (1 << bits - 1) - 1
    for size in (1, 2, 3, 7, 641, 65_535, 65_537, top // 2, top):
        step = records._step(Axis(size, ()), bits)
        assert step.multiplier < 1 << bits
        for n in (0, size - 1, size, top // size * size - 1, top // size * size, top):
            assert (n * step.multiplier >> bits) + n >> step.shift == n // size
