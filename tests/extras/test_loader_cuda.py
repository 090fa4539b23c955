"""The loader's way to a GPU, against CuPy with imaginary GPUs, whose streams run only when waited for."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.data import DataLoader, pad_collate
from support.loading import Computed

pytest.importorskip("cupy")
pytest.importorskip("numba_cuda")

from support import fake_cupy

ROWS = Computed(8, lambda index: np.full(4, index, np.float32))


@pytest.fixture
def machine():
    with fake_cupy.installed() as installed:
        yield installed


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("gpu", ["cuda:0", "cuda:1"])
def test_uploads_run_ahead_on_their_own_stream_and_nothing_waits_on_the_host(machine, workers, gpu):
    streams, results = machine.streams[int(gpu[-1])], []
    for batch in DataLoader(ROWS, 2, num_workers=workers, device=gpu):
        main, _, uploads = streams
        # Each upload is a wait, a copy and an event. The next one is queued before this batch's work is.
        assert len(uploads.queue) == 3 * min(len(results) + 2, 4)
        results.append(batch + 1)
    assert main.finished == uploads.finished == 0
    assert len(machine.pinned) == 4
    assert [result[:, 0].tolist() for result in results] == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_an_upload_waits_for_earlier_work_on_memory_that_the_pool_may_have_reused(machine):
    sw.zeros(4, device="cuda") + 1
    main = machine.streams[0][0]
    queued = len(main.queue)
    next(iter(DataLoader(ROWS, 2, device="cuda")))
    machine.streams[0][2].synchronize()
    assert main.finished > queued > 0


def test_other_collations_are_pinned_too(machine):
    (values, lengths), *_ = DataLoader([[1], [2, 3]], 2, collate_fn=pad_collate, device="cuda", num_workers=1)
    assert (values.tolist(), lengths.device, len(machine.pinned)) == ([[1, 0], [2, 3]], "cuda:0", 2)
    batch = next(iter(DataLoader(ROWS, 2, pin_memory=True)))
    assert batch.device == "cpu" and batch.is_pinned()


def test_the_state_does_not_count_the_batch_that_is_on_its_way(machine):
    next(iter(loader := DataLoader(ROWS, 2, device="cuda")))
    assert loader.state_dict()["batches"] == 1
