"""ONNX's own node tests, for every op and dtype that the reader claims."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import stridewise as sw
from stridewise.models.interpreter import Interpreter
from stridewise.models.onnx.ops import OPS
from support.onnx_models import loaded

CLAIMED_OPS = {*OPS, "Constant", "Identity", "If", "Loop", "Scan"}
CLAIMED_TYPES = "BOOL FLOAT16 BFLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
CLAIMED_DTYPES = {getattr(TensorProto, name) for name in CLAIMED_TYPES.split()}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_claimed(model):
    """By ops, dtypes and opset alone, so that an attribute which the reader refuses fails its test."""
    graph, nodes = model.graph, list(nodes_of(model.graph))
    dtypes = {x.type.tensor_type.elem_type for x in graph.input}
    dtypes |= {
        (x.type.sequence_type.elem_type if x.type.HasField("sequence_type") else x.type).tensor_type.elem_type
        for x in graph.output
    }
    dtypes |= {a.i for node in nodes for a in node.attribute if a.name == "to"}
    if not (dtypes <= CLAIMED_DTYPES and all(not x.domain and x.op_type in CLAIMED_OPS for x in nodes)):
        return False
    opset, defs = model.opset_import[0].version, onnx.defs
    return opset >= 11 or all(defs.get_schema(x.op_type, 11).since_version <= opset for x in nodes)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases(None) if is_claimed(case.model)}
# Their answers come from NumPy's generator, which no specification fixes.
RANDOM = [name for name in CASES if "training_dropout" in name and "zero_ratio" not in name]
# Written out step by step in these dtypes, the formula can't reach the answer.
UNREACHABLE = [
    name for name in CASES if "small_log_probability" in name and name.endswith(("expanded", "ver18"))
]
# The answers carry the rounding of each step to float16, where we round less often.
ROUNDED = [name for name in CASES if name.startswith("test_attention_4d_causal_fp16")]
# The answer counts the overhang of ceil_mode as padding. PyTorch and ONNX Runtime don't, and nor do we.
DISPUTED = [name for name in CASES if name.endswith("large_count_include_pad_is_1_ceil_mode_is_True")]
NAMES = sorted(CASES.keys() - {*RANDOM, *UNREACHABLE, *ROUNDED, *DISPUTED})


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)


def check(found, answers, case):
    for y, answer in zip(found, answers, strict=True):
        if isinstance(answer, list):
            check(y, answer, case)
            continue
        y, answer = y.numpy(), as_array(answer)
        assert (y.dtype, y.shape) == (answer.dtype, answer.shape)
        if y.dtype == sw.bfloat16:  # with the tolerance of ONNX's own runner
            np.testing.assert_allclose(y.astype("f"), answer.astype("f"), max(case.rtol, 2**-6), case.atol)
        else:
            np.testing.assert_allclose(y, answer, case.rtol, case.atol)


def run(model, inputs, answers, case):
    found = model(*(sw.asarray(as_array(x)) for x in inputs))
    check(found if isinstance(found, tuple) else [found], answers, case)


@pytest.mark.parametrize("name", NAMES)
def test_op_by_op(tmp_path, name):
    """Once with the inputs as tensors, and once as weights, of which the small ones stay on the host."""
    case = CASES[name]
    for inputs, answers in case.data_sets:
        run(Interpreter(loaded(tmp_path, case.model)._program), inputs, answers, case)
        fixed = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, x in zip(fixed.graph.input, inputs, strict=True):
            fixed.graph.initializer.append(numpy_helper.from_array(as_array(x), value.name))
        run(Interpreter(loaded(tmp_path, fixed)._program), [], answers, case)


def first_of_each_op():
    single = [name for name in NAMES if len(CASES[name].model.graph.node) == 1]
    return sorted({CASES[name].model.graph.node[0].op_type: name for name in reversed(single)}.values())


@pytest.mark.parametrize("name", first_of_each_op())
def test_compiled(tmp_path, name):
    case = CASES[name]
    model = loaded(tmp_path, case.model)
    for inputs, answers in case.data_sets * 2:
        run(model, inputs, answers, case)


@pytest.mark.parametrize("name", RANDOM)
def test_random_dropout_is_refused(tmp_path, name):
    with pytest.raises(NotImplementedError, match=r"eval\(\)"):
        loaded(tmp_path, CASES[name].model)(*CASES[name].data_sets[0][0])


def ours_and_feeds(folder, case):
    feeds = {value.name: x for value, x in zip(case.model.graph.input, case.data_sets[0][0], strict=True)}
    return Interpreter(loaded(folder, case.model)._program)(*map(sw.asarray, feeds.values())).numpy(), feeds


@pytest.mark.parametrize("name", UNREACHABLE)
def test_we_match_the_reference_where_it_misses_its_own_answer(tmp_path, name):
    case = CASES[name]
    found, feeds = ours_and_feeds(tmp_path, case)
    (reference,) = ReferenceEvaluator(case.model).run(None, feeds)
    assert not np.allclose(reference, case.data_sets[0][1][0], case.rtol, case.atol)
    np.testing.assert_allclose(found, reference, case.rtol, case.atol)


@pytest.mark.parametrize("name", ROUNDED)
def test_half_attention_is_within_tolerance_of_the_exact_answer(tmp_path, name):
    found, feeds = ours_and_feeds(tmp_path, CASES[name])
    wide = {key: x.astype(np.float64) for key, x in feeds.items()}
    (exact,) = ReferenceEvaluator(CASES[name.removesuffix("_expanded")].model).run(None, wide)
    np.testing.assert_allclose(found, exact, CASES[name].rtol, CASES[name].atol)


@pytest.mark.parametrize("name", DISPUTED)
def test_we_match_onnx_runtime_where_it_disputes_the_answer(tmp_path, name):
    case = CASES[name]
    found, feeds = ours_and_feeds(tmp_path, case)
    (theirs,) = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(found, theirs, case.rtol, case.atol)
