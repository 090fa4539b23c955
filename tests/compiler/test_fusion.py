"""What is fused, counted in launches, and that the fused result is the eager one."""

import numpy as np
import pytest

import stridewise as sw
from stridewise import constants
from stridewise.compiler.function import Compiled
from stridewise.compiler.passes import joining, pieces
from stridewise.nn import functional as F
from stridewise_kernels.jit import loader
from support.arrays import assert_same, read, small


def normal(device, *shape, seed=0):
    return sw.asarray(np.random.default_rng(seed).standard_normal(shape, "float32"), device=device)


def explained(function, *arguments, exact=True):
    """The report of a compiled call whose results were checked, as were those of a second, unwatched one."""
    compiled = sw.compile(function)
    report, expected = sw.explain(compiled, *arguments), function(*arguments)
    for results in (report.result, compiled(*arguments)):
        pairs = zip(results, expected, strict=True) if isinstance(results, tuple) else [(results, expected)]
        for result, right in pairs:
            assert (result.dtype, result.stride()) == (right.dtype, right.stride())
            tolerance = 0 if exact else 1e-6
            np.testing.assert_allclose(read(result), read(right), rtol=tolerance, atol=tolerance)
    return report


def gelu(x):
    return 0.5 * x * (1 + sw.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(x, axis=-1):
    e = sw.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / sw.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * x[0, 0] + 1


@sw.elementwise
def halvings(x):
    count = 0
    while abs(x) > 0.1:
        x /= 2
        count += 1
    return count


ONE_LAUNCH = {
    "gelu": gelu,
    "squared error": lambda x: ((x - x[0]) ** 2).mean(),
    "softmax": softmax,
    "softmax down the columns": lambda x: softmax(x, 1),
    "layer norm": layer_norm,
    "several reductions": lambda x: (x.min(axis=2), x.max(axis=2), (x * x).sum(axis=2)),
    "several results": lambda x: (sw.exp(x) + 1, sw.exp(x) * x),
    "through views": lambda x: (x * 2).reshape(30, 20).T[::-1, 1:] + 1,
    "a stencil": lambda x: (y := x * 0.5)[1:] - y[:-1],
    "in place on a temporary": lambda x: (x + 1).mul_(x).sub_(3),
    "distances": lambda x: sw.sqrt(((x[0][:, None] - x[1][None]) ** 2).sum(axis=-1)),
    "a user's op with a loop": lambda x: halvings(x * 3) + halvings(x) * 2,
    "an epilogue": lambda x: gelu(x[0] @ x[1].T + x[2, 0, :10]),
    "an epilogue after a reshape": lambda x: sw.maximum((x.reshape(30, 20) @ x[0].T).reshape(3, 10, 10), 0),
    "a norm of a difference": lambda x: sw.linalg.vector_norm(x - x[0], axis=-1),
    "dot products": lambda x: sw.vecdot(x + 1, x) / sw.einsum("ijk,ijk->ij", x, x),
    "an epilogue of einsum": lambda x: sw.maximum(sw.einsum("bik,jk->bij", x, x[0]) + x[0, 0, :10], 0),
    "constants": lambda x: x * sw.exp(sw.asarray([0.5] * 20, device="cpu")[0].item() * sw.ones_like(x[0, 0])),
}


@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_one_launch_and_no_temporary(device, name):
    report = explained(ONE_LAUNCH[name], normal(device, 3, 10, 20), exact=False)
    assert len(report.launches) == 1
    assert "temporaries: 0 bytes" in str(report)


def with_a_column_cleared(x):
    y = x * 2
    y[:, 0] = 0
    return y + x


PIECEWISE = {
    "a periodic stencil": lambda x: sw.roll(x, 1, 0) + sw.roll(x, -1, 0) + sw.roll(x, 1, 1) - 3 * x,
    "a rotary embedding": lambda x: x + sw.concat([-x[:, 10:], x[:, :10]], axis=1) * x[0],
    "a padded stencil": lambda x: (y := F.pad(x * 2, (1, 1), value=5.0))[:, 2:] - y[:, :-2],
    "rows of a concatenation": lambda x: sw.concat([x, x + 1]).max(axis=1),
    "an assignment": with_a_column_cleared,
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_what_is_filled_in_pieces_is_not_stored(device, name, monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_ELEMENTS", 0)
    assert "temporaries: 0 bytes" in str(explained(PIECEWISE[name], normal(device, 12, 20)))


def test_joining_tries_few_pairs_in_a_long_program(monkeypatch):
    def descend(x, y):
        for _ in range(300):
            x = x - (x * y).max(axis=0) - (x * y).max(axis=1, keepdims=True)
        return x

    tries, join = [], joining._join
    monkeypatch.setattr(joining, "_join", lambda *pair: tries.append(1) or join(*pair))
    sw.compile(descend)(sw.ones((4, 4)), sw.zeros((4, 4)))
    assert len(tries) < 300 * 20


def test_image_normalisation_is_one_launch(device):
    mean, std = (
        sw.asarray(values, device=device) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )

    def normalise(x):
        return ((x.astype(sw.float32) / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()

    images = sw.asarray(small((2, 17, 19, 3), "uint8") * 25, device=device)
    assert len(explained(normalise, images).launches) == 1


def test_an_adam_update_is_one_launch(device):
    def update(p, g, m, v, rate):
        m *= 0.9
        m += 0.1 * g
        v *= 0.999
        v += 0.001 * g * g
        p -= rate * m / (sw.sqrt(v) + 1e-8)

    ours, theirs = ([abs(normal(device, 70, seed=i)) for i in range(4)] for _ in range(2))
    assert len(sw.explain(sw.compile(update), *ours, 0.01).launches) == 1
    update(*theirs, 0.01)
    for x, right in zip(ours, theirs, strict=True):
        assert_same(x, read(right))


def test_a_half_type_is_rounded_after_each_op(device):
    def is_largest(x):
        y = x / 3
        return y == y.max()

    x = normal(device, 200).astype(sw.bfloat16)
    assert explained(is_largest, x).result.sum().item() >= 1


def test_dead_and_repeated_work_is_dropped(device):
    def wasteful(x):
        x @ x @ x
        return sw.cumulative_sum(x, axis=0) * sw.cumulative_sum(x, axis=0)

    report = explained(wasteful, sw.asarray(small((8, 8)), device=device))
    assert [launch.op for launch in report.launches] == ["cumulative_sum", "multiply"]


def test_costly_work_is_not_repeated_along_a_broadcast():
    report = explained(lambda a, b: sw.sin(a)[:, None] * b, normal("cpu", 300), normal("cpu", 300))
    assert [launch.op for launch in report.launches] == ["sin", "multiply"]


def test_temporaries_share_memory_by_lifetime(device):
    def chain(x):
        for _ in range(8):
            x = sw.cumulative_sum(x)[::-1] % 7
        return x

    report = explained(chain, sw.asarray(small(256), device=device))
    assert "temporaries: 2,048 bytes" in str(report)


def test_a_long_chain_is_cut_into_kernels_that_fit():
    def chain(x):
        for i in range(60):
            x = x * 3 + i
        return x

    assert 1 < len(explained(chain, sw.arange(40)).launches) < 6


def test_a_new_size_or_float_compiles_nothing(monkeypatch):
    compiled = sw.compile(lambda x, scale: softmax(x * scale) / x.shape[0])
    compiled(normal("cpu", 30, 100), 2.0)
    specs, address_of = [], loader.address_of
    monkeypatch.setattr(loader, "address_of", lambda *key: specs.append(key) or address_of(*key))
    compiled(normal("cpu", 31, 100), 2.0)
    first = set(specs)
    compiled(normal("cpu", 45, 117), 3.5)
    assert first and set(specs) == first


def test_explain_shows_the_graph():
    weights = normal("cpu", 20, 5)
    report = sw.explain(sw.compile(lambda x: softmax(x @ weights)), normal("cpu", 7, 20))
    assert report.graphs[0].splitlines()[:4] == [
        "compiled <lambda>(arg0: float32[7, 20])",
        "  t0: float32[7, 5] = matmul(arg0, captured0: float32[20, 5])",
        "  t1: float32[7, 5] = max+subtract+exp+sum+divide(t0)",
        "  return t1",
    ]
    assert "&lt;lambda&gt;" in report._repr_html_()


def test_a_models_batch_norm_is_folded_and_its_weights_are_packed_once(device):
    weight, *statistics = (
        constants.frozen(abs(normal(device, *shape, seed=i)) + 0.1)
        for i, shape in enumerate([(8, 3, 3, 3), *[(8,)] * 4])
    )

    def block(x):
        return F.relu(F.batch_norm(F.conv2d(x, weight), *statistics))

    model, packed = Compiled(block, is_model=True), []
    for batch in (1, 2):
        x = normal(device, batch, 3, 9, 9)
        report = sw.explain(model, x)
        np.testing.assert_allclose(read(report.result), read(block(x)), rtol=1e-5, atol=1e-5)
        packed.append(sum(launch.op == "pack" for launch in report.launches))
        assert [launch.op for launch in sw.explain(model, x).launches] == ["conv+batch_norm+relu"]
        assert report.graphs[0].count(": float32[8]") == 1
    assert packed[1] == 0


NO_TEMPORARIES = {
    "around a scan": lambda x, y: sw.cumulative_sum(x * y, axis=1) * 2,
    "around two scans": lambda x, y: sw.cumulative_sum(sw.cumulative_sum(x - y, axis=0) + x, axis=1),
    "two sets of axes": lambda x, y: ((squares := (x - y) ** 2).sum(axis=0), squares.max(axis=1)),
}


@pytest.mark.parametrize("name", NO_TEMPORARIES)
def test_work_that_takes_several_launches_stores_nothing_between_them(name, device):
    shape = (12, 40) if device == "emulator" else (130, 201)
    x, y = (sw.asarray(small(shape, seed=seed), device=device) for seed in (0, 1))
    assert explained(NO_TEMPORARIES[name], x, y).graphs[0].endswith("temporaries: 0 bytes")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := x * 2, sw.cumulative_sum(y, axis=1)),
        lambda x: sw.cumulative_sum(y := sw.sort(x), axis=1) + y,
        lambda x: sw.cumulative_sum((x * 2)[::-1], axis=0),
        lambda x: (y := sw.cumulative_sum(x * 2, axis=1)) - y.T,
        lambda x: (y := sw.cumulative_sum(x * 2, axis=1)) / y[:, -1:],
    ],
)
def test_a_scan_overwrites_nothing_that_is_still_needed(function, device):
    explained(function, normal(device, 20, 20))


@pytest.mark.parametrize(
    ("finish", "launches"),
    [
        (lambda y, out: out[1].copy_(y), 1),
        (lambda y, out: sw.maximum(y, 0, out=out[1].T), 1),
        (lambda y, out: out[:, 1].copy_(y[:2]), 2),
        (lambda y, out: out[1].add_(y), 2),
    ],
)
def test_a_product_is_written_straight_into_an_argument(finish, launches, device):
    x, out, expected = (sw.asarray(small(s), device=device) for s in [(9, 9), (2, 9, 9), (2, 9, 9)])
    report = sw.explain(sw.compile(lambda x, out: finish(x @ x, out)), x, out)
    finish(x @ x, expected)
    assert_same(out, read(expected))
    assert len(report.launches) == launches


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_pixels_are_divided_with_a_divisions_rounding(dtype, device):
    pixels, divide = np.arange(256).astype(dtype), sw.compile(lambda x, by: x.astype(sw.float32) / by)
    edges = [255, -3, 1 - 2**-24, 0, -0.0, 1e-38, 1e-44, 3e38, np.inf, np.nan]
    divisors = np.array([*edges, *np.random.default_rng(0).standard_normal(20)], "float32")[:, None]
    with np.errstate(all="ignore"):
        assert_same(divide(*(sw.asarray(x, device=device) for x in (pixels, divisors))), pixels / divisors)
