"""Ops on a table with more elements than 32 bits can count.

Only a few bands of rows hold values, at each place where a count of bytes or elements overflows. The rest are
pages that were never written, which take no memory. The answer comes from a table of those bands alone.
"""

import mmap
from contextlib import suppress
from functools import partial

import numpy as np

import stridewise as sw
from stridewise.nn import functional as F
from support.arrays import small

from .children import in_children

_WIDTH, _BAND = 4096, 16


class Table:
    def __init__(self, elements, dtype):
        height = elements // _WIDTH // _BAND * _BAND
        overflow = 1 << (height - _BAND).bit_length() - 1
        starts = {0, height - _BAND, *((overflow >> i) - _BAND // 2 for i in range(3))}
        self.rows = np.concatenate([start + np.arange(_BAND) for start in sorted(starts)])
        self.bands = small((len(self.rows), _WIDTH), dtype)
        self.bands[_BAND - 1 : -1 : _BAND] = self.bands[_BAND::_BAND] = 0  # so no window spans two bands
        self.bands[-2, -5] = 11
        pages = mmap.mmap(-1, height * _WIDTH * self.bands.itemsize, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(pages, dtype).reshape(height, _WIDTH)
        array[self.rows] = self.bands
        self.x = sw.asarray(array)
        rows, columns = np.nonzero(self.bands)
        self.positions = self.rows[rows] * _WIDTH + columns


def _same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def by_rows(dtype, function, library=np):
    """For `function(library, x)` whose rows come from the same rows, or from pairs, and that keeps zeros."""

    def check(table):
        result, expected = (
            function(sw, table.x).numpy(),
            np.asarray(function(library, library.asarray(table.bands))),
        )
        step = len(table.x) // len(result)
        _same(result[table.rows[::step] // step], expected)
        bits = [x.view(f"u{x.itemsize}") for x in (result, expected)]
        assert np.count_nonzero(bits[0]) == np.count_nonzero(bits[1]), "values outside the bands"

    return dtype, check


def overall(dtype, function):
    return dtype, lambda table: _same(function(sw, table.x), function(np, table.bands))


def _image(function, channels=1):
    """The table as one channels-last image."""

    def on_table(_, x):
        result = function(x.reshape(1, len(x), -1, channels).permute(0, 3, 1, 2))
        return result.permute(0, 2, 3, 1)[0]

    return by_rows("float16", on_table, sw)


def _weight(*shape):
    return sw.asarray(small(shape, "float16"))


def _flat_scan(table):
    sums = table.x.reshape(-1).cumsum(0, dtype="uint8").reshape(-1, _WIDTH)
    _same(sums.numpy()[table.rows].ravel(), table.bands.cumsum(dtype="uint8"))


def _column_scan(table):
    _same(table.x.cumsum(0, dtype="uint8").numpy()[table.rows], table.bands.cumsum(0, dtype="uint8"))


def _scatter(table):
    flat = table.x.reshape(-1)
    flat[table.positions] = 3
    _same(flat.numpy()[table.positions], np.full(len(table.positions), 3, "uint8"))
    _same(flat.sum(), np.uint64(3 * len(table.positions)))


def _masked_write(table):
    table.x[table.x > 4] = 1
    _same(table.x.numpy()[table.rows], np.where(table.bands > 4, 1, table.bands))


def _select_all(table):
    chosen = table.x[sw.ones(1, "bool").expand(table.x.shape)].reshape(-1, _WIDTH)
    _same(chosen.numpy()[table.rows], table.bands)


def _shift(table):
    flat, expected = table.x.reshape(-1), table.bands.ravel()
    flat[1:] = flat[:-1]
    _same(table.x.numpy()[table.rows].ravel()[1:], expected[:-1])


def _compiled(function):
    return lambda xp, x: (sw.compile(function) if xp is sw else function)(x)


def _peak(table):
    return np.int64(table.rows[-2] * _WIDTH + _WIDTH - 5)


CASES = {
    "add": by_rows("uint8", lambda xp, x: x + x),
    "broadcast": by_rows("uint8", lambda xp, x: x * xp.asarray(small(_WIDTH, "uint8"))),
    "short rows": by_rows(
        "uint8", lambda xp, x: (x.reshape(-1, 4) * xp.arange(4, dtype="uint8")).reshape(x.shape)
    ),
    "cast": by_rows("float32", lambda xp, x: x.astype("int8")),
    "flipped copy": by_rows("uint8", lambda xp, x: x.reshape(-1)[::-1].copy()[::-1].reshape(x.shape)),
    "transposed copy": by_rows("uint8", lambda xp, x: x.T.copy().T),
    "concat": by_rows("uint8", lambda xp, x: xp.concat([x[:, 9:], x[:, :9]], axis=1)),
    "overlapping write": ("uint8", _shift),
    "sum": overall("float32", lambda xp, x: x.sum()),
    "sum of rows": by_rows("float32", lambda xp, x: x.sum(1)),
    "sum of columns": overall("uint8", lambda xp, x: x.sum(0)),
    "count": ("uint8", lambda t: _same((t.x < 99).sum(), np.int64(t.x.size))),
    "var": (
        "float32",
        lambda t: np.testing.assert_allclose(float(t.x.var()) * t.x.size, (t.bands**2).sum(), 1e-4),
    ),
    "argmax": ("float32", lambda t: _same(t.x.argmax(), _peak(t))),
    "argmax of bytes": ("uint8", lambda t: _same(t.x.argmax(), _peak(t))),
    "argmax, transposed": ("uint8", lambda t: _same(t.x.T.argmax(), (_WIDTH - 5) * len(t.x) + t.rows[-2])),
    "scan of one line": ("uint8", _flat_scan),
    "scan of columns": ("uint8", _column_scan),
    "gather": ("float32", lambda t: _same(t.x.reshape(-1)[t.positions], t.bands[t.bands != 0])),
    "gather rows": by_rows("uint8", lambda xp, x: x[xp.arange(len(x))]),
    "scatter": ("uint8", _scatter),
    "mask": overall("uint8", lambda xp, x: x[x > 4]),
    "mask of all": ("uint8", _select_all),
    "masked write": ("uint8", _masked_write),
    "nonzero": ("uint8", lambda t: _same(sw.nonzero(t.x.reshape(-1))[0], t.positions)),
    "matmul": by_rows("float32", lambda xp, x: x @ xp.asarray(small((_WIDTH, 24)))),
    "matmul by a vector": by_rows("float32", lambda xp, x: x @ xp.asarray(small(_WIDTH))),
    "matmul, deep": overall("float32", lambda xp, x: x.reshape(-1, 4).T @ x.reshape(-1, 4)),
    "matmul, a dot": overall("float32", lambda xp, x: x.reshape(-1) @ x.reshape(-1)),
    "matmul, huge result": by_rows(
        "float16", lambda xp, x: x[:, :8] @ xp.asarray(abs(small((8, _WIDTH), "f2")))
    ),
    "compiled map": by_rows("float32", _compiled(lambda x: (x * x - x).astype("int8"))),
    "compiled sum": overall("float32", _compiled(lambda x: (x * x - x).sum())),
    "compiled argmax": ("float32", lambda t: _same(sw.compile(lambda x: (x * 2).argmax())(t.x), _peak(t))),
    "compiled rows": by_rows("uint8", _compiled(lambda x: x.max(axis=1, keepdims=True) - x)),
    "max pool": _image(lambda x: F.max_pool2d(x, 2)),
    "average pool": _image(lambda x: F.avg_pool2d(x, 2), 32),
    "conv, one plane": _image(lambda x: F.conv2d(x, _weight(1, 1, 3, 3), padding=1)),
    "conv, channels last": _image(lambda x: F.conv2d(x, _weight(16, 16, 1, 1)), 16),
    "conv, strided": _image(lambda x: F.conv2d(x, _weight(16, 16, 2, 2), stride=2), 16),
    "conv, depthwise": _image(lambda x: F.conv2d(x, _weight(32, 1, 3, 3), padding=1, groups=32), 32),
}


def check(elements, case):
    dtype, check_table = case
    check_table(Table(elements, dtype))
    return "right"


def run(elements, only):
    return in_children(partial(check, elements), CASES, only)
