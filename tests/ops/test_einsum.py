"""einsum against NumPy's, and which kernels it runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise import dispatch
from support.arrays import assert_same, launched, small, wide
from support.strategies import operands


def tensors(device, *shapes, dtype="float32"):
    arrays = [small(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    return arrays, [sw.asarray(array, device=device) for array in arrays]


# Subscripts, shapes, and the family of each kernel that should run.
CASES = [
    ("ij,jk->ik", [(3, 4), (4, 5)], "matmul"),
    ("ij,kj->ki", [(3, 4), (5, 4)], "matmul"),
    ("cb, bA", [(3, 4), (4, 5)], "matmul"),
    ("bqhd,bkhd->bhqk", [(2, 5, 3, 4), (2, 6, 3, 4)], "matmul"),
    ("bhqk,bkhd->bqhd", [(2, 3, 5, 6), (2, 6, 3, 4)], "matmul"),
    ("abij,ijcd->cadb", [(2, 3, 4, 5), (4, 5, 2, 3)], "matmul"),
    ("ajb,jc->abc", [(2, 3, 33), (3, 4)], "matmul"),
    ("ajb,jc->abc", [(2, 3, 4), (3, 33)], "elementwise matmul"),
    ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)], "matmul"),
    ("i...j,j...->...i", [(3, 2, 4), (4, 2)], "matmul"),
    ("iij,jk->ik", [(3, 3, 4), (4, 5)], "matmul"),
    ("bij,bjk->bik", [(1, 3, 4), (2, 4, 5)], "matmul"),
    ("aij,jib->ab", [(2, 3, 4), (4, 3, 5)], "elementwise matmul"),
    ("aij,ji->a", [(2, 3, 4), (4, 3)], "reduce"),
    ("ij,ij->i", [(3, 4), (3, 4)], "reduce"),
    ("ij,ji", [(3, 4), (4, 3)], "reduce"),
    pytest.param("ij,ji->i", [(300, 500), (500, 300)], "elementwise reduce", marks=pytest.mark.huge),
    pytest.param("ij,ij->i", [(300, 500), (300, 500)], "reduce", marks=pytest.mark.huge),
    pytest.param("ij,bj,bi->b", [(40, 50), (4000, 50), (4000, 40)], "matmul reduce", marks=pytest.mark.huge),
    ("ij,ij,ij->j", [(3, 4)] * 3, "reduce"),
    ("ii", [(4, 4)], "reduce"),
    ("ijk->ki", [(2, 3, 4)], "reduce"),
    ("ijx,jk->ik", [(3, 4, 6), (4, 5)], "reduce matmul"),
    ("ij,jk->ik", [(3, 1), (4, 5)], "reduce elementwise"),
    ("i,j->ji", [(3,), (4,)], "elementwise"),
    (",ij->ij", [(), (1, 4)], "elementwise"),
    ("ij,jk,kl,lm", [(2, 3), (3, 4), (4, 5), (5, 2)], "matmul matmul matmul"),
    ("ij,jk", [(3, 0), (0, 5)], "elementwise"),
    ("ij,jk", [(0, 3), (3, 5)], ""),
    ("iij->ji", [(3, 3, 2)], ""),
]


@pytest.mark.parametrize(("subscripts", "shapes", "families"), CASES)
def test_values_and_kernels(subscripts, shapes, families, device):
    arrays, xs = tensors(device, *shapes)
    result, kernels = launched(sw.einsum, subscripts, *xs)
    assert [kernel.split(".")[0] for kernel in kernels] == families.split()
    for found in (result, sw.einsum(subscripts, *xs)):
        assert_same(found, np.einsum(subscripts, *arrays))


@settings(max_examples=60)
@given(data=st.data())
def test_any_equation_in_any_layout(data, device):
    sizes = {label: data.draw(st.sampled_from([2, 3, 4, 5, 1])) for label in "abcde"}
    terms = data.draw(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4))
    used = data.draw(st.permutations(sorted(set("".join(terms)))))
    subscripts = ",".join(terms) + "->" + "".join(used[: data.draw(st.integers(0, len(used)))])
    xs = []
    for term in terms:
        own = sizes | {data.draw(st.sampled_from("abcdexyz")): 1}
        xs.append(data.draw(operands("float64", device, tuple(own[label] for label in term))))
    assert_same(sw.einsum(subscripts, *[x.tensor for x in xs]), np.einsum(subscripts, *[x.array for x in xs]))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("subscripts", ["ijx,jk,kl", "ijx,jk,kj->j", "iix,jj,kk->"])
def test_each_kind_of_dtype_keeps_its_own(subscripts, dtype, device):
    arrays = [
        (small(shape, "uint8", seed) < 3).astype(dtype)
        for seed, shape in enumerate([(4, 4, 3), (4, 4), (4, 4)])
    ]
    found = sw.einsum(subscripts, *[sw.asarray(array, device=device) for array in arrays])
    assert_same(found, np.einsum(subscripts, *map(wide, arrays)).astype(dtype))


def test_every_step_computes_in_the_common_dtype(device):
    narrow, ones = sw.full((2, 2), 100, sw.int8, device=device), sw.ones((2, 9), device=device)
    assert_same(sw.einsum("ij,jk,kl", narrow, narrow, ones), np.full((2, 9), 40000, "float32"))
    assert_same(sw.einsum("ij,kl->l", narrow, ones), np.full(9, 800, "float32"))


def test_half_products_do_not_overflow_on_the_way(device):
    large, tiny = (sw.full((2, 2), value, sw.float16, device=device) for value in (60000, 2**-10))
    assert_same(sw.einsum("ij,jk->k", large, tiny), np.full(2, 4 * 60000 / 1024, "float16"))


def test_a_chain_starts_with_its_cheapest_product_and_is_ordered_once(device, monkeypatch):
    arrays, xs = tensors(device, (20, 2), (2, 20), (20, 3))
    assert sw.explain(sw.einsum, "ij,jk,kl", *xs).launches[0].reason.startswith("jk,kl->jl")
    monkeypatch.delattr("opt_einsum.paths.auto")
    dispatch.forget_plans()
    assert_same(sw.einsum("ij,jk,kl", *xs), np.linalg.multi_dot(arrays))


def test_more_operands_than_letters(device):
    step = sw.asarray([[1, 1], [0, 1]], device=device)
    assert sw.einsum(*[item for i in range(60) for item in (step, [i, i + 1])]).tolist() == [[1, 60], [0, 1]]


def test_lists_of_axes_and_plain_data(device):
    (a,), (x,) = tensors(device, (2, 3, 4))
    assert_same(sw.einsum(x, [..., 30, 1], [1, ...]), np.einsum(a, [..., 30, 1], [1, ...]))
    assert_same(sw.einsum("ijk,i,", x, [1.0, 2.0], 3), 3 * (a[0] + 2 * a[1]))


def test_a_diagonal_is_a_view(device):
    x = sw.zeros((2, 2), device=device)
    sw.einsum("ii->i", x)[...] = 1
    assert x.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "describes 2 operands, but there are 1"),
        ("ij,jk", [(2, 3), (4, 5)], r"'j'.*sizes 3 and 4 in shapes \(2, 3\) and \(4, 5\)"),
        ("...,...", [(2,), (3,)], r"'\.\.\.' in"),
        ("ii", [(1, 3)], "diagonal"),
        ("i", [(2, 3)], "names 1 axes"),
        ("...ij", [(2,)], "names 2 axes"),
        ("i1", [(2, 3)], "only letters"),
        ("i->i->i", [(2,)], "only letters"),
        ("...i...", [(2, 3)], "only letters"),
        ("ij->ii", [(2, 3)], "once each"),
        ("ij->k", [(2, 3)], "inputs' letters"),
        ("...i->i", [(2, 3)], "add it to the output"),
    ],
)
def test_bad_subscripts_say_what_is_wrong(subscripts, shapes, message, device):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        sw.einsum(subscripts, *[sw.empty(shape, device=device) for shape in shapes])


def test_bad_operands_say_what_is_wrong():
    with pytest.raises(ValueError, match="einsum: the operands are on cpu and emulator"):
        sw.einsum("i,i", sw.empty(2), sw.empty(2, device="emulator"))
    with pytest.raises(TypeError, match="subscripts and then operands"):
        sw.einsum(sw.empty(2), "i")
