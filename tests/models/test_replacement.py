"""`replace_activations`, and the builders of networks that are not built in."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

import actstress
from actstress import UserError, replace_activations
from actstress.models.blueprint import Blueprint, find_site_modules
from actstress.models.build import construct_network, iter_initial_weights
from actstress.models.inspection import inspect_network
from actstress.models.params import ModelParams
from actstress.support.schema import validate_value
from plugins.activations import Snake

IMAGES = torch.linspace(-2, 2, 2 * 3 * 8 * 8).view(2, 3, 8, 8).sin()


class Network(nn.Module):
    """Computes `function(self, x)`, with the given attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def create_bottleneck():
    return torchvision.models.resnet.Bottleneck(3, 4, downsample=nn.Conv2d(3, 16, 1)).eval()


def list_unit_counts(model):
    return [site.units for site in find_site_modules(model)["post_activation"].values()]


def test_each_call_of_shared_module_gets_own_instance():
    block = create_bottleneck()
    assert replace_activations(block, "dyt", IMAGES) is block
    assert list_unit_counts(block) == [4, 4, 16]
    block(IMAGES).sum().backward()
    gains = [value for name, value in block.named_parameters() if name.endswith("gamma")]
    assert [int(gain.grad.count_nonzero()) for gain in gains] == [4, 4, 16]


@pytest.mark.parametrize("activation", ["tanh", "torch.nn.Tanh", nn.Tanh, nn.Tanh(), torch.tanh])
def test_result_equals_model_built_with_that_activation(activation):
    block = create_bottleneck()
    expected = copy.deepcopy(block)
    expected.relu = nn.Tanh()
    actual = copy.deepcopy(replace_activations(block, activation, IMAGES))
    torch.testing.assert_close(actual(IMAGES), expected(IMAGES))


def test_module_shared_between_parents_gets_separate_instances():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Linear(8, 3), relu, nn.Sequential(nn.Linear(3, 5), relu), relu)
    replace_activations(model, "relu-prelu", IMAGES[0, 0])
    assert list_unit_counts(model) == [3, 5, 5]
    assert [name for name in model.state_dict() if "activation" in name] == ["3.activation.weight"]


def test_unit_axis_follows_layers_even_if_sizes_are_equal():
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    replace_activations(model, Snake, IMAGES)
    axes = [site.axis % 4 for site in find_site_modules(model)["pre_activation"].values()]
    assert axes == [1, 3]


@pytest.mark.parametrize("gate", [nn.Sigmoid, nn.Hardsigmoid])
def test_squeeze_and_excitation_gate_stays(gate):
    block = torchvision.ops.SqueezeExcitation(3, 2, scale_activation=gate)
    replace_activations(block, "tanh", IMAGES)
    assert type(block.scale_activation) is gate
    assert list_unit_counts(block) == [2]


def test_hidden_sigmoid_is_replaced_and_output_sigmoid_stays():
    model = nn.Sequential(nn.Linear(8, 4), nn.Sigmoid(), nn.Linear(4, 2), nn.Sigmoid())
    replace_activations(model, "relu", IMAGES[0, 0])
    assert list_unit_counts(model) == [4]
    assert type(model[3]) is nn.Sigmoid


@pytest.mark.parametrize(
    "transform", [lambda gate: 1 - gate, lambda gate: 2 * gate.mean(0).repeat(8, 1)]
)
def test_gate_stays_if_it_is_transformed_before_multiplying(transform):
    model = Network(
        lambda self, x: self.act(self.first(x)) * transform(self.gate(self.second(x))),
        act=nn.ReLU(),
        gate=nn.Sigmoid(),
    )
    assert type(replace_activations(model, "tanh", IMAGES[0, 0]).gate) is nn.Sigmoid


def test_dropout_beside_activation_stays():
    model = nn.Sequential(nn.Linear(8, 4), nn.Sequential(nn.ReLU(), nn.Dropout()))
    replace_activations(model, "tanh", IMAGES[0, 0])
    assert type(model[1][1]) is nn.Dropout


def test_instances_get_different_random_weights():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    replace_activations(model, "tests.example_plugins.RandomGain", IMAGES[0, 0])
    assert not torch.equal(next(model[1].parameters()), next(model[3].parameters()))


def test_in_place_activation_with_unused_result_is_rejected():
    def apply_in_place(self, x):
        hidden = self.first(x)
        self.act(hidden)
        return self.second(hidden)

    with pytest.raises(UserError, match="act works in place, and its input is read again"):
        replace_activations(Network(apply_in_place, act=nn.ReLU(True)), "tanh", IMAGES[0, 0])


def test_functional_gate_and_activation_of_weights_stay():
    model = Network(
        lambda self, x: self.act(self.first(x)) * self.second(x).sigmoid() + self.first.bias.tanh(),
        act=nn.SiLU(),
    )
    assert list_unit_counts(replace_activations(model, "relu", IMAGES[0, 0])) == [8]


def test_torch_transformer_uses_new_activation_in_inference_too():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = replace_activations(nn.TransformerEncoder(layer, 2), "tanh", IMAGES[0])
    expected = model(IMAGES[0])
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(IMAGES[0]), expected)
    assert list_unit_counts(model) == [16, 16]


def test_replacement_keeps_modes_statistics_and_dtype():
    block = create_bottleneck().double().train()
    block.bn1.eval()
    replace_activations(block, "prelu", IMAGES.double())
    assert [module for module in block.modules() if not module.training] == [block.bn1]
    assert block.bn2.num_batches_tracked == 0
    assert block(IMAGES.double()).dtype == torch.float64


@pytest.mark.parametrize(
    ("function", "activation", "message"),
    [
        (lambda self, x: F.gelu(self.act(x)), "tanh", r"^0 \(Network\) calls the function gelu"),
        (lambda self, x: self.act(x * (1.7 * x).sigmoid()), "tanh", r"function x \* sigmoid"),
        (lambda self, x: self.first(x), "tanh", "no activation"),
        (lambda self, x: self.act(x), "swiglu", "swiglu is gated"),
        (lambda self, x: self.act(x), "tahn", "did you mean 'tanh'"),
        (lambda self, x: self.first(x.T[:2, :3]), "tanh", "fails on `example`"),
    ],
)
def test_error_names_cause_and_leaves_model_unchanged(function, activation, message):
    model = nn.Sequential(Network(function, act=F.relu))
    description = repr(model)
    with pytest.raises(UserError, match=message):
        replace_activations(model, activation, IMAGES[0, 0])
    assert repr(model) == description
    assert model[0].act is F.relu
    assert model.training


def test_pass_with_other_call_count_raises_and_next_pass_recovers():
    def apply_per_example(self, x):
        return torch.cat([self.act(self.first(row)) for row in x.split(1)])

    rows = IMAGES[0, 0]
    model = replace_activations(Network(apply_per_example, act=nn.ReLU()), "relu-tanh", rows[:2])
    expected = model(rows[:2])
    with pytest.raises(UserError, match=r"Network\.act was called 2 times on the example"):
        model(rows[:3])
    torch.testing.assert_close(model(rows[:2]), expected)


@pytest.mark.parametrize("site", ["0.relu.1.post_activation", "0.conv2", "0.conv3:weight"])
def test_stress_scores_equal_those_of_model_with_plain_modules(site):
    block = create_bottleneck()
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = replace_activations(nn.Sequential(block, head), "relu-tanh", IMAGES)
    first, second, third = block.relu

    def compute_logits(self, x):
        hidden = block.conv3(second(block.bn2(block.conv2(first(block.bn1(block.conv1(x)))))))
        return head(third(block.bn3(hidden) + block.downsample(x)))

    data = [(IMAGES, torch.tensor([1, 2]))]
    actual = actstress.stress(model, data, site, {"noise": [0, 1]})
    expected = actstress.stress(model, data, site, {"noise": [0, 1]}, forward=compute_logits)
    assert actual["loss"].tolist() == pytest.approx(expected["loss"].tolist())
    assert actual["loss"].nunique() == 17


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet"])
def test_timm_model_has_paired_random_weights_and_sites(name):
    pytest.importorskip("timm")
    model = ModelParams(kind=f"timm:{name}")
    first, second = (Blueprint(key, model, (1, 32, 32), 7) for key in ("gelu", "prelu"))
    profile = inspect_network(first, torch.zeros(2, 1, 32, 32))
    assert list(profile.sites) == ["pre_activation", "post_activation"]
    gelu_weights, other_seed_weights = iter_initial_weights(first, [0, 1])
    (prelu_weights,) = iter_initial_weights(second, [0])
    assert all((prelu_weights[key] == value).all() for key, value in gelu_weights.items())
    assert any((other_seed_weights[key] != value).any() for key, value in gelu_weights.items())


def test_unknown_timm_model_gets_suggestion():
    pytest.importorskip("timm")
    with pytest.raises(UserError, match="did you mean 'resnet18'"):
        construct_network(Blueprint("gelu", ModelParams(kind="timm:resnet_18"), (3, 8, 8), 2), 0)


def test_kind_rejects_timm_name_that_downloads():
    with pytest.raises(UserError, match="unknown kind"):
        validate_value(ModelParams, {"kind": "timm:hf-hub:timm/resnet18.a1_in1k"})


@pytest.mark.parametrize("kind", ["torchvision.models.resnet18", "timm.models.resnet18"])
def test_library_constructor_is_rejected_before_it_is_called(kind, monkeypatch):
    pytest.importorskip(kind.partition(".")[0])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    with pytest.raises(UserError, match=r"is not a builder.*replace_activations"):
        construct_network(Blueprint("gelu", ModelParams(kind=kind), (3, 8, 8), 2), 0)
