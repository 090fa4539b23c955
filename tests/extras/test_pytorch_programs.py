"""Control flow, containers and signatures against PyTorch."""

import collections
import dataclasses
import io
import zipfile

import numpy as np
import pytest

import stridewise as sw
from stridewise.models.errors import UnsupportedModelError
from support.pytorch_samples import zipped

torch = pytest.importorskip("torch")

from support import torch_scripts as scripts  # noqa: E402
from support.torch_cases import CASES, Wrapped, floats, padding_mask  # noqa: E402
from support.torch_files import as_ours, assert_runs_alike, assert_same, save  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
nn = torch.nn

SCRIPTS = {
    "Branches": lambda: [(floats(3, 4).abs(),), (-floats(1, 4).abs(),), (floats(2, 4), floats(4), 3)],
    "Loops": lambda: [(floats(3, 2),), (floats(3, 2) * 1e4,), (floats(3, 2) / 1e4,), (floats(8, 2),)],
    "Containers": lambda: [([floats(2, 1), floats(2, 3)], dict.fromkeys(["kept", "gone"], floats(2)))],
    "Writes": lambda: [(floats(3, 2),), (floats(2, 2),)],
    "WritesAcrossBranches": lambda: [
        (floats(3, 2).abs(), 2.0),
        (-floats(3, 2).abs(), 0.5),
        (floats(3, 2), 3.0),
    ],
    "Layers": lambda: [
        (floats(2, 3, 6, 8), padding_mask(2, 4)),
        (floats(2, 3, 6, 8), padding_mask(2, 4).flip(1)),
    ],
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


@pytest.mark.parametrize("form", ["scripted", "frozen"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_scripted_modules(name, form, path):
    reference = save(getattr(scripts, name)().eval(), (), form, path)
    model = sw.load_model(path)
    for inputs in SCRIPTS[name]():
        assert_runs_alike(model, reference, inputs)


@pytest.mark.parametrize("name", ["convolutions", "norms", "writes", "products"])
def test_frozen_traces(name, path):
    inputs, build = CASES[name]
    reference = save(build(), inputs(3), "traced and frozen", path)
    assert_runs_alike(sw.load_model(path), reference, inputs(4))


def test_a_model_optimised_for_inference_runs_unless_its_weights_were_not_saved(path):
    dense = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)).eval()
    torch.jit.optimize_for_inference(torch.jit.script(dense)).save(path)
    assert_runs_alike(sw.load_model(path), dense, (floats(3, 4),))
    torch.jit.optimize_for_inference(torch.jit.script(nn.Sequential(nn.Conv2d(3, 4, 3)).eval())).save(path)
    with pytest.raises(UnsupportedModelError, match=r"lacks these weights.*torch\.jit\.freeze"):
        sw.load_model(path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_weights_of_other_dtypes(dtype, path):
    layers = nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.Linear(3, 3), nn.LayerNorm(3), nn.GELU()
    x = floats(2, 4, 3).to(getattr(torch, dtype))
    reference = save(nn.Sequential(*layers).to(x.dtype).eval(), (x,), "traced", path)
    assert_same(sw.load_model(path)(sw.asarray(x.double().numpy(), dtype)), reference(x))


def test_weights_may_be_in_the_older_layout_that_pytorch_still_reads(path):
    reference = save(module := nn.Linear(4, 2), (floats(3, 4),), "exported", path)
    with zipfile.ZipFile(path) as archive:
        members = {
            n.partition("/")[2]: archive.read(n) for n in archive.namelist() if "data/weights" not in n
        }
    torch.save(module.state_dict(keep_vars=True), weights := io.BytesIO())
    zipped(path, members | {"data/weights/model.pt": weights.getvalue()})
    assert torch.equal(torch.export.load(path).state_dict["bias"], module.bias)
    assert_runs_alike(sw.load_model(path), reference, (floats(2, 4),))


def test_higher_order_ops(path):
    from torch._higher_order_ops import map, while_loop

    def function(x, layer):
        with torch.no_grad():
            y = layer(x)
        with torch.autocast("cpu", enabled=False):
            y = y + 1
        chosen = torch.cond(x.sum() > 0, lambda a: (a.sin(), a + 1), lambda a: (a.cos(), a * 2), (y,))
        grown = while_loop(lambda i, a: a.abs().sum() < 50, lambda i, a: (i + 1, a * 2), (torch.tensor(0), x))
        return *chosen, *grown, map(lambda row, b: row.cumsum(0) + b, x, y[0]), x * x.max().item()

    module = Wrapped(function, nn.Linear(4, 4))
    reference = save(module, (floats(3, 4),), "exported", path)
    model = sw.load_model(path)
    for x in (floats(2, 4).abs(), -floats(5, 4).abs(), floats(2, 4) * 100):
        assert_runs_alike(model, reference, (x,))


def test_autocast_gives_pytorchs_dtypes(path):
    def function(x, layer):
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(x).relu()
            return y, y + x

    reference = save(Wrapped(function, nn.Linear(4, 4)), (floats(3, 4),), "exported", path)
    assert_runs_alike(sw.load_model(path), reference, (floats(2, 4),), 2**-6)


Pair = collections.namedtuple("Pair", "left right")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    count: int


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


def test_inputs_and_outputs_keep_their_nesting(path):
    class Nested(nn.Module):
        def forward(self, parts, times, *, mask):
            total = parts["x"] + parts["rest"][0] * times
            return {"pair": Pair(total, [None, total[mask]]), "scores": Scores(total.max(), total.size(0))}

    def inputs(n):
        return ({"x": floats(n, 2), "rest": [floats(n, 2)]}, 3), {"mask": floats(n) > 0}

    batch = {0: torch.export.Dim("batch")}
    shapes = {"parts": {"x": batch, "rest": [batch]}, "times": None, "mask": batch}
    torch.export.save(torch.export.export(Nested(), *inputs(3), dynamic_shapes=shapes), path)
    positional, named = inputs(5)
    expected = Nested()(*positional, **named)
    expected["scores"] = vars(expected["scores"])
    model = sw.load_model(path)
    assert_same(model(*as_ours(positional), **as_ours(named)), expected)
    with pytest.raises(ValueError, match="'times' must be 3"):
        model(as_ours(positional[0]), 4, **as_ours(named))
    with pytest.raises(TypeError, match=r"'parts' must be a dict with the keys \['x', 'rest'\]"):
        model({"x": np.ones((5, 2), "f")}, 3, **as_ours(named))


def test_sizes_that_the_export_assumed_are_demanded(path):
    module = Wrapped(lambda x: x + 1 if x.size(0) % 3 == 0 else x - 1)
    program = torch.export.export(module, (floats(6),), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))
    torch.export.save(program, path)
    model = sw.load_model(path)
    assert_runs_alike(model, module, (floats(9),))
    with pytest.raises(ValueError, match="% 3"):
        model(np.ones(7, "f"))


@pytest.mark.parametrize("form", ["traced", "scripted", "exported", "decomposed"])
def test_a_model_that_changes_its_buffer_starts_afresh_at_each_call(form, path):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(2))

        def forward(self, x):
            self.calls[0] += 1
            return x + self.calls

    x = floats(3, 2)
    save(module := Counting(), (x,), form, path)
    with pytest.warns(UserWarning, match="changes its own 'calls'"):
        model = sw.load_model(path)
    saved = torch.export.load(path).state_dict if form in ("exported", "decomposed") else module.state_dict()
    for _ in range(2):
        assert_same(model(x.numpy()), x + saved["calls"] + torch.tensor([1.0, 0]))


@pytest.mark.parametrize("form", ["traced", "scripted", "exported"])
def test_a_model_left_in_training_mode_is_refused(form, path):
    save(nn.Sequential(nn.Dropout()), (floats(3, 2),), form, path)
    with pytest.raises(UnsupportedModelError, match=r"call model\.eval\(\)"):
        sw.load_model(path)
