"""Attention and its gradients, against the formula in float64."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.nn import functional as F
from stridewise.nn.functional import attention as frontend
from stridewise.ops import attention as primitives
from stridewise.ops.attention import Options, attention, attention_gradients
from stridewise_kernels.cpu import threads
from stridewise_kernels.jit import target
from support.arrays import PLAIN, Arrangement, Guarded, assert_close, assert_same, launched, read

HEADS_INSIDE = Arrangement(order=(0, 2, 1, 3), gap=3)
ACROSS = Arrangement(order=(0, 1, 3, 2), steps=(1, -1, 1, 2))


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def formula(q, k, v, g, mask=None, is_causal=False, scale=None):
    """The result, and the gradients of q, k and v for the result's gradient g."""
    q, k, v, g = (x.astype(float) for x in (q, k, v, g))
    groups, scale = q.shape[1] // k.shape[1], scale or q.shape[-1] ** -0.5
    k, v = np.repeat(k, groups, 1), np.repeat(v, groups, 1)
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(float)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    p = np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True), neginf=0))
    p /= np.maximum(p.sum(-1, keepdims=True), 1)
    slopes = p * (g @ v.mT - (g * (p @ v)).sum(-1, keepdims=True)) * scale
    shared = (x.reshape(len(x), -1, groups, *x.shape[2:]).sum(2) for x in (slopes.mT @ q, p.mT @ g))
    return p @ v, slopes @ k, *shared


def check(device, sizes, dtype="float32", mask=None, is_causal=False, way=PLAIN, heads=(2, 2), scale=None):
    """Checks the result and the gradients, and returns the forward kernels."""
    queries, keys, features, channels = sizes
    shapes = [(heads[0], queries, features), (heads[1], keys, features), (heads[1], keys, channels)]
    shapes.append((heads[0], queries, channels))
    held = [Guarded(normal((2, *shape), dtype, i), device, way) for i, shape in enumerate(shapes)]
    (q, k, v, g), masks = [x.tensor for x in held], [] if mask is None else [sw.asarray(mask, device=device)]
    exact = formula(*[x.array for x in held], mask, is_causal, scale)
    keywords = {"is_causal": is_causal, "scale": scale, "enable_gqa": True}
    out, kernels = launched(F.scaled_dot_product_attention, q, k, v, *masks, **keywords)
    ulps = 1 if np.dtype(dtype).itemsize == 2 else 16
    assert_close(out, exact[0], dtype, ulps, scale=1)
    options = Options(is_causal, scale or features**-0.5, heads[0] // heads[1])
    gradients = attention_gradients(options, g, attention(options, q, k, v, *masks), q, k, v, *masks)
    for found, expected in zip(gradients, exact[1:], strict=True):
        assert_close(found.astype(dtype), expected, dtype, 2 * ulps, scale=max(abs(expected).max(), 1))
    return kernels


def hiding(shape, seed=0):
    """A bool mask that hides some keys from every query, and all from the first."""
    mask = np.random.default_rng(seed).random(shape) < 0.7
    mask[(0,) * (len(shape) - 1)] = False
    return mask


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (16, 16, 32, 32), (61, 101, 19, 70), (125, 7, 19, 70)])
def test_any_lengths_and_widths_take_one_launch(device, sizes):
    assert len(check(device, sizes)) == 1


@pytest.mark.parametrize("sizes", [(125, 125, 19, 70), (61, 125, 19, 70), (125, 30, 19, 70), (3, 9, 19, 70)])
def test_causal_queries_see_no_later_key(device, sizes):
    check(device, sizes, is_causal=True, way=HEADS_INSIDE, scale=-0.3)


@pytest.mark.parametrize("queries", [1, 61])
@pytest.mark.parametrize("shape", [(2, 1, 1, 270), (61, 270)], ids=str)
@pytest.mark.parametrize("is_additive", [False, True])
def test_masks_broadcast_and_a_query_that_sees_nothing_gives_zeros(device, queries, shape, is_additive):
    mask = hiding(shape)[..., :queries, :]
    mask[..., :260] &= queries > 1  # whole blocks of keys are hidden before any is seen
    mask = np.where(mask, normal(mask.shape), -np.inf).astype("float32") if is_additive else mask
    check(device, (queries, 270, 19, 70), mask=mask, heads=(1, 1))


def test_a_huge_finite_mask_on_every_key_leaves_them_equal(device):
    mask = np.where(hiding((61, 40)), 0, np.finfo("float32").min).astype("float32")
    check(device, (61, 40, 19, 70), mask=mask)


@pytest.mark.parametrize("queries", [1, 13])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_every_float_dtype_attends(device, dtype, queries):
    check(device, (queries, 100, 24, 24), dtype, way=HEADS_INSIDE)


@pytest.mark.parametrize("queries", [1, 61])
@pytest.mark.parametrize("heads", [(4, 2), (6, 1)])
def test_groups_of_queries_share_their_keys(device, queries, heads):
    check(device, (queries, 40, 19, 70), heads=heads)


def test_features_may_be_strided_and_causal_attention_may_have_a_mask(device):
    check(device, (13, 20, 8, 8), mask=hiding((2, 2, 13, 1)), is_causal=True, way=ACROSS)


@pytest.mark.cpu_only
def test_the_widest_heads_fit_the_scratch_and_one_query_has_a_kernel_of_its_own(device):
    check(device, (64, 200, 512, 512), "float16", mask=hiding((64, 200)), heads=(1, 1))
    assert check(device, (1, 600, 512, 512)) == ["attention.decoding"]


@pytest.mark.cpu_only
@pytest.mark.parametrize("cpu", ["avx2", "baseline"])
def test_other_cpus_tiles_agree(device, cpu, monkeypatch):
    monkeypatch.setattr(target, "_chosen", target.imitation(cpu))
    for queries in (1, 37):
        check(device, (queries, 103 + len(cpu), 13, 21), is_causal=queries > 1)


@pytest.mark.cpu_only
def test_a_long_backward_pass_adds_up_over_several_launches(device, monkeypatch):
    monkeypatch.setattr(threads, "SLICE_TIME", 10_000)
    check(device, (253, 251, 19, 70), is_causal=True, way=HEADS_INSIDE)


@pytest.mark.parametrize("slice_time", [threads.SLICE_TIME, 1000])
@pytest.mark.parametrize("sizes", [(257, 101, 19, 70), (530, 530, 19, 70)])
def test_few_long_heads_are_dealt_into_shares(sizes, slice_time, monkeypatch):
    monkeypatch.setattr(threads, "SLICE_TIME", slice_time)
    sizes = (sizes[0] + (slice_time == 1000), *sizes[1:])  # a plan of its own
    check("cpu", sizes, heads=(1, 1))
    check("cpu", sizes, is_causal=True, way=HEADS_INSIDE, heads=(1, 1))


@pytest.mark.parametrize("queries", [1, 61])
def test_very_many_keys_go_in_parts_so_that_ctrl_c_is_answered(queries, monkeypatch):
    monkeypatch.setattr(primitives, "MOST_TASK_WORK", 40 * 109)
    sizes, mask = (queries, 103, 19, 70), hiding((2, 2, queries, 103))
    mask[1, 0, :, :45] = mask[1, 1, :, 35:] = False  # whole parts
    for hidden in (None, mask, np.where(mask, np.float32(0.5), -np.inf), mask[..., :1]):
        kernels = check("cpu", sizes, mask=hidden)
        assert sum(kernel.startswith("attention.") for kernel in kernels) == 3
    q, k, v, g = (normal((2, 2, *shape)) for shape in [(queries, 19), (103, 19), (103, 70), (queries, 70)])
    leaves = [sw.asarray(x).requires_grad_() for x in (q, k, v)]
    F.scaled_dot_product_attention(*leaves).backward(sw.asarray(g))
    out, *gradients = formula(q, k, v, g)
    assert_close(sw.compile(F.scaled_dot_product_attention)(q, k, v), out, "float32", 16, scale=1)
    for leaf, expected in zip(leaves, gradients, strict=True):
        assert_close(leaf.grad, expected, "float32", 32, scale=max(abs(expected).max(), 1))


def test_the_thread_count_changes_no_bit(set_threads):
    q, options, found = sw.asarray(normal((2, 3, 253, 19))), Options(False, 0.2, 1), []
    for count in (1, 3):
        set_threads(count)
        results = attention(options, q, q, q)
        found.append([results[0], *attention_gradients(options, q, results, q, q, q)])
    for one, several in zip(*found, strict=True):
        assert_same(several, read(one))


def test_interleaved_heads_merge_without_a_copy(device):
    q, k, v = sw.unstack(sw.asarray(normal((2, 16, 3, 4, 32)), device=device).permute(2, 0, 3, 1, 4))
    assert F.scaled_dot_product_attention(q, k, v).transpose(1, 2).is_contiguous()


def test_nan_reaches_only_its_own_query(device):
    q, k = normal((1, 1, 16, 32)), sw.asarray(normal((1, 1, 16, 32)), device=device)
    q[0, 0, 3, 5] = np.nan
    is_nan = np.isnan(read(F.scaled_dot_product_attention(sw.asarray(q, device=device), k, k)))[0, 0]
    assert is_nan[3].all() and is_nan.sum() == 32


def test_heads_too_wide_for_the_kernel_go_in_blocks_of_queries(monkeypatch):
    monkeypatch.setattr(frontend, "_MOST_SCORES", 200)
    arrays, mask = (
        [normal((1, heads, 12, 600), seed=i) for i, heads in enumerate((4, 2, 2))],
        hiding((12, 12)),
    )
    out = F.scaled_dot_product_attention(*arrays, mask, is_causal=True, enable_gqa=True)
    assert_close(out, formula(*arrays, arrays[0], mask, True)[0], "float32", 16, scale=1)


def test_dropout_zeroes_some_weights_and_scales_the_others(device):
    q = sw.zeros((200, 4), device=device)
    weights = read(F.scaled_dot_product_attention(q, q[:64], sw.eye(64, device=device), dropout_p=0.5))
    assert set(np.unique(weights)) == {0, 1 / 32} and 0.45 < (weights == 0).mean() < 0.55


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_there_may_be_no_queries_or_no_keys(device, queries, keys):
    q, k = (sw.ones((2, length, 4), device=device) for length in (queries, keys))
    assert_same(F.scaled_dot_product_attention(q, k, k), np.zeros((2, queries, 4), "float32"))


@pytest.mark.parametrize(
    ("key", "keywords", "error", "message"),
    [
        (np.ones((4, 3, 7), "f"), {}, ValueError, r"must be \(..., L, E\)"),
        (np.ones((2, 3, 8), "f"), {}, ValueError, "pass enable_gqa"),
        (np.ones((3, 3, 8), "f"), {"enable_gqa": True}, ValueError, "must divide"),
        (np.ones((4, 3, 8), "d"), {}, TypeError, "one float dtype"),
        (np.ones((4, 3, 8), "f"), {"attn_mask": np.ones((3, 5), bool)}, ValueError, "attn_mask: shape"),
        (np.ones((4, 3, 8), "f"), {"attn_mask": np.ones((5, 3), int)}, TypeError, "bool or float"),
        (np.ones((4, 3, 8), "f"), {"dropout_p": 1.5}, ValueError, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(key, keywords, error, message):
    with pytest.raises(error, match=message):
        F.scaled_dot_product_attention(sw.ones((4, 5, 8)), key, key, **keywords)
