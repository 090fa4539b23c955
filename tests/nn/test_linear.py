"""Linear layers, and the epilogues and packed weights that products offer to the compiler."""

import numpy as np
import pytest

import stridewise as sw
from stridewise.constants import frozen
from stridewise.dtypes import element_of
from stridewise.nn import functional as F
from stridewise.ops import matmul as products
from stridewise_kernels.dtypes import float32, float64
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.epilogue import Epilogue
from support.arrays import PLAIN, TRANSPOSED, Guarded, assert_same, guarded, launched, read
from support.gpu import matmul_options


@pytest.fixture(autouse=True)
def own_kernels():
    with matmul_options(cublas=False):
        yield


def normal(shape, device, dtype="float32", seed=0):
    return sw.asarray(np.random.default_rng(seed).standard_normal(shape).astype(dtype), device=device)


@pytest.mark.parametrize(
    ("leading", "k", "n"),
    [
        *[((m,), 4, 16) for m in (1, 13)],
        ((), 16, 3),
        ((3,), 67, 33),
        ((1,), 67, 33),
        ((2, 19), 35, 70),
        ((13,), 260, 67),
        ((1,), 70, 300),
        ((3,), 4101, 5),
        ((0,), 4, 3),
        ((2,), 0, 3),
    ],
)
@pytest.mark.parametrize("arrangement", [PLAIN, TRANSPOSED])
def test_linear_adds_its_bias_in_the_products_launch(device, leading, k, n, arrangement):
    x, bias = guarded((*leading, k), "float32", device), guarded((n,), "float32", device, seed=2)
    weight = guarded((n, k), "float32", device, arrangement, seed=1)
    result, kernels = launched(F.linear, x.tensor, weight.tensor, bias.tensor)
    assert_same(result, x.array @ weight.array.T + bias.array)
    assert len(kernels) == (result.size > 0)


def test_linear_takes_no_bias_one_row_of_weights_and_mixed_dtypes(device):
    x, weight = guarded((5, 7), "float16", device), guarded((9, 7), "float16", device, seed=1)
    bias = guarded((5, 1), "float32", device)
    assert_same(F.linear(x.tensor, weight.tensor), x.array @ weight.array.T)
    assert_same(F.linear(x.tensor, weight.tensor[2]), x.array @ weight.array[2])
    assert_same(F.linear(x.tensor, weight.tensor, bias.tensor), x.array @ weight.array.T + bias.array)


def test_linear_names_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"\(2, 3\) doesn't fit a weight of shape \(3, 4\)"):
        F.linear(sw.ones((2, 3)), sw.ones((3, 4)))
    with pytest.raises(ValueError, match=r"bias: shape \(3,\) doesn't broadcast to \(2, 4\)"):
        F.linear(sw.ones((2, 3)), sw.ones((4, 3)), sw.ones(3))


def scaled_tanh_plus(residual, out, product):
    """tanh(product * a scalar) + residual, computed in float32 and stored as `out`'s dtype."""
    builder = Builder()
    value = builder.cast(builder.memory(element_of(product)), float32)
    value = builder.apply("multiply", float32, value, builder.cast(builder.scalar(float64), float32))
    value = builder.apply("add", float32, builder.apply("tanh", float32, value), builder.memory(float32))
    builder.cast(value, out.element)
    return Epilogue(builder.finish(), ((0,) * out.ndim, residual._layout.strides_for(out.shape)))


def form_of(primitive, *operands):
    return primitive.rule(None, *[x._layout for x in operands]).form


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "residual_shape", "dtypes", "turned"),
    [
        ((13, 5), (5, 11), (11,), ("float32", "float32"), ""),
        ((13, 5), (5, 11), (13, 1), ("float32", "float16"), "c"),
        ((131, 3, 3), (131, 3, 3), (131, 1, 3), ("float32", "float32"), ""),
        ((3, 67), (67, 33), (3, 33), ("float32", "float32"), "b"),
        ((55, 150), (150, 70), (55, 70), ("float32", "float32"), ""),
        ((2, 35, 40), (40, 70), (35, 70), ("float16", "float32"), "b"),
        pytest.param((301, 1100), (1100, 200), (200,), ("float32", "int8"), "", marks=pytest.mark.huge),
    ],
)
def test_an_epilogue_gives_the_bits_of_eager_ops(device, a_shape, b_shape, residual_shape, dtypes, turned):
    a, residual = normal(a_shape, device, dtypes[0]), normal(residual_shape, device, seed=2)
    b = normal(b_shape, device, dtypes[0], seed=1)
    b = b.mT.contiguous().mT if turned == "b" else b
    order = TRANSPOSED if turned == "c" else PLAIN
    shape = (a @ b).shape
    product = sw.matmul(a, b, out=Guarded(np.zeros(shape, dtypes[0]), device, order).tensor)
    out = Guarded(np.zeros(shape, dtypes[1]), device, order)
    layout = out.tensor._layout
    kernel = form_of(products.product, a, b).kernel(layout, scaled_tanh_plus(residual, layout, dtypes[0]))
    kernel.run(out.tensor.data_ptr(), a.data_ptr(), b.data_ptr(), 0.1, residual.data_ptr())
    out.check_holds(read((sw.tanh(product.astype("float32") * 0.1) + residual).astype(dtypes[1])))


def test_a_product_that_splits_k_declines_an_epilogue(device):
    a, b = normal((20, 5000), device), normal((5000, 20), device)
    form = form_of(products.product, a, b)
    assert form.kernel(form.best, scaled_tanh_plus(a[:, :1], form.best, "float32")) is None
    assert form.kernel(form.best, None) is not None


@pytest.mark.parametrize(
    ("leading", "k", "n", "dtype"),
    [
        ((1,), 4, 16, "float32"),
        ((300,), 16, 3, "float32"),
        ((1,), 700, 150, "float32"),
        ((16,), 1100, 128, "float32"),
        ((2, 151), 600, 200, "float32"),
        ((7,), 90, 70, "float16"),
        ((7,), 90, 70, "float64"),
    ],
)
def test_weights_packed_once_give_the_same_product(leading, k, n, dtype):
    x, weight, bias = (guarded(s, dtype, "cpu", seed=i) for i, s in enumerate([(*leading, k), (n, k), (n,)]))
    form = form_of(products.linear, x.tensor, weight.tensor, bias.tensor)
    packed, out = form.packed(form.best, None), guarded((*leading, n), dtype, "cpu")
    panels = Guarded(np.full(packed.nbytes, 0xFF, "uint8"), "cpu")
    packed.pack(panels.tensor.data_ptr(), weight.tensor.data_ptr())
    packed.kernel.run(*[each.tensor.data_ptr() for each in (out, x, panels, bias)])
    out.check_holds((x.array.astype(float) @ weight.array.T).astype(dtype) + bias.array)
    panels.check_holds(read(panels.tensor))


def test_a_compiled_layer_is_one_launch_and_packs_only_constant_weights(device):
    x, weight, bias = (
        guarded(s, "float32", device, seed=i) for i, s in enumerate([(38, 35), (70, 35), (70,)])
    )
    constant = frozen(weight.tensor.clone())
    for given in (weight.tensor, constant):
        layer = sw.compile(lambda x, given=given: F.relu(F.linear(x, given, bias.tensor)))
        assert_same(layer(x.tensor), np.maximum(x.array @ weight.array.T + bias.array, 0))
        (kernel,) = launched(layer, x.tensor)[1]
        assert (kernel == "matmul.constant") == (given is constant and device == "cpu")


def test_a_variant_that_the_user_forces_is_not_replaced_by_packing():
    x, weight = sw.ones((38, 35)), frozen(sw.ones((35, 70)))
    with sw.lab.use("matmul.packed"):
        assert launched(sw.compile(lambda x: x @ weight), x)[1] == ["matmul.packed"]


def test_one_packing_serves_every_number_of_rows():
    weight = sw.ones((200, 96))
    forms = [form_of(products.linear, sw.ones((m, 96)), weight) for m in (1, 16, 500)]
    assert len({form.packed(form.best, None).key for form in forms}) == 1
