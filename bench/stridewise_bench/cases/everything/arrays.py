"""Rows for the rest of the array API, the methods, the index forms, `linalg`, `fft` and `random`."""

from functools import partial
from typing import Any

from stridewise_bench.cases.everything.rows import FLOATS, ONE_DTYPE, WIDE_FLOATS, Row, row

_LOOSE = {"float32": 2e-3, "float64": 1e-8}  # for what a condition number or a long product amplifies
_view = partial(row, grows=False, dtypes=ONE_DTYPE)
_unchecked = partial(row, is_checked=False)
_fact = partial(_view, is_checked=False)


def _call(name: str, arguments: str = "a", operands: str = "M", **rest: Any) -> Row:
    return row(name, f"xp.{name}({arguments})", operands, **rest)


def _reductions(name: str, torch: str = "", extra: str = "", **rest: Any) -> list[Row]:
    whole = f"xp.{torch or name}(a{extra})"
    return [
        _call(name, torch=whole, **rest),
        *(
            row(f"{name} axis {i}", f"xp.{name}(a, axis={i})", torch=f"{whole[:-1]}, dim={i})", **rest)
            for i in (0, 1)
        ),
    ]


_LIKE = "a.shape, dtype=a.dtype"
_MAKING = [
    *(_call(name, _LIKE, "") for name in ("zeros", "ones")),
    *(_call(f"{name}_like") for name in ("zeros", "ones")),
    _call("empty", _LIKE, "", is_checked=False, grows=False),
    _call("empty_like", is_checked=False, grows=False),
    _call("full", "a.shape, 2, dtype=a.dtype", ""),
    _call("full_like", "a, 2"),
    _call("eye", "a.shape[0], dtype=a.dtype", ""),
    _call("arange", "a.shape[0], dtype=a.dtype", "V"),
    _call("linspace", "1, 2, a.shape[0], dtype=a.dtype", "V", dtypes=FLOATS),
    row(
        "meshgrid",
        "xp.meshgrid(a, a, indexing='ij')",
        "R",
        torch="[x.clone() for x in xp.meshgrid(a, a, indexing='ij')]",
    ),
    *(_call(name) for name in ("tril", "triu")),
    _fact("asarray of an array", "xp.asarray(ARRAY)", "", torch="xp.from_numpy(ARRAY)"),
    _fact("asarray of a list", "xp.asarray([[1.0, 2.0], [3.0, 4.0]])", ""),
    _fact("asarray of a number", "xp.asarray(2.5)", ""),
    _fact("from_dlpack", "xp.from_dlpack(ARRAY)", ""),
    _view("numpy", "a.numpy()", numpy=None, reference="a"),
    _view("np.asarray(tensor)", "np.asarray(a)"),
    _view("item", "a[1, 2].item()"),
    _view("float()", "float(a[1, 2])"),
    _view("bool()", "bool(a[1, 2])"),
    _unchecked("tolist", "a.tolist()"),
    _fact("iteration", "[x for x in a]"),
    _fact("repr", "repr(a)"),
    _unchecked("pickle", "pickle.loads(pickle.dumps(a, 5))"),
    row("astype", "xp.astype(a, xp.float64)", torch="a.to(xp.float64, copy=True)"),
    row("to", "a.to(float32)", numpy="a.astype(float32, copy=False)"),
    row("clone", "a.clone()", numpy="a.copy('K')"),
    row("copy", "a.copy()", torch="a.clone(memory_format=xp.contiguous_format)"),
    row("contiguous", "a.contiguous()", numpy="xp.ascontiguousarray(a)"),
    row("copy_", "_ = a.copy_(b)", "MM", numpy="a[...] = b"),
    row("fill_", "_ = a.fill_(2)", numpy="a[...] = 2"),
]

_FACTS = [
    *(_fact(name, f"a.{name}") for name in ("shape", "ndim", "dtype", "device", "itemsize", "nbytes")),
    *(_fact(name, f"a.{name}", numpy=None) for name in ("requires_grad", "is_leaf", "grad")),
    *(
        _fact(name, f"a.{name}()", numpy=None)
        for name in ("stride", "storage_offset", "data_ptr", "is_contiguous", "cpu", "detach")
    ),
    _fact("size", "a.size", torch="a.numel()"),
    _fact("len", "len(a)"),
    _fact("base", "a.base", torch="a._base"),
    _fact("flags", "a.flags.writeable", torch=None),
    _fact("to_device", "a.to_device('cpu')", torch="a.to('cpu')"),
    _fact("result_type", "xp.result_type(a, a)"),
    _fact("can_cast", "xp.can_cast(a.dtype, int32)"),
    _fact("finfo", "xp.finfo(a.dtype)"),
    _fact("iinfo", "xp.iinfo(int32)"),
    _fact("isdtype", "xp.isdtype(a.dtype, 'real floating')", torch=None),
    _fact("broadcast_shapes", "xp.broadcast_shapes(a.shape, (3, 1, 1))"),
]

_VIEWS = [
    *(_view(name, f"a.{name}") for name in ("T", "mT", "real")),
    *(
        _view(key, f"a{key}")
        for key in ("[1]", "[1, 2]", "[1:4]", "[:, 2]", "[1:, ::2]", "[..., None]", "[None, 1:3, -1]")
    ),
    _view("[::-1]", "a[::-1]", torch="a.flip(0)"),
    _view("flip", "xp.flip(a, 0)", torch="a.flip(0)"),
    _view("view", "a.view(*a.shape, 1)", numpy="a.reshape(*a.shape, 1)"),
    _view("permute_dims", "xp.permute_dims(a, (1, 0))", torch="xp.permute(a, (1, 0))"),
    _view("permute", "a.permute(1, 0)", numpy="a.transpose(1, 0)"),
    _view("transpose", "a.transpose(0, 1)", numpy="a.swapaxes(0, 1)"),
    _view("swapaxes", "a.swapaxes(0, 1)"),
    _view("moveaxis", "xp.moveaxis(a, 0, 1)"),
    _view("matrix_transpose", "xp.matrix_transpose(a)", torch="a.mT"),
    _view("squeeze", "xp.squeeze(a[None], 0)"),
    _view("expand_dims", "xp.expand_dims(a, 0)", torch="xp.unsqueeze(a, 0)"),
    _view("unsqueeze", "a.unsqueeze(0)", numpy="a[None]"),
    _view("expand", "a.expand(2, -1, -1)", numpy="xp.broadcast_to(a, (2, *a.shape))"),
    _view("broadcast_to", "xp.broadcast_to(a, (2, *a.shape))"),
    _view("broadcast_arrays", "xp.broadcast_arrays(a, b)", "MR", torch="xp.broadcast_tensors(a, b)"),
    _view("narrow", "a.narrow(1, 2, 3)", numpy="a[:, 2:5]"),
    _view("unfold", "a.unfold(1, 3, 1)", numpy="xp.lib.stride_tricks.sliding_window_view(a, 3, 1)"),
    _view("diagonal", "a.diagonal()"),
    _view("unstack", "xp.unstack(a)", torch="xp.unbind(a)"),
    row("reshape", "xp.reshape(a, (-1,))"),
    row("flatten", "a.flatten()", numpy="a.reshape(-1)"),
    row("ravel", "a.ravel()"),
]

_INDEXING = [
    *(
        row(f"[{name}]", f"a[{key}]", operands)
        for name, key, operands in [
            ("indices", "b", "Mi"),
            (":, indices", ":, b", "Mi"),
            ("indices, indices", "b, c", "MII"),
            ("mask", "b", "Mb"),
            ("mask of rows", "b[:, 0]", "Mb"),
            ("list", "[0, 2, 3]", "M"),
        ]
    ),
    *(
        row(f"[{name}] = {value}", f"a[{key}] = {value}", operands)
        for name, key, value, operands in [
            ("1, 2", "1, 2", "3", "M"),
            ("1", "1", "b", "MR"),
            ("1:, :-1", "1:, :-1", "b[1:, 1:]", "MM"),
            (":, 2", ":, 2", "3", "M"),
            ("indices", "b", "3", "Mi"),
            ("indices", "b", "c", "MiR"),
            (":, indices", ":, b", "3", "Mi"),
            ("mask", "b", "3", "Mb"),
            ("mask", "b", "c[b]", "MbM"),
        ]
    ),
    row("[1:] += 1", "a[1:] += 1"),
    _call("take", "a, b, axis=1", "Mi", torch="a.index_select(1, b)"),
    _call("take_along_axis", "a, b, axis=1", "MI", torch="a.gather(1, b)"),
    _call("nonzero", operands="b", torch="a.nonzero(as_tuple=True)", dtypes=("bool",)),
    row("masked_fill", "a.masked_fill(b, 2)", "Mb", numpy="xp.where(b, 2, a)"),
    row("masked_fill_", "_ = a.masked_fill_(b, 2)", "Mb", numpy="a[b] = 2"),
    *(row(f"concat axis {i}", f"xp.concat((a, b), axis={i})", "MM") for i in (0, 1)),
    *(row(f"stack axis {i}", f"xp.stack((a, b), axis={i})", "MM") for i in (0, 2)),
    _call("roll", "a, 2, 1"),
    row("roll flat", "xp.roll(a, 2)"),
    _call("tile", "a, (2, 2)"),
    _call("repeat", "a, 2, axis=1", torch="a.repeat_interleave(2, 1)"),
    row(
        "repeat by counts",
        "xp.repeat(a, b[:, 0] % 3, axis=0)",
        "MI",
        torch="a.repeat_interleave(b[:, 0] % 3, 0)",
    ),
    *(row(f"diff axis {i}", f"xp.diff(a, axis={i})") for i in (0, 1)),
]

_LOG_SUM_EXP = "xp.log(xp.exp(a).sum(1))"
_REDUCING = [
    *(x for name in ("sum", "argmax", "argmin", "count_nonzero", "any", "all") for x in _reductions(name)),
    *(x for name in ("max", "min") for x in _reductions(name, f"a{name}")),
    *(x for name in ("var", "std") for x in _reductions(name, extra=", correction=0", dtypes=FLOATS)),
    *_reductions("mean", dtypes=FLOATS),
    *_reductions("prod", dtypes=WIDE_FLOATS, span=(0.999, 1.001), tolerances=_LOOSE),
    _call("logsumexp", "a, 1", numpy=_LOG_SUM_EXP, dtypes=FLOATS),
    _call("softmax", "a, 1", numpy="(e := xp.exp(a)) / e.sum(1, keepdims=True)", dtypes=FLOATS),
    *(
        row(f"cumulative_sum axis {i}", f"xp.cumulative_sum(a, axis={i})", torch=f"a.cumsum({i})")
        for i in (0, 1)
    ),
    row("cumsum", "a.cumsum()", torch="a.flatten().cumsum(0)"),
    _call("cumulative_prod", "a, axis=1", torch="a.cumprod(1)", dtypes=WIDE_FLOATS, span=(0.999, 1.001)),
    row("cumprod", "a.cumprod(0)", dtypes=WIDE_FLOATS, span=(0.999, 1.001)),
    _call("sort", "a, stable=True", torch="a.sort(stable=True).values"),
    row("sort unstable", "xp.sort(a, stable=False)", torch="a.sort().values"),
    _call("argsort", "a, stable=True"),
    row("searchsorted", "xp.searchsorted(b.cumsum(0), a)", "MR", is_checked=False),
    _call("isin", "a, b", "MR"),
    _call("unique_values", numpy="xp.unique(a)", torch="xp.unique(a)"),
    _call("unique_counts", torch="xp.unique(a, return_counts=True)", is_checked=False),
    _call("unique_inverse", torch="xp.unique(a, return_inverse=True)", is_checked=False),
    _call("unique_all", torch=None, is_checked=False),
    row("a @ b", "a @ b", "SS"),
    row("a @ vector", "a @ b", "MR"),
    row("vector @ vector", "a @ b", "VV", tolerances=_LOOSE),
    _call("matmul", "a, b.T", "MM", dtypes=WIDE_FLOATS),
    _call("vecdot", "a, b", "MM", torch="xp.linalg.vecdot(a, b)", dtypes=WIDE_FLOATS),
    _call("tensordot", "a, b, axes=1", "SS", torch="xp.tensordot(a, b, 1)"),
    _call("einsum", "'ij,ij->j', a, b", "MM"),
]


def _linalg(name: str, arguments: str = "a", operands: str = "P", **rest: Any) -> Row:
    return _call(
        f"linalg.{name}", arguments, operands, **{"dtypes": WIDE_FLOATS, "tolerances": _LOOSE} | rest
    )


_LIBRARIES = [
    *map(
        _linalg, ("cholesky", "inv", "pinv", "eigvalsh", "svdvals", "matrix_rank", "slogdet", "matrix_norm")
    ),
    # Their results are unique only up to sign or order.
    *(_linalg(name, is_checked=False) for name in ("eig", "eigh", "eigvals", "qr", "svd", "det")),
    _linalg("solve", "a, b", "PS"),
    _linalg("matrix_power", "a, 3"),
    _linalg("cross", "a, b", "TT"),
    _linalg("outer", "a, a", "R", torch="xp.outer(a, a)"),
    _linalg("trace", torch="xp.trace(a)"),
    _linalg("diagonal", grows=False),
    _linalg("vector_norm", "a, axis=1", "M"),
    *(
        _call(f"fft.{name}{n}", dtypes=WIDE_FLOATS, tolerances=_LOOSE)
        for name in ("fft", "ifft", "rfft", "irfft")
        for n in ("", "n")
    ),
    *(
        _call(f"fft.{name}", dtypes=WIDE_FLOATS, tolerances=_LOOSE)
        for name in ("hfft", "ihfft", "fftshift", "ifftshift")
    ),
    *(
        _call(f"fft.{name}", "a.shape[0]", "V", dtypes=ONE_DTYPE, tolerances=_LOOSE)
        for name in ("fftfreq", "rfftfreq")
    ),
    *(
        _unchecked(
            f"random.{name}", f"xp.random.{name}({ours})", "", f"GENERATOR.{numpy}", torch, dtypes=dtypes
        )
        for name, ours, numpy, torch, dtypes in [
            ("random", "a.shape, a.dtype", "random(a.shape, a.dtype)", f"xp.rand({_LIKE})", WIDE_FLOATS),
            ("rand", "*a.shape", "random(a.shape, a.dtype)", "xp.rand(a.shape)", ONE_DTYPE),
            (
                "standard_normal",
                "a.shape, a.dtype",
                "standard_normal(a.shape, a.dtype)",
                f"xp.randn({_LIKE})",
                WIDE_FLOATS,
            ),
            ("randn", "*a.shape", "standard_normal(a.shape, a.dtype)", "xp.randn(a.shape)", ONE_DTYPE),
            (
                "uniform",
                "1, 2, a.shape",
                "uniform(1, 2, a.shape)",
                "xp.empty(a.shape).uniform_(1, 2)",
                ONE_DTYPE,
            ),
            ("normal", "1, 2, a.shape", "normal(1, 2, a.shape)", "xp.normal(1, 2, a.shape)", ONE_DTYPE),
            ("integers", "0, 9, a.shape", "integers(0, 9, a.shape)", "xp.randint(0, 9, a.shape)", ("int64",)),
            ("permutation", "a.size", "permutation(a.size)", "xp.randperm(a.numel())", ("int64",)),
        ]
    ),
]

_CASTS = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "long": "int64",
    "bool": "bool",
}
_OTHER_SPELLINGS = [
    *(
        row(f"{name}()", f"a.{name}()", numpy=f"a.astype('{dtype}', copy=False)", dtypes=("int16",))
        for name, dtype in _CASTS.items()
    ),
    row("bfloat16()", "a.bfloat16()", numpy="a.astype(bfloat16)"),
    *(_fact(name, f"a.{name}()", numpy=None) for name in ("dim", "numel")),
    _fact("data", "a.data", numpy=None),
    _fact("strides", "a.strides", torch="a.stride()"),
    _view("t", "a.t()", numpy="a.T"),
    _view("type_as", "a.type_as(a)", numpy="a.astype(a.dtype, copy=False)"),
    _view("view_as", "a.view_as(a)", numpy="a.reshape(a.shape)"),
    _view("expand_as", "b.expand_as(a)", "MR", numpy="xp.broadcast_to(b, a.shape)"),
    _view("split", "a.split(2)", numpy="xp.split(a, 3)"),
    _view("chunk", "a.chunk(3)", numpy="xp.split(a, 3)"),
    _view("unbind", "a.unbind()", numpy="xp.unstack(a)"),
    row("new_zeros", "a.new_zeros(a.shape)", numpy=f"xp.zeros({_LIKE})"),
    row("zero_", "_ = a.zero_()", numpy="a[...] = 0"),
    row("fill", "_ = a.fill(2)", torch="_ = a.fill_(2)"),
    row("clamp_", "_ = a.clamp_(2, 5)", numpy="_ = a.clip(2, 5, out=a)"),
    row("conjugate", "a.conjugate()", numpy="xp.conjugate(a)", torch=None),
    row("flat", "a.flat[::3]", torch=None),
    row("put", "_ = a.put(b, 2)", "Mi", torch=None),
    _unchecked("tobytes", "a.tobytes()", torch=None),
    _unchecked("argpartition", "a.argpartition(3)", torch="a.topk(4, largest=False, sorted=False)"),
    _unchecked("partition", "a.copy().partition(3)", torch=None),
    _unchecked("random.choice", "xp.random.choice(b, a.shape)", "MR", "GENERATOR.choice(b, a.shape)", None),
    _unchecked("random.shuffle", "xp.random.shuffle(a)", numpy="GENERATOR.shuffle(a)", torch=None),
    row("dot", "a.dot(b)", "SS", torch="a @ b"),
    *(_unchecked(name, f"a.{name}()", numpy=None, dtypes=WIDE_FLOATS) for name in ("uniform_", "normal_")),
]

ARRAY_ROWS = [*_MAKING, *_FACTS, *_VIEWS, *_INDEXING, *_REDUCING, *_LIBRARIES, *_OTHER_SPELLINGS]
