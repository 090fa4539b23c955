"""Reduces and multiplies a matrix that is larger than all of a Dask cluster's memory.

python examples/dask_out_of_core.py    # after pip install '.[clients]'; spills up to 1.6 GiB to disk
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask.array as da
from distributed import Client, LocalCluster, WorkerPlugin, wait

import stridewise as sw

MIB = 1 << 20
WORKER_BYTES = 768 * MIB
BLOCKS, BLOCK_ROWS, COLUMNS = 200, 65536, 32  # of 8 MiB each
DEADLINE_SECONDS = 120


class ShareTheMachine(WorkerPlugin):
    """Dask runs a task on each core, so an op takes one thread. Idle buffers are memory that can't spill."""

    def setup(self, worker: Any) -> None:
        sw.set_num_threads(1)
        sw.memory.set_pool_limit(WORKER_BYTES // 16)


@contextmanager
def local_cluster() -> Iterator[Client]:
    """One or two workers, as the cores allow, which only this machine can reach."""
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=min(sw.get_num_threads(), 2),
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            local_directory=folder,
            host="127.0.0.1",
            # Without these the status pages would listen on every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(ShareTheMachine())
        yield client


def make_block(block_id: tuple[int, int]) -> sw.Tensor:
    """Stands for reading a part of a data set, as with `sw.load`."""
    return sw.random.default_rng(block_id[0]).random((BLOCK_ROWS, COLUMNS))


class Results(NamedTuple):
    matrix_bytes: int
    spilled_bytes: int
    means: sw.Tensor
    gram: sw.Tensor


def analyse(client: Client) -> Results:
    # `meta` tells Dask the class and dtype of the chunks.
    matrix = da.map_blocks(make_block, chunks=((BLOCK_ROWS,) * BLOCKS, (COLUMNS,)), meta=sw.empty((0, 0)))
    matrix = matrix.persist()
    wait(matrix, timeout=DEADLINE_SECONDS)
    spilled = client.run(lambda dask_worker: dask_worker.data.spilled_total.memory)
    futures = client.compute([matrix.mean(axis=0), matrix.T @ matrix])
    means, gram = (future.result(timeout=DEADLINE_SECONDS) for future in futures)
    return Results(matrix.nbytes, sum(spilled.values()), means, gram)


if __name__ == "__main__":
    with local_cluster() as client:
        results = analyse(client)
    print(f"{results.matrix_bytes // MIB} MiB, of which {results.spilled_bytes // MIB} were on disk")
    print("column means:", results.means[:3])
    print("x.T @ x:", results.gram[0, :3])
