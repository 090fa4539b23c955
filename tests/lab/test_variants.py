"""Registering, listing and forcing variants."""

import numba
import numpy as np
import pytest

import stridewise as sw
from stridewise.lab.registration import provisionally

DATA = np.random.default_rng(0).standard_normal((4, 5, 6))


def kernels_of(function, *arguments, **keywords):
    return [launch.kernel for launch in sw.explain(function, *arguments, **keywords).launches]


def test_a_matmul_variant_serves_every_form_of_the_product(device):
    x = sw.asarray(DATA, device=device)
    assert "matmul.outer" not in kernels_of(sw.matmul, x[0], x[1].T)

    @sw.lab.variant("matmul", device=device, when=lambda a, b: a.shape[-1] == 6)
    def outer(out, a, b):
        for k in range(a.shape[1]):
            out += a[:, k : k + 1] * b[k]

    for index in [(0, 1), (slice(None), 1), ((0, 0), slice(None)), ((0, 0), (1, 1))]:
        a, b = x[index[0]], x[index[1]]
        b = b.mT if b.ndim > 1 else b
        assert kernels_of(sw.matmul, a, b)[-1] == "matmul.outer"
        np.testing.assert_allclose((a @ b).cpu().numpy(), a.cpu().numpy() @ b.cpu().numpy(), strict=True)
    assert "matmul.outer" not in kernels_of(sw.matmul, x[0].T, x[1])
    square = x.reshape(-1, 6)[:6].clone()
    expected = square.cpu().numpy() @ square.cpu().numpy()
    assert "matmul.outer" in kernels_of(sw.matmul, square, square, out=square)
    np.testing.assert_allclose(square.cpu().numpy(), expected)
    outer.remove()
    assert "matmul.outer" not in kernels_of(sw.matmul, x[0], x[1].T)


def test_other_ops_come_as_rows():
    sw.lab.variant(sw.add, name="mine")(lambda out, a, b: np.add(a, b + 1, out))
    sw.lab.variant("var", name="mine")(lambda out, x: np.add(x.var(1), 1, out))
    sw.lab.variant("softmax", name="mine")(lambda out, x: np.cumsum(x, 1, out=out))
    x = sw.asarray(DATA)
    np.testing.assert_allclose(x.T + x[:, 0, 0], DATA.T + DATA[:, 0, 0] + 1)
    np.testing.assert_allclose(x + 2, DATA + 3)
    np.testing.assert_allclose(x.var((2, 0), keepdims=True), DATA.var((2, 0), keepdims=True) + 1)
    np.testing.assert_allclose(x.var(1, correction=1), DATA.var(1, ddof=1))
    np.testing.assert_allclose(x.softmax(0), DATA.cumsum(0))
    assert (x[:0] + 1).shape == (0, 5, 6)


def test_use_forces_a_variant_and_refuses_what_it_cannot_take():
    x = sw.ones((4, 4))

    @sw.lab.variant("matmul", when=lambda a, b: a.dtype == "float32", automatic=False)
    def sevens(out, a, b):
        out[:] = 7

    first, *_, last = sw.lab.variants("matmul", "cpu")
    assert (first.name, last.name) == ("matmul.sevens", "matmul.packed")
    assert (x @ x).max().item() == 4
    assert sevens(x, x).max().item() == 7
    with sw.lab.use("sevens"):
        assert (x @ x).max().item() == 7
        with sw.lab.use("matmul.packed"):
            assert kernels_of(sw.matmul, x, x) == ["matmul.packed"]
        with pytest.raises(ValueError, match="sevens does not take"):
            x.astype("float64") @ x
    assert kernels_of(sw.matmul, x, x) == ["matmul.small"]
    with sw.lab.use("contiguous"), pytest.raises(ValueError, match="contiguous does not take"):
        x + x.T


@pytest.mark.parametrize(
    ("name", "function", "reference", "shapes"),
    [
        ("matmul.packed", sw.matmul, np.matmul, "m k, k n"),
        ("elementwise.general", sw.subtract, np.subtract, "m n, n"),
        ("reduce.inner", lambda x: x.sum(0), lambda x: x.sum(0), "m n"),
    ],
)
def test_a_general_kernel_is_right_when_forced_on_any_case(name, function, reference, shapes):
    with sw.lab.use(name):
        assert sw.lab.check(function, reference, shapes)


def test_no_variant_goes_stale():
    names = {"numba": numba, "SCALE": 2, "SHIFT": np.zeros(1), "LEAST": 0}
    helper = "@numba.njit\ndef helper(x): return x * SCALE + SHIFT[0]\n"
    exec(
        helper + "@numba.njit\ndef mine(out, x): out[0] = helper(x[0])\nwhen = lambda x: x.size > LEAST",
        names,
    )
    sw.lab.variant("negative", when=names["when"])(names["mine"])
    x = sw.ones(1)
    for edit, expected in [
        ("", 2),
        ("SCALE = 3", 3),
        ("SHIFT[0] = 1", 4),
        ("LEAST = 1", -1),
        ("LEAST = 0", 4),
    ]:
        exec(edit, names)
        assert (-x).item() == expected, edit
    sw.lab.variant("negative", name="mine")(lambda out, x: out.fill(9))
    assert (-x).item() == 9
    assert [v.name for v in sw.lab.variants("negative", "cpu")].count("negative.mine") == 1


def test_mistakes_are_explained():
    x = sw.ones(3)
    with pytest.raises(TypeError, match="writes to its first argument"):
        sw.lab.variant("exp")(lambda out, x: np.exp(x))(x)
    with pytest.raises(ValueError, match="read-only"):
        sw.lab.variant("exp")(lambda out, x: x.fill(0))(x)
    with pytest.raises(ValueError, match="takes no variants"):
        sw.lab.variant("reshape")
    with pytest.raises(ValueError, match="built-in kernel is called"):
        sw.lab.variant("matmul", name="packed")(print)
    with pytest.raises(ValueError, match=r"elementwise\.short, reduce\.short"), sw.lab.use("short"):
        pass

    @sw.lab.variant("exp")
    @numba.njit
    def broken(out, x):
        out[0] = x.no_such_thing

    with pytest.raises(sw.CompileError, match="no_such_thing") as caught:
        sw.exp(x)
    assert str(caught.value).split("\n")[2].strip() == "out[0] = x.no_such_thing"
    assert len(str(caught.value).split("\n")) == 3


def test_a_product_is_fused_only_while_it_has_no_variant_of_the_users():
    def compiled_kernels():
        return kernels_of(sw.compile(lambda x: x @ x + 1), sw.asarray(DATA[0, :, :5]))

    with provisionally():

        @sw.lab.variant("matmul")
        def own(out, a, b):
            out += a[:, :1] * b[0]

        assert "matmul.own" in compiled_kernels()
    assert compiled_kernels() == ["matmul.small"]
