"""Sharing a process with PyTorch, which brings an OpenMP runtime of its own."""

from importlib.util import find_spec

import pytest

from support.processes import LAYERS, on_layer, run

pytestmark = [
    pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch"),
    pytest.mark.parametrize("layer", LAYERS),
]


def run_a_threaded_op_beside_torch():
    import torch

    import stridewise as sw
    from stridewise_kernels.cpu.threads import threading_layer

    sw.set_num_threads(2)
    torch.set_num_threads(1)
    assert sw.ones(4_000_000).sum().item() == 4_000_000
    print(threading_layer(), torch.get_num_threads())


def test_torchs_thread_count_survives_our_first_threaded_op(layer):
    assert run(run_a_threaded_op_beside_torch, **on_layer(layer)) == f"{layer} 1"


def import_only_in_a_forked_child():
    import multiprocessing

    import torch

    def work():
        import stridewise as sw

        sw.set_num_threads(2)
        for _ in range(3):
            assert sw.ones(4_000_000).sum().item() == 4_000_000

    torch.set_num_threads(2)
    torch.ones(4_000_000).exp().sum()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    print(child.exitcode)


def test_a_forked_child_works_after_its_parent_used_torchs_threads(layer):
    assert run(import_only_in_a_forked_child, **on_layer(layer)) == "0"
