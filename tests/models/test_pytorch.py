"""TorchScript and `torch.export` files, against what PyTorch computed with them."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw
from stridewise.models.errors import ModelFileError, UnsupportedModelError
from support.pytorch_samples import SAMPLES, calls_of, edited, members_of, zipped

CNNS = "cnn.pt", "cnn-frozen.pt", "cnn.pt2", "cnn-decomposed.pt2"
OTHERS = "encoder.pt", "encoder.pt2", "control.pt2", "branches.pt", "loops.pt", "writes.pt", "writes-apart.pt"
GRAPH = "models/model.json"


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [
            leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)
        ]
    return [value.cpu().numpy() if isinstance(value, sw.Tensor) else np.asarray(value)]


def assert_gives(result, expected):
    for actual, wanted in zip(leaves(result), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5, strict=True)


def script(folder, body, version=10, functions=""):
    """A module whose `forward` takes x and has these lines."""
    lines = "".join(f"    {line}\n" for line in body)
    code = f"class M(Module):\n  def forward(self: __torch__.M, x: Tensor) -> Tensor:\n{lines}{functions}"
    members = {"data.pkl": b"\x80\x02c__torch__\nM\n)\x81}b.", "constants.pkl": b"\x80\x02)."}
    return zipped(folder / "script.pt", members | {"code/__torch__.py": code, "version": str(version)})


@pytest.mark.parametrize("name", [*CNNS, *OTHERS])
def test_a_sample_gives_pytorchs_results_each_time_and_leaves_its_inputs_alone(name, device):
    model, calls = sw.load_model(SAMPLES / name, device), calls_of(name)
    for inputs, expected in calls * 2:
        assert_gives(model(*inputs), expected)
    np.testing.assert_equal(calls, calls_of(name))
    assert calls


@pytest.mark.parametrize("name", ["writes.pt", "writes-apart.pt"])
def test_threads_dont_see_each_others_writes(name):
    model, calls = sw.load_model(SAMPLES / name), calls_of(name) * 20
    with ThreadPoolExecutor(4) as pool:
        for result, (_, expected) in zip(pool.map(lambda call: model(*call[0]), calls), calls, strict=True):
            assert_gives(result, expected)


@pytest.mark.parametrize("name", CNNS)
def test_the_norm_and_the_in_place_ops_are_fused_into_the_convolution(name):
    model, [([image], _)] = sw.load_model(SAMPLES / name), calls_of(name)
    model(image)
    kernels = [str(launch.kernel) for launch in sw.explain(model, image).launches]
    first = next(i for i, kernel in enumerate(kernels) if "conv" in kernel)
    assert "pool" in kernels[first + 1], kernels


def test_results_keep_their_containers():
    x = np.ones((3, 4), np.float32)
    assert isinstance(sw.load_model(SAMPLES / "branches.pt")(x), sw.Tensor)
    result = sw.load_model(SAMPLES / "control.pt2")(x)
    assert list(result) == ["chosen", "rest"] and type(result["rest"]) is list
    result = sw.load_model(SAMPLES / "loops.pt")(x * 1e4)
    assert (result._fields, result.trips) == (("total", "trips"), 0)


def test_a_scripts_defaults_and_exceptions_are_kept():
    model, [([x], [twice]), *_] = sw.load_model(SAMPLES / "branches.pt"), calls_of("branches.pt")
    assert_gives(model(x, times=4), [2 * twice])
    with pytest.raises(ValueError, match=r"the model raised: expected 2 axes, not 1 \(é\)"):
        model(x[0])
    with pytest.raises(ValueError, match="times must be positive"):
        model(x, None, 0)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "error", "message"),
    [
        ("cnn.pt", (3, 6, 6), "f", ValueError, "batch axis is missing"),
        ("cnn.pt", (1, 3, 6, 6), "d", TypeError, "float64.*float32"),
        ("cnn.pt", (1, 4, 6, 6), "f", ValueError, "channels"),
        ("cnn.pt2", (3, 6, 6), "f", ValueError, "batch axis is missing"),
        ("cnn.pt2", (1, 3, 6, 6), "d", TypeError, "must be float32"),
        ("cnn.pt2", (17, 3, 6, 6), "f", ValueError, r"must have shape \[\.\.16, 3, 6\.\.64, "),
        (
            "cnn.pt2",
            (1, 3, 7, 6),
            "f",
            ValueError,
            r"axis 2 of input 'image' must have a size of the form 2 \* n",
        ),
    ],
)
def test_a_wrong_input_is_named(name, shape, dtype, error, message):
    with pytest.raises(error, match=message):
        sw.load_model(SAMPLES / name)(np.ones(shape, dtype))


def test_axes_that_were_exported_as_one_must_agree():
    with pytest.raises(
        ValueError, match="axis 0 of input 'mask' must have size 3 to go with axis 0 of input 'ids'"
    ):
        sw.load_model(SAMPLES / "encoder.pt2")(np.ones((3, 5), int), np.ones((1, 5), int))


def test_all_that_is_unsupported_is_listed_at_once():
    with pytest.raises(UnsupportedModelError) as caught:
        sw.load_model(SAMPLES / "unsupported.pt")
    listed = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert listed == ["aten::digamma", "aten::lgamma (2 uses)", "aten::scatter with the argument 'reduce'"]


def test_an_unknown_argument_in_a_graph_is_refused(tmp_path):
    members = members_of("cnn.pt2")
    program = json.loads(members[GRAPH])
    node = next(node for node in program["graph_module"]["graph"]["nodes"] if "conv2d" in node["target"])
    node["inputs"].append({"name": "novelty", "arg": {"as_int": 1}, "kind": 2})
    with pytest.raises(UnsupportedModelError, match="aten::conv2d with the argument 'novelty'"):
        sw.load_model(zipped(tmp_path / "x.pt2", members | {GRAPH: json.dumps(program)}))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("checkpoint.pth", r"state dict or checkpoint.*sw\.load\(\)"),
        ("legacy.pth", r"state dict or checkpoint.*sw\.load\(\)"),
        ("whole-model.pth", r"whole model from torch\.save"),
        ("calls.npz", "not PyTorch's"),
    ],
)
def test_a_file_without_a_graph_is_called_what_it_is(name, message):
    with pytest.raises(ModelFileError, match=message):
        sw.load_model(SAMPLES / name)


@pytest.mark.parametrize("name", ["cnn.pt", "cnn.pt2"])
def test_a_cut_file_and_a_missing_weight_are_noticed(name, tmp_path):
    data, path = (SAMPLES / name).read_bytes(), tmp_path / name
    for length in (*range(2, len(data), 199), len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(ModelFileError, match="cut short or damaged"):
            sw.load_model(path)
    members = members_of(name)
    weight = "data/0" if "data/0" in members else "data/weights/weight_0"
    with pytest.raises(ModelFileError, match=r"cut short|reaches past"):
        sw.load_model(zipped(path, members | {weight: members.pop(weight)[:-4]}))
    with pytest.raises(ModelFileError, match=f"lacks '{weight}'"):
        sw.load_model(zipped(path, members))


@pytest.mark.parametrize("call", ["__import__('os').mkdir({!r})", "open({!r}, 'w')", "ops.os.mkdir({!r})"])
def test_code_in_a_file_is_never_run(call, tmp_path):
    source, [([image], expected)] = call.format(str(tmp_path / "made")), calls_of("cnn.pt2")
    with pytest.raises(ModelFileError):
        sw.load_model(script(tmp_path, [f"y = {source}", "return x"]))
    sw.load_model(script(tmp_path, ["return x"], functions=source))
    for key in (b'"guards_code": [', b'"expr_str": '):
        spare = b", " if b"[" in key else b', "was": '
        path = edited(tmp_path, "cnn.pt2", GRAPH, key, key + json.dumps(source).encode() + spare)
        assert_gives(sw.load_model(path)(image), expected)
    assert not (tmp_path / "made").exists()


def test_a_guard_is_demanded(tmp_path):
    guard = b'"guards_code": [' + json.dumps("L['image'].size()[3] % 4 == 0").encode() + b", "
    model = sw.load_model(edited(tmp_path, "cnn.pt2", GRAPH, b'"guards_code": [', guard))
    with pytest.raises(ValueError, match=r"only for inputs where image\.shape\[3\] % 4 == 0"):
        model(np.ones((1, 3, 6, 10), np.float32))


def test_code_that_calls_itself_or_nests_too_deeply_is_refused(tmp_path):
    with pytest.raises(ModelFileError, match="nested deeper"):
        sw.load_model(script(tmp_path, ["return (self).forward(x, )"]))
    with pytest.raises(ModelFileError, match="damaged"):
        sw.load_model(script(tmp_path, ["return " + "torch.neg(" * 500 + "x" + ")" * 500]))


def test_code_that_doubles_at_each_call_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("stridewise.models.limits.MOST_STEPS", 5000)
    functions = "".join(
        f"def f{i}(x):\n  return __torch__.f{i + 1}(__torch__.f{i + 1}(x))\n" for i in range(40)
    )
    with pytest.raises(ModelFileError, match="steps"):
        sw.load_model(
            script(tmp_path, ["return __torch__.f0(x)"], functions=functions + "def f40(x):\n  return x")
        )


@pytest.mark.parametrize(("version", "expected"), [(3, [3, -3]), (4, [3.5, -3.5])])
def test_division_means_what_it_did_in_the_files_version(version, expected, tmp_path):
    model = sw.load_model(script(tmp_path, ["return torch.div(x, 2)"], version))
    assert model(np.array([7, -7])).tolist() == expected


def test_a_write_through_a_view_that_cant_be_made_raises(tmp_path):
    body = ["y = torch.neg(x)", "z = torch.zero_(torch.view(torch.t(y), [-1]))", "return y"]
    with pytest.raises(NotImplementedError, match="writes through a view"):
        sw.load_model(script(tmp_path, body))(np.ones((2, 3), np.float32))
