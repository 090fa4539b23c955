"""Guard pages round every buffer, and the loop over seeds that the random checks share."""

import ctypes
import math
import mmap
import random
import tempfile
import traceback
from collections import Counter, defaultdict
from functools import partial

import numpy as np

import stridewise as sw
from stridewise import fastcall, memory
from stridewise_kernels.cpu import buffers, entry, threads
from stridewise_kernels.jit import loader

_POISON = 0xFF  # NaN in every float type, so that a value that was never written shows
_OFTEN = 6
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_idle = defaultdict(list)
_sides = random.Random()


def _take(nbytes):
    """A buffer that starts right after a forbidden page, or ends right before one."""
    inside = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    if _idle[inside]:
        pages, start = _idle[inside].pop()
    else:
        pages = mmap.mmap(-1, inside + 2 * mmap.PAGESIZE, access=mmap.ACCESS_COPY)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
        assert (
            _protect(start - mmap.PAGESIZE, mmap.PAGESIZE, 0)
            == _protect(start + inside, mmap.PAGESIZE, 0)
            == 0
        )
    ctypes.memset(start, _POISON, inside)
    return start + (inside - nbytes) * _sides.getrandbits(1), inside, (pages, start)


def _give_back(buffer):
    if buffer[1] <= 1 << 18:
        _idle[buffer[1]].append(buffer[2])


def _aligned(nbytes):
    return -(-nbytes // buffers.ALIGNMENT) * buffers.ALIGNMENT


def fence_every_buffer():
    """For the rest of the process: tensors of any size, workspaces and the threads' scratch."""
    memory.POOLED_FROM_BYTES = fastcall.POOLED_FROM_BYTES = 0
    memory.capacity_for, buffers.capacity_for = int, _aligned
    buffers.pool.take, buffers.pool.give_back = _take, _give_back
    buffers.pool.finaliser = lambda buffer: partial(_give_back, buffer)
    threads.fresh_buffer, threads._brief_scratch = _take, _take(entry.SCRATCH_BYTES)
    assert np.isnan((sw.empty(3) + 1).numpy()).all(), "tensors no longer come from the pool"


def placed(rng, values, order=None):
    """A tensor of these values, often with odd strides. Its outermost elements are its buffer's ends."""
    ndim, is_odd = values.ndim, order is None and rng.random() < 0.35
    order = order or (rng.sample(range(ndim), ndim) if is_odd else list(range(ndim)))
    steps = [rng.choice([1, 1, 1, -1, 2, -3]) if is_odd else 1 for _ in range(ndim)]
    spans = [size and (size - 1) * abs(step) + 1 for size, step in zip(values.shape, steps, strict=True)]
    stored = sw.empty([spans[axis] for axis in order], values.dtype)
    stored.numpy()[...] = 1
    x = sw.permute_dims(stored, [order.index(axis) for axis in range(ndim)])
    x = x[(*(slice(None, None, step) for step in steps), ...)]
    x.numpy()[...] = values
    return x


def odd_shape(rng, ndim, most_elements):
    """Extents near vector widths and tile sizes, and now and then none."""
    while True:
        shape = [
            rng.choice(
                [rng.randint(1, 9), rng.randint(1, 40), (1 << rng.randint(2, 10)) + rng.randint(-1, 1)]
            )
            * (rng.random() > 0.015)
            for _ in range(ndim)
        ]
        if math.prod(n or 1 for n in shape) <= most_elements:
            return tuple(shape)


class TooManyKernels(BaseException):
    """Compiling is most of the cost, so it is rationed. No op's own handler may catch this."""


def over_seeds(check, first, count, most_kernels):
    """Gives the faults of `check(seed, tally)`. After a crash, the file that it names holds the seed."""
    fence_every_buffer()
    kernels, requests, tally = set(), Counter(), Counter()

    def ration(*kernel):
        """The last two thirds of the ration are kept for kernels that are wanted often."""
        if kernel not in kernels and len(kernels) >= most_kernels // 3:
            requests[kernel] += 1
            if len(kernels) >= most_kernels or requests[kernel] < _OFTEN:
                raise TooManyKernels
        kernels.add(kernel)

    with loader.observing(ration), tempfile.NamedTemporaryFile(prefix="stress-seed-", buffering=0) as note:
        print("the seed in progress is in", note.name)
        for seed in range(first, first + count):
            note.seek(0)
            note.write(b"%d\n" % seed)
            _sides.seed(seed)
            try:
                check(seed, tally)
            except TooManyKernels:
                tally["skipped"] += 1
            except Exception:
                yield f"seed {seed}: {traceback.format_exc(-3)}"
            if (done := seed + 1 - first) % max(count // 20, 100) == 0 or done == count:
                print(done, "seeds,", len(kernels), "kernels:", dict(tally))
