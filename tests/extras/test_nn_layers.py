"""Layers and losses against PyTorch's: keys, initial values, results, gradients and running statistics."""

import numpy as np
import pytest

import stridewise as sw

torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)


def floats(*shape):
    return 2 * RNG.standard_normal(shape)


def chances(*shape):
    return RNG.random(shape)


IMAGES, SEQUENCES, SCORES = floats(2, 4, 7, 9), floats(5, 3, 8), floats(3, 5, 4)
IDS, CLASS_WEIGHTS = RNG.integers(0, 5, (3, 4)), chances(5)
KINKS = np.array([-800, -30, -6, -3, -1, 0, 1, 3, 6, 30, 800, *floats(41)])
HIDDEN, PADDED = np.triu(np.ones((5, 5), bool), 1), np.arange(5) > np.array([[4], [2], [3]])
ACTIVATIONS = "ReLU ReLU6 GELU SiLU Hardswish Hardsigmoid Sigmoid Tanh SELU Mish LogSigmoid GLU PReLU Softmax"

# A layer, its arguments and keywords, and those of its call.
CASES = [
    *[(name, (), {"dim": 0} if name == "Softmax" else {}, [KINKS], {}) for name in ACTIVATIONS.split()],
    *[
        (name, arguments, {}, [KINKS], {})
        for name, *arguments in [
            ("GELU", "tanh"),
            ("LeakyReLU", 0.2),
            ("ELU", 0.7),
            ("Hardtanh", -3, 1),
            ("Softplus", 2, 5),
        ]
    ],
    *[
        (name, arguments, {}, [IMAGES], {})
        for name, *arguments in [
            ("Linear", 9, 30),
            ("Conv2d", 4, 6, 3, 2, 1, 1, 2),
            ("Conv2d", 4, 6, (2, 3), 1, "same", 1, 1, False, "reflect"),
            ("ConvTranspose2d", 4, 6, 3, 2, 1, 1),
            ("PReLU", 4),
            ("BatchNorm2d", 4),
            ("BatchNorm2d", 4, 1e-3, None, False),
            ("InstanceNorm2d", 4, 1e-5, 0.1, True),
            ("GroupNorm", 2, 4),
            ("LayerNorm", (7, 9)),
            ("RMSNorm", 9, 1e-6),
            ("MaxPool2d", 3, 2, 1, 1, False, True),
            ("AvgPool2d", 3, 2, 1, True, False),
            ("AdaptiveAvgPool2d", 1),
            ("Upsample", None, 2, "bilinear", True),
            ("ZeroPad2d", 2),
            ("ConstantPad1d", (1, 2), 3.5),
            ("ReflectionPad2d", (1, 2, 0, 3)),
            ("Flatten",),
            ("Unflatten", -1, (3, 3)),
            ("PixelShuffle", 2),
            ("LogSoftmax", 1),
        ]
    ],
    ("ConvTranspose1d", (3, 2, 3, 2), {}, [SEQUENCES], {"output_size": [18]}),
    ("Embedding", (5, 60, -1), {}, [IDS], {}),
    ("MultiheadAttention", (8, 2), {}, [SEQUENCES] * 3, {"attn_mask": HIDDEN, "key_padding_mask": PADDED}),
    ("MultiheadAttention", (8, 2), {"bias": False}, [SEQUENCES[0]] * 3, {"average_attn_weights": False}),
    (
        "MultiheadAttention",
        (8, 4),
        {"kdim": 6, "vdim": 7, "batch_first": True},
        [SEQUENCES, floats(5, 2, 6), floats(5, 2, 7)],
        {"need_weights": False, "attn_mask": floats(20, 3, 2)},
    ),
    ("TransformerEncoderLayer", (8, 2, 16, 0.0), {}, [SEQUENCES], {"src_key_padding_mask": PADDED}),
    (
        "TransformerEncoderLayer",
        (8, 2, 16, 0.0, "gelu"),
        {"norm_first": True},
        [SEQUENCES, HIDDEN],
        {"is_causal": True},
    ),
    *[
        (name, (), {**options, "reduction": reduction}, inputs, {})
        for reduction in ("mean", "sum", "none")
        for name, options, inputs in [
            ("MSELoss", {}, [SCORES, floats(3, 5, 4)]),
            ("L1Loss", {}, [SCORES, np.maximum(SCORES, 0)]),
            ("SmoothL1Loss", {"beta": 2}, [SCORES, floats(3, 5, 4)]),
            ("HuberLoss", {"delta": 2}, [SCORES, floats(3, 5, 4)]),
            ("BCELoss", {"weight": chances(4)}, [chances(3, 4), chances(3, 4)]),
            ("BCEWithLogitsLoss", {"weight": chances(52), "pos_weight": chances(52)}, [KINKS, chances(52)]),
            ("NLLLoss", {"ignore_index": 2}, [SCORES, IDS]),
            ("CrossEntropyLoss", {}, [SCORES[:, :, 0], IDS[:, 0]]),
            ("CrossEntropyLoss", {}, [SCORES[0, :, 0], IDS[0, 0, ...]]),
            (
                "CrossEntropyLoss",
                {"weight": CLASS_WEIGHTS, "ignore_index": 1, "label_smoothing": 0.2},
                [SCORES, IDS],
            ),
            (
                "CrossEntropyLoss",
                {"weight": CLASS_WEIGHTS, "label_smoothing": 0.2},
                [SCORES, chances(3, 5, 4)],
            ),
        ]
    ],
]


def converted(convert, options):
    return {name: convert(x.copy()) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def run(layer, convert, arrays, keywords):
    """The outputs, the gradients of inputs and parameters, and the state afterwards."""
    tensors = {id(a): convert(a.copy()).requires_grad_(a.dtype.kind == "f") for a in arrays}
    result = layer(*(tensors[id(a)] for a in arrays), **converted(convert, keywords))
    outputs = [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]
    outputs[0].backward(
        convert(np.asarray(np.random.default_rng(1).standard_normal(tuple(outputs[0].shape))))
    )
    gradients = [x.grad for x in (*tensors.values(), *layer.parameters()) if x.requires_grad]
    return [x.detach().numpy() for x in (*outputs, *gradients, *layer.state_dict().values())]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "arrays", "keywords"), CASES, ids=[c[0] for c in CASES]
)
def test_layers_match_in_float64(name, arguments, options, arrays, keywords):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments, **converted(torch.tensor, options)).double()
    ours = getattr(sw.nn, name)(*arguments, **converted(sw.asarray, options)).to(sw.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += torch.rand_like(parameter)
    ours.load_state_dict(theirs.state_dict())
    # PyTorch's float64 hardsigmoid has a float32 slope in its gradient.
    tolerance = 1e-7 if name == "Hardsigmoid" else 1e-10
    for is_training in (True, False):
        actual = run(ours.train(is_training), sw.asarray, arrays, keywords)
        expected = run(theirs.train(is_training), torch.tensor, arrays, keywords)
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Conv2d", (16, 900, 3)),
        ("ConvTranspose2d", (16, 900, 3)),
        ("Embedding", (90, 90)),
        ("TransformerEncoderLayer", (512, 4, 900)),
    ],
)
def test_initial_values_are_drawn_alike(name, arguments):
    sw.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (getattr(nn, name)(*arguments).state_dict() for nn in (sw.nn, torch.nn))
    for key, tensor in theirs.items():
        assert ours[key].numpy().std() == pytest.approx(tensor.numpy().std(), rel=0.1), key
        assert abs(ours[key].numpy()).max() == pytest.approx(abs(tensor.numpy()).max(), rel=0.2), key


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.3,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("trunc_normal_", (1, 2, 0, 2.5)),
        ("orthogonal_", (3,)),
    ],
)
def test_initialisers_have_the_same_quantiles(name, arguments):
    sw.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (
        np.quantile(
            getattr(library.nn.init, name)(library.empty((50, 90, 9)), *arguments).numpy(), [0.1, 0.3, 0.99]
        )
        for library in (sw, torch)
    )
    np.testing.assert_allclose(ours, theirs, rtol=0.1)
