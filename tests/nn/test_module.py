"""Modules: what they count as their own, and saving, loading, converting and copying it."""

import copy
import pickle

import numpy as np
import pytest

import stridewise as sw
from stridewise import nn
from support.arrays import assert_same, read


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(3, 3), nn.LeakyReLU(0.5), nn.Dropout(), nn.Linear(3, 3, bias=False)
        )
        self.body[3].weight = self.body[0].weight
        self.gain = nn.Parameter(sw.ones(3))
        self.register_buffer("steps", sw.asarray(7))
        self.register_buffer("scratch", sw.zeros(2), persistent=False)
        self.unregistered = sw.zeros(1)

    def forward(self, x):
        return self.body(x) * self.gain


def test_keys_come_in_pytorchs_order_and_shared_parameters_count_once():
    model = Tied()
    assert list(model.state_dict()) == ["gain", "steps", "body.0.weight", "body.0.bias", "body.3.weight"]
    assert list(dict(model.named_parameters())) == ["gain", "body.0.weight", "body.0.bias"]
    assert list(dict(model.named_buffers())) == ["steps", "scratch"]
    assert list(dict(model.named_modules())) == ["", "body", "body.0", "body.1", "body.2", "body.3"]
    assert not any(tensor.requires_grad for tensor in model.state_dict().values())
    assert model.get_submodule("body.1") is model.body[1]


def test_loading_copies_in_place(device):
    source, model = Tied(), Tied().to(device)
    weight = model.body[0].weight
    assert model.load_state_dict({key: read(x) for key, x in source.state_dict().items()}) == ([], [])
    assert model.body[0].weight is weight and weight.requires_grad
    assert_same(weight.detach(), read(source.body[0].weight.detach()))


def test_a_state_that_does_not_fit_changes_nothing_and_every_fault_is_named():
    model = Tied()
    state = {**model.state_dict(), "gain": sw.zeros(3), "body.0.bias": sw.zeros(1), "extra": sw.zeros(1)}
    del state["steps"]
    with pytest.raises(
        RuntimeError, match=r"(?s)missing keys: steps.*keys: extra.*bias has shape \(1,\).*\(3,\)"
    ):
        model.load_state_dict(state)
    assert model.gain.tolist() == [1, 1, 1]
    del state["body.0.bias"]
    assert model.load_state_dict(state, strict=False) == (["steps", "body.0.bias"], ["extra"])
    assert model.gain.tolist() == [0, 0, 0]


def test_a_module_can_load_its_own_tensors_swapped():
    layer = nn.LayerNorm(2)
    layer.load_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([0, 0], [1, 1])


def test_to_casts_only_floats_and_keeps_ties_gradients_and_freezing(device):
    model = Tied().eval()
    model.gain.requires_grad_(False)
    model(sw.ones(3)).sum().backward()
    weight = model.to(device, sw.float64).body[0].weight
    assert (
        model.body[3].weight is weight and isinstance(weight, nn.Parameter) and not model.gain.requires_grad
    )
    assert {(x.device, x.dtype) for x in (weight, weight.grad, model.scratch)} == {(device, sw.float64)}
    assert (model.steps.device, model.steps.dtype) == (device, sw.int64)
    assert model.to(device).body[0].weight is weight
    model.zero_grad()
    assert weight.grad is None


@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_optimiser_follows_its_parameters_through_to(steps_before, device):
    model = nn.Linear(1, 1, bias=False)
    optimiser = sw.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    model.weight.data.zero_()
    for step in range(4):
        if step == steps_before:
            model.to(device).double()
        optimiser.zero_grad()
        model(sw.ones(1).to(model.weight)).backward()
        optimiser.step()
    assert (model.weight.item(), model.weight.dtype) == (-6.125, sw.float64)
    assert optimiser.state[model.weight]["momentum_buffer"].dtype == sw.float64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_keep_ties_and_share_no_memory(duplicate):
    model, x = Tied().eval(), sw.ones(3)
    twin = duplicate(model)
    assert twin.body[3].weight is twin.body[0].weight and repr(twin) == repr(model)
    assert twin(x).tolist() == model(x).tolist()
    nn.init.zeros_(twin.gain)
    assert model.gain.tolist() == [1, 1, 1] and list(twin.state_dict()) == list(model.state_dict())


def test_eval_turns_dropout_off_and_options_are_read_at_each_call():
    model, x = nn.Sequential(nn.Dropout(1.0), nn.LeakyReLU(0.5)), -sw.ones(2)
    assert model(x).tolist() == [0, 0] and model.eval()(x).tolist() == [-0.5, -0.5]
    model[1].negative_slope = 2
    assert model(x).tolist() == [-2, -2]


def test_hooks_can_change_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
    after = layer.register_forward_hook(lambda module, inputs, output: output * 10)
    assert layer(1) == 20
    before.remove()
    assert layer(1) == 10
    after.remove()
    assert layer(1) == 1


def test_containers_behave_as_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.PReLU()
    layers = nn.ModuleList([a]).append(b)
    layers.insert(0, c)
    del layers[1]
    assert list(layers) == [c, b] and list(layers.state_dict()) == ["0.weight"]
    tail = nn.Sequential(a, b, c)[1:].append(a)
    assert list(tail) == [b, c, a] and list(tail.state_dict()) == ["2.weight"]
    named = nn.ModuleDict({"first": c, "second": nn.Sequential({"inner": b})})
    assert list(named) == ["first", "second"] and named["second"].inner is b and "training" not in named
    visited = []
    named.apply(visited.append)
    assert visited == [c, b, named["second"], named]


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU()))).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3, bias=True)",
        "  (1): Sequential(",
        "    (0): ReLU(inplace=False)",
        "  )",
        ")",
    ]


def test_a_seed_decides_the_initial_values_on_any_device(device):
    weights = []
    for place in ("cpu", device):
        sw.manual_seed(3)
        weights.append(read(nn.Linear(100, 50, device=place).weight.detach()))
    np.testing.assert_array_equal(*weights)
    assert 0.099 < abs(weights[0]).max() <= 0.1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: setattr(Tied(), "gain", sw.ones(3)), TypeError, "gain is a parameter"),
        (lambda: setattr(Tied(), "steps", 3), TypeError, "steps is a buffer"),
        (lambda: Tied().register_buffer("gain", sw.ones(3)), TypeError, "gain is a parameter"),
        (lambda: Tied().to(sw.int32), TypeError, "real float dtype"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "not list"),
        (lambda: nn.ModuleDict({"keys": nn.ReLU()}), KeyError, "already has an attribute"),
        (lambda: nn.Module()(1), NotImplementedError, "no forward"),
        (lambda: nn.MaxPool2d(), TypeError, "MaxPool2d: missing .*kernel_size"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "must divide"),
        (lambda: nn.BatchNorm2d(3)(sw.ones((2, 3))), ValueError, "expected 4 axes"),
        (lambda: nn.MultiheadAttention(8, 3), ValueError, "3 equal heads"),
    ],
)
def test_mistakes_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_compiled_step_draws_the_same_masks_and_still_checks_class_ids():
    x, ids, histories = sw.random.randn(4, 2, 6), sw.asarray([0, 1, 2, 1]), []
    for prepare in (lambda function: function, sw.compile):
        sw.manual_seed(0)
        model = nn.Sequential(nn.Dropout(0.3), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(6, 3)).requires_grad_(
            False
        )
        step = prepare(lambda x, ids, model=model: nn.CrossEntropyLoss()(model(x), ids))
        histories.append([step(x, ids).item() for _ in range(4)])
        with pytest.raises(IndexError, match="class id 3"):
            step(x, ids + 1)
    assert histories[1] == pytest.approx(histories[0], rel=1e-6) and len(set(histories[1])) == 4
