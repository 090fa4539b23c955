"""Seeded combinations of attributes that ONNX's node tests leave out, against ONNX Runtime."""

import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import stridewise as sw
from stridewise.models.interpreter import Interpreter
from support.onnx_models import loaded

SHAPE = 2, 4, 9, 10


def window(draw):
    taps, strides = ([draw.randint(low, 3) for _ in range(2)] for low in (2, 1))
    if draw.random() < 0.4:  # ONNX Runtime takes no dilation with these, nor a stride wider than the window
        auto_pad = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        return {"kernel_shape": taps, "strides": list(map(min, strides, taps)), "auto_pad": auto_pad}
    dilations = [draw.randint(1, 2) for _ in range(2)]
    pads = [draw.randrange(2) for _ in range(4)]
    return {"kernel_shape": taps, "strides": strides, "pads": pads, "dilations": dilations}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def conv(draw):
    attributes = window(draw) | {"group": draw.choice([1, 2, 4])}
    return "Conv", [noise(4, 4 // attributes["group"], *attributes["kernel_shape"]), noise(4)], attributes


def conv_transpose(draw):
    attributes = window(draw) | {"group": draw.choice([1, 2])}
    if "pads" in attributes:
        attributes["output_padding"] = [draw.randrange(stride) for stride in attributes["strides"]]
    return "ConvTranspose", [noise(4, 3, *attributes["kernel_shape"])], attributes


def pool(draw):
    attributes = window(draw)
    attributes["ceil_mode"] = draw.randrange(2) if "pads" in attributes else 0
    if draw.randrange(2):
        return "MaxPool", [], attributes
    return "AveragePool", [], attributes | {"count_include_pad": draw.randrange(2)}


def slice_(draw):
    bounds = [-(2**63), -11, -10, -3, -1, 0, 2, 9, 10, 2**40]
    starts, ends = ([draw.choice(bounds) for _ in range(2)] for _ in range(2))
    return "Slice", list(map(np.int64, (starts, ends, [-1, 2], draw.choices([1, 2, -1, -3], k=2)))), {}


def pad(draw):
    pads = [draw.choice([0, 0, 1]) for _ in range(8)]
    return "Pad", [np.int64(pads)], {"mode": draw.choice(["constant", "reflect", "edge", "wrap"])}


def resize(draw):
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    attributes = {
        "mode": draw.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": draw.choice(coordinates),
        "nearest_mode": draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    if draw.randrange(2):
        return "Resize", [None, np.float32([1, 1, *draw.choices([0.5, 0.7, 1, 1.5, 2], k=2)])], attributes
    return (
        "Resize",
        [None, None, np.int64([2, 4, draw.choice([1, 9, 18]), draw.choice([5, 20, 40])])],
        attributes,
    )


@pytest.mark.parametrize("make", [conv, conv_transpose, pool, slice_, pad, resize])
def test_we_match_onnx_runtime(tmp_path, make):
    draw, x = random.Random(0), noise(*SHAPE)
    for _ in range(60):
        op, constants, attributes = make(draw)
        names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
        graph = helper.make_graph(
            [helper.make_node(op, ["x", *names], ["y"], **attributes)],
            "g",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [
                numpy_helper.from_array(value, name)
                for value, name in zip(constants, names, strict=True)
                if name
            ],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])
        (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        found = Interpreter(loaded(tmp_path, model)._program)(sw.asarray(x)).numpy()
        case = f"{attributes} {[c for c in constants if c is not None and c.size <= 8]}"
        np.testing.assert_allclose(found, expected, atol=2e-5, strict=True, err_msg=case)
