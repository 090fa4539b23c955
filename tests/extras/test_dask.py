"""Tensors as the chunks of Dask arrays, in one process and through a cluster on loopback."""

from pathlib import Path

import numpy as np
import pytest

import stridewise as sw
from support.arrays import assert_close, assert_same, small
from support.processes import run

da = pytest.importorskip("dask.array")

VALUES = small((6, 8), "float64")
ON_OUR_KERNELS = {
    "elementwise": lambda x: abs(x * 2 - x[0]),
    "ufunc": lambda x: np.exp(x / 9),
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.mean(axis=0),
    "max": lambda x: x.max(axis=1),
    "matmul": lambda x: x @ x.T,
    "where": lambda x: da.where(x > 0, x, 0),
    "rechunk": lambda x: x.rechunk((2, 3)).reshape(-1),
    "stack": lambda x: da.stack([x, x.astype("float32")]).transpose(2, 0, 1),
}
OTHERS = {
    "std": lambda x: x.std(axis=0),
    "argmax": lambda x: x.argmax(axis=0),
    "argmin": lambda x: x.argmin(),
    "cumsum": lambda x: x.cumsum(axis=1),
    "nanmean": lambda x: da.nanmean(x, axis=1),
    "tensordot": lambda x: da.tensordot(x, x, axes=(0, 0)),
    "take": lambda x: x[[4, 0, 1]],
    "mask": lambda x: x[x > 0],
    "overlap": lambda x: x.map_overlap(lambda block: block * 2, depth=1, boundary="reflect"),
}


@pytest.mark.parametrize("name", ON_OUR_KERNELS | OTHERS)
def test_chunks_stay_tensors_and_give_the_values_of_numpy_chunks(name):
    function = (ON_OUR_KERNELS | OTHERS)[name]
    expected = function(da.from_array(VALUES, chunks=(3, 4))).compute(scheduler="sync")
    report = sw.explain(function(da.from_array(sw.asarray(VALUES), chunks=(3, 4))).compute, scheduler="sync")
    if expected.dtype.kind == "f":
        assert_close(report.result, expected, expected.dtype, ulps=4)
    else:
        assert_same(report.result, expected)
    assert name in OTHERS or [x.op for x in report.launches if x.kernel == "fallback.numpy"] == []


def test_a_tensor_beside_a_dask_array_gives_a_dask_array():
    x = sw.asarray(VALUES)
    lazy = da.from_array(x, chunks=3)
    for result in (lazy + x, x + lazy, np.add(x, lazy)):
        assert isinstance(result, da.Array)
        assert_same(result.compute(), VALUES * 2)


def test_dask_sees_a_tensors_size_and_values():
    from dask.base import tokenize
    from dask.sizeof import sizeof

    x = sw.zeros((1000, 1000))
    assert 0 < sizeof(x) - x.nbytes < 200
    assert tokenize(x) == tokenize(x.clone()) != tokenize(x + 1)


def test_a_small_slice_does_not_hide_the_chunk_that_it_came_from():
    lazy = da.from_array(sw.zeros((100, 100)), chunks=-1) + 1
    assert lazy[:2].to_delayed().item().compute().base is None


def run_the_example(folder):
    import sys

    import numpy as np
    import psutil

    import stridewise as sw

    sys.path.insert(0, folder)
    import dask_out_of_core as example

    with example.local_cluster() as client:
        before = client.run(lambda: psutil.Process().pid)
        results = example.analyse(client)
        assert client.run(lambda: psutil.Process().pid) == before, "a worker ran out of memory"
        threads = client.run(lambda dask_worker: dask_worker.state.nthreads * sw.get_num_threads())
        assert sum(threads.values()) <= sw.get_num_threads()
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        assert {c.laddr.ip for process in family for c in process.net_connections()} == {"127.0.0.1"}
        sent = sw.asarray([[1, 2, 3]], sw.bfloat16).T
        back = client.submit(sw.Tensor.add_, client.scatter([sent])[0], 1).result(timeout=60)
        assert (type(back), back.dtype, back.tolist()) == (sw.Tensor, sw.bfloat16, [[2], [3], [4]])
    assert not any(map(psutil.pid_exists, before.values()))

    memory = len(before) * example.WORKER_BYTES
    assert results.spilled_bytes >= results.matrix_bytes - memory > 0
    sums = gram = 0
    for i in range(example.BLOCKS):
        block = example.make_block((i, 0)).numpy().astype("float64")
        sums, gram = sums + block.sum(0), gram + block.T @ block
    for ours, exact in [(results.means, sums / example.BLOCKS / example.BLOCK_ROWS), (results.gram, gram)]:
        assert type(ours) is sw.Tensor and ours.dtype == sw.float32
        np.testing.assert_allclose(ours.numpy(), exact, rtol=1e-5)


def test_a_cluster_reduces_and_multiplies_more_than_its_memory_holds():
    pytest.importorskip("distributed")
    run(run_the_example, str(Path(__file__).parents[2] / "examples"))
