"""No kernel touches the byte before or after a buffer, even to read it."""

import pytest

from stridewise_kernels.jit import target
from support.processes import run


def run_between_forbidden_pages(cpu):
    import ctypes
    import mmap

    import numpy as np
    from PIL import Image

    import stridewise as sw
    from stridewise_kernels.jit import target
    from support.arrays import assert_same, small

    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    target.choose(target.imitation(cpu))

    def fence(values):
        inside = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), "uint8")
        for start in (0, mmap.PAGESIZE + inside):
            assert protect(pages.ctypes.data + start, mmap.PAGESIZE, 0) == 0
        start = mmap.PAGESIZE + (inside - values.nbytes) * is_at_end
        array = pages[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
        array[...] = values
        return sw.asarray(array)

    def check(function, *shapes, dtype="float32"):
        arrays = [small(shape, dtype) if isinstance(shape, tuple) else shape for shape in shapes]
        print(function.__code__.co_firstlineno, [a.shape for a in arrays], is_at_end, flush=True)
        assert_same(function(sw, *map(fence, arrays)), function(np, *arrays))

    for is_at_end in (False, True):  # noqa: B007 (the functions above read it)
        for dtype in ("uint8", "float32"):
            for size in (1, 15, 67, 1025):
                check(lambda xp, a, b: xp.subtract(a, b, out=a), (size,), (size,), dtype=dtype)
                check(lambda xp, a: a.max(), (size,), dtype=dtype)
                check(lambda xp, a, mask: a[mask], (size,), small((size,), "bool"), dtype=dtype)
            for step in (-2, -1, 2, 3):
                check(lambda xp, a, step=step: a[::step].copy(), (1023 * abs(step) + 1,), dtype=dtype)
            check(lambda xp, a: a.T.copy(), (33, 47), dtype=dtype)
        check(lambda xp, a, b: a - b, (301, 3), (3,))
        check(lambda xp, a, b: a - b, (301, 3), (301, 1))
        for shape in [(37, 131), (301, 3), (320, 3)]:
            check(lambda xp, a: a.sum(0), shape)
            check(lambda xp, a: a.sum(1), shape)
        for axis in (0, 1):
            check(lambda xp, a, axis=axis: a.cumsum(axis), (37, 131))
            ones = np.ones((37, 131), "float32")
            assert np.allclose(fence(ones).softmax(axis).numpy(), 1 / ones.shape[axis])
        for shape in [(67,), (67, 5)]:
            check(lambda xp, a, index: a[index], shape, np.arange(-67, 67))
            check(lambda xp, a, index, b: a.__setitem__(index, b) or a, shape, np.arange(67), shape)
        for m, k, n in [(13, 19, 70), (5, 7, 7), (5, 7, 1)]:
            check(lambda xp, a, b, c: xp.matmul(a, b, out=c), (m, k), (k, n), (m, n))
        check(lambda xp, a, b: a.T @ b.T, (37, 19), (70, 37))
        check(lambda xp, a, b: a @ b, (131, 3, 3), (131, 3, 3))
        check(lambda xp, a, b: (a @ b).astype("bfloat16"), (19, 21), (21, 70), dtype="bfloat16")
        line = np.arange(67, dtype="float32")
        check(lambda xp, a, b: xp.searchsorted(a, b * 40), line, (4099,))
        signal = small((941, 35))
        for view in (fence(signal), fence(signal.T.copy()).T):
            assert np.allclose(sw.fft.rfft(view).numpy(), np.fft.rfft(signal), atol=1e-3)
        for shape, interpolation in [((37, 41, 3), "bilinear"), ((19, 13, 1), "bicubic")]:
            resize, pixels = sw.data.vision.Resize((9, 19), interpolation), small(shape, "uint8")
            kind = Image.Resampling[interpolation.upper()]
            expected = Image.fromarray(pixels.squeeze()).resize((19, shape[0]), kind).resize((19, 9), kind)
            assert np.array_equal(resize(fence(pixels).numpy()).squeeze(), expected)
        for order, channels in [((0, 1, 2, 3), 1), ((0, 1, 2, 3), 19), ((0, 3, 1, 2), 1), ((0, 3, 1, 2), 19)]:
            arrays = small((1, 19, 19, 19)), small((19, channels, 3, 3))
            results = [
                sw.nn.functional.conv2d(x.permute(order), weight, padding=1, groups=19 // channels)
                for x, weight in (map(fence, arrays), map(sw.asarray, arrays))
            ]
            assert_same(results[0], results[1].numpy())
    print("done")


@pytest.mark.parametrize("cpu", target.NAMES)
def test_kernels_stay_inside_buffers_that_border_forbidden_pages(cpu):
    assert run(run_between_forbidden_pages, cpu).endswith("done")


def change_indices_during_use():
    import threading
    from contextlib import suppress

    import numpy as np

    import stridewise as sw
    from support.arrays import guarded

    x, index, mask = (
        guarded((200_000,), "float32", "cpu"),
        np.zeros(200_000, "int64"),
        np.zeros(200_000, bool),
    )
    stop = threading.Event()

    def meddle():
        while not stop.is_set():
            index[-1000:], mask[:] = 2**40, True
            index[-1000:], mask[:] = 0, False

    thread = threading.Thread(target=meddle, daemon=True)
    thread.start()
    for _ in range(40):
        for key in map(sw.asarray, (index, mask)):
            with suppress(IndexError, RuntimeError):
                x.tensor[key]
        with suppress(IndexError, RuntimeError):
            x.tensor[sw.asarray(index)] = float(x.array[0])
    stop.set()
    thread.join()
    x.check()
    print("done")


def test_indices_that_another_thread_changes_cannot_lead_outside_a_buffer():
    assert run(change_indices_during_use) == "done"
