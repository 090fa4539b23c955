"""NumPy's spellings after `import stridewise as np`. Each case runs on both libraries, and must agree."""

import numpy as np
import pytest
from PIL import Image

import stridewise as sw
from support.arrays import assert_close, assert_same, small

ARRAYS = {"x": small((3, 4)), "d": small((3, 4), "float64", 1) / 7, "i": abs(small(6, "int64"))}

SAME = """
np.array(x); np.array([x[0], x[1]]); np.array([x.sum(), 1]); np.array([0.1], float); np.array([1], ndmin=2)
np.array(['a']); np.ascontiguousarray(x.T); np.concatenate([x, x], 1); np.concatenate([x, x], dtype='f8')
np.dot(x, x.T); np.dot(x, 2 * x[0, 0]); np.dot(d, [0.1] * 4); x.dot(d.T); np.vstack([x, d]); np.outer(i, i)
np.cumsum(x, 1); np.cumsum(x, 0, float); np.amax(x, 1); np.amin(x, initial=-99); np.power(x, 2); np.mod(i, 3)
np.absolute(x); np.cbrt(d); np.bincount(i); np.argwhere(x); np.median(d); np.unique(i, return_counts=True)
np.mgrid[:2, 1:4]; np.r_[i, 3]; np.c_[x, x]; np.identity(2, float); np.identity(2, dtype='float64')
np.linalg.norm(x, axis=0); np.linalg.lstsq(d, d[:, 0])[0]; np.fft.fft2(d); np.allclose(x, x); np.shape(x)
np.std(x, ddof=1); x.var(0, ddof=1); np.round(d, 2); d.round(1); np.where(x > 0); np.diff(x, 2, 0)
np.clip(x, a_min=0, a_max=1); np.sort(i, kind='stable'); np.einsum('ij->j', x, optimize=True)
np.add.at(x, [0, 0], 1); np.maximum.accumulate(i); np.subtract.outer(i, i); np.fmax.reduce(x)
np.add.reduce([1, 2]); x.fill(2); x.sort(); x.sort(axis=0); x[0].argsort(); x.repeat(2, 0); x.trace()
i.put([0], 9); x.T.strides; x.T.tobytes(); round(d.sum(), 2); round(x.sum()); isinstance(x, np.ndarray)
np.issubdtype(x.dtype, np.floating); np.frombuffer(d.tobytes()); x[np.s_[1:]]; x[np.ix_([0], [1, 2])]
np.linalg.svd(d, compute_uv=False); np.tile(i, reps=2); np.eye(2, M=3, dtype=int); x.T.flat[1].item()
np.divide(x, d, out=np.ones_like(d), where=x > 0); np.sort(x, axis=None)
np.argsort(-np.arange(6).reshape(2, 3), None); f"{x.sum() / 7} {i[0]}"
"""
NARROWED = """
np.array([0.5]); np.identity(2); np.hanning(4); np.mgrid[0:1:3j]; np.r_[x[0], [0.5]]; np.vstack([[0.5], [1]])
np.dot(x, [0.5] * 4); np.deg2rad(30.0); np.cov(x); np.linspace(0, 1, 3, False); np.logspace(0, 1, 3)
"""


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.split("; ")]


def on_both(source):
    """For us and then NumPy, the result and the operands afterwards."""
    for module in sw, np:
        operands = {name: module.asarray(array.copy()) for name, array in ARRAYS.items()}
        result = eval(source, {"np": module}, operands)
        yield [*(result if isinstance(result, tuple) else [result]), *operands.values()]


@pytest.mark.parametrize("source", cases(SAME))
def test_it_gives_numpys_answer(source):
    for ours, theirs in zip(*on_both(source), strict=True):
        if type(theirs) is np.float64 and source.startswith("round"):
            assert ours == theirs
        elif not isinstance(theirs, np.ndarray | np.generic) or theirs.dtype.kind == "U":
            assert type(ours) is type(theirs) and ours == theirs
        elif theirs.dtype.kind in "fc":
            assert_close(ours, theirs, theirs.dtype, ulps=4, scale=1)
        else:
            assert_same(ours, theirs)


@pytest.mark.parametrize("source", cases(NARROWED))
def test_floats_are_float32_unless_an_argument_is_wider(source):
    ours, theirs = on_both(source)
    assert_close(ours[0], theirs[0], "float32", ulps=4)


def test_array_copies():
    x = sw.zeros(2)
    sw.array(x).fill(1)
    assert x.tolist() == [0, 0] and sw.array(x, copy=False) is x


def test_numpys_names_stay_out_of_the_listing():
    assert sw.power is sw.pow and sw.vstack and not {"power", "vstack"} & set(dir(sw))
    for module in sw, sw.linalg, sw.fft, sw.random:
        with pytest.raises(AttributeError, match=r"stridewise.*'no_such_name'"):
            _ = module.no_such_name


def test_an_error_inside_our_function_is_not_handed_to_numpy():
    with pytest.raises(TypeError, match="has no order"):
        sw.amax(sw.ones(2, sw.complex64))
    with pytest.raises(TypeError, match="dim"):
        sw.std(sw.ones(2), dim=0)


def test_they_compile_and_have_gradients(device):
    def program(x):
        padded = sw.pad(sw.array([x[0], x[1]]), 1, mode="edge")
        return sw.linalg.norm(sw.vstack(sw.split(padded, 2, 1)).dot(x[:3, 0])) + sw.average(x, 1, x[0]).std(
            ddof=1
        )

    x = sw.asarray(ARRAYS["x"], device=device, copy=True)
    assert_close(sw.compile(program)(x), program(x).tolist(), "float32", ulps=4)
    program(x.requires_grad_()).backward()
    assert x.grad.any()


def test_a_compiled_average_still_refuses_weights_that_sum_to_zero():
    average = sw.compile(lambda x: sw.average(x, weights=x))
    assert average(sw.asarray([1.0, 3.0])) == 2.5
    with pytest.raises(ZeroDivisionError):
        average(sw.asarray([1.0, -1.0]))


def test_add_at_compiles_however_few_elements_it_touches():
    x = sw.zeros(100)
    sw.compile(lambda i: sw.add.at(x, i, 1))(sw.asarray([3, 3]))
    assert x[3] == x.sum() == 2


def test_a_compiled_function_may_write_to_what_numpy_made():
    @sw.compile
    def program(x):
        made = sw.identity(2)
        made += x
        return made

    results = [program(sw.ones((2, 2))) for _ in range(3)]
    assert [x.tolist() for x in results] == [[[2, 1], [1, 2]]] * 3


def test_pillow_takes_a_tensor():
    pixels = small((4, 5, 3), "uint8")
    for step in 1, -1:
        assert np.array_equal(Image.fromarray(sw.asarray(pixels)[::step]), pixels[::step])


@pytest.mark.parametrize(
    "source",
    cases("""
choice(9, 4, replace=False); choice([3, 5], (2, 3), p=[0.25, 0.75]); choice(x, 2); choice(5); poisson(3, 4)
choice(['a', 'b'], 3).tolist(); binomial([5, 50], 0.5); beta(2, b=5, size=(2, 1)); exponential()
multivariate_normal([0, 9], [[1, 0], [0, 2]], 3); multinomial(9, [0.5, 0.5]); dirichlet([1, 2, 3], 2)
integers(0, 1, 9, endpoint=True)"""),
)
def test_a_generator_draws_what_numpys_does(source):
    ours, theirs = (eval(f"g.{source}", {"g": m.random.default_rng(1)}, ARRAYS) for m in (sw, np))
    if isinstance(theirs, list):
        assert ours == theirs
    else:
        assert_same(ours, np.asarray(theirs, "float32" if np.asarray(theirs).dtype.kind == "f" else "int64"))


def test_probabilities_may_be_float32_but_must_sum_to_one():
    assert sw.random.choice(7, 50, p=sw.full(7, 1 / 7)).max() < 7
    with pytest.raises(ValueError, match="sum to 1"):
        sw.random.choice(7, p=sw.full(7, 0.15))


@pytest.mark.parametrize("make", [sw.asarray, np.array, list])
def test_shuffle_keeps_every_row(make):
    rows = [[i, -i] for i in range(20)]
    shuffled = make(rows)
    sw.random.RandomState(0).shuffle(shuffled)
    assert sorted(np.asarray(shuffled).tolist()) == rows != np.asarray(shuffled).tolist()


def test_compiled_draws_are_fresh():
    draw = sw.compile(lambda: sw.random.poisson(1000, 8) + sw.random.choice(1000, 8))
    assert len({tuple(draw().tolist()) for _ in range(3)}) == 3
