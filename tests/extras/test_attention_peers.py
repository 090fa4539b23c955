"""Attention, linear layers and embeddings give PyTorch's values and gradients."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional as F

torch = pytest.importorskip("torch")


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def compare(name, learned, arrange=lambda *x: x, fixed=(), **keywords):
    """`arrange` turns the learned and the fixed tensors into the function's arguments."""
    found = []
    for convert, functions in ((sw.asarray, F), (torch.tensor, torch.nn.functional)):
        leaves = [convert(x.copy()).requires_grad_() for x in learned]
        out = getattr(functions, name)(*arrange(*leaves, *map(convert, fixed)), **keywords)
        (out * convert(normal(*out.shape) + 1)).sum().backward()
        found.append([x.detach().numpy() for x in (out, *[leaf.grad for leaf in leaves])])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 * abs(theirs).max(), strict=True)


def blind_first_row(shape):
    mask = normal(*shape) < 1
    mask[..., 0, :] = False
    return mask


@pytest.mark.parametrize(
    ("heads", "masks", "keywords"),
    [
        ((4, 4), [], {}),
        ((4, 4), [], {"is_causal": True, "scale": 0.5}),
        ((1, 1), [], {}),
        ((2, 2), [blind_first_row((2, 1, 70, 45))], {"enable_gqa": True}),
        ((2, 1), [np.where(blind_first_row((70, 45)), normal(70, 45), -np.inf)], {"enable_gqa": True}),
    ],
)
def test_attention(heads, masks, keywords):
    learned = [normal(2, 4, 70, 16), normal(2, heads[0], 45, 16), normal(1, heads[1], 45, 24)]
    compare("scaled_dot_product_attention", learned, fixed=masks, **keywords)


def test_attention_over_one_projection_with_a_learned_mask_or_none():
    def arrange(x, *mask):
        return (*[x[:, :, i].transpose(1, 2) for i in range(3)], *mask)

    compare("scaled_dot_product_attention", [normal(2, 70, 3, 4, 16)], arrange)
    compare("scaled_dot_product_attention", [normal(2, 70, 3, 4, 16), normal(4, 70, 70)], arrange)


@pytest.mark.parametrize("leading", [(), (1,), (3, 20)])
def test_linear(leading):
    compare("linear", [normal(*leading, 40), normal(70, 40), normal(70)])


def test_embedding():
    index = np.random.default_rng(0).integers(0, 9, (4, 30))
    compare("embedding", [normal(9, 20)], lambda weight, index: (index, weight), [index], padding_idx=-2)
