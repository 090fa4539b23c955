"""Threads that share one compiled function, one model and one dataset, and check every value."""

import ctypes
import random
import statistics
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress

import numpy as np

import stridewise as sw
from stridewise.nn import functional as F
from stridewise_bench.children.workloads import resident_bytes
from support.arrays import assert_same, small
from support.onnx_models import FILES, sample

_SAMPLES = 20
_MOST_GROWTH = 1.1  # from the third quarter of the run to the last, by when the bounded caches are full
_LEAST_SECONDS = 60  # a shorter run is still compiling, so its memory says nothing
_TABLE = small((700, 700))


def _block(rng):
    """Now and then large enough for the pool and the worker threads."""
    most = 700 if rng.random() < 0.1 else 120
    return _TABLE[: rng.randint(40, most), : rng.randint(40, most)]


def eager(rng):
    a = _block(rng)
    x = sw.asarray(a)
    assert_same((x * x - 2.0).sum(axis=1), (a * a - 2).sum(axis=1))
    assert_same(x[:40] @ x.T, np.einsum("ik,jk", a[:40], a))
    assert_same(x[x > 0], a[a > 0])


@sw.compile
def _centred(x, scale):
    return (x - x.max(axis=1, keepdims=True)) * scale


def compiled(rng):
    """Mostly one shape, among more than a function keeps traces for."""
    a, scale = _block(rng) if rng.random() < 0.1 else _TABLE[:300, :200], float(rng.randint(2, 9))
    assert_same(_centred(sw.asarray(a), scale), (a - a.max(axis=1, keepdims=True)) * scale)


_model = sw.load_model(FILES / "cnn-dynamo.onnx")
_inputs, _answers = sample("cnn")


def model(rng):
    chosen = rng.choices(range(len(_answers[0])), k=rng.randint(1, 3))
    np.testing.assert_allclose(_model(_inputs["image"][chosen]).numpy(), _answers[0][chosen], atol=1e-5)


def gradient(rng):
    a, b = _TABLE[: rng.randint(40, 90), :64], _TABLE[100 : rng.randint(140, 190), :64]
    weight = sw.asarray(b.copy()).requires_grad_()
    F.relu(F.linear(sw.asarray(a), weight)).sum().backward()
    assert_same(weight.grad, np.einsum("ij,ik", (np.einsum("ik,jk", a, b) > 0).astype("float32"), a))


_dataset = [(row, i) for i, row in enumerate(_TABLE[:60])]


def loader(rng):
    """Some epochs are abandoned."""
    seen, stop = [], rng.choice([1, 60])
    for rows, ids in sw.data.DataLoader(_dataset, 8, shuffle=True, num_workers=rng.choice([0, 2])):
        assert_same(rows, _TABLE[ids.numpy()])
        seen += ids.tolist()
        if len(seen) > stop:
            return
    assert sorted(seen) == list(range(60))


JOBS = [eager, compiled, model, gradient, loader]


def _held_bytes():
    """Less what the C library merely keeps for reuse."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes("VmRSS")


def run(seconds, threads):
    stop, faults, counts = threading.Event(), [], [Counter() for _ in range(threads)]
    warm = threading.Barrier(threads + 1)

    def attempt(job, rng, number):
        try:
            job(rng)
        except Exception:
            faults.append(f"{job.__name__}: {traceback.format_exc()}")
            stop.set()
        counts[number][job.__name__] += 1

    def work(number):
        rng = random.Random(number)
        for job in rng.sample(JOBS, len(JOBS)):
            attempt(job, rng, number)
        warm.wait()
        while not stop.is_set():
            attempt(rng.choice(JOBS), rng, number)

    workers = [threading.Thread(target=work, args=(i,), daemon=True) for i in range(threads)]
    for worker in workers:
        worker.start()
    warm.wait()
    sizes, start = [], time.monotonic()
    while len(sizes) < _SAMPLES and not stop.wait(
        start + seconds * (len(sizes) + 1) / _SAMPLES - time.monotonic()
    ):
        sizes.append(_held_bytes() >> 20)
    stop.set()
    for worker in workers:
        worker.join()
    print(dict(sum(counts, Counter())), "\nresident MiB:", *sizes)
    yield from faults
    if not faults and seconds >= _LEAST_SECONDS:
        earlier, later = (statistics.median(sizes[_SAMPLES * i // 4 :][: _SAMPLES // 4]) for i in (2, 3))
        if later > _MOST_GROWTH * earlier:
            yield f"resident memory grew from {earlier} to {later} MiB"
