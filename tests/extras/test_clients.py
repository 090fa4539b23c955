"""Real libraries, given tensors. Each must give the values that it gives for arrays, in the right class."""

import numpy as np
import pytest

import stridewise as sw
from support.arrays import DTYPES, assert_close, assert_same, small
from support.processes import run

VALUES = small((2, 4, 6), "float64")

EINOPS = {
    "rearrange": lambda e, x: e.rearrange(x, "b h (w p) -> (b p) w h", p=2),
    "two axes": lambda e, x: e.rearrange(x[0], "h w -> w h"),
    "list": lambda e, x: e.rearrange([x, x], "n b h w -> b (n h) w"),
    "mean": lambda e, x: e.reduce(x, "b (h 2) w -> h b w", "mean"),
    "max": lambda e, x: e.reduce(x, "b h w -> w", "max"),
    "repeat": lambda e, x: e.repeat(x, "b h w -> b h n w", n=3),
    "pack": lambda e, x: e.unpack(*e.pack([x, x[:, 0]], "b * w"), "b * w")[1],
    "einsum": lambda e, x: e.einsum(x, x, "b h w, b k w -> b h k"),
}


@pytest.mark.parametrize("name", EINOPS)
def test_einops(name):
    einops = pytest.importorskip("einops")
    assert_same(EINOPS[name](einops, sw.asarray(VALUES)), EINOPS[name](einops, VALUES))


def import_in_order(*names):
    import sys
    from importlib import import_module

    for name in names:
        assert name not in sys.modules
        import_module(name)
    einops, da, sw = map(sys.modules.get, ("einops", "dask.array", "stridewise"))
    x = sw.empty((2, 3))
    print(type(einops.rearrange(x, "a b -> b a")).__name__, type(da.ones(3) + x).__name__)


@pytest.mark.parametrize("step", [1, -1])
def test_einops_and_dask_know_tensors_whichever_is_imported_first(step):
    pytest.importorskip("einops"), pytest.importorskip("dask.array")
    assert run(import_in_order, *["stridewise", "einops", "dask.array"][::step]) == "Tensor Array"


XARRAY = {
    "arithmetic": lambda a: a * 2 - a.isel(t=0),
    "ufunc": lambda a: np.exp(a / 9),
    "transpose": lambda a: a.transpose("x", "t", "y"),
    "select": lambda a: a.sel(t=20).isel(x=[3, 1]),
    "sum": lambda a: a.sum("x"),
    "mean": lambda a: a.where(a > -5).mean("x"),
    "std": lambda a: a.std("y", ddof=1),
    "max": lambda a: a.max(),
    "cumsum": lambda a: a.cumsum("x"),
    "astype": lambda a: a.astype("float32"),
    "stack": lambda a: a.stack(z=("x", "y")),
    "shift": lambda a: a.shift(x=1).fillna(0),
    "dot": lambda a: a.dot(a, dim="x"),
    "groupby": lambda a: a.groupby("t").sum(...),
    "differentiate": lambda a: a.differentiate("t"),
    "quantile": lambda a: a.quantile(0.3, "x"),
    "coarsen": lambda a: a.coarsen(x=2).mean(),
    "rolling": lambda a: a.rolling(x=2).sum(),
}


@pytest.mark.parametrize("name", XARRAY)
def test_xarray(name):
    xarray = pytest.importorskip("xarray")
    ours, theirs = (
        XARRAY[name](xarray.DataArray(data, dims=("t", "y", "x"), coords={"t": [10, 20]}))
        for data in (sw.asarray(VALUES), VALUES)
    )
    assert ours.dims == theirs.dims
    assert_close(ours.data, theirs.data, theirs.dtype, ulps=4)


PLOTS = {
    "plot": lambda axes, x: axes.plot(x[0], x[1:].T),
    "imshow": lambda axes, x: axes.imshow(x.T[::-1]),
    "scatter": lambda axes, x: axes.scatter(x[0], x[1], c=x[2], s=abs(x[3])),
    "hist": lambda axes, x: axes.hist(x.reshape(-1)),
    "bar": lambda axes, x: axes.bar(x[0], x[1]),
    "contourf": lambda axes, x: axes.contourf(x),
    "pcolormesh": lambda axes, x: axes.pcolormesh(x),
    "fill_between": lambda axes, x: axes.fill_between(x[0], x[1], x[2]),
    "errorbar": lambda axes, x: axes.errorbar(x[0], x[1], abs(x[2])),
    "axhline": lambda axes, x: axes.axhline(x.mean()),
}


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib_draws_the_same_pixels(name):
    backend = pytest.importorskip("matplotlib.backends.backend_agg")
    from matplotlib.figure import Figure

    def pixels(x):
        canvas = backend.FigureCanvasAgg(Figure((2, 2)))
        PLOTS[name](canvas.figure.add_subplot(), x)
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    assert np.array_equal(pixels(sw.asarray(VALUES[0])), pixels(VALUES[0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_shares_every_dtype_both_ways(dtype):
    torch = pytest.importorskip("torch")
    x = sw.asarray(values := small((4, 6), dtype).T[1::2])
    theirs = torch.from_dlpack(x)
    assert (theirs.dtype, theirs.tolist()) == (getattr(torch, values.dtype.name), values.tolist())
    back = sw.from_dlpack(theirs)
    assert theirs.data_ptr() == back.data_ptr() == x.data_ptr()
    assert_same(back, values)


def hand_pytorch_what_it_cannot_take(path):
    import numpy as np
    import torch

    import stridewise as sw

    sw.save(path, np.arange(3))
    mapped = sw.load(path, mmap=True)
    print(torch.from_dlpack(sw.load(path)[::-1]).tolist(), torch.from_dlpack(mapped).add_(1).tolist())


def test_pytorch_survives_a_flipped_tensor_and_a_read_only_map(tmp_path):
    pytest.importorskip("torch")
    assert run(hand_pytorch_what_it_cannot_take, str(tmp_path / "x.npy")) == "[2, 1, 0] [1, 2, 3]"


def test_pytorch_reads_our_safetensors_and_we_read_its(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    sw.save(path := tmp_path / "x.safetensors", {"x": sw.asarray(values := small((2, 3), "bfloat16")).T})
    theirs = load_file(path)["x"]
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, values.T.tolist())
    save_file({"y": -theirs}, other := tmp_path / "y.safetensors")
    assert_same(sw.load(other)["y"], -values.T)
    save_file({"y": theirs.to(torch.float8_e4m3fn)}, other)
    with pytest.raises(ValueError, match=r"y\.safetensors.*F8_E4M3"):
        sw.load(other)
